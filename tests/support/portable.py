"""Code for any architecture from Volta on."""

import re

import subptx

CONTROL = re.compile(r"\[B[-\d]{6}:[^\]]*\]|\.reuse")


def built(arch):
    k = subptx.Builder("negate", arch=arch)
    data, thread, x = k.parameter("data", 8), k.register("thread"), k.register("x")
    pointer, scope = k.register("pointer", 2), ".SYS" * (arch in ("sm_70", "sm_75"))
    k.S2R(thread, "SR_TID.X")
    k.LDC[64](pointer, data)
    k.IMAD.WIDE.U32(pointer, thread, 4, pointer)
    (k.LDG.E.SYS if scope else k.LDG.E)(x, [pointer])
    k.FADD(x, -x, "RZ")
    (k.STG.E.SYS if scope else k.STG.E)([pointer], x)
    k.EXIT()
    return k.build()
