# mypy: ignore-errors
# ruff: noqa: ANN001, ANN201
"""Triton kernels for the corpus. Compiling them needs no GPU.

Triton reads a kernel's annotations as its own types, so these functions carry none of Python's.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit
def matmul(
    a_ptr, b_ptr, c_ptr, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, P: tl.constexpr
):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    columns = tl.program_id(1) * BN + tl.arange(0, BN)
    inner = tl.arange(0, BK)
    a = a_ptr + rows[:, None] * k + inner[None, :]
    b = b_ptr + columns[None, :] * k + inner[:, None]
    total = tl.zeros((BM, BN), tl.int32 if a_ptr.dtype.element_ty == tl.int8 else tl.float32)
    for step in range(0, k, BK):
        x = tl.load(a, mask=inner[None, :] < k - step, other=0.0)
        y = tl.load(b, mask=inner[:, None] < k - step, other=0.0)
        total = tl.dot(x, y, total, input_precision=P, out_dtype=total.dtype)
        a += BK
        b += BK
    inside = (rows[:, None] < m) & (columns[None, :] < n)
    tl.store(c_ptr + rows[:, None] * n + columns[None, :], total.to(c_ptr.dtype.element_ty), mask=inside)


@triton.jit
def matmul_tma(a_ptr, b_ptr, c_ptr, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    a = tl.make_tensor_descriptor(a_ptr, [m, k], [k, 1], [BM, BK])
    b = tl.make_tensor_descriptor(b_ptr, [n, k], [k, 1], [BN, BK])
    c = tl.make_tensor_descriptor(c_ptr, [m, n], [n, 1], [BM, BN])
    row, column = tl.program_id(0) * BM, tl.program_id(1) * BN
    total = tl.zeros((BM, BN), tl.float32)
    for step in range(0, k, BK):
        total = tl.dot(a.load([row, step]), b.load([column, step]).T, total)
    c.store([row, column], total.to(c_ptr.dtype.element_ty))


@triton.jit
def attention(q_ptr, k_ptr, v_ptr, out_ptr, n, scale, BM: tl.constexpr, BN: tl.constexpr, D: tl.constexpr):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    depth = tl.arange(0, D)
    q = tl.load(q_ptr + rows[:, None] * D + depth[None, :])
    peak = tl.full((BM,), float("-inf"), tl.float32)
    weight = tl.zeros((BM,), tl.float32)
    total = tl.zeros((BM, D), tl.float32)
    for start in range(0, n, BN):
        keys = start + tl.arange(0, BN)
        scores = tl.dot(q, tl.load(k_ptr + keys[None, :] * D + depth[:, None])) * scale
        scores = tl.where(rows[:, None] >= keys[None, :], scores, -1e6)
        higher = tl.maximum(peak, tl.max(scores, 1))
        shares = tl.exp2(scores - higher[:, None])
        decay = tl.exp2(peak - higher)
        weight = weight * decay + tl.sum(shares, 1)
        v = tl.load(v_ptr + keys[:, None] * D + depth[None, :])
        total = tl.dot(shares.to(v.dtype), v, total * decay[:, None])
        peak = higher
    tl.store(out_ptr + rows[:, None] * D + depth[None, :], (total / weight[:, None]).to(q.dtype))


@triton.jit
def softmax(x_ptr, out_ptr, n, B: tl.constexpr):
    columns = tl.arange(0, B)
    at = tl.program_id(0) * n + columns
    x = tl.load(x_ptr + at, mask=columns < n, other=float("-inf")).to(tl.float32)
    shares = tl.exp(x - tl.max(x, 0))
    tl.store(out_ptr + at, shares / tl.sum(shares, 0), mask=columns < n)


@triton.jit
def layer_norm(x_ptr, gain_ptr, out_ptr, n, B: tl.constexpr):
    columns = tl.arange(0, B)
    at = tl.program_id(0) * n + columns
    x = tl.load(x_ptr + at, mask=columns < n, other=0.0).to(tl.float32)
    centred = tl.where(columns < n, x - tl.sum(x, 0) / n, 0.0)
    spread = tl.sqrt(tl.sum(centred * centred, 0) / n + 1e-5)
    tl.store(out_ptr + at, centred / spread * tl.load(gain_ptr + columns), mask=columns < n)


@triton.jit
def dropout_gelu(x_ptr, out_ptr, n, seed, B: tl.constexpr):
    at = tl.program_id(0) * B + tl.arange(0, B)
    x = tl.load(x_ptr + at, mask=at < n).to(tl.float32)
    gelu = 0.5 * x * (1 + tl.erf(x * 0.70710678))
    tl.store(out_ptr + at, tl.where(tl.rand(seed, at) > 0.1, gelu / 0.9, 0.0), mask=at < n)


@triton.jit
def rank(x_ptr, out_ptr, n, B: tl.constexpr):
    at = tl.program_id(0) * B + tl.arange(0, B)
    x = tl.load(x_ptr + at, mask=at < n, other=0.0)
    tl.store(out_ptr + at, tl.cumsum(tl.sort(x), 0), mask=at < n)
    tl.atomic_max(out_ptr + n, tl.max(x, 0))


class Variant(NamedTuple):
    """A kernel with its argument types and constants."""

    kernel: Any
    types: str
    constants: dict[str, object]
    warps: int = 4
    stages: int = 3
    quick: bool = False

    def ptx(self, arch: str) -> str:
        """What Triton would hand to ptxas, for 16-byte aligned arguments."""
        types = self.types.split()
        signature = dict(zip(self.kernel.arg_names, types + ["constexpr"] * len(self.constants), strict=True))
        aligned = {(index,): [["tt.divisibility", 16]] for index, kind in enumerate(types) if kind != "fp32"}
        source = ASTSource(self.kernel, signature, self.constants, aligned)
        options = {"num_warps": self.warps, "num_stages": self.stages}
        target = GPUTarget("cuda", int(arch.removeprefix("sm_").rstrip("a")), 32)
        return triton.compile(source, target=target, options=options).asm["ptx"]


def _gemm(kernel: object, inputs: str, output: str, tile: tuple[int, int, int], **more: object) -> Variant:
    constants = dict(zip(("BM", "BN", "BK"), tile, strict=True)) | more
    return Variant(kernel, f"*{inputs} *{inputs} *{output} i32 i32 i32", constants, 8 if tile[0] > 64 else 4)


def _attention(element: str, rows: int, depth: int) -> Variant:
    return Variant(attention, f"*{element} " * 4 + "i32 fp32", {"BM": rows, "BN": 64, "D": depth}, rows // 16)


VARIANTS = {
    "softmax_fp32": Variant(softmax, "*fp32 *fp32 i32", {"B": 2048}, quick=True),
    "softmax_bf16": Variant(softmax, "*bf16 *bf16 i32", {"B": 4096}, 8),
    "layer_norm": Variant(layer_norm, "*fp16 *fp16 *fp16 i32", {"B": 4096}, 8),
    "dropout_gelu": Variant(dropout_gelu, "*bf16 *bf16 i32 i32", {"B": 1024}),
    "rank": Variant(rank, "*fp32 *fp32 i32", {"B": 512}),
    "matmul_fp16": _gemm(matmul, "fp16", "fp16", (128, 128, 64), P=None)._replace(quick=True),
    "matmul_bf16": _gemm(matmul, "bf16", "fp32", (128, 256, 64), P=None),
    "matmul_fp16_small": _gemm(matmul, "fp16", "fp16", (32, 32, 32), P=None),
    "matmul_fp8": _gemm(matmul, "fp8e4nv", "fp16", (128, 128, 128), P=None),
    "matmul_int8": _gemm(matmul, "i8", "i32", (128, 128, 64), P=None),
    "matmul_tf32": _gemm(matmul, "fp32", "fp32", (128, 128, 32), P="tf32"),
    "matmul_fp32": _gemm(matmul, "fp32", "fp32", (128, 64, 16), P="ieee"),
    "matmul_tma_fp16": _gemm(matmul_tma, "fp16", "fp16", (128, 128, 64))._replace(quick=True),
    "matmul_tma_fp8": _gemm(matmul_tma, "fp8e5", "bf16", (128, 256, 128)),
    "attention_fp16": _attention("fp16", 128, 64),
    "attention_bf16": _attention("bf16", 64, 128),
    "attention_fp8": _attention("fp8e4nv", 128, 128),
}
_ANYWHERE = ("softmax_fp32", "dropout_gelu", "matmul_fp16_small")
_AMPERE = (*_ANYWHERE, "matmul_fp16", "matmul_int8", "attention_fp16")
_BLACKWELL = (*_AMPERE, "matmul_fp8", "matmul_tma_fp16")
ELSEWHERE = {
    "sm_75": _ANYWHERE,
    "sm_80": (*_AMPERE, "matmul_tf32"),
    "sm_86": _AMPERE,
    "sm_89": (*_AMPERE, "matmul_fp8"),
    "sm_100a": (*_BLACKWELL, "attention_fp8"),
    "sm_120a": _BLACKWELL,
}
"""The variants in the other architectures' corpora."""
