"""Seeded random PTX kernels that terminate, have no races and give the same bits on every run.

Registers come in pools: factors %x (about 1 in size at most), sums %a, integers %r, doubles %d, predicates %p
and block-uniform integers %u. Sums only gather products of factors, so nothing reaches infinity or NaN, which
would hide a wrong operand. Every pool is stored at the end. A thread writes only its own part of memory, but
for integer atomics, and reads another's only between barriers. What needs the whole warp is never divergent.
"""

import random
from collections.abc import Callable
from itertools import count
from typing import NamedTuple

from subptx.runtime.launch import Launch

BLOCKS = 6
INPUT_WORDS = 4096
SCRATCH_WORDS = 16  # at the start of each thread's row of the output
INTEGERS, DOUBLES, PREDICATES, UNIFORMS = 4, 2, 3, 2
MAX_DEPTH = 3

# In a template, {x}, {a}, {r}, {d}, {p} and {u} are registers from the pools; {y}, {z}, {b}, {s}, {t}, {e}
# and {q} are further ones, and {k} is a small number. %f, %g, %i, %j, %w, %v and %c are temporaries.
SINGLE = (
    "fma.rn.f32 {a}, {x}, {y}, {a}",
    "fma.rn.f32 {a}, {x}, %scale, {a}",
    "fma.rz.ftz.f32 {a}, {x}, 0f3E99999A, {a}",
    "add.f32 {a}, {a}, {x}",
    "sub.rm.f32 {a}, {x}, {a}",
    "mul.f32 {a}, {a}, 0fBF666666",
    "add.u32 {r}, {r}, {u}",
    "mad.lo.u32 {r}, {s}, {k}, {r}",
    "mad.hi.u32 {r}, {s}, {t}, {r}",
    "lop3.b32 {r}, {r}, {s}, {t}, 0x1e",
    "shf.l.wrap.b32 {r}, {r}, {r}, {s}",
    "dp4a.u32.u32 {r}, {s}, {t}, {r}",
    "setp.lt.f32 {p}, {x}, {y}",
    "setp.lt.xor.u32 {p}, {r}, {s}, {q}",
)
ARITHMETIC = (
    "neg.f32 %f, {x}; abs.f32 %g, {y}; fma.rn.f32 {a}, %f, %g, {a}",
    "mul.f32 %f, {x}, {y}; fma.rn.f32 %f, %f, {z}, {x}; fma.rn.f32 {a}, %f, {y}, {a}",
    "sub.f32 %f, {x}, {y}; fma.rn.f32 {a}, %f, %f, {a}",
    "min.f32 %f, {x}, {y}; max.f32 %f, %f, {z}; add.f32 {a}, {a}, %f",
    "selp.f32 %f, {x}, {y}, {p}; sub.f32 {a}, {a}, %f",
    "mov.f32 %f, {a}; mov.f32 {a}, {b}; mov.f32 {b}, %f",
    "sin.approx.f32 {x}, {a}",
    "fma.rn.f32 %f, {a}, {a}, 0f3F800000; rsqrt.approx.ftz.f32 {x}, %f",
    "ex2.approx.f32 %f, {x}; lg2.approx.f32 %f, %f; add.f32 {a}, {a}, %f",
    "abs.f32 %f, {a}; add.f32 %f, %f, 0f3F800000; div.rn.f32 {x}, {a}, %f",
    "mul.f32 %f, {y}, 0f02000000; div.rn.f32 %f, %f, %scale; mov.b32 %i, %f; add.u32 {r}, {r}, %i",
    "abs.f32 %f, {y}; sqrt.rn.f32 {x}, %f",
    "cvt.rn.f32.s32 %f, {r}; fma.rn.f32 {a}, %f, 0f30000000, {a}",
    "mul.f32 %f, {a}, 0f47800000; cvt.rzi.s32.f32 %i, %f; xor.b32 {r}, {r}, %i",
    "cvt.f64.f32 %v, {x}; fma.rn.f64 {d}, %v, %v, {d}",
    "mul.f64 %v, {e}, 0d3FB999999999999A; sub.f64 {d}, %v, {d}; cvt.rn.f32.f64 %f, {d}; add.f32 {a}, {a}, %f",
    "fma.rn.f64 %v, {e}, {e}, 0d3FF0000000000000; rcp.rn.f64 %v, %v; add.f64 {d}, {d}, %v",
    "cvt.rn.f16x2.f32 %i, {x}, {y}; fma.rn.f16x2 %i, %i, %i, %i; add.u32 {r}, {r}, %i",
    "cvt.rn.f16.f32 %h, {x}; mul.f16 %h, %h, %h; cvt.f32.f16 %f, %h; add.f32 {a}, {a}, %f",
    "cvt.rn.bf16x2.f32 %i, {x}, {y}; fma.rn.bf16x2 %i, %i, %i, %i; xor.b32 {r}, {r}, %i",
    "add.cc.u32 {r}, {r}, {t}; addc.cc.u32 {s}, {s}, {r}; addc.u32 {t}, {t}, {k}",
    "mad.lo.cc.u32 %i, {s}, {t}, {r}; madc.hi.u32 {r}, {s}, {t}, %i",
    "mul.wide.u32 %w, {s}, {t}; mul.lo.u64 %w, %w, %w; mov.b64 {{%i, %j}}, %w; "
    "lop3.b32 {r}, {r}, %i, %j, 0x96",
    "or.b32 %i, {t}, 1; rem.u32 %i, {s}, %i; add.u32 {r}, {r}, %i",
    "popc.b32 %i, {s}; clz.b32 %j, {t}; prmt.b32 %i, %i, {t}, %j; add.u32 {r}, {r}, %i",
)
WIDE_LOADS = (
    "{input} ld.global.nc.v4.f32 {{{x}, {y}, {z}, %f}}, [%w]; add.f32 {a}, {a}, %f",
    "{input} ld.global.v2.f32 {{{x}, {y}}}, [%w+8]",
)
EXCHANGE = "{exchange} ld.shared.v4.f32 {{{x}, {y}, %f, {z}}}, [%i]; bar.sync 0; add.f32 {a}, {a}, %f"
MEMORY = (
    *WIDE_LOADS,
    "{input} @{p} ld.global.f32 {x}, [%w+4]",
    "{input} ld.global.u8 %i, [%w+1]; add.u32 {r}, {r}, %i",
    "{scratch} st.global.v4.f32 [%w], {{{a}, {x}, {b}, {y}}}",
    "{scratch} @{p} st.global.f32 [%w+4], {a}",
    "{scratch} ld.global.v2.u32 {{%i, %j}}, [%w]; lop3.b32 {r}, {r}, %i, %j, 0x96",
    "{scratch} atom.global.add.u32 %i, [%w+8], {t}; add.u32 {r}, {r}, %i",
    "st.shared.v2.f32 [%own], {{{x}, {y}}}",
    "ld.volatile.shared.v4.f32 {{{x}, %f, %g, {y}}}, [%own]; fma.rn.f32 {a}, %f, %g, {a}",
    "{local} st.local.f32 [%w], {x}",
    "{local} ld.local.f32 {x}, [%w]",
    "and.b32 %i, {s}, 60; cvt.u64.u32 %w, %i; add.u64 %w, %w, %totals; red.global.add.u32 [%w], {r}",
    "and.b32 %i, {s}, 60; mov.u32 %j, table; add.u32 %i, %i, %j; ld.const.f32 {x}, [%i]",
    "{input} cp.async.cg.shared.global [%own], [%w], 16; add.f32 {a}, {a}, {x}; cp.async.wait_all; "
    "ld.shared.v2.f32 {{{y}, {z}}}, [%own+8]",
)
TOGETHER = (
    EXCHANGE,
    "shfl.sync.bfly.b32 {x}, {y}, {k}, 31, -1",
    "shfl.sync.up.b32 %i|{p}, {s}, {k}, 0, -1; add.u32 {r}, {r}, %i",
    "vote.sync.ballot.b32 %i, {p}, -1; xor.b32 {r}, {r}, %i",
    "redux.sync.add.u32 %i, {s}, -1; add.u32 {r}, {r}, %i",
    "mad.lo.u32 {u}, {u}, 69069, {k}",
    "bar.red.popc.u32 %i, 0, {p}; add.u32 {r}, {r}, %i",
    "{exchange} ldmatrix.sync.aligned.m8n8.x2.shared.b16 {{%i, %j}}, [%i]; bar.sync 0; "
    "lop3.b32 {r}, {r}, %i, %j, 0x96",
    "cvt.rn.f16x2.f32 %i, {x}, {y}; cvt.rn.f16x2.f32 %j, {z}, {x}; "
    "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {{{a}, {b}, %f, %g}}, {{%i, %j}}, {{%i}}, "
    "{{{a}, {b}, {x}, {y}}}; fma.rn.f32 {a}, %f, %g, {a}",
)
ADDRESSES = {
    "input": "and.b32 %i, {s}, {input_mask}; cvt.u64.u32 %w, %i; add.u64 %w, %w, %in;",
    "scratch": "and.b32 %i, {s}, 48; cvt.u64.u32 %w, %i; add.u64 %w, %w, %out;",
    "local": "and.b32 %i, {s}, 12; cvt.u64.u32 %w, %i; add.u64 %w, %w, %frame;",
    "exchange": "st.shared.v4.f32 [%own], {{{z}, {x}, {y}, {x}}}; bar.sync 0; xor.b32 %i, %t, {across}; "
    "mov.u32 %j, slots; mad.lo.u32 %i, %i, 16, %j;",
}


class RandomKernel(NamedTuple):
    name: str
    ptx: str
    launch: Launch


def random_kernel(seed: int) -> RandomKernel:
    """The same kernel for the same seed."""
    return Writer(seed).finished()


def _function(name: str, dice: random.Random) -> str:
    """A subroutine from two factors to one, with a branch and a loop of its own."""
    steps = "".join(
        f"fma.rn.f32 {dice.choice('yz')}, {dice.choice('xyz')}, 0f3E800000, {dice.choice('xyz')};\n"
        for _ in range(dice.randint(2, 8))
    )
    return f""".func (.reg .f32 result) {name}(.reg .f32 first, .reg .f32 second) {{
.reg .f32 x, y, z; .reg .u32 n; .reg .pred p;
mov.f32 x, first; mov.f32 y, second; mul.f32 z, x, y; mov.b32 n, x; and.b32 n, n, 3;
again:
{steps}sub.u32 n, n, 1; setp.ge.s32 p, n, 0; @p bra again;
add.f32 y, y, z; cos.approx.f32 result, y; ret;
}}
"""


class Writer:
    """Writes one kernel. A subclass can add parameters, declarations and kinds of statement."""

    parameters = ""
    declarations = ""
    blocks = BLOCKS
    cluster = None

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.dice = dice = random.Random(seed)
        self.threads = dice.choice([32, 64, 128, 256])
        self.factors = dice.choice([8, 8, 12, 16])
        self.sums = dice.choice([8, 12, 16, 16, 24, 32, 32, 48, 64, 96 if dice.random() < 0.7 else 208])
        self.row_words = SCRATCH_WORDS + self.factors + self.sums + INTEGERS + 2 * DOUBLES
        self.lines: list[str] = []
        self.functions: list[str] = []
        self.labels = (f"L{number}" for number in count())

    def finished(self) -> RandomKernel:
        name = f"random_{self.seed}"
        ptx = self.kernel(name)
        constants = {"table": {"type": "float32", "shape": 16}}
        shape = {"grid": self.blocks, "block": self.threads, "cluster": self.cluster}
        launch = Launch(name, **shape, arguments=self.arguments(), constants=constants, seed=self.seed)
        return RandomKernel(name, ptx, launch)

    def arguments(self) -> list[dict[str, object]]:
        return [
            {"name": "in", "type": "float32", "shape": INPUT_WORDS},
            {"name": "out", "type": "float32", "shape": [self.blocks * self.threads, self.row_words]},
            {"name": "totals", "type": "uint32", "shape": 16},
            {"name": "trips", "type": "uint32", "value": 3},
            {"name": "scale", "type": "float32", "value": 0.75},
        ]

    def parts(self) -> list[Callable[[int, bool], None]]:
        return [self.hot_loop, *[self.statement] * self.dice.randint(3, 7)]

    def limit(self) -> str:
        spilling = f".maxnreg {max(32, self.sums + self.factors)}"
        return self.dice.choice(["", spilling, f".reqntid {self.threads}", *[f".maxntid {self.threads}"] * 3])

    def kernel(self, name: str) -> str:
        self.prologue()
        parts = self.parts()
        self.dice.shuffle(parts)
        for part in parts:
            part(0, True)
        self.epilogue()
        limit = self.limit()
        body = "\n".join(self.lines)
        return f""".version 8.0
.target sm_90a
.address_size 64
.visible .const .align 4 .f32 table[16];
{"".join(self.functions)}
.visible .entry {name}(.param .u64 in, .param .u64 out, .param .u64 totals,
.param .u32 trips, .param .f32 scale{self.parameters})
{limit} {{
.shared .align 128 .b8 slots[{16 * self.threads}];
.local .align 16 .b8 frame[16];
.reg .f32 %x<{self.factors}>, %a<{self.sums}>, %f, %g, %scale;
.reg .b32 %r<{INTEGERS}>, %u<{UNIFORMS}>, %n<{MAX_DEPTH + 1}>, %i, %j, %t, %own, %trips;
.reg .f64 %d<{DOUBLES}>, %v;
.reg .b64 %w, %in, %out, %totals, %frame;
.reg .pred %p<{PREDICATES}>, %c;
.reg .f16 %h;{self.declarations}
{body}
}}
"""

    def emit(self, template: str, **more: object) -> None:
        """Write a template out with registers drawn at random; those of one pool are all different."""
        names: dict[str, object] = {
            "k": self.dice.randrange(1, 32, 2),
            "across": self.dice.randrange(1, self.threads),
            "input_mask": 4 * INPUT_WORDS - 16,
        }
        pools = (
            ("xyz", self.factors),
            ("ab", self.sums),
            ("rst", INTEGERS),
            ("de", DOUBLES),
            ("pq", PREDICATES),
            ("u", UNIFORMS),
        )
        for letters, size in pools:
            numbers = self.dice.sample(range(size), len(letters))
            names |= {
                letter: f"%{letters[0]}{number}" for letter, number in zip(letters, numbers, strict=True)
            }
        addresses = {key: text.format(**names) for key, text in ADDRESSES.items()}
        self.lines.append(template.format(**names, **addresses, **more) + ";")

    def quads(self) -> list[str]:
        """The 32-bit pools, four registers at a time."""
        pools = {"x": self.factors, "a": self.sums, "r": INTEGERS}
        names = [f"%{pool}{number}" for pool, size in pools.items() for number in range(size)]
        return ["{" + ", ".join(names[first : first + 4]) + "}" for first in range(0, len(names), 4)]

    def prologue(self) -> None:
        self.lines.append(f"""ld.param.u64 %in, [in]; cvta.to.global.u64 %in, %in;
ld.param.u64 %out, [out]; cvta.to.global.u64 %out, %out;
ld.param.u64 %totals, [totals]; cvta.to.global.u64 %totals, %totals;
ld.param.u32 %trips, [trips]; ld.param.f32 %scale, [scale];
mov.u32 %t, %tid.x; mov.u32 %u0, %ctaid.x; mad.lo.u32 %u1, %u0, 40503, %trips;
mad.lo.u32 %i, %u0, {self.threads}, %t; mad.wide.u32 %out, %i, {4 * self.row_words}, %out;
mov.u32 %own, slots; mad.lo.u32 %own, %t, 16, %own; mov.u64 %frame, frame;""")
        for index, quad in enumerate(self.quads()):
            self.lines.append(f"ld.global.v4.b32 {quad}, [%out+{4 * SCRATCH_WORDS + 16 * index}];")
        self.lines += [f"mad.hi.u32 %r{i}, %r{i}, 2654435761, %r{i};" for i in range(INTEGERS)]
        self.lines += [f"cvt.f64.f32 %d{i}, %x{i};" for i in range(DOUBLES)]
        self.lines += [f"setp.lt.f32 %p{i}, %x{i}, %x{i + 1};" for i in range(PREDICATES)]
        self.lines.append("st.shared.v4.f32 [%own], {%x0, %x1, %x2, %x3};")
        self.lines.append("st.local.v4.f32 [%frame], {%x4, %x5, %x6, %x7};")

    def epilogue(self) -> None:
        self.lines += [f"@%p{i} add.u32 %r0, %r0, {1 << i};" for i in range(PREDICATES)]
        self.lines += [f"add.u32 %r1, %r1, %u{i};" for i in range(UNIFORMS)]
        if self.dice.random() < 0.3:
            self.emit("and.b32 %i, {r}, 15; setp.eq.u32 %c, %i, 0; @%c ret")
        for index, quad in enumerate(self.quads()):
            self.lines.append(f"st.global.v4.b32 [%out+{4 * SCRATCH_WORDS + 16 * index}], {quad};")
        self.lines.append(f"st.global.v2.f64 [%out+{4 * self.row_words - 16}], {{%d0, %d1}}; ret;")

    def block(self, depth: int, together: bool) -> None:
        for _ in range(self.dice.randint(1, 2)):
            self.statement(depth, together)

    def statement(self, depth: int, together: bool) -> None:
        """`together` says that every thread of the block gets here at once."""
        kinds = self.statements(depth, together)
        self.dice.choices(list(kinds), list(kinds.values()))[0](depth, together)

    def statements(self, depth: int, together: bool) -> dict[Callable[[int, bool], None], float]:
        """The kinds that may stand here, with their weights."""
        kinds = {self.straight: 4 + 3 * depth, self.products: 1, self.call: 0.5}
        if depth < MAX_DEPTH:
            kinds |= {self.branch: 2, self.loop: 2, self.switch: 0.6}
        return kinds

    def straight(self, depth: int, together: bool) -> None:
        for _ in range(self.dice.randint(1, 4)):
            group = self.dice.choice([SINGLE, ARITHMETIC, MEMORY, TOGETHER if together else SINGLE])
            guard = self.dice.choice(["", "@{q} ", "@!{p} "]) if group is SINGLE else ""
            self.emit(guard + self.dice.choice(group))

    def products(self, depth: int, together: bool, most: int = 12) -> None:
        """Part of an outer product, with other work strewn among it."""
        factors = self.dice.sample(range(self.factors), self.factors)
        rows, columns = factors[::2], factors[1::2]
        for index, total in enumerate(self.dice.sample(range(self.sums), min(most, self.sums))):
            row, column = rows[index // len(columns) % len(rows)], columns[index % len(columns)]
            self.lines.append(f"fma.rn.f32 %a{total}, %x{row}, %x{column}, %a{total};")
            if self.dice.random() < 0.02:
                self.straight(depth, together)

    def hot_loop(self, depth: int, together: bool) -> None:
        def body(depth: int, together: bool) -> None:
            for _ in range(max(1, 48 // self.sums)):
                self.emit(self.dice.choice([*WIDE_LOADS, EXCHANGE]))
                self.products(depth, together, 64)
            if self.dice.random() < 0.5:
                self.statement(depth, together)

        self.repeat(depth, "add.u32 %i, %trips, 2", True, body)

    def loop(self, depth: int, together: bool) -> None:
        uniform = self.dice.random() < 0.5
        trips = "mov.u32 %i, %trips" if uniform else "and.b32 %i, {r}, 3"
        self.repeat(depth, trips, together and uniform, self.block)

    def repeat(self, depth: int, trips: str, together: bool, body: Callable[[int, bool], None]) -> None:
        top, end, counter = next(self.labels), next(self.labels), f"%n{depth}"
        self.emit(f"{trips}; mov.u32 {counter}, %i")
        self.lines.append(f'{top}: .pragma "nounroll";')
        body(depth + 1, together)
        if not together and self.dice.random() < 0.4:
            self.emit(f"@{{p}} bra {end}")
            self.straight(depth, together)
        self.lines.append(
            f"sub.u32 {counter}, {counter}, 1; setp.gt.s32 %c, {counter}, 0; @%c bra {top}; {end}:"
        )

    def branch(self, depth: int, together: bool) -> None:
        other, end, uniform = next(self.labels), next(self.labels), self.dice.random() < 0.3
        condition = "and.b32 %i, {u}, 1; setp.eq.u32 %c, %i, 0" if uniform else "setp.lt.f32 %c, {x}, {y}"
        self.emit(f"{condition}; @%c bra {other}")
        self.block(depth + 1, together and uniform)
        self.lines.append(f"bra {end}; {other}:")
        if self.dice.random() < 0.5:
            self.block(depth + 1, together and uniform)
        self.lines.append(f"{end}:")

    def switch(self, depth: int, together: bool) -> None:
        table, end, *cases = (next(self.labels) for _ in range(6))
        self.lines.append(f"{table}: .branchtargets {', '.join(cases)};")
        self.emit(f"and.b32 %i, {{r}}, 3; brx.idx %i, {table}")
        for case in cases:
            self.lines.append(f"{case}:")
            self.straight(depth + 1, False)
            if self.dice.random() < 0.8:
                self.lines.append(f"bra {end};")
        self.lines.append(f"{end}:")

    def call(self, depth: int, together: bool) -> None:
        if not self.functions or self.dice.random() < 0.5:
            self.functions.append(_function(f"helper{len(self.functions)}", self.dice))
        self.emit(f"call ({{x}}), helper{self.dice.randrange(len(self.functions))}, ({{y}}, {{z}})")
