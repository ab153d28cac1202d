"""Measure MUFU's tables on a GPU, and hold the rules that use them against it on many other inputs.

python -m tools.semantics.tables [--write]
"""

import argparse
import sys
from functools import cache

import numpy as np

from subptx.api.assembler import assemble
from subptx.ir import File
from subptx.runtime import driver
from subptx.semantics.approximations import DATA, SWEEPS, packed_table, table_of
from subptx.semantics.direct import execute
from subptx.semantics.reading import Location
from subptx.text.instructions import parse_operation
from tools.semantics import probes
from tools.semantics.forms import TARGET
from tools.semantics.gpu import run_probe

_BATCH, _BATCHES = 1 << 20, 16


@cache
def _image(name: str, threads: int) -> bytes:
    return assemble(
        probes.kernel_text(parse_operation(f"MUFU.{name} R8, R16"), threads), name
    ).cubin.to_bytes()


def measured(name: str, inputs: probes.Words) -> probes.Words:
    return run_probe(_image(name, len(inputs)), inputs, 1, len(inputs))[0]


def wrong_inputs(name: str) -> probes.Words:
    """Of random inputs, some of them with few bits set."""
    operation, wrong = parse_operation(f"MUFU.{name} R8, R16"), []
    for batch in range(_BATCHES):
        cleared = batch + 8 if batch >= _BATCHES // 2 else 0
        inputs = probes.random_words(batch, _BATCH) >> cleared << cleared
        (ours,) = execute(
            operation, TARGET.effects(operation), {Location(File.R, 16): inputs}, _BATCH
        ).values()
        wrong.append(inputs[ours != measured(name, inputs)])
    return np.unique(np.concatenate(wrong))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--write", action="store_true", help="replace the tables")
    options, failed = parser.parse_args(), False
    with driver.using(0):
        for name, ranges in SWEEPS.items():
            inputs = np.concatenate([np.arange(x.start, x.stop, x.step, np.uint32) for x in ranges])
            table = measured(name, inputs).view(np.int32)
            if options.write:
                (DATA / f"{name}.xz").write_bytes(packed_table(table))
            if not np.array_equal(table, table_of(name)):
                print(f"{name}: the table differs")
                failed = True
        for name in (*SWEEPS, "COS"):
            wrong = wrong_inputs(name)
            some = np.resize(wrong[:: len(wrong) // 8 + 1], 128)
            examples = {
                f"{x:#x}": f"{y:#x}" for x, y in zip(some, measured(name, some), strict=True) if len(wrong)
            }
            print(f"{name}: {len(wrong):,} of {_BATCH * _BATCHES:,} inputs differ", examples or "")
            failed |= bool(len(wrong))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
