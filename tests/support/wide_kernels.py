"""Random kernels that use most of Hopper: collectives in divergent code, mbarriers, TMA, wgmma and more.

They keep the promises of random_kernels.py, whose notation the templates here share. %m is a mask of lanes,
%k0 to %k3 and %w1 are further temporaries, and {top} is a new label.
"""

from functools import partial

from tests.support.random_kernels import MAX_DEPTH, SINGLE, WIDE_LOADS, RandomKernel, Writer

_ADD = "add.u32 {r}, {r}, %i"
_HALVES = "cvt.rn.f16x2.f32 %i, {x}, {y}; cvt.rn.f16x2.f32 %j, {z}, {x}"
_FRAGMENTS = "; ".join(
    f"and.b32 %k{n}, {name}, 0x37373737" for n, name in enumerate(("{r}", "{s}", "{t}", "%t"))
)
"""Small and finite as numbers of any type."""
_SUMS = "{{{a}, {b}, %f, %g}}"
_ADDENDS = "{{{a}, {b}, {x}, {y}}}; fma.rn.f32 {a}, %f, %g, {a}"

PER_THREAD = (
    # Carry chains.
    "sub.cc.u32 {r}, {r}, {s}; subc.cc.u32 {s}, {s}, {t}; subc.cc.u32 {t}, {t}, {k}; subc.u32 %i, 0, 0; "
    + _ADD,
    "mad.lo.cc.u32 {r}, {s}, {t}, {r}; madc.hi.cc.u32 {s}, {s}, {t}, {s}; addc.u32 {t}, {t}, 0",
    "mov.b64 %w, {{{r}, {s}}}; mul.hi.u64 %w, %w, %w; add.u64 %w, %w, {k}; mov.b64 {{%i, {t}}}, %w; " + _ADD,
    "mov.b64 %w, {{{r}, {s}}}; and.b32 %i, {t}, 63; shr.s64 %w, %w, %i; mov.b64 {{%i, %j}}, %w; " + _ADD,
    # Rarer arithmetic.
    "brev.b32 %i, {s}; bfind.s32 %j, {t}; bfe.s32 %i, %i, %j, {k}; " + _ADD,
    "bmsk.wrap.b32 %i, {s}, {t}; szext.wrap.s32 %j, {s}, {t}; bfi.b32 %i, %i, %j, 3, {k}; " + _ADD,
    "abs.s32 %i, {s}; min.s32 %j, {t}, {r}; max.s32 %i, %i, %j; sad.s32 %i, %i, {t}, {s}; " + _ADD,
    "add.s32 %i, {s}, {t}; min.s32 %i, %i, {r}; vabsdiff4.u32.u32.u32.add %i, %i, {t}, {s}; " + _ADD,
    "cvt.pack.sat.s8.s32.b32 %i, {s}, {t}, {r}; cvt.sat.s8.s32 %j, {t}; add.u32 %i, %i, %j; " + _ADD,
    "mul.f32 %f, {a}, 0f41000000; cvt.rni.f32.f32 %f, %f; set.lt.f32.f32 %g, {x}, {y}; "
    "fma.rn.f32 {b}, %f, %g, {b}",
    "tanh.approx.f32 {x}, {a}; setp.lt.f64 {p}, {d}, {e}",
    "cvt.rn.f64.s32 %v, {s}; cvt.rzi.s64.f64 %w, %v; cvt.rn.f32.s64 %f, %w; mov.b32 %i, %f; " + _ADD,
    _HALVES + "; min.f16x2 %k0, %i, %j; set.lt.u32.f16x2 %k1, %i, %j; add.f16x2 %i, %k0, %j; "
    "setp.gt.f16x2 {p}|{q}, %i, %j; xor.b32 %i, %i, %k1; " + _ADD,
    _HALVES + "; mul.f16x2 %i, %i, %j; " + _ADD,
    "cvt.rn.satfinite.e4m3x2.f32 %b, {x}, {y}; cvt.rn.f16x2.e4m3x2 %i, %b; " + _ADD,
    "and.pred %c, {p}, {q}; selp.u32 %i, {s}, {t}, %c; xor.pred {p}, {p}, {q}; " + _ADD,
    # Local and generic memory.
    "st.local.v4.f32 [%frame], {{{x}, {y}, {z}, {x}}}; {local} ld.local.lu.f32 {y}, [%w]; "
    "st.local.v4.f32 [%frame], {{{z}, {y}, {x}, {y}}}",
    "cvt.u64.u32 %w, %own; cvta.shared.u64 %w, %w; cvta.local.u64 %w1, %frame; selp.u64 %w, %w, %w1, {p}; "
    "st.f32 [%w+4], {x}; ld.f32 {y}, [%w+8]; isspacep.shared {q}, %w",
    # Atomics and fences, on words that are the thread's own.
    "{scratch} atom.global.cas.b32 %i, [%w], {s}, {t}; atom.global.exch.b32 %j, [%w+4], {r}; "
    "xor.b32 %i, %i, %j; " + _ADD,
    "{scratch} mov.b64 %w1, {{{s}, {t}}}; atom.acq_rel.gpu.global.max.u64 %w1, [%w], %w1; "
    "cvt.u32.u64 %i, %w1; " + _ADD,
    "{scratch} cvt.rn.f16.f32 %h, {x}; atom.global.add.noftz.f16 %h, [%w+2], %h; mov.b32 %i, {{%h, %h}}; "
    + _ADD,
    "atom.shared.add.f32 %f, [%own+4], {x}; add.f32 {a}, {a}, %f; st.shared.f32 [%own+4], {y}",
    "atom.shared.exch.b32 %f, [%own+12], {x}; add.f32 {a}, {a}, %f",
    "cvt.u64.u32 %w, %own; cvta.shared.u64 %w, %w; cvta.global.u64 %w1, %out; selp.u64 %w, %w, %w1, {p}; "
    "atom.exch.b32 %i, [%w], {x}; " + _ADD,
    "{scratch} st.release.gpu.global.u32 [%w], {s}; fence.sc.gpu; ld.acquire.gpu.global.u32 %i, [%w]; "
    + _ADD,
    "{input} prefetch.global.L2 [%w]; membar.cta; nanosleep.u32 {k}",
    # The lanes that happen to be here share one atomic.
    "activemask.b32 %k0; popc.b32 %i, %k0; mov.u32 %j, %lanemask_lt; and.b32 %j, %j, %k0; "
    "setp.eq.u32 %c, %j, 0; "
    "@%c red.global.add.u32 [%totals], %i",
    # cp.async in groups.
    "{input} cp.async.ca.shared.global [%own], [%w], 8; cp.async.commit_group; "
    "cp.async.ca.shared.global [%own+8], [%w+8], 8, 4; cp.async.commit_group; fma.rn.f32 {a}, {x}, {y}, {a}; "
    "cp.async.wait_group 1; ld.shared.f32 {x}, [%own+4]; cp.async.wait_group 0; ld.shared.f32 {y}, [%own+8]",
)

OF_LANES = (
    "redux.sync.add.u32 %i, {s}, %m; " + _ADD,
    "redux.sync.max.s32 %i, {s}, %m; " + _ADD,
    "redux.sync.xor.b32 %i, {s}, %m; " + _ADD,
    "mov.b32 %i, {y}; redux.sync.min.s32 %i, %i, %m; mov.b32 {x}, %i",
    "vote.sync.ballot.b32 %i, {p}, %m; " + _ADD,
    "vote.sync.any.pred {p}, {q}, %m",
    "vote.sync.all.pred {p}, !{q}, %m",
    "vote.sync.uni.pred {p}, {q}, %m",
    "and.b32 %j, {s}, 3; match.any.sync.b32 %i, %j, %m; " + _ADD,
    "and.b32 %j, {s}, 1; mov.b64 %w, {{%j, %j}}; match.all.sync.b64 %i|{p}, %w, %m; " + _ADD,
    "bfind.u32 %j, %m; shfl.sync.idx.b32 {x}, {y}, %j, 31, %m",
    "elect.sync %i|{p}, %m; " + _ADD,
    "bar.warp.sync %m",
)
"""Collectives of the lanes in %m."""
_LABELLED = "and.b32 %j, {s}, 3; match.any.sync.b32 %j, %j, %m; redux.sync.add.u32 %i, {t}, %j; " + _ADD
OF_WARP = (
    *(each.replace("%m", "-1") for each in OF_LANES),
    "shfl.sync.bfly.b32 {x}, {y}, {k}, 31, -1",
    "shfl.sync.down.b32 %i|{p}, {s}, {k}, 31, -1; " + _ADD,
    "shfl.sync.up.b32 {x}, {y}, {k}, 0, -1",
    "barrier.sync 1",
    "barrier.red.popc.u32 %i, 2, {p}; " + _ADD,
    "barrier.red.and.pred {p}, 3, {q}",
    "barrier.red.or.pred {p}, 4, !{q}",
)
"""Collectives of the whole warp or block, which its threads may reach at different instructions."""

_AWAIT = (
    "{top}: mbarrier.try_wait.parity.shared.b64 %c, [ready], %phase; @!%c bra {top}; "
    "xor.b32 %phase, %phase, 1"
)
_ARRIVE = "mbarrier.arrive.shared.b64 %w, [ready]; "
_EXPECT = (
    "fence.proxy.async; bar.sync 0; @%first mbarrier.expect_tx.relaxed.cta.shared.b64 [ready], {bytes}; "
)
_FILLED = _ARRIVE + _AWAIT + "; ld.shared.v4.f32 {{{x}, {y}, %f, {z}}}, [%own]"
_PUBLISH = "st.shared.v4.f32 [%own], {{{x}, {y}, {z}, {x}}}; fence.proxy.async; bar.sync 0; "
_DRAIN = (
    "@%first cp.async.bulk.commit_group; fma.rn.f32 {a}, {x}, {y}, {a}; "
    "@%first cp.async.bulk.wait_group 0; bar.sync 0"
)
OF_BLOCK = (
    _ARRIVE + "fma.rn.f32 {a}, {x}, {y}, {a}; " + _AWAIT,
    "{input} cp.async.cg.shared.global [%own], [%w], 16; cp.async.mbarrier.arrive.noinc.shared.b64 [ready]; "
    + _AWAIT
    + "; ld.shared.v2.f32 {{{x}, {y}}}, [%own]",
    _EXPECT + "and.b32 %i, {u}, 0x2ff0; cvt.u64.u32 %w, %i; add.u64 %w, %w, %in; "
    "@%first cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [slots], [%w], {bytes}, "
    "[ready]; " + _FILLED,
    _EXPECT + "and.b32 %i, {u}, 48; "
    "@%first cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
    "[slots], [%source, {{%i, 0}}], [ready]; " + _FILLED,
    _PUBLISH + "@%first cp.async.bulk.global.shared::cta.bulk_group [%tile], [slots], {bytes}; " + _DRAIN,
    _PUBLISH
    + "@%first cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [%tile], [slots], {bytes}; "
    + _DRAIN,
    _PUBLISH
    + "@%first cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%sink, {{0, %row}}], [slots]; "
    + _DRAIN,
    "@%first prefetch.tensormap [%source]; @%first cp.async.bulk.prefetch.L2.global [%in], 256",
    "mov.b32 %i, {x}; mov.b32 %j, {y}; bar.warp.sync -1; "
    "stmatrix.sync.aligned.m8n8.x2.shared.b16 [%own], {{%i, %j}}; bar.warp.sync -1; "
    "ld.shared.f32 {z}, [%own]; bar.warp.sync -1",
    "movmatrix.sync.aligned.m8n8.trans.b16 %i, {s}; " + _ADD,
    *(
        f"{_FRAGMENTS}; mma.sync.aligned.{shape} {_SUMS}, {{{{%k0, %k1, %k2, %k3}}}}, {{{{%k1, %k2}}}}, "
        f"{_ADDENDS}"
        for shape in (
            "m16n8k16.row.col.f32.f16.f16.f32",
            "m16n8k16.row.col.f32.bf16.bf16.f32",
            "m16n8k8.row.col.f32.tf32.tf32.f32",
        )
    ),
    f"{_FRAGMENTS}; mov.b32 %i, 0x44444444; mma.sp.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
    f"{_SUMS}, {{{{%k0, %k1}}}}, {{{{%k2, %k3}}}}, "
    "{{{a}, {b}, {x}, {y}}}, %i, 0; fma.rn.f32 {a}, %f, %g, {a}",
    "mma.sync.aligned.m8n8k16.row.col.s32.s8.u8.s32 {{{r}, %i}}, {{{s}}}, {{{t}}}, {{{r}, {s}}}; " + _ADD,
    "mma.sync.aligned.m8n8k128.row.col.s32.b1.b1.s32.and.popc {{{r}, %i}}, {{{s}}}, {{{t}}}, {{{r}, {s}}}; "
    + _ADD,
    "cvt.f64.f32 %v, {x}; mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {{{d}, {e}}}, {{%v}}, {{%v}}, "
    "{{{d}, {e}}}",
)
"""What the whole block reaches together."""
_CLUSTER_BARRIER = "barrier.cluster.arrive; fma.rn.f32 {a}, {x}, {y}, {a}; barrier.cluster.wait"
_OF_CLUSTER = (
    f"st.shared.v2.f32 [%own], {{{{{{y}}, {{z}}}}}}; {_CLUSTER_BARRIER}; mov.u32 %i, %cluster_ctarank; "
    f"xor.b32 %i, %i, 1; "
    f"mapa.shared::cluster.u32 %j, %own, %i; ld.shared::cluster.v2.f32 {{{{{{z}}, {{y}}}}}}, [%j]; "
    f"{_CLUSTER_BARRIER}"
)
_WGMMA = (
    ("k16.f32.f16.f16", ", 1, 1, 0", ", 1, -1, 0, 0"),
    ("k16.f32.bf16.bf16", ", -1, 1, 0", ", 1, 1, 0, 0"),
    ("k8.f32.tf32.tf32", ", 1, 1", ", 1, 1"),
    ("k32.f32.e4m3.e5m2", ", 1, 1", ", 1, 1"),
    ("k32.s32.s8.s8", "", ""),
)
"""The types of a wgmma, and its last operands with A in registers and in shared memory."""
_WARPGROUP = 128
_STRIDES = 8 << 16 | 16 << 32
"""In a matrix descriptor: core matrices lie 128 bytes apart along K, and 256 bytes the other way."""
_SETMAXNREG = {"launch": 128, "inc": 160, "dec": 96}


def wide_kernel(seed: int) -> RandomKernel:
    """The same kernel for the same seed."""
    return WideWriter(seed).finished()


class WideWriter(Writer):
    parameters = ", .param .u64 tiles, .param .align 64 .b8 source[128], .param .align 64 .b8 sink[128]"
    declarations = """
.shared .align 8 .b64 ready;
.reg .b32 %m, %k<4>, %phase, %row;
.reg .b64 %w1, %tile, %source, %sink, %matrix;
.reg .b16 %b;
.reg .pred %first;"""

    def __init__(self, seed):
        super().__init__(seed)
        self.row_words -= self.sums
        self.sums = self.dice.choice([8, 12, 16, 16, 24, 32, 48])
        self.row_words += self.sums
        self.cluster = 2 if self.dice.random() < 0.15 else None
        self.specialised = self.threads == 2 * _WARPGROUP and self.dice.random() < 0.5

    def arguments(self):
        rows = self.threads // 4
        return [
            *super().arguments(),
            {"name": "tiles", "type": "uint32", "shape": [self.blocks, 4 * self.threads]},
            {"name": "source", "type": "float32", "shape": [64, 64], "box": [rows, 16]},
            {"name": "sink", "type": "float32", "shape": [self.blocks * rows, 16], "box": [rows, 16]},
        ]

    def limit(self):
        limit = f".maxnreg {_SETMAXNREG['launch']}" if self.specialised else super().limit()
        limit = limit.replace(".maxnreg 32", ".maxnreg 40")  # a wgmma needs more
        return limit + (f" .reqnctapercluster {self.cluster}" if self.cluster else "")

    def emit(self, template):
        super().emit(template, top=next(self.labels), bytes=16 * self.threads)

    def prologue(self):
        super().prologue()
        self.emit(f"""mov.u32 %i, %ctaid.x; mul.lo.u32 %row, %i, {self.threads // 4};
ld.param.u64 %tile, [tiles]; cvta.to.global.u64 %tile, %tile; mad.wide.u32 %tile, %i, {{bytes}}, %tile;
mov.b64 %source, source; cvta.param.u64 %source, %source; mov.b64 %sink, sink; cvta.param.u64 %sink, %sink;
mov.u32 %i, slots; bfe.u32 %i, %i, 4, 14; cvt.u64.u32 %matrix, %i; or.b64 %matrix, %matrix, {_STRIDES};
setp.eq.u32 %first, %t, 0; mov.u32 %phase, 0;
@%first mbarrier.init.shared.b64 [ready], {self.threads}; fence.proxy.async; bar.sync 0""")

    def epilogue(self):
        """Two warpgroups may trade registers, and then each runs code of its own to the end."""
        if not self.specialised:
            return super().epilogue()
        other = next(self.labels)
        self.emit(f"setp.lt.u32 %c, %t, {_WARPGROUP}; @%c bra {other}")
        for change in ("inc", "dec"):
            self.emit(f"setmaxnreg.{change}.sync.aligned.u32 {_SETMAXNREG[change]}")
            self.repeat(0, "mov.u32 %i, %trips", False, self.loaded_products)
            super().epilogue()
            self.lines.append(f"{other}:" if change == "inc" else "")
        return None

    def parts(self):
        parts = [self.meeting, self.group, self.of_block, self.per_thread]
        parts += [self.wgmma, self.wgmma_loop] * (self.threads >= _WARPGROUP)
        chosen = [self.hot_loop, self.statement, *self.dice.choices(parts, k=self.dice.randint(2, 4))]
        return chosen + [lambda *_: self.emit(_OF_CLUSTER)] * bool(self.cluster)

    def statements(self, depth, together):
        kinds = super().statements(depth, together) | {self.per_thread: 4 + 2 * depth}
        if together:
            kinds |= {self.of_block: 3, self.wgmma: self.threads >= _WARPGROUP}
        if together and depth < MAX_DEPTH - 1:
            kinds |= {self.meeting: 2, self.group: 2}
        return kinds

    def per_thread(self, depth, together):
        for _ in range(self.dice.randint(1, 3)):
            self.emit(self.dice.choice(PER_THREAD))

    def of_block(self, depth, together):
        for _ in range(self.dice.randint(1, 2)):
            self.emit(self.dice.choice(OF_BLOCK))

    def loaded_products(self, depth, together):
        self.emit(self.dice.choice(WIDE_LOADS))
        self.products(depth, False, 32)

    def meeting(self, depth, together):
        """The arms of a divergent branch, which all take part in the same collectives, perhaps in a loop."""
        collectives = self.dice.choices(OF_WARP, k=self.dice.randint(1, 3))
        table, end, *arms = (next(self.labels) for _ in range(2 + self.dice.choice([2, 2, 3])))
        if len(arms) == 2:
            self.emit(f"setp.lt.f32 %c, {{x}}, {{y}}; @%c bra {arms[1]}")
        else:
            self.emit(f"{table}: .branchtargets {', '.join(arms)}; rem.u32 %i, {{r}}, 3; brx.idx %i, {table}")

        def body(depth, _):
            for collective in collectives:
                self.emit(collective)
                self.dice.choice([self.straight, self.products, self.loaded_products])(depth, False)

        # A loop that is `together` has no early exit, so every arm makes the same number of trips.
        looped = partial(self.repeat, depth, "mov.u32 %i, %trips", True, body)
        write = self.dice.choice([looped, partial(body, depth + 1, False)])
        for arm in arms:
            self.lines.append(f"{arm}:")
            write()
            self.lines.append(f"bra {end};")
        self.lines.append(f"{end}:")

    def group(self, depth, together):
        """Cooperative groups: some lanes, or some tiles of eight, take a branch and work together in it."""
        end = next(self.labels)
        tiled = self.dice.random() < 0.4
        if tiled:
            self.emit("shfl.sync.idx.b32 %i, {r}, 0, 0x181f, -1; and.b32 %i, %i, 1; setp.eq.u32 %c, %i, 0")
            self.emit("and.b32 %i, %t, 24; shl.b32 %m, 255, %i")
        else:
            self.emit("setp.lt.f32 %c, {x}, {y}; vote.sync.ballot.b32 %m, %c, -1")
        self.lines.append(f"@!%c bra {end};")
        choices = [*OF_LANES, _LABELLED, *["shfl.sync.bfly.b32 {x}, {y}, 5, 0x181f, %m"] * 4 * tiled]
        for _ in range(self.dice.randint(1, 3)):
            self.emit(self.dice.choice(choices))
            self.dice.choice([self.straight, self.products])(depth + 1, False)
        self.lines.append(f"{end}:")

    def wgmma_loop(self, depth, together):
        self.repeat(depth, "mov.u32 %i, %trips", True, self.wgmma)

    def wgmma(self, depth, together):
        """One group of products, with a load before it that only the code after it needs."""
        types, *endings = self.dice.choice(_WGMMA)
        integer = "s32" in types
        count = 4 if integer else self.dice.choice([4, 8])
        first = 0 if integer else self.dice.randrange(0, self.sums - count + 1, 4)
        sums = ", ".join(f"%{'r' if integer else 'a'}{first + n}" for n in range(count))
        self.emit(
            _FRAGMENTS + "; st.shared.v4.b32 [%own], {{%k0, %k1, %k2, %k3}}; fence.proxy.async; bar.sync 0"
        )
        self.emit("{input} ld.global.f32 %f, [%w]; mul.f32 %g, %f, {x}; wgmma.fence.sync.aligned")
        for _ in range(self.dice.randint(1, 2)):
            a, ending = self.dice.choice(list(zip(("{%k0, %k1, %k2, %k3}", "%matrix"), endings, strict=True)))
            self.lines.append(
                f"wgmma.mma_async.sync.aligned.m64n{2 * count}{types} {{{sums}}}, {a}, %matrix, 1{ending};"
            )
        self.emit("wgmma.commit_group.sync.aligned")
        spared = ("{r}", "{s}") if integer else ("{a}",)
        self.emit(self.dice.choice([each for each in SINGLE if not any(name in each for name in spared)]))
        self.emit("wgmma.wait_group.sync.aligned 0; bar.sync 0; fma.rn.f32 {a}, %g, {y}, {a}")
