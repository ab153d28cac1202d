"""PTX in which every operation needs the last one's result, so that ptxas must show each pair's distance.

A step reads {v}, the last result, and may read {h}, the one before. It writes %v, and a wide one %h too.
{a} and {b} are values that have long been ready. %w, %x, %y, %d, %e, %p and %q are temporaries.
"""

import random

_STEPS = 400
_SPARES = 6
_NEWEST = (103, 110, 121)
"""Architectures that PTX 8.7 does not have."""


def _matrix(shape: str, a: int, b: int, c: int, sparse: bool = False) -> list[str]:
    """A product that takes the chain in each of its operands in turn, and one that feeds the next product."""

    def product(role: str, addend: str = "") -> str:
        operands = [
            ", ".join(
                ("{v}", "{h}", "{a}", "{b}")[:count] if name == role else ("{a}", "{b}", "{b}", "{a}")[:count]
            )
            for name, count in (("a", a), ("b", b), ("c", c))
        ]
        fragments = ", ".join(f"{{{{{each}}}}}" for each in (result, *operands[:2], addend or operands[2]))
        return f"mma{'.sp' * sparse}.sync.aligned.{shape} {fragments}{', {a}, 0' * sparse}"

    result = ", ".join(("%v", "%h", "%x", "%y")[:c])
    return [*map(product, "abc"), f"{product('a')}; {product('', result)}"]


_PAIR = "mov.b64 %w, {{{v}, {h}}}"
_SPLIT = "mov.b64 {{%v, %h}}, %w"
_OTHER = "mov.b64 %d, {{{a}, {b}}}"
_TESTS = [
    "setp.lt.s32 %p, {v}, {a}",
    "setp.lt.f32 %p, {v}, {a}",
    "setp.lt.f16x2 %p|%q, {v}, {a}",
    f"{_PAIR}; {_OTHER}; setp.lt.f64 %p, %w, %d",
    "setp.lt.u32 %q, {v}, {a}; vote.sync.any.pred %p, %q, -1",
]
_CHOICES = [
    "selp.b32 %v, {a}, {b}, %p",
    "mov.b32 %v, {b}; @%p fma.rn.f32 %v, {a}, {b}, %v",
    "mov.b32 %v, {b}; @%p ld.volatile.shared.b32 %v, [{a}]",
    "vote.sync.ballot.b32 %v, %p, -1",
    "setp.lt.and.f16x2 %p|%q, {a}, {b}, %p; selp.b32 %v, {a}, {b}, %p",
    "mov.b64 %w, {{{b}, {a}}}; " + _OTHER + "; setp.lt.and.f64 %p, %w, %d, %p; selp.b32 %v, {a}, {b}, %p",
]
BY_FIRST_ARCHITECTURE = {
    70: [
        "lop3.b32 %v, {v}, {a}, {b}, 0x1e",
        "prmt.b32 %v, {a}, {b}, {v}",
        "shf.l.wrap.b32 %v, {v}, {a}, {b}",
        "min.s32 %v, {v}, {a}",
        "max.f32 %v, {v}, {a}",
        "add.s32 %v, {v}, 12345",
        "cvt.rn.f32.s32 %v, {v}",
        "fma.rn.f32 %v, {v}, {a}, {b}",
        "fma.rn.f32 %v, {a}, {b}, {v}",
        "mad.lo.s32 %v, {v}, {a}, {b}",
        "dp4a.u32.u32 %v, {v}, {a}, {b}",
        "mul.hi.u32 %v, {v}, {a}",
        f"{_OTHER}; mad.wide.u32 %w, {{v}}, {{a}}, %d; {_SPLIT}",
        f"{_OTHER}; mad.wide.u32 %w, {{v}}, {{a}}, %d; mov.b64 {{{{%h, %v}}}}, %w",
        f"{_PAIR}; mad.wide.u32 %w, {{a}}, {{b}}, %w; {_SPLIT}",
        f"mov.b64 %w, {{{{{{h}}, {{v}}}}}}; mad.wide.u32 %w, {{a}}, {{b}}, %w; {_SPLIT}",
        "add.cc.u32 %h, {v}, {a}; addc.u32 %v, {a}, {b}",
        "mad.lo.cc.u32 %h, {v}, {a}, {b}; madc.hi.u32 %v, {a}, {b}, {b}",
        "fma.rn.f16x2 %v, {v}, {a}, {b}",
        "fma.rn.f16x2 %x, {v}, {a}, {b}; fma.rn.f16x2 %v, %x, {b}, {a}",
        "mul.rn.f16x2 %v, {v}, {a}",
        "set.lt.f16x2.f16x2 %v, {v}, {a}",
        f"{_PAIR}; {_OTHER}; fma.rn.f64 %w, %w, %d, %d; {_SPLIT}",
        "rcp.approx.ftz.f32 %v, {v}",
        "popc.b32 %v, {v}",
        "shfl.sync.bfly.b32 %v, {v}, 1, 31, -1",
        "ld.volatile.shared.b32 %v, [{v}]",
        "atom.shared.exch.b32 %v, [{a}], {v}",
        f"{_PAIR}; ld.volatile.global.b32 %v, [%w]",
        "ld.const.b32 %v, [{v}]",
        *(f"{test}; {choice}" for test in _TESTS for choice in _CHOICES),
    ],
    75: [
        *_matrix("m16n8k8.row.col.f32.f16.f16.f32", 2, 1, 4),
        *_matrix("m16n8k8.row.col.f16.f16.f16.f16", 2, 1, 2),
        *_matrix("m8n8k16.row.col.s32.s8.s8.s32", 1, 1, 2),
    ],
    80: [
        "cvt.rn.f16x2.f32 %v, {v}, {a}",
        "min.f16x2 %v, {v}, {a}",
        "fma.rn.bf16x2 %v, {v}, {a}, {b}",
        "redux.sync.add.u32 %v, {v}, -1",
        *_matrix("m16n8k16.row.col.f32.f16.f16.f32", 4, 2, 4),
        *_matrix("m16n8k16.row.col.f16.f16.f16.f16", 4, 2, 2),
        *_matrix("m16n8k4.row.col.f32.tf32.tf32.f32", 2, 1, 4),
        *_matrix("m16n8k8.row.col.f32.tf32.tf32.f32", 4, 2, 4),
        *_matrix("m16n8k16.row.col.s32.s8.s8.s32", 2, 1, 4),
        *_matrix("m16n8k32.row.col.s32.s8.s8.s32", 4, 2, 4),
        *_matrix("m16n8k256.row.col.s32.b1.b1.s32.and.popc", 4, 2, 4),
        *_matrix("m16n8k128.row.col.s32.b1.b1.s32.and.popc", 2, 1, 4),
        *_matrix("m8n8k128.row.col.s32.b1.b1.s32.and.popc", 1, 1, 2),
        *_matrix("m16n8k16.row.col.f32.f16.f16.f32", 2, 2, 4, sparse=True),
        *_matrix("m16n8k32.row.col.f32.f16.f16.f32", 4, 4, 4, sparse=True),
        *_matrix("m16n8k8.row.col.f32.tf32.tf32.f32", 2, 2, 4, sparse=True),
        *_matrix("m16n8k16.row.col.f32.tf32.tf32.f32", 4, 4, 4, sparse=True),
        *_matrix("m16n8k32.row.col.s32.s8.s8.s32", 2, 2, 4, sparse=True),
        *_matrix("m16n8k64.row.col.s32.s8.s8.s32", 4, 4, 4, sparse=True),
    ],
    89: [
        *_matrix("m16n8k32.row.col.f32.e4m3.e4m3.f32", 4, 2, 4),
        *_matrix("m16n8k64.row.col.f32.e4m3.e4m3.f32", 4, 4, 4, sparse=True),
    ],
    100: [
        *(
            f"{_PAIR}; {_OTHER}; {name} %w, %w, %d; {_SPLIT}"
            for name in ("add.s64", "min.u64", "mul.rn.f32x2")
        ),
        *(f"{_PAIR}; {_OTHER}; setp.lt.s64 %p, %w, %d; {choice}" for choice in _CHOICES),
    ],
}
_VOLTA_PRODUCTS = [
    step for layout in ("row.col", "col.row") for step in _matrix(f"m8n8k4.{layout}.f16.f16.f16.f16", 2, 2, 4)
]
"""Later GPUs only emulate these."""


def chain(arch: str, seed: int) -> str:
    """A kernel of steps drawn from a few, so that each pair of them comes up again and again."""
    dice, number = random.Random(seed), int(arch.removeprefix("sm_").rstrip("af"))
    steps = [step for first, group in BY_FIRST_ARCHITECTURE.items() if first <= number for step in group]
    drawn = dice.sample([step for step in steps if "mma" not in step], 14)
    drawn += dice.sample([step for step in steps if "mma" in step] or _VOLTA_PRODUCTS, 6 * (seed % 2))
    version = "9.0" if number in _NEWEST else "8.7"
    spares = [f"%s{n}" for n in range(_SPARES)]
    lines = [f"ld.volatile.global.b32 {name}, [%out+{4 * n}]" for n, name in enumerate(["%v", "%h", *spares])]
    for step in dice.choices(drawn, k=_STEPS):
        a, b = dice.sample(spares, 2)
        lines += ["mov.b32 %k, %h", "mov.b32 %h, %v", "mov.b32 %l, %v", step.format(v="%l", h="%k", a=a, b=b)]
    return f""".version {version}
.target {arch}
.address_size 64
.visible .entry chain(.param .u64 data) {{
.reg .b32 %v, %h, %k, %l, %x, %y, %s<{_SPARES}>;
.reg .b64 %w, %d, %out;
.reg .pred %p, %q;
ld.param.u64 %out, [data];
ld.global.u64 %out, [%out];
mov.u32 %x, %tid.x;
mad.wide.u32 %out, %x, 64, %out;
{"; ".join(lines)};
st.global.v2.b32 [%out], {{%v, %h}};
}}
"""
