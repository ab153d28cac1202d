"""Random kernels with the integer work that ptxas leaves in code which unpacks quantised numbers.

They are wide kernels with further templates, some of which are nearly redundant, and must be kept.
"""

from tests.support.wide_kernels import WideWriter

_MIX = "mad.lo.u32 {r}, {r}, 33, %i"
_MASKS = ("0x0f0f0f0f", "0x3f3f3f3f", "0x7f7f7f7f", "0xff", "0xffff", "0x03030303", "0x80808080", "0xfff0")
IDIOMS = (
    # Saturations that cannot happen, or that can.
    "and.b32 %i, {s}, {mask}; vsub4.s32.s32.s32.sat %i, %i, %k3, %k2; " + _MIX,
    "and.b32 %i, {s}, {mask}; and.b32 %j, {t}, {other}; vadd4.u32.u32.u32.sat %i, %i, %j, %k2; " + _MIX,
    "and.b32 %i, {s}, {mask}; min.u32 %i, %i, {other}; " + _MIX,
    # Narrow loads, extended again, and loaded twice.
    "{input} ld.global.nc.u8 %i, [%w+1]; prmt.b32 %i, %i, 0, 0x8880; " + _MIX,
    "{input} ld.global.nc.s16 %i, [%w+2]; and.b32 %i, %i, {mask}; " + _MIX,
    "{input} ld.global.nc.u16 %b, [%w]; @{p} ld.global.nc.u16 %b, [%w+2]; cvt.u32.u16 %i, %b; "
    "@!{p} ld.global.nc.u16 %b, [%w+2]; and.b16 %b, %b, 0x3f3f; cvt.u32.u16 %j, %b; shr.u32 %j, %j, 8; "
    "add.u32 %i, %i, %j; " + _MIX,
    # A thread's index is small, and not negative.
    "mad.lo.s32 %i, %t, {k}, 3; rem.s32 %j, %i, 8; div.s32 %i, %i, 4; add.u32 %i, %i, %j; " + _MIX,
    "rem.s32 %i, %t, 4; mad.wide.s32 %w, %i, 4, %in; ld.global.nc.u32 %j, [%w]; add.s32 %i, %t, 8; "
    "rem.s32 %i, %i, 4; add.s32 %i, %i, {k}; mad.wide.s32 %w, %i, 4, %in; ld.global.nc.u32 %i, [%w]; "
    "xor.b32 %i, %i, %j; " + _MIX,
    # Only one value in very many tells these from a copy.
    "setp.eq.u32 %c, {s}, 0x12345; selp.u32 %i, 7, {t}, %c; and.b32 %i, %i, {mask}; " + _MIX,
    # The same on every trip.
    "mul.lo.u32 %i, %t, %trips; xor.b32 %i, %i, {mask}; " + _MIX,
)
STEPS = (
    "and.b32 %i, %i, {mask}",
    "or.b32 %i, %i, {mask}",
    "xor.b32 %i, %i, %j",
    "and.b32 %j, %j, {other}",
    "add.u32 %i, %i, %j",
    "sub.u32 %j, %i, %j",
    "add.u32 %i, %i, {mask}",
    "shr.u32 %i, %i, {k}",
    "shr.s32 %j, %i, {k}",
    "shl.b32 %j, %j, 4",
    "prmt.b32 %i, %i, %j, 0x5410",
    "prmt.b32 %j, %i, 0, 0xba98",
    "mul.lo.u32 %j, %i, {k}",
    "@{p} and.b32 %i, %j, {other}",
    "@!{p} shr.u32 %i, %j, 8",
    "cvt.u16.u32 %b, %i; shr.u16 %b, %b, 3; cvt.u32.u16 %i, %b",
)


class IntegerWriter(WideWriter):
    def emit(self, template):
        mask, other = self.dice.sample(_MASKS, 2)
        super().emit(template.replace("{mask}", mask).replace("{other}", other))

    def parts(self):
        return [*super().parts()[1:], self.integers, self.integer_loop]

    def statements(self, depth, together):
        return super().statements(depth, together) | {self.integers: 12}

    def integer_loop(self, depth, together):
        self.repeat(depth, "mov.u32 %i, %trips", together, self.integers)

    def integers(self, depth, together):
        for _ in range(self.dice.randint(2, 4)):
            self.idiom(self.dice.choice(IDIOMS))
            self.chain(self.dice.choices(STEPS, k=self.dice.randint(2, 7)))

    def idiom(self, template):
        self.emit("mov.u32 %k3, 0x20202020; mov.u32 %k2, 0; " + template)

    def chain(self, steps):
        self.emit("; ".join(["mov.u32 %i, {s}; mov.u32 %j, {t}", *steps, "xor.b32 %i, %i, %j", _MIX]))


def integer_kernel(seed):
    return IntegerWriter(seed).finished()
