"""Kernels of one wgmma each: every type, layout and swizzle, on random matrices."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

import subptx
from subptx.frontends.compilers import Compiler, assemble_ptx
from tools.semantics.probes import random_words, sparse_metadata

_SHARED, _THREADS, _N = 32768, 128, 80
_TYPES = {  # the depth of a dense product, and a mask that keeps random elements near 1
    "f32.f16.f16": (16, 0xB7FFB7FF),
    "f16.f16.f16": (16, 0xB7FFB7FF),
    "f32.bf16.bf16": (16, 0xBFFFBFFF),
    "f32.tf32.tf32": (8, 0xBFFFFFFF),
    "f32.e4m3.e5m2": (32, 0xBFBFBFBF),
    "f16.e4m3.e4m3": (32, 0xB7B7B7B7),
    "s32.s8.u8": (32, 0xFFFFFFFF),
}


class Case(NamedTuple):
    types: str
    swizzle: int = 1  # as a descriptor numbers them
    transposed: bool = False
    a_in_registers: bool = False
    sparse: bool = False

    def __str__(self) -> str:
        flags = (name for name in self._fields[2:] if getattr(self, name))
        return " ".join([f"wgmma {self.types} swizzle {self.swizzle}", *flags])

    @property
    def sums(self) -> int:
        return _N // (4 if self.types.startswith("f16") else 2)


def cases() -> Iterator[Case]:
    for types, in_registers, sparse in product(_TYPES, (False, True), (False, True)):
        yield Case(types, a_in_registers=in_registers, sparse=sparse)
    for swizzle, transposed, sparse in product(range(4), (False, True), (False, True)):
        if swizzle != 1 or transposed:
            yield Case("f32.f16.f16", swizzle, transposed, sparse=sparse)


def ptx(case: Case) -> str:
    sums = [f"d{index}" for index in range(case.sums)]
    operands = ["{" + ", ".join(sums) + "}", "{a0, a1, a2, a3}" if case.a_in_registers else "da", "db"]
    operands += ["meta", "0"] * case.sparse + ["1"] + ["1", "-1"] * (not case.types.startswith("s32"))
    operands += [str(int(case.transposed))] * (2 - case.a_in_registers) * case.types.endswith("f16")
    shape = f"m64n{_N}k{_TYPES[case.types][0] << case.sparse}"
    fields = case.swizzle << 62 | 0x40 << 32 | 0x100 << 16
    loads = [
        f"ld.global.b32 {x}, [own+{4 * _THREADS * at}];"
        for at, x in enumerate(["meta", "a0", "a1", "a2", "a3", *sums])
    ]
    stores = [f"st.global.b32 [own+{4 * _THREADS * at}], {x};" for at, x in enumerate(sums, 5)]
    copies = [
        f"ld.global.b32 w, [from+{at}]; st.shared.b32 [to+{at}], w;" for at in range(0, _SHARED, 4 * _THREADS)
    ]
    return f""".version 8.4
.target sm_90a
.address_size 64
.visible .entry product(.param .u64 tiles, .param .u64 registers) {{
.shared .align 1024 .b8 tile[{_SHARED}];
.reg .b32 t, w, to, base, meta, a<4>, d<{case.sums}>;
.reg .b64 from, own, step, da, db;
mov.u32 t, %tid.x; mul.wide.u32 step, t, 4; mov.u32 base, tile; mad.lo.u32 to, t, 4, base;
ld.param.u64 from, [tiles]; add.u64 from, from, step; ld.param.u64 own, [registers]; add.u64 own, own, step;
{" ".join(copies + loads)}
fence.proxy.async; bar.sync 0;
shr.u32 base, base, 4; and.b32 base, base, 0x3fff; cvt.u64.u32 da, base; or.b64 da, da, {fields:#x};
add.u64 db, da, 0x200;
wgmma.fence.sync.aligned;
wgmma.mma_async{".sp" * case.sparse}.sync.aligned.{shape}.{case.types} {", ".join(operands)};
wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;
{" ".join(stores)}
ret;
}}
"""


def launch(case: Case) -> subptx.Launch:
    mask = np.uint32(_TYPES[case.types][1])
    near_one = np.uint32(0x38003800 if "bf16" in case.types else 0x3C000000 if "tf32" in case.types else 0)
    tiles, registers = (
        random_words(seed, *shape) for seed, shape in enumerate([(_SHARED // 4,), (5 + case.sums, _THREADS)])
    )
    registers[0] = sparse_metadata(registers[0], "tf32" in case.types)
    registers[1:5] = registers[1:5] & mask | near_one
    registers[5:] = registers[5:] & (0xB7FFB7FF if case.types.startswith("f16") else 0xBFFFFFFF) | 0x3C000000
    return subptx.Launch(grid=1, block=_THREADS, arguments=[tiles & mask | near_one, registers])


def image(case: Case) -> bytes:
    return assemble_ptx(ptx(case), Path("wgmma.ptx"), Compiler("sm_90a"))
