"""Running one instruction that needs no memory, on given values of its registers."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from subptx.ir import Action, Effects, Operation
from subptx.jit import entry_point
from subptx.semantics.approximations import table_of
from subptx.semantics.evaluation import SOURCES, run_warps
from subptx.semantics.matrices import product_of
from subptx.semantics.reading import Input, Location, Reading
from subptx.semantics.rules import Writes, meaning_of
from subptx.semantics.steps import EVERY_LANE, LANES, Rows, Steps
from subptx.semantics.tensor_cores import PRODUCT, WORKSPACE, Record, multiply_registers

Values = Mapping[Input, NDArray[Any]]
"""For each input, a value for each lane of one or more whole warps."""


def locations(effects: Effects, write: bool) -> list[Location]:
    """The registers that an instruction writes, or those that it reads."""
    accesses = (each for each in effects.accesses if each.write == write)
    return list(dict.fromkeys(Location(x.file, x.number + at) for x in accesses for at in range(x.width)))


class Computation:
    """Writes as steps, ready to be run many times."""

    def __init__(self, writes: Writes) -> None:
        self._steps, self._written = Steps(table_of), [place for place, _ in writes]
        self._steps.write(writes)
        self._array, self._tables = self._steps.array(), self._steps.tables()

    @property
    def inputs(self) -> list[Input]:
        return list(self._steps.own)

    def __call__(self, values: Values, threads: int) -> dict[Location, Rows]:
        """Every lane is active, and an input that is not given is 0."""
        steps = self._steps
        rows, own = _filled(steps, values, threads)
        run_warps(
            self._array, rows, steps.shared_rows, len(steps.own), np.full(len(own), EVERY_LANE), self._tables
        )
        return {place: own[:, steps.own[place]].reshape(-1) for place in self._written}


def execute(operation: Operation, effects: Effects, values: Values, threads: int) -> dict[Location, Rows]:
    """What it writes. Raises Unsupported if there is no rule for it."""
    if effects.traits.action is not Action.MATRIX_PRODUCT:
        return Computation(meaning_of(operation, effects).writes)(values, threads)
    steps, written = Steps(table_of), locations(effects, write=True)
    for place in sorted({*written, *locations(effects, write=False)}):
        steps.row_of(place)
    product = np.array([product_of(Reading(operation, effects), steps)], PRODUCT)
    rows, own = _filled(steps, values, threads)
    _multiply_each(np.zeros(1, WORKSPACE), product, rows, steps.shared_rows, len(steps.own))
    return {place: own[:, steps.own[place]].reshape(-1) for place in written}


def _filled(steps: Steps, values: Values, threads: int) -> tuple[Rows, Rows]:
    """All rows, and a view of the warps' own."""
    rows = steps.rows(threads // LANES)
    own = rows[steps.shared_rows :].reshape(threads // LANES, -1, LANES)
    for what in values.keys() & steps.own.keys():
        own[:, steps.own[what]] = values[what].reshape(-1, LANES)
    return rows, own


@entry_point(*SOURCES, "semantics/tensor_cores.py", "semantics/matrices.py", "semantics/direct.py")
def _multiply_each(work: Record, product: Record, rows: Rows, first_base: int, own_rows: int) -> None:
    for base in range(first_base, len(rows), own_rows):
        multiply_registers(work[0], product[0], rows, base)
