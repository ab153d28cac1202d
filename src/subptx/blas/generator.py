"""The tiled SGEMM kernels, written with the Builder.

A block computes one tile of one matrix, over one slice of k. Asynchronous copies bring both operands into a
ring of stages in shared memory, transposing them if need be, so that every layout runs the same loop. Each
step of that loop multiplies a column of A by a row of B in registers, while the next pair is loaded.
"""

from functools import partial

from subptx.api.module import Module
from subptx.blas.epilogue import Epilogue, Place
from subptx.blas.operands import operand_of
from subptx.blas.tiles import DEPTH, FLOAT, LANE_COLUMNS, LANE_ROWS, QUAD, STAGES, WARP, Variant
from subptx.blas.writer import AND, AND_XOR, Action, Writer
from subptx.builder.values import Register


def spread(actions: list[Action], start: float, length: float) -> list[tuple[float, Action]]:
    """Evenly spaced times for the actions."""
    return [(start + length * number / len(actions), action) for number, action in enumerate(actions)]


class Generator:
    """Writes one variant."""

    def __init__(self, variant: Variant) -> None:
        self.tile = tile = variant.tile
        self.w = w = Writer(variant.name, tile.threads)
        self.a, self.b = operand_of(w, "a", variant), operand_of(w, "b", variant)
        self.stage_size = self.a.size + self.b.size
        self.shared = w.shared(self.stage_size * STAGES)
        self.stage, self.left = w.uniform("stage"), w.register("left")
        # A sum lies in the other register bank than the value of B that it takes: column j in word j ^ 1.
        self.sums = [w.register("sums", tile.thread_columns) for _ in range(tile.thread_rows)]

    def build(self) -> Module:
        self.start_copies()
        self.prepare_loop()
        self.loop()
        self.w.admit_next_kernel()
        self.store()
        return self.w.build()

    def start_copies(self) -> None:
        """Find the block's work, and fill all stages but one. `left` is the k beyond the present stage."""
        w, tile = self.w, self.tile
        self.slice, rest, short = w.uniform("slice"), w.uniform("rest"), w.predicate("short", uniform=True)
        w.S2UR(self.slice, "SR_CTAID.Y")
        self.batch, self.first_row, self.first_column = w.tile_of_block(tile.rows, tile.columns)
        start, length = w.slice_of_k(self.slice)
        w.UISETP.LT.AND(short, "UPT", length, 1, "UPT")
        w.UIADD3(rest, length, -1, "URZ")
        w.ULOP3.LUT(rest, rest, -DEPTH, "URZ", AND, "!UPT")
        w.USEL(rest, rest, "URZ", ~short)
        w.UIADD3(length, length, -rest, "URZ")
        self.a.locate(self.batch, self.first_row, w.argument("m"), start, self.shared)
        self.b.locate(self.batch, self.first_column, w.argument("n"), start, self.shared + self.a.size)
        w.MOV(self.left, rest)
        w.await_earlier_kernels()
        for of_a, of_b in zip(
            *(x.start(length, self.left, self.stage_size) for x in (self.a, self.b)), strict=True
        ):
            for action in (*of_a, *of_b):
                action()
            w.LDGDEPBAR()

    def lane_place(self, lane: Register) -> tuple[Register, Register]:
        """A lane's row and column in its warp's grid.

        Where neighbouring lanes load the same quad, it arrives at twice the rate, and takes the registers'
        write ports from the FFMAs. Skewing prevents that, at the price of more time in shared memory.
        """
        row, column = self.w.split(lane, LANE_COLUMNS)
        if self.tile.skewed:
            self.w.LOP3.LUT(row, column, LANE_ROWS - 1, row, AND_XOR, "!PT")
        return row, column

    def prepare_loop(self) -> None:
        w, tile = self.w, self.tile
        warp, lane = w.split(w.thread, WARP)
        lengths = tile.thread_rows * LANE_ROWS, tile.thread_columns * LANE_COLUMNS
        places = zip(self.lane_place(lane), w.split(warp, tile.warp_columns), lengths, strict=True)
        for operand, (of_lane, of_warp, length) in zip((self.a, self.b), places, strict=True):
            w.IMAD(operand.source, of_lane, QUAD * FLOAT, "RZ")
            w.IMAD(operand.source, of_warp, length * FLOAT, operand.source)
            w.IADD3(operand.target, operand.slot, (STAGES - 1) * self.stage_size, "RZ")
        w.UMOV(self.stage, "URZ")
        for sums in self.sums:
            for j in range(0, len(sums), 2):
                w.CS2R(sums[j : j + 2], "SRZ")
        self.await_stage()
        for load in self.loads(0):
            load()

    def await_stage(self) -> None:
        self.w.DEPBAR.LE("SB0", STAGES - 2)
        self.w.BAR.SYNC.DEFER_BLOCKING(0)

    def loads(self, step: int) -> list[Action]:
        """All of B is needed at the start of a step, and A a quad at a time."""
        a, b = self.a.loads(self.stage, step), self.b.loads(self.stage, step)
        return [b[0], a[0], *b[1:], *a[1:]]

    def products(self, step: int) -> list[Action]:
        """A step's FFMAs in a zigzag, so that each finds one factor in the reuse cache."""
        a, b = self.a.fragments[step % 2], self.b.fragments[step % 2]
        return [
            partial(self.w.FFMA, sums[j ^ 1], a[i], b[j], sums[j ^ 1])
            for i, sums in enumerate(self.sums)
            for j in range(len(b))[:: -1 if i % 2 else 1]
        ]

    def chores(self, again: Register) -> tuple[list[Action], Action]:
        """A trip's copies and counting; and the change to the next stage, which must come after those."""
        w, a, b = self.w, self.a, self.b
        wraps, following = w.predicate("wraps", uniform=True), w.uniform("next")
        more_a, more_b = w.predicate("more"), w.predicate("more")
        chores: list[Action] = [
            partial(w.ISETP.GE.AND, more_a, "PT", self.left, a.ahead, a.inside),
            partial(w.ISETP.GE.AND, more_b, "PT", self.left, b.ahead, b.inside),
            partial(w.UIADD3, following, self.stage, self.stage_size, "URZ"),
            *a.copy_next(a.target, 0, more_a),
            *b.copy_next(b.target, 0, more_b),
            w.LDGDEPBAR,
            partial(w.UISETP.EQ.AND, wraps, "UPT", following, STAGES * self.stage_size, "UPT"),
            partial(w.ISETP.GE.AND, again, "PT", self.left, DEPTH, "PT"),
            partial(w.IADD3, self.left, self.left, -DEPTH, "RZ"),
            *(partial(w.IADD3, x.target, x.slot, self.stage, "RZ") for x in (a, b)),
        ]
        return chores, partial(w.USEL, self.stage, following, "URZ", ~wraps)

    def timeline(self, again: Register) -> list[tuple[float, Action]]:
        """A trip's instructions, with times in steps. The last step loads from the next stage."""
        (chores, change_stage), last, gap = self.chores(again), DEPTH - 1, 1 / len(self.loads(0))
        # Chores fall halfway between two loads, as long as there are enough such places.
        places = round(last / gap) - 2
        events = spread(chores, gap / 2, gap * (places - places % len(chores) or places))
        events += [(last - gap * 0.75, change_stage), (last, self.await_stage)]
        for step in range(DEPTH):
            events += spread(self.loads((step + 1) % DEPTH), step + gap / 8, 1)
            events += spread(self.products(step), step, 1)
        return events

    def loop(self) -> None:
        again, top = self.w.predicate("again"), self.w.place(self.w.label("trip"))
        for _, action in sorted(self.timeline(again), key=lambda event: event[0]):
            action()
        self.w.BRA(top, when=again)

    def store(self) -> None:
        w, tile = self.w, self.tile
        warp, lane = w.split(w.thread, WARP)
        place = Place(warp, lane, *self.lane_place(lane), *w.split(warp, tile.warp_columns))
        corner = self.batch, self.slice, self.first_row, self.first_column
        Epilogue(w, tile, place, self.shared, *corner).store(self.sums)
