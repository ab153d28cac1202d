"""The kernels for a product with few rows, whose time goes to reading B.

Each thread streams some columns of B through its registers, over its share of k. The block then adds its
threads' sums up in a fixed order: by shuffles within a warp, and through shared memory between warps. The
launch says how many threads lie across k and along it, and which of the two are neighbours, so one kernel
serves every layout. Loads are of single elements, so it serves every alignment too.
"""

from subptx.api.module import Module
from subptx.blas.elements import Element
from subptx.blas.tiles import FLOAT, WARP, Thin
from subptx.blas.writer import AND, Writer
from subptx.builder.values import Register

_REGISTER_FILE = 1 << 16
_WARPS_AT_ONCE = 8  # whose sums are loaded together


class ThinGenerator:
    """Writes one kernel."""

    def __init__(self, thin: Thin) -> None:
        self.thin = thin
        self.w = w = Writer(thin.name, None, min(_REGISTER_FILE // thin.most_threads, 255))
        self.pitch = thin.most_threads * FLOAT
        self.shared = w.shared(thin.rows * thin.columns * self.pitch)
        self.sums = [w.register("sum") for _ in range(thin.rows * thin.columns)]
        self.across, self.along = (self.power(w.argument(f"{x}_bits")) for x in ("across", "along"))
        self.slice = w.uniform("slice")
        w.S2UR(self.slice, "SR_CTAID.Y")
        self.batch, self.first_row, self.first_column = w.tile_of_block(thin.rows, thin.columns)
        w.UIMAD(self.first_column, self.first_column, self.across, "URZ")

    def build(self) -> Module:
        self.multiply()
        self.w.admit_next_kernel()
        self.add_within_warps()
        self.add_between_warps()
        self.w.EXIT()
        return self.w.build()

    def power(self, bits: Register) -> Register:
        result = self.w.uniform("power")
        self.w.UMOV(result, 1)
        self.w.USHF.L.U32(result, result, bits, "URZ")
        return result

    def field(self, value: Register, shift: Register | int, count: Register) -> Register:
        """value >> shift, modulo a power of two."""
        w, result, mask = self.w, self.w.register("field"), self.w.uniform("mask")
        w.UIADD3(mask, count, -1, "URZ")
        w.SHF.R.U32.HI(result, "RZ", shift, value)
        w.LOP3.LUT(result, result, mask, "RZ", AND, "!PT")
        return result

    def locate(
        self, name: str, first: Register, places: list[Register], start: Register, own_k: Register
    ) -> tuple[Register, Register, list[Register]]:
        """An operand's uniform base, its step, and the thread's offsets, which stop at the edge."""
        w, last, own = self.w, self.w.uniform("last"), self.w.register("own")
        across, along = w.argument(f"{name}_across"), w.argument(f"{name}_along")
        w.UIADD3(last, w.argument("m" if name == "a" else "n"), -1, -first)
        base = w.uniform_address(
            w.uniform_address(w.batch_start(name, self.batch), first, across), start, along
        )
        w.IMAD(own, own_k, along[0], "RZ")
        for place in places:
            w.VIMNMX.U32(place, place, last, "PT")
            w.IMAD(place, place, across[0], own)
        return base, w.uniform_address("URZ", self.along, along), [x.suffixed(".U32") for x in places]

    def multiply(self) -> None:
        w, thin = self.w, self.thin
        own_k = self.field(w.thread, w.argument("along_shift"), self.along)
        columns = [self.field(w.thread, w.argument("across_shift"), self.across)]
        for _ in range(thin.columns - 1):
            columns.append(w.plus(columns[-1], self.across))
        rows = [w.register("row") for _ in range(thin.rows)]
        for number, row in enumerate(rows):
            w.MOV(row, number)
        start, length = w.slice_of_k(self.slice)
        a = self.locate("a", self.first_row, rows, start, own_k)
        b = self.locate("b", self.first_column, columns, start, own_k)
        left = w.plus(-own_k, length)  # of k, from the thread's next value on
        for each in self.sums:
            w.MOV(each, "RZ")
        w.await_earlier_kernels()
        top = w.place(w.label("trip"))
        of_a, of_b = (self.zeros(thin.depth * count) for count in (thin.rows, thin.columns))
        for step in range(thin.depth):
            present = w.holds(left, "GT", 0)
            w.IADD3(left, left, -self.along, "RZ")
            self.load(*b, of_b[step :: thin.depth], thin.elements[1], present)
            self.load(*a, of_a[step :: thin.depth], thin.elements[0], present)
        again = w.holds(w.plus(left, own_k), "GT", 0)
        for step in range(thin.depth):
            x, y = of_a[step :: thin.depth], of_b[step :: thin.depth]
            for values, element in zip((x, y), thin.elements, strict=True):
                for action in (each for value in values for each in w.conversion(value, element)):
                    action()
            for number, total in enumerate(self.sums):
                w.FFMA(total, x[number // thin.columns], y[number % thin.columns], total)
        w.BRA(top, when=again)

    def zeros(self, count: int) -> list[Register]:
        pairs = [self.w.register("value", 2) for _ in range(count // 2)]
        for pair in pairs:
            self.w.CS2R(pair, "SRZ")
        return [word for pair in pairs for word in pair]

    def load(
        self,
        base: Register,
        leap: Register,
        offsets: list[Register],
        values: list[Register],
        element: Element,
        when: Register,
    ) -> None:
        for value, offset in zip(values, offsets, strict=True):
            self.w.load(value, element, [offset, base], when)
        self.w.UIADD3[64](base, base, leap, "URZ")

    def add_within_warps(self) -> None:
        """Afterwards each lane has the sums of all its warp's lanes with the same columns."""
        w, lanes = self.w, self.w.register("lanes")
        w.MOV(lanes, self.along)
        w.SHF.L.U32(lanes, w.plus(lanes, -1), w.argument("along_shift"), "RZ")
        for distance in (1, 2, 4, 8, 16):
            bit, skip = w.register("bit"), w.label("apart")
            w.LOP3.LUT(bit, lanes, distance, "RZ", AND, "!PT")
            w.BRA(skip, when=w.holds(bit, "EQ", 0))
            others = [w.register("other") for _ in self.sums]
            for other, total in zip(others, self.sums, strict=True):
                w.SHFL.BFLY("PT", other, total, distance, WARP - 1)
            for other, total in zip(others, self.sums, strict=True):
                w.FADD(total, total, other)
            w.place(skip)

    def add_between_warps(self) -> None:
        """The block's results are dealt out to its threads, which add up each warp's share of them."""
        w, thin = self.w, self.thin
        own, threads, stride, end = (
            w.register("own"),
            w.uniform("threads"),
            w.register("stride"),
            w.register("end"),
        )
        w.IMAD(own, w.thread, FLOAT, "RZ")
        for number, total in enumerate(self.sums):
            w.STS([own, self.shared + number * self.pitch], total)
        w.UIMAD(threads, self.across, self.along, "URZ")
        # From one thread to the next that has other sums of the same column, and past the last: in bytes.
        w.MOV(stride, FLOAT)
        w.SHF.L.U32(end, stride, w.argument("along_shift"), "RZ")
        w.VIMNMX(stride, end, WARP * FLOAT, "!PT")
        w.IMAD(end, end, self.along, "RZ")
        starts = [w.uniform_address(w.batch_start("c", self.batch), self.slice, w.argument("c_slice"))]
        starts.append(w.batch_start("d", self.batch))
        result = w.plus(w.thread, 0)
        w.BAR.SYNC.DEFER_BLOCKING(0)

        top = w.place(w.label("results"))
        which, place = w.register("which"), self.field(result, 0, self.across)
        w.SHF.R.U32.HI(which, "RZ", w.argument("across_bits"), result)
        row, column = w.split(which, thin.columns)
        w.IMAD(column, column, self.across, place)
        row, column = w.plus(row, self.first_row), w.plus(column, self.first_column)
        inside = w.holds(row, "LT", w.argument("m"), w.holds(which, "LT", len(self.sums)))
        inside = w.holds(column, "LT", w.argument("n"), inside)
        w.SHF.L.U32(place, place, w.argument("across_shift"), "RZ")
        w.IMAD(place, place, FLOAT, "RZ")
        w.IMAD(place, which, self.pitch, place)
        w.finish(self.total(place, stride, end, inside), starts, row, column, inside)
        w.IADD3(result, result, threads, "RZ")
        count = w.uniform("count")
        w.UIMAD(count, self.across, len(self.sums), "URZ")
        w.BRA(top, when=w.holds(w.plus(-w.thread, result), "LT", count))

    def total(self, place: Register, stride: Register, end: Register, inside: Register) -> Register:
        w, total, offset = self.w, self.w.register("total"), self.w.register("offset")
        w.MOV(total, "RZ")
        w.MOV(offset, "RZ")
        top = w.place(w.label("warps"))
        values = self.zeros(_WARPS_AT_ONCE)
        for value in values:
            w.LDS(value, [w.plus(place, offset), self.shared], when=w.holds(offset, "LT", end, inside))
            w.IADD3(offset, offset, stride, "RZ")
        for value in values:
            w.FADD(total, total, value)
        w.BRA(top, when=w.holds(offset, "LT", end))
        return total
