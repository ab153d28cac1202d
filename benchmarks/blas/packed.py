"""Packed operands: `sgemm` on them as they are, beside converting them first and then calling cuBLAS.

    python -m benchmarks.blas.packed -o results.json

Inputs are random, and builds take turns as CUDA graphs. Converting runs twice, as a control. The exit status
is 1 if a result is not what `sgemm` gives on the converted arrays, within the error of another order.
"""

import argparse
import json
import statistics
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.blas.timing import Shape, repeats_for, timer
from subptx.blas import sgemm
from subptx.runtime.comparison import noise, speedup
from subptx.runtime.energy import sustain
from subptx.runtime.timer import interleaved

SHAPES = [(1, 1024, 1024, 1024), (1, 2048, 2048, 2048), (1, 4096, 4096, 4096), (1, 4, 4096, 4096)]
TYPES = {"float16": 0, "bfloat16": 0, "int8": 0, "uint8": 255, "int16": 32767}
"""With the divisor of those that are normalised."""
ENERGY_SHAPE = SHAPES[2]


def works_for(shape: Shape, name: str) -> tuple[list[partial[Any]], bool, bool]:
    """Converting and cuBLAS, and ours; and whether ours is close to, and the same as, sgemm on floats."""
    _, m, n, k = shape
    dtype, largest = getattr(torch, name), TYPES[name]
    a, b = (torch.randn(size, device="cuda") for size in ((m, k), (k, n)))
    a, b = (x.to(dtype) if dtype.is_floating_point else (x * 9000).long().to(dtype) for x in (a, b))
    x, y, out = (torch.empty(size, device="cuda") for size in ((m, k), (k, n), (m, n)))

    def converting() -> None:
        for packed, floats in ((a, x), (b, y)):
            torch.mul(packed, 1 / largest, out=floats) if largest else floats.copy_(packed)
        torch.mm(x, y, out=out)

    ours = partial(sgemm, a, b, out, normalize=bool(largest))
    exact = [(each.double() / largest).clamp(min=-1).float() if largest else each.float() for each in (a, b)]
    expected, result = sgemm(*exact), ours()
    close = float((result - expected).abs().max()) < 1e-5 * float(expected.abs().max())
    return [partial(converting), ours], close, torch.equal(result, expected)


def race(shape: Shape, name: str, seconds: float) -> dict[str, Any]:
    (converting, packed), close, same = works_for(shape, name)
    timers = [timer(work, repeats_for(shape)) for work in (converting, packed, converting)]
    theirs, ours, control = interleaved(timers, seconds).T
    times = {"converting": float(np.median(theirs)), "packed": float(np.median(ours))}
    figures = {"speedup": speedup(ours, theirs), "noise": noise(control, theirs)}
    return {"shape": shape, "type": name, **times, **figures, "agrees": close, "same_bits": same}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--seconds", type=float, default=0.1, help="how long to time each product")
    parser.add_argument("--energy", nargs="*", default=["float16"], help="the types whose energy is measured")
    options = parser.parse_args()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        rows, energies = [race(x, name, options.seconds) for x in SHAPES for name in TYPES], {}
        for name in options.energy:
            for label, work in zip(("converting", "packed"), works_for(ENERGY_SHAPE, name)[0], strict=True):
                energies[f"{name}, {label}"] = sustain(work, stream.cuda_stream, timeout=10)._asdict()
    mean = statistics.geometric_mean(row["speedup"] for row in rows)
    results = {
        "format": 1,
        "gpu": torch.cuda.get_device_name(),
        "mean": mean,
        "times": rows,
        "energy": energies,
    }
    options.output.write_text(json.dumps(results, indent=1) + "\n")
    for row in rows:
        print(f"{row['shape'][1:]} {row['type']}: {row['speedup']:.2f}x{' WRONG' * (not row['agrees'])}")
    return int(not all(row["agrees"] for row in rows))


if __name__ == "__main__":
    sys.exit(main())
