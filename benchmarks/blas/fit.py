"""Fit the constants of `subptx.blas.costs` to a sweep, and print them. It needs no GPU.

python -m benchmarks.blas.fit sweep.json
"""

import json
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from subptx.blas import costs
from subptx.blas.planning import workspace_of
from subptx.blas.tiles import TILES, Spread, Thin

CYCLES_PER_NANOSECOND = 1.98
_ROUNDS, _NUDGE, _LONGEST_STEP = 6, 0.03, 0.5
_RESTRAINT = 0.3
"""The weight of staying near the present constants."""
Numbers = NDArray[np.float64]


class Product(NamedTuple):
    """The launches that were timed for one shape."""

    options: list[tuple[Any, ...]]  # the arguments of `cycles_of`
    cycles: Numbers


def read(path: Path) -> list[Product]:
    products = []
    for row in map(json.loads, path.read_text().splitlines()):
        setting = costs.Setting(*(tuple(x) if isinstance(x, list) else x for x in row["setting"]))
        m, n, options = row["m"], row["n"], []
        for spelled, k_slice, *_ in row["options"]:
            tile = (
                list(TILES)[spelled] if isinstance(spelled, int) else Spread(Thin(*spelled[:2]), *spelled[2:])
            )
            workspace = workspace_of(setting.batch, m, n, -(-setting.k // k_slice))
            options.append((tile, m, n, k_slice, workspace, setting))
        products.append(Product(options, np.array([x[2] for x in row["options"]]) * CYCLES_PER_NANOSECOND))
    return products


def predicted(products: list[Product], logarithms: Numbers) -> list[Numbers]:
    costs.CONSTANTS = costs.Constants(*np.exp(logarithms).tolist())
    return [np.array([costs.cycles_of(*option) for option in each.options]) for each in products]


def errors(products: list[Product], logarithms: Numbers) -> Numbers:
    """What matters is the order among a shape's fastest launches, so most of a shared error is forgiven."""
    parts = []
    for (_, cycles), guess in zip(products, predicted(products, logarithms), strict=True):
        error, weights = np.log(guess / cycles), (cycles.min() / cycles) ** 1.5
        parts.append(weights * (error - 0.8 * np.average(error, weights=weights)))
    return np.concatenate(parts)


def loss(products: list[Product], logarithms: Numbers) -> float:
    """The time of the planner's choices over that of the best, in geometric mean."""
    pairs = zip(products, predicted(products, logarithms), strict=True)
    return float(np.exp(np.mean([np.log(x.cycles[guess.argmin()] / x.cycles.min()) for x, guess in pairs])))


def fit(products: list[Product]) -> costs.Constants:
    """By Gauss-Newton steps on the logarithms. It leaves the best that it saw in `costs`."""
    seen = [start := np.log(costs.CONSTANTS)]
    for _ in range(_ROUNDS):
        here, unit = errors(products, seen[-1]), np.eye(len(start))
        slopes = np.array([errors(products, seen[-1] + _NUDGE * each) - here for each in unit]).T / _NUDGE
        matrix, wanted = (
            np.vstack([slopes, _RESTRAINT * unit]),
            np.append(-here, _RESTRAINT * (start - seen[-1])),
        )
        seen.append(seen[-1] + np.linalg.lstsq(matrix, wanted)[0].clip(-_LONGEST_STEP, _LONGEST_STEP))
    losses = [loss(products, each) for each in seen]
    print(f"The planner's choices took {losses[0]:.3f} times as long as the best, and now {min(losses):.3f}")
    costs.CONSTANTS = costs.Constants(*(float(f"{x:.3g}") for x in np.exp(seen[int(np.argmin(losses))])))
    return costs.CONSTANTS


if __name__ == "__main__":
    print(fit(read(Path(sys.argv[1]))))
