"""How a tiled kernel's operands get from global memory, through shared memory, into registers."""

from functools import partial

from subptx.blas.elements import FLOAT32
from subptx.blas.tiles import DEPTH, FLOAT, LANE_COLUMNS, LANE_ROWS, QUAD, STAGES, Variant
from subptx.blas.writer import AND, Action, Writer
from subptx.builder.values import Register


class Operand:
    """A or B, on its way from global memory through shared memory into registers.

    A stage holds it as [k][across]. A thread copies from a uniform base, which moves along k, plus offsets of
    its own. Where one would lie beyond the matrix's edge, the thread repeats its last one inside, and with
    none inside it copies nothing. The sums that come of this are never stored.
    """

    ahead = (STAGES - 1) * DEPTH  # how far beyond the present stage's k a trip fetches

    def __init__(self, w: Writer, name: str, variant: Variant) -> None:
        tile, is_a = variant.tile, name == "a"
        self.w, self.name, self.far, self.element = w, name, variant.far, variant.elements[not is_a]
        self.width = QUAD if (variant.wide_a if is_a else variant.wide_b) else 1
        self.span = tile.threads // DEPTH * self.width  # across k, what the block copies in one pass
        self.passes = -(-(tile.rows if is_a else tile.columns) // self.span)
        self.pitch = (self.passes * self.span + QUAD) * FLOAT  # the padding spreads k over the banks
        self.size = self.pitch * DEPTH
        self.quad_pitch = (LANE_ROWS if is_a else LANE_COLUMNS) * QUAD * FLOAT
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
        return across

    def locate(self, batch: Register, first: Register, end: Register, k: Register, shared: int) -> None:
        """Work out what this thread copies, for a tile that starts at `first` across and at `k` along."""
        w, name, self.shared = self.w, self.name, shared
        across, length = self.share_out(), w.uniform("length")
        self.along, stride = w.argument(f"{name}_along"), w.argument(f"{name}_across")
        w.UIADD3(length, end, -self.width, -first)
        matrix = w.batch_start(name, batch)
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

    def start(self, count: Register, left: Register, stage_size: int) -> list[list[Action]]:
        """The instructions that fill each stage but the last.

        The first gets `count` values of k, so that all the later ones are whole. Those have `left` in all.
        """

        def first() -> None:
            for copy in self.copies(self.slot, 0, self.w.holds(self.own_k, "LT", count, self.inside)):
                copy()
            self.base = self.w.uniform_address(self.base, count, self.along)

        def later(stage: int) -> None:
            more = self.w.holds(left, "GE", stage * DEPTH, self.inside)
            for action in self.copy_next(self.slot, stage * stage_size, more):
                action()

        stages: list[Action] = [first, *(partial(later, stage) for stage in range(1, STAGES - 1))]
        return [[each] for each in stages]

    def advance(self) -> None:
        self.w.UIADD3[64](self.base, self.base, self.leap, "URZ")

    def copy_next(self, target: Register, start: int, more: Register) -> list[Action]:
        return [*self.copies(target, start, when=more), self.advance]

    def loads(self, stage: Register, step: int) -> list[Action]:
        """The instructions that load a step's fragment from shared memory."""
        fragment, start = self.fragments[step % 2], self.shared + step * self.pitch
        quads = [fragment[i : i + QUAD] for i in range(0, len(fragment), QUAD)]
        return [
            partial(self.w.LDS[128], quad, [self.source, stage, start + number * self.quad_pitch])
            for number, quad in enumerate(quads)
        ]


class PackedOperand(Operand):
    """It passes through registers, to be converted. Each stage is loaded one trip before it is stored."""

    ahead = STAGES * DEPTH

    def loads_of_stage(self, values: list[Register], when: Register) -> list[Action]:
        pairs = zip(values, self.offsets, strict=True)
        return [
            partial(self.w.load, value, self.element, [offset, self.base], when) for value, offset in pairs
        ]

    def stores(self, values: list[Register], target: Register, start: int) -> list[Action]:
        places = range(self.shared + start, self.shared + start + self.size, self.span * FLOAT)
        steps = [
            [*self.w.conversion(value, self.element), partial(self.w.STS, [target, place], value)]
            for value, place in zip(values, places, strict=False)
        ]
        return [action for same in zip(*steps, strict=True) for action in same]

    def fetch(self, when: Register) -> list[Register]:
        """What is not loaded is zero."""
        values = [self.w.register("packed") for _ in self.offsets]
        for value, load in zip(values, self.loads_of_stage(values, when), strict=True):
            self.w.MOV(value, "RZ")
            load()
        return values

    def start(self, count: Register, left: Register, stage_size: int) -> list[list[Action]]:
        w = self.w
        stages = [self.fetch(w.holds(self.own_k, "LT", count, self.inside))]
        self.base = w.uniform_address(self.base, count, self.along)
        for stage in range(1, STAGES):
            stages.append(self.fetch(w.holds(left, "GE", stage * DEPTH, self.inside)))
            self.advance()
        *whole, self.pending = stages
        return [self.stores(values, self.slot, at * stage_size) for at, values in enumerate(whole)]

    def copy_next(self, target: Register, start: int, more: Register) -> list[Action]:
        return [
            *self.stores(self.pending, target, start),
            *self.loads_of_stage(self.pending, more),
            self.advance,
        ]


def operand_of(w: Writer, name: str, variant: Variant) -> Operand:
    return (Operand if variant.elements[name == "b"] == FLOAT32 else PackedOperand)(w, name, variant)
