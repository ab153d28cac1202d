"""The SGEMM kernels, written with the Builder.

A block computes one tile of one matrix, over one slice of k. Asynchronous copies bring both operands into a
ring of stages in shared memory, transposing them if need be, so that every layout runs the same loop. Each
step of that loop multiplies a column of A by a row of B in registers, while the next pair is loaded.
"""

from collections.abc import Callable, Iterator
from functools import partial

from subptx.api.module import Module
from subptx.blas.tiles import DEPTH, FLOAT, LANE_COLUMNS, LANE_ROWS, QUAD, STAGES, WARP, Variant
from subptx.blas.writer import Writer
from subptx.builder.values import Register, Term

AND, AND_XOR = 0xC0, 0x6A  # LOP3's truth tables for a & b, and for (a & b) ^ c
ROWS_AT_ONCE = 4  # in the epilogue, where each takes a predicate

Action = Callable[[], None]


class Operand:
    """A or B, on its way from global memory through shared memory into registers.

    A stage holds it as [k][across]. A thread copies from a uniform base, which moves along k, plus offsets of
    its own. Where one would lie beyond the matrix's edge, the thread repeats its last one inside, and with
    none inside it copies nothing. The sums that come of this are never stored.
    """

    def __init__(self, w: Writer, name: str, variant: Variant) -> None:
        tile, is_a = variant.tile, name == "a"
        self.w, self.name, self.far = w, name, variant.far
        self.width = QUAD if (variant.wide_a if is_a else variant.wide_b) else 1
        self.span = tile.threads // DEPTH * self.width  # across k, what the block copies in one pass
        self.passes = -(-(tile.rows if is_a else tile.columns) // self.span)
        self.pitch = (self.passes * self.span + QUAD) * FLOAT  # the padding spreads k over the banks
        self.size = self.pitch * DEPTH
        self.quad_pitch = (LANE_ROWS if is_a else LANE_COLUMNS) * QUAD * FLOAT
        # If C is stored by words, B's columns are dealt to the lanes in turn, to make those words adjacent.
        self.deals = not is_a and self.width == 1 and self.span == QUAD * LANE_COLUMNS
        length = tile.thread_rows if is_a else tile.thread_columns
        self.fragments = w.register(name, length), w.register(name, length)
        self.slot, self.target, self.source = (w.register(x) for x in ("slot", "target", "source"))

    def share_out(self) -> Register:
        """Give the thread its k and its slot in a stage. Returns its place across k, within a pass."""
        w = self.w
        self.own_k, across = w.split(w.thread, self.span // self.width)
        if self.width == QUAD:
            w.IMAD(across, across, QUAD, "RZ")
        else:  # neighbouring threads take neighbours in memory
            by_k = w.holds("RZ", "NE", w.argument(f"{self.name}_by_k"))
            w.LOP3.LUT(self.own_k, w.thread, DEPTH - 1, "RZ", AND, "!PT", when=by_k)
            w.SHF.R.U32.HI(across, "RZ", DEPTH.bit_length() - 1, w.thread, when=by_k)
        w.IMAD(self.slot, across, FLOAT, "RZ")
        w.IMAD(self.slot, self.own_k, self.pitch, self.slot)
        if self.deals:
            narrow, (lane, word) = w.holds("RZ", "EQ", w.argument("wide_c")), w.split(across, QUAD)
            w.IMAD(across, word, LANE_COLUMNS, lane, when=narrow)
        return across

    def locate(self, batch: Register, first: Register, end: Register, k: Register, shared: int) -> None:
        """Work out what this thread copies, for a tile that starts at `first` across and at `k` along."""
        w, name, self.shared = self.w, self.name, shared
        across, length = self.share_out(), w.uniform("length")
        self.along, stride = w.argument(f"{name}_along"), w.argument(f"{name}_across")
        w.UIADD3(length, end, -self.width, -first)
        matrix = w.uniform_address(w.argument(name), batch, w.argument(f"{name}_batch"))
        self.base = w.uniform_address(w.uniform_address(matrix, first, stride), k, self.along)
        self.leap = w.uniform_address("URZ", DEPTH, self.along)
        room = w.plus(-across, length)
        self.inside = w.holds(room, "GE", 0)
        w.VIMNMX.U32(room, room, self.passes * self.span, "PT")
        last, steps = w.split(room, self.span)[0], [w.register("step") for _ in range(self.passes)]
        w.IMAD(last, last, self.span, "RZ")
        for number, step in enumerate(steps):
            w.VIMNMX.U32(step, last, number * self.span, "PT")
        if self.far:
            (start,) = w.addresses(w.addresses("RZ", [self.own_k], self.along)[0], [across], stride)
            self.offsets = w.addresses(start, steps, stride)
            return
        w.IMAD(across, across, stride[0], "RZ")
        w.IMAD(across, self.own_k, self.along[0], across)
        for step in steps:
            w.IMAD(step, step, stride[0], across)
        self.offsets = [step.suffixed(".U32") for step in steps]

    def copies(
        self, target: Register, start: int, *valid: Register, when: Register | None = None
    ) -> list[Action]:
        """The instructions that fill a stage. Where k is not `valid`, they write zeros."""
        copy = self.w.LDGSTS.E.BYPASS[128] if self.width == QUAD else self.w.LDGSTS.E.LTC128B
        places = range(self.shared + start, self.shared + start + self.size, self.span * FLOAT)
        return [
            partial(copy, [target, place], [offset, self.base], *valid, when=when)
            for place, offset in zip(places, self.offsets, strict=False)
        ]

    def copy_first(self, count: Register) -> None:
        """Fill the first stage with so many values of k, so that all the later ones are whole."""
        for copy in self.copies(self.slot, 0, self.w.holds(self.own_k, "LT", count, self.inside)):
            copy()
        self.base = self.w.uniform_address(self.base, count, self.along)

    def copy_next(self, target: Register, start: int, more: Register) -> list[Action]:
        advance = partial(self.w.UIADD3[64], self.base, self.base, self.leap, "URZ")
        return [*self.copies(target, start, when=more), advance]

    def loads(self, stage: Register, step: int) -> list[Action]:
        """The instructions that load a step's fragment from shared memory."""
        fragment, start = self.fragments[step % 2], self.shared + step * self.pitch
        quads = [fragment[i : i + QUAD] for i in range(0, len(fragment), QUAD)]
        return [
            partial(self.w.LDS[128], quad, [self.source, stage, start + number * self.quad_pitch])
            for number, quad in enumerate(quads)
        ]


def spread(actions: list[Action], start: float, length: float) -> list[tuple[float, Action]]:
    """Evenly spaced times for the actions."""
    return [(start + length * number / len(actions), action) for number, action in enumerate(actions)]


class Generator:
    """Writes one variant."""

    def __init__(self, variant: Variant) -> None:
        self.tile = tile = variant.tile
        self.w = w = Writer(variant.name, tile.threads)
        self.a, self.b = Operand(w, "a", variant), Operand(w, "b", variant)
        self.stage_size = self.a.size + self.b.size
        self.shared = w.shared(self.stage_size * STAGES)
        self.stage, self.left = w.uniform("stage"), w.register("left")
        # A sum lies in the other register bank than the value of B that it takes: column j in word j ^ 1.
        self.sums = [w.register("sums", tile.thread_columns) for _ in range(tile.thread_rows)]

    def build(self) -> Module:
        self.start_copies()
        self.prepare_loop()
        self.loop()
        self.store()
        return self.w.build()

    def start_copies(self) -> None:
        """Find the block's work, and fill all stages but one. `left` is the k beyond the present stage."""
        w, tile = self.w, self.tile
        self.slice, start, length, rest = (w.uniform(x) for x in ("slice", "start", "length", "rest"))
        w.S2UR(self.slice, "SR_CTAID.Y")
        self.batch, self.first_row, self.first_column = w.tile_of_block(tile.rows, tile.columns)
        k, k_slice, short = w.argument("k"), w.argument("k_slice"), w.predicate("short", uniform=True)
        w.UIMAD(start, self.slice, k_slice, "URZ")
        w.UIADD3(length, k, -start, "URZ")
        w.UISETP.LT.AND(short, "UPT", length, k_slice, "UPT")
        w.USEL(length, length, k_slice, short)
        w.UISETP.LT.AND(short, "UPT", length, 1, "UPT")
        w.UIADD3(rest, length, -1, "URZ")
        w.ULOP3.LUT(rest, rest, -DEPTH, "URZ", AND, "!UPT")
        w.USEL(rest, rest, "URZ", ~short)
        w.UIADD3(length, length, -rest, "URZ")
        self.a.locate(self.batch, self.first_row, w.argument("m"), start, self.shared)
        self.a.copy_first(length)
        self.b.locate(self.batch, self.first_column, w.argument("n"), start, self.shared + self.a.size)
        self.b.copy_first(length)
        w.MOV(self.left, rest)
        w.LDGDEPBAR()
        for stage in range(1, STAGES - 1):
            mores = [w.holds(self.left, "GE", stage * DEPTH, x.inside) for x in (self.a, self.b)]
            for operand, more in zip((self.a, self.b), mores, strict=True):
                for action in operand.copy_next(operand.slot, stage * self.stage_size, more):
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
        more_a, more_b, ahead = w.predicate("more"), w.predicate("more"), (STAGES - 1) * DEPTH
        chores: list[Action] = [
            partial(w.ISETP.GE.AND, more_a, "PT", self.left, ahead, a.inside),
            partial(w.ISETP.GE.AND, more_b, "PT", self.left, ahead, b.inside),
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
        """C = alpha * sums + beta * C, by quads if C allows it. With beta = 0, C is not read."""
        w, tile = self.w, self.tile
        alpha, beta, stride = w.argument("alpha"), w.argument("beta"), w.argument("c_row")
        corner = w.uniform_address(w.argument("c"), self.batch, w.argument("c_batch"))
        corner = w.uniform_address(corner, self.slice, w.argument("c_slice"))
        row, column = w.register("row"), w.register("column")
        w.LEA.HI(row, self.a.source, self.first_row, "RZ", 30)  # the source's address, in floats
        w.LEA.HI(column, self.b.source, self.first_column, "RZ", 30)
        narrow, unread = w.holds("RZ", "EQ", w.argument("wide_c")), w.predicate("unread")
        if self.b.deals:
            w.IMAD(column, self.lane_place(w.split(w.thread, WARP)[1])[1], 1 - QUAD, column, when=narrow)
        start = w.element(corner, column)
        self.rows_left, self.columns_left = w.plus(-row, w.argument("m")), w.plus(-column, w.argument("n"))
        self.row_offsets = [i // QUAD * QUAD * LANE_ROWS + i % QUAD for i in range(tile.thread_rows)]
        pointers = w.addresses(start, [w.plus(row, offset) for offset in self.row_offsets], stride)
        w.FSETP.EQ.AND(unread, "PT", "RZ", beta, "PT")
        results = [w.register("results", tile.thread_columns) for _ in self.sums]
        for result, sums in zip(results, self.sums, strict=True):
            for j, value in enumerate(result):
                w.FMUL(value, sums[j ^ 1], alpha)
        by_words = w.label("by words")
        w.BRA(by_words, when=narrow)
        self.update(results, pointers, QUAD, beta, unread)
        w.place(by_words)
        self.update(results, pointers, 1, beta, unread)

    def update(
        self, results: list[Register], pointers: list[Register], width: int, beta: Register, unread: Register
    ) -> None:
        w, stores = self.w, self.w.label("stores")
        load, store = (w.LDG.E[128], w.STG.E[128]) if width == QUAD else (w.LDG.E, w.STG.E)
        w.BRA(stores, when=unread)
        for pieces in self.pieces(results, pointers, width):
            olds = [w.register("old", width) for _ in pieces]
            for old, (_, address, inside) in zip(olds, pieces, strict=True):
                load(old, address, when=inside)
            for old, (values, _, _) in zip(olds, pieces, strict=True):
                for value, previous in zip(values, old, strict=True):
                    w.FFMA(value, previous, beta, value)
        w.place(stores)
        for pieces in self.pieces(results, pointers, width):
            for values, address, inside in pieces:
                store(address, values, when=inside)
        w.EXIT()

    def pieces(
        self, results: list[Register], pointers: list[Register], width: int
    ) -> Iterator[list[tuple[Register, list[Term], Register]]]:
        """A few rows at a time: some results, their address, and whether that is inside C."""
        w, rows = self.w, list(zip(results, pointers, self.row_offsets, strict=True))
        for j in range(0, self.tile.thread_columns, width):
            offset = j // QUAD * QUAD * LANE_COLUMNS + j % QUAD * (LANE_COLUMNS if self.b.deals else 1)
            inside = w.holds(self.columns_left, "GT", offset)
            for i in range(0, len(rows), ROWS_AT_ONCE):
                yield [
                    (
                        result[j : j + width],
                        [pointer, offset * FLOAT],
                        w.holds(self.rows_left, "GT", row, inside),
                    )
                    for result, pointer, row in rows[i : i + ROWS_AT_ONCE]
                ]
