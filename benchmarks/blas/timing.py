"""Inputs and timers that the benchmarks of SGEMM share."""

from collections.abc import Callable

import numpy as np
import torch

from subptx.runtime.timer import Timer, graph_timer
from subptx.triton.graphs import TorchGraph

LAYOUTS = ("AB", "AᵀB", "ABᵀ", "AᵀBᵀ")
LONGEST = 16_384
GRAPH_FLOPS = 2e10  # short products are repeated within their graph, up to about this much work
MOST_REPEATS = 20

Shape = tuple[int, ...]
"""Matrices, m, n and k."""


def random_shapes(count: int, seed: int) -> list[tuple[Shape, str]]:
    """Log-uniform: m from 1, and n and k from 16. In half of them the lengths are multiples of 8."""
    dice, shapes = np.random.default_rng(seed), []
    for number in range(count):
        lengths = np.exp(dice.uniform(np.log([1, 16, 16]), np.log(LONGEST + 1))).astype(int)
        lengths = np.where(lengths > 8, lengths // 8 * 8, lengths) if number % 2 else lengths
        shapes.append(((1, *lengths.tolist()), LAYOUTS[dice.integers(len(LAYOUTS))]))
    return shapes


def operands(shape: Shape, layout: str) -> list[torch.Tensor]:
    count, m, n, k = shape

    def matrices(rows: int, columns: int, transposed: bool = False) -> torch.Tensor:
        stored = torch.randn(count, *((columns, rows) if transposed else (rows, columns)), device="cuda")
        return (stored.mT if transposed else stored).squeeze(0)

    return [matrices(m, k, "Aᵀ" in layout), matrices(k, n, "Bᵀ" in layout), matrices(m, n)]


def repeats_for(shape: Shape) -> int:
    """A product with few rows is taken to last as long as one with 32."""
    count, m, n, k = shape
    return int(np.clip(GRAPH_FLOPS / (2 * count * max(m, 32) * max(n, 32) * k), 1, MOST_REPEATS))


def timer(work: Callable[[], object], repeats: int = 1) -> Timer:
    """Gives the time of `work` on the device, from so many runs in one graph."""

    def repeated() -> None:
        for _ in range(repeats):
            work()

    work()
    whole = graph_timer(TorchGraph(torch.cuda.current_stream()), repeated, torch.cuda.synchronize)
    return lambda: whole() / repeats
