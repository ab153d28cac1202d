"""How the cubins beside this file were built, with no GPU and with TRITON_DISABLE_LINE_INFO=1.

python triton_builds.py norm norm.3.6.cubin           # Triton 3.6.0; norm.3.7.cubin is from 3.7.1
python triton_builds.py product product.3.cubin 3     # Triton 3.7.1, with 3 stages; product.8.cubin has 8
"""

import sys
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit
def norm_row(x, w, b, y, n, B: tl.constexpr):
    i, r = tl.arange(0, B), tl.program_id(0)
    ok = i < n
    v = tl.load(x + r * n + i, mask=ok, other=0.0).to(tl.float32)
    c = tl.where(ok, v - tl.sum(v) / n, 0.0)
    z = c * tl.rsqrt(tl.sum(c * c) / n + 1e-5)
    tl.store(
        y + r * n + i,
        (z * tl.load(w + i, mask=ok).to(tl.float32) + tl.load(b + i, mask=ok).to(tl.float32)).to(tl.float16),
        mask=ok,
    )


@triton.jit
def product(a, b, c, n):
    i = tl.arange(0, 64)
    acc = tl.zeros((64, 64), tl.float32)
    for k in range(0, n, 64):
        acc = tl.dot(
            tl.load(a + i[:, None] * n + k + i[None, :]), tl.load(b + (k + i[:, None]) * 64 + i[None, :]), acc
        )
    tl.store(c + i[:, None] * 64 + i[None, :], acc)


aligned = {(j,): [["tt.divisibility", 16]] for j in range(5 if sys.argv[1] == "norm" else 4)}
if sys.argv[1] == "norm":
    types = {"x": "*fp16", "w": "*fp16", "b": "*fp16", "y": "*fp16", "n": "i32", "B": "constexpr"}
    source, arch, options = ASTSource(norm_row, types, {"B": 16384}, aligned), 100, {"num_warps": 16}
else:
    types = {"a": "*fp16", "b": "*fp16", "c": "*fp32", "n": "i32"}
    source, arch, options = ASTSource(product, types, {}, aligned), 89, {"num_stages": int(sys.argv[3])}
built = triton.compile(source, GPUTarget("cuda", arch, 32), options)
Path(sys.argv[2]).write_bytes(built.asm["cubin"])
print(built.metadata.shared)
