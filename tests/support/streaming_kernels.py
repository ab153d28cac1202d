"""Random loops that walk through arrays, for the passes that start loads sooner.

Each array ends at the last word that the kernel loads, and a guard may keep the loads from going even that
far. So a load that is made where the original makes none falls outside, and the emulator reports it.
"""

import random

import numpy as np

import subptx
from tests.support.random_kernels import RandomKernel

_THREADS, _BLOCKS = 64, 2
_STEP = _THREADS * _BLOCKS
_START = """.version 8.0
.target sm_90a
.address_size 64
.visible .entry walk(.param .u64 a0, .param .u64 a1, .param .u64 out, .param .u32 trips, .param .u32 step,
                     .param .u32 n0, .param .u32 n1) {
.reg .pred %p, %q; .reg .u32 %t, %k, %i, %x, %v, %sum, %trips, %step, %n<2>; .reg .u64 %a<2>, %out, %at;
ld.param.u64 %a0, [a0]; ld.param.u64 %a1, [a1]; ld.param.u64 %out, [out]; ld.param.u32 %trips, [trips];
ld.param.u32 %step, [step]; ld.param.u32 %n0, [n0]; ld.param.u32 %n1, [n1];
mov.u32 %t, %tid.x; mov.u32 %x, %ctaid.x; mad.lo.u32 %t, %x, 64, %t; mov.u32 %k, 0; mov.u32 %sum, %t;
mad.wide.u32 %out, %t, 4, %out;"""


def streaming_kernel(seed: int) -> RandomKernel:
    """The same kernel for the same seed."""
    dice = random.Random(seed)
    trips, is_uniform, sizes = dice.randint(1, 13), dice.random() < 0.5, []
    step = dice.choice(["%step", str(_STEP)])
    lines = [
        _START,
        *["and.b32 %x, %t, 3; sub.u32 %x, %trips, %x; max.s32 %trips, %x, 1;"] * (not is_uniform),
    ]
    lines += ["top:", *['.pragma "nounroll";'] * (dice.random() < 0.6), f"mad.lo.u32 %i, %k, {step}, %t;"]
    for array in range(2):
        guard, is_read_only = dice.choice(["", "", "predicate", "branch", "exit"]), dice.random() < 0.5
        guard = "" if guard == "exit" and is_uniform else guard
        sizes.append(dice.randint(1, trips * _STEP) if guard else trips * _STEP)
        lines.append(f"mad.wide.u32 %at, %i, 4, %a{array}; setp.ge.u32 %q, %i, %n{array}; mov.u32 %v, 7;")
        lines += {"branch": [f"@%q bra skip{array};"], "exit": ["@%q bra done;"]}.get(guard, [])
        lines.append(f"{'@!%q ' * (guard == 'predicate')}ld.global{'.nc' * is_read_only}.u32 %v, [%at];")
        lines.append("mad.lo.u32 %sum, %sum, 31, %v;")
        if not is_read_only and not guard and dice.random() < 0.5:  # to what the next trip loads
            lines.append(
                f"add.u32 %x, %k, 1; setp.lt.u32 %p, %x, %trips; @%p st.global.u32 [%at+{4 * _STEP}], %sum;"
            )
        lines += ["st.global.u32 [%out], %sum;"] * (guard == "branch" or dice.random() < 0.3)
        lines.append(f"skip{array}:")
    ends = ["", "", "and.b32 %x, %sum, 15; setp.eq.u32 %p, %x, 0; @%p bra done;", "membar.gl;"]
    lines.append(dice.choice(ends + ["bar.sync 0;"] * 2 * is_uniform))
    lines += [
        "add.u32 %k, %k, 1; setp.lt.u32 %p, %k, %trips; @%p bra top;",
        "done: st.global.u32 [%out], %sum;",
    ]
    arrays = [
        np.random.default_rng(seed + size).integers(1 << 32, size=size, dtype=np.uint32) for size in sizes
    ]
    arguments = [*arrays, np.zeros(_STEP, np.uint32), *map(np.uint32, (trips, _STEP, *sizes))]
    launch = subptx.Launch("walk", grid=_BLOCKS, block=_THREADS, arguments=arguments)
    return RandomKernel("walk", "\n".join([*lines, "ret; }"]), launch)
