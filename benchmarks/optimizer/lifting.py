"""How much of the corpus is lifted to SSA form and lowered again, with the proof's assent. It needs no GPU.

    python -m benchmarks.optimizer.lifting -o results.json

No pass runs but the one that propagates copies, so the allocator has to find its registers anew. A function
whose metadata keeps `optimize` from changing it, as with -G, is tried too, and counted in rows of its own.
"""

import argparse
import json
import time
from collections import Counter
from pathlib import Path

import subptx
from subptx.analysis.cfg import Program
from subptx.model.occupancy import register_budget
from subptx.model.speed import speed_for
from subptx.opt.number_values import number_values
from subptx.opt.proving import Proofs
from subptx.opt.remove_dead_code import remove_dead_code
from subptx.opt.settle import settle
from subptx.opt.simplify import lifted, lowered
from subptx.opt.task import Task
from subptx.verify.equivalence.metadata import Metadata
from subptx.verify.hazards import find_hazards
from subptx.workers import spread
from tools.corpus import cubins

PROVED = "lowered and proved"
IMMOVABLE = " (its metadata forbids writing it)"


def round_trip(path: Path, name: str) -> tuple[str, int, float]:
    """What became of a function, its instructions, and the seconds that this took."""
    cubin = subptx.load(path).cubin
    kernel, start = cubin.kernel(name), time.process_time()
    patched, registers = frozenset(Metadata(cubin).patches(name)), register_budget(kernel, None)
    task = Task(speed_for(kernel.arch), 1, registers, kernel, patched=patched, spends_registers=False)
    try:
        if find_hazards(kernel):
            raise subptx.Unsupported("it has a hazard")
        code = lifted(Program(kernel), task)
        number_values(code, task)
        remove_dead_code(code)
        build = next(lowered(code, task), None)
        outcome = (
            "does not fit" if not build else PROVED if Proofs(task).proved(settle(build, task)) else "refused"
        )
    except subptx.Unsupported as error:
        outcome = str(error)
    outcome += IMMOVABLE if kernel.obstacles else ""
    return outcome, len(kernel.instructions), time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--step", type=int, default=1, help="take one function in so many")
    parser.add_argument("-j", "--jobs", type=int)
    parser.add_argument("-o", "--output", type=Path, help="write the results here as JSON")
    options = parser.parse_args()
    tasks = [(path, name) for path in cubins() for name in subptx.load(path).cubin.names][:: options.step]
    rows = []
    for index, row in spread(round_trip, tasks, options.jobs):
        rows.append(row)
        if not row[0].startswith(PROVED):
            print(f"{tasks[index][0].name}: {tasks[index][1][:60]}: {row[0]}", flush=True)
    outcomes, sizes, seconds = zip(*rows, strict=True)
    results = {
        "format": 1,
        "step": options.step,
        "functions": len(rows),
        "proved_share": round(sum(each.startswith(PROVED) for each in outcomes) / len(rows), 3),
        "outcomes": Counter(outcomes),
        "seconds_for_1000_instructions": round(1000 * sum(seconds) / sum(sizes), 2),
    }
    print(text := json.dumps(results, indent=1))
    if options.output:
        options.output.write_text(text + "\n")


if __name__ == "__main__":
    main()
