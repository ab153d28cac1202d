"""Terms as flat lists of steps over rows, which `evaluation` runs. A row holds a value for each of 32 lanes.

The first rows are a warp's own, and each warp has its copy of them: its inputs, such as registers. Then come
rows that all warps share: scratch for the instruction at hand, and constants.
"""

from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray

from subptx.ir import File
from subptx.semantics.reading import Input, Location
from subptx.semantics.terms import Op, Term, in_order

LANES = 32
EVERY_LANE = (1 << LANES) - 1
OWN_ROWS = 448
"""Enough for every register of every file, and the special ones."""
SCRATCH_ROWS = 1024
WRITE, WRITE_UNIFORM = len(Op), len(Op) + 1
"""Steps that copy the low words of a row: in the active lanes, and in all."""
_UNIFORM_FILES = (File.UR, File.UP)

Rows = NDArray[np.int64]
Table = NDArray[np.int32]


class Steps:
    """Collects steps. Each is an Op or a copy, the row of its result, those of three arguments, and a
    detail."""

    def __init__(self, table_of: Callable[[str], Table]) -> None:
        self.steps: list[tuple[int, ...]] = []
        self.own: dict[Input, int] = {}
        self._constants: dict[int, int] = {}
        self._table_of = table_of
        self._tables: dict[str, tuple[int, Table]] = {}

    def row_of(self, what: Input) -> int:
        return self.own.setdefault(what, len(self.own))

    def constant(self, value: int) -> int:
        return self._constants.setdefault(value, OWN_ROWS + SCRATCH_ROWS + len(self._constants))

    def compute(self, terms: list[Term], first_scratch: int = 0) -> list[int]:
        """Add the steps for some terms. Their rows hold them until other steps use the same scratch."""
        rows: dict[Term, int] = {}
        scratch = OWN_ROWS + first_scratch
        for each in in_order(terms):
            if each.op is Op.CONSTANT:
                rows[each] = self.constant(each.detail)
            elif each.op is Op.INPUT:
                rows[each] = self.input_row(each.detail)
            else:
                detail = self._table_start(each.detail) if each.op is Op.LOOK_UP else each.detail
                a, b, c, *_ = *(rows[argument] for argument in each.arguments), 0, 0, 0
                self.steps.append((each.op, scratch, a, b, c, detail))
                rows[each], scratch = scratch, scratch + 1
        assert scratch <= OWN_ROWS + SCRATCH_ROWS
        return [rows[each] for each in terms]

    def input_row(self, what: Input) -> int:
        """Where an input is read from. A subclass may know some as constants."""
        return self.row_of(what)

    def write(self, writes: Iterable[tuple[Location, Term]], first_scratch: int = 0) -> None:
        """Add the steps that compute some results, and then put them in their registers."""
        places, values = [list(each) for each in zip(*writes, strict=True)] or ([], [])
        for place, row in zip(places, self.compute(values, first_scratch), strict=True):
            copy = WRITE_UNIFORM if place.file in _UNIFORM_FILES else WRITE
            self.steps.append((copy, self.row_of(place), row, 0, 0, 0))

    def _table_start(self, name: str) -> int:
        if name not in self._tables:
            self._tables[name] = sum(len(table) for _, table in self._tables.values()), self._table_of(name)
        return self._tables[name][0]

    def array(self) -> Table:
        return np.array(self.steps, np.int32).reshape(-1, 6)

    def tables(self) -> Table:
        """The measured tables that the steps look up, end to end."""
        return np.concatenate([np.zeros(0, np.int32), *(table for _, table in self._tables.values())])

    @property
    def shared_rows(self) -> int:
        """The number of the first row that is free for a warp's own."""
        return OWN_ROWS + SCRATCH_ROWS + len(self._constants)

    def rows(self, warps: int) -> Rows:
        """Rows with the constants in place. Those of warp w start at `shared_rows + w * len(own)`."""
        rows = np.zeros((self.shared_rows + warps * max(len(self.own), 1), LANES), np.int64)
        constants = np.array(list(self._constants), np.uint64).view(np.int64)
        rows[OWN_ROWS + SCRATCH_ROWS : self.shared_rows] = constants[:, None]
        return rows
