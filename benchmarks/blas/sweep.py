"""Time the launches that the planner chooses among, to fit `subptx.blas.costs` to.

    python -m benchmarks.blas.sweep -o sweep.json

The shapes are not those of the benchmark's random part. The exit status is 1 if a result is wrong.
"""

import argparse
import json
import sys
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import torch

from benchmarks.blas.sgemm import SHAPES
from benchmarks.blas.timing import LAYOUTS, Shape, operands, random_shapes, repeats_for, timer
from subptx.blas.arrays import array_of, problem_of
from subptx.blas.device import Launcher, device_for
from subptx.blas.planning import MAX_WORKSPACE, Piece, Plan, setting_of, slicings, spreads
from subptx.blas.product import anywhere
from subptx.blas.tiles import TILES

_TILED, _THIN = 14, 26
"""How many of each kind are timed: those that the costs rank first, and for thin ones some of the others."""


def measure(shape: Shape, layout: str, workspace: torch.Tensor) -> dict[str, Any]:
    a, b, out = operands(shape, layout)
    device, repeats, expected = device_for(0), -(-repeats_for(shape) // 2), a @ b
    problem = problem_of(*anywhere(*(array_of(each, "") for each in (a, b, out))), 1.0, 0.0)
    m, n, setting = problem.m, problem.n, setting_of(problem, device.multiprocessors)
    tiled, thin = (
        sorted((x for tile in kind for x in slicings(tile, m, n, setting)), key=itemgetter(0))
        for kind in (TILES, spreads(m, n, setting))
    )
    best = min(each[0] for each in tiled + thin)
    thin = [each for each in thin if each[0] < 3 * best]
    chosen = [x for x in tiled[:_TILED] if x[0] < 2 * best] + thin[: _THIN // 2]
    chosen += thin[_THIN // 2 :: len(thin) // (_THIN // 2) + 1]
    addresses, options = [x.data_ptr() for x in (a, b, out, out, workspace)], []
    for cycles, tile, k_slice in chosen:
        launcher = Launcher(device, Plan(problem, (Piece(range(m), range(n), tile, k_slice, cycles),)))
        out.zero_()
        time = timer(partial(launcher.queue, addresses, torch.cuda.current_stream().cuda_stream), repeats)
        seconds, error = min(time(), time(), time()), float((out - expected).abs().max())
        spelled = [*tile[0][:2], *tile[1:]] if tile not in TILES else list(TILES).index(tile)
        options.append([spelled, k_slice, round(seconds * 1e9), error < 1e-4 * shape[-1] ** 0.5])
    cublas = timer(partial(torch.matmul, a, b, out=out), repeats)
    return {
        "m": m,
        "n": n,
        "setting": setting,
        "cublas": round(min(cublas(), cublas(), cublas()) * 1e9),
        "options": options,
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--count", type=int, default=300)
    options = parser.parse_args()
    listed = [(x, layout) for part in ("batched", "skinny") for x in SHAPES[part] for layout in LAYOUTS[:3]]
    with torch.cuda.stream(torch.cuda.Stream()), options.output.open("w") as file:
        workspace, agrees = torch.empty(MAX_WORKSPACE, dtype=torch.uint8, device="cuda"), True
        for shape, layout in listed + random_shapes(options.count, seed=1):
            row = measure(shape, layout, workspace)
            agrees &= all(each[-1] for each in row["options"])
            print(json.dumps(row), file=file, flush=True)
    return int(not agrees)


if __name__ == "__main__":
    sys.exit(main())
