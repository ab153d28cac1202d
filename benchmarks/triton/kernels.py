"""Triton kernels as their users configure them for Hopper, each with a problem that fills the GPU.

Sizes are whole multiples of the tiles. Compiling needs neither PyTorch nor a GPU.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

Pointer = Scalar = tl.tensor
Constant = tl.constexpr


@triton.jit
def _tile(rows: Scalar, columns: Scalar, BM: Constant, BN: Constant) -> tuple[tl.tensor, tl.tensor]:
    """The rows and columns of this program's tile. Groups of eight rows of tiles share the L2 cache."""
    in_group = 8 * (columns // BN)
    first = tl.program_id(0) // in_group * 8
    height = min(rows // BM - first, 8)
    place = tl.program_id(0) % in_group
    return (first + place % height) * BM + tl.arange(0, BM), place // height * BN + tl.arange(0, BN)


@triton.jit
def _block(base: Pointer, rows: tl.tensor, stride: Scalar, columns: tl.tensor) -> Pointer:
    return base + rows[:, None] * stride + columns[None, :]


@triton.jit
def _transposed(base: Pointer, rows: tl.tensor, stride: Scalar, columns: tl.tensor) -> Pointer:
    return base + rows[None, :] * stride + columns[:, None]


@triton.jit
def triton_sgemm(
    A: Pointer, B: Pointer, C: Pointer, M: Scalar, N: Scalar, K: Scalar,
    BM: Constant, BN: Constant, BK: Constant,
) -> None:  # fmt: skip
    """C = AB in IEEE arithmetic, which leaves the tensor cores out."""
    m, n = _tile(M, N, BM, BN)
    a, b = _block(A, m, K, tl.arange(0, BK)), _block(B, tl.arange(0, BK), N, n)
    total = tl.zeros((BM, BN), tl.float32)
    for _ in range(0, K, BK):
        total = tl.dot(tl.load(a), tl.load(b), total, input_precision="ieee")
        a += BK
        b += BK * N
    tl.store(_block(C, m, N, n), total)


@triton.jit
def matmul(
    A: Pointer, B: Pointer, C: Pointer, M: Scalar, N: Scalar, K: Scalar,
    BM: Constant, BN: Constant, BK: Constant,
) -> None:  # fmt: skip
    """C = ABᵀ."""
    tl.assume(K > 0)  # or ptxas serialises the wgmmas, and the baseline would be a poor one
    m, n = _tile(M, N, BM, BN)
    a, b = _block(A, m, K, tl.arange(0, BK)), _transposed(B, n, K, tl.arange(0, BK))
    total = tl.zeros((BM, BN), tl.float32)
    for _ in range(0, K, BK):
        total = tl.dot(tl.load(a), tl.load(b), total)
        a += BK
        b += BK
    tl.store(_block(C, m, N, n), total.to(tl.float16))


@triton.jit
def scaled_matmul(
    A: Pointer, B: Pointer, C: Pointer, SA: Pointer, SB: Pointer, M: Scalar, N: Scalar, K: Scalar,
    BM: Constant, BN: Constant, BK: Constant,
) -> None:  # fmt: skip
    """C = ABᵀ, with a scale for each row of a tile of A and one for each tile of B."""
    m, n = _tile(M, N, BM, BN)
    a, b = _block(A, m, K, tl.arange(0, BK)), _transposed(B, n, K, tl.arange(0, BK))
    column = tl.min(n) // BN
    total = tl.zeros((BM, BN), tl.float32)
    for step in range(K // BK):
        scale = tl.load(SA + step * M + m) * tl.load(SB + step * (N // BN) + column)
        total += tl.dot(tl.load(a), tl.load(b)) * scale[:, None]
        a += BK
        b += BK
    tl.store(_block(C, m, N, n), total.to(tl.float16))


@triton.jit
def quantised_matmul(
    A: Pointer, B: Pointer, C: Pointer, S: Pointer, M: Scalar, N: Scalar, K: Scalar,
    BM: Constant, BN: Constant, BK: Constant, BITS: Constant,
) -> None:  # fmt: skip
    """C = ABᵀ, where B holds integers of 8 or 4 bits and each of its rows has a scale."""
    PACKED: Constant = 8 // BITS
    m, n = _tile(M, N, BM, BN)
    a, b = _block(A, m, K, tl.arange(0, BK)), _block(B, n, K // PACKED, tl.arange(0, BK // PACKED))
    total = tl.zeros((BM, BN), tl.float32)
    for _ in range(0, K, BK):
        weights = tl.load(b)
        if BITS == 4:
            weights = tl.interleave(weights << 4 >> 4, weights >> 4)
        total = tl.dot(tl.load(a), tl.trans(weights.to(tl.float16)), total)
        a += BK
        b += BK // PACKED
    tl.store(_block(C, m, N, n), (total * tl.load(S + n)[None, :]).to(tl.float16))


@triton.jit
def attention(
    Q: Pointer, K: Pointer, V: Pointer, Out: Pointer, length: Scalar, scale: Scalar,
    BM: Constant, BN: Constant, D: Constant,
) -> None:  # fmt: skip
    """Attention with a running softmax. FP8 values lie transposed, as wgmma needs them."""
    head = tl.program_id(1) * length * D
    m, d = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, D)
    q = tl.load(_block(Q + head, m, D, d))
    top, weight = tl.full((BM,), -float("inf"), tl.float32), tl.zeros((BM,), tl.float32)
    total = tl.zeros((BM, D), tl.float32)
    for start in range(0, length, BN):
        n = start + tl.arange(0, BN)
        scores = tl.dot(q, tl.load(_transposed(K + head, n, D, d)))
        new_top = tl.maximum(top, tl.max(scores, 1) * scale)
        p, decay = tl.exp2(scores * scale - new_top[:, None]), tl.exp2(top - new_top)
        weight, top = weight * decay + tl.sum(p, 1), new_top
        v = tl.load(_transposed(V + head, d, length, n) if q.dtype.is_fp8() else _block(V + head, n, D, d))
        total = tl.dot(p.to(q.dtype), v, total * decay[:, None])
    tl.store(_block(Out + head, m, D, d), (total / weight[:, None]).to(tl.float16))


@triton.jit
def attention_dkdv(
    Q: Pointer, K: Pointer, V: Pointer, DO: Pointer, LSE: Pointer, Delta: Pointer, DK: Pointer, DV: Pointer,
    length: Scalar, scale: Scalar, BM: Constant, BN: Constant, D: Constant,
) -> None:  # fmt: skip
    """The gradients of BM keys and values."""
    head = tl.program_id(1) * length
    own, d = head + tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, D)
    k, v = tl.load(_block(K, own, D, d)), tl.load(_block(V, own, D, d))
    dk, dv = tl.zeros((BM, D), tl.float32), tl.zeros((BM, D), tl.float32)
    for start in range(0, length, BN):
        rows = head + start + tl.arange(0, BN)
        q, do = tl.load(_block(Q, rows, D, d)), tl.load(_block(DO, rows, D, d))
        p = tl.exp2(tl.dot(k, tl.trans(q)) * scale - tl.load(LSE + rows)[None, :])
        dv = tl.dot(p.to(tl.float16), do, dv)
        ds = p * (tl.dot(v, tl.trans(do)) - tl.load(Delta + rows)[None, :])
        dk = tl.dot(ds.to(tl.float16), q, dk)
    tl.store(_block(DK, own, D, d), (dk * scale).to(tl.float16))
    tl.store(_block(DV, own, D, d), dv.to(tl.float16))


@triton.jit
def attention_dq(
    Q: Pointer, K: Pointer, V: Pointer, DO: Pointer, LSE: Pointer, Delta: Pointer, DQ: Pointer,
    length: Scalar, scale: Scalar, BM: Constant, BN: Constant, D: Constant,
) -> None:  # fmt: skip
    """The gradients of BM queries."""
    head = tl.program_id(1) * length
    own, d = head + tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, D)
    q, do = tl.load(_block(Q, own, D, d)), tl.load(_block(DO, own, D, d))
    lse, delta = tl.load(LSE + own)[:, None], tl.load(Delta + own)[:, None]
    dq = tl.zeros((BM, D), tl.float32)
    for start in range(0, length, BN):
        rows = head + start + tl.arange(0, BN)
        k, v = tl.load(_block(K, rows, D, d)), tl.load(_block(V, rows, D, d))
        ds = tl.exp2(tl.dot(q, tl.trans(k)) * scale - lse) * (tl.dot(do, tl.trans(v)) - delta)
        dq = tl.dot(ds.to(tl.float16), k, dq)
    tl.store(_block(DQ, own, D, d), (dq * scale).to(tl.float16))


class Array(NamedTuple):
    """An argument in memory, with Triton's name for its type."""

    type: str
    shape: tuple[int, ...]
    output: bool = False


class Case(NamedTuple):
    """A kernel and how it is launched."""

    kernel: Any
    arguments: tuple[Array | int | float, ...]
    constants: dict[str, int]
    grid: tuple[int, ...]
    warps: int
    stages: int
    operations: int  # in its matrix products

    @property
    def options(self) -> dict[str, int]:
        return {"num_warps": self.warps, "num_stages": self.stages}

    def compile(self, capability: int = 90) -> Any:  # noqa: ANN401
        """With what Triton would learn from the arguments: that all are multiples of 16."""
        types = [
            f"*{each.type}" if isinstance(each, Array) else "i32" if isinstance(each, int) else "fp32"
            for each in self.arguments
        ]
        signature = dict(zip(self.kernel.arg_names, types + ["constexpr"] * len(self.constants), strict=True))
        aligned = {(index,): [["tt.divisibility", 16]] for index, kind in enumerate(types) if kind != "fp32"}
        source = ASTSource(self.kernel, signature, self.constants, aligned)
        return triton.compile(source, target=GPUTarget("cuda", capability, 32), options=self.options)


M, N, K = 4224, 4096, 4096
HEADS, LENGTH = 33, 4096


def _gemm(
    kernel: object,
    a: Array,
    b: Array,
    more: list[Array],
    tile: tuple[int, int, int],
    stages: int,
    **rest: int,
) -> Case:
    c = Array("fp32" if a.type == "fp32" else "fp16", (M, N), output=True)
    constants = dict(zip(("BM", "BN", "BK"), tile, strict=True)) | rest
    grid = (M // tile[0] * (N // tile[1]),)
    depth = a.shape[1]
    return Case(
        kernel, (a, b, c, *more, M, N, depth), constants, grid, tile[0] // 16, stages, 2 * M * N * depth
    )


def _plain(element: str, tile: tuple[int, int, int]) -> Case:
    return _gemm(matmul, Array(element, (M, K)), Array(element, (N, K)), [], tile, 3)


def _quantised(bits: int) -> Case:
    a, b = Array("fp16", (M, K)), Array("i8", (N, K * bits // 8))
    return _gemm(quantised_matmul, a, b, [Array("fp32", (N,))], (128, 128, 64), 4, BITS=bits)


def _attention(
    kernel: object, element: str, depth: int, tile: tuple[int, int], warps: int, stages: int
) -> Case:
    tensor, row = Array(element, (HEADS, LENGTH, depth)), Array("fp32", (HEADS, LENGTH))
    inputs = [tensor] * 3 if kernel is attention else [tensor] * 4 + [row] * 2
    outputs = [Array("fp16", tensor.shape, output=True)] * (2 if kernel is attention_dkdv else 1)
    constants = {"BM": tile[0], "BN": tile[1], "D": depth}
    grid = (LENGTH // tile[0], HEADS)
    products = 2 if kernel is attention else 2 + len(outputs)
    operations = 2 * products * HEADS * LENGTH**2 * depth
    return Case(kernel, (*inputs, *outputs, LENGTH, depth**-0.5), constants, grid, warps, stages, operations)


_SCALES = [Array("fp32", (K // 128, M)), Array("fp32", (K // 128, N // 128))]
TENSOR_CASES = {
    "matmul_fp16": _plain("fp16", (128, 256, 64)),
    "matmul_fp8": _plain("fp8e4nv", (128, 256, 128)),
    "scaled_fp8": _gemm(
        scaled_matmul, Array("fp8e4nv", (M, K)), Array("fp8e4nv", (N, K)), _SCALES, (64, 128, 128), 3
    ),
    "int8_weights": _quantised(8),
    "int4_weights": _quantised(4),
    "attention_64": _attention(attention, "fp16", 64, (128, 64), 8, 3),
    "attention_128": _attention(attention, "fp16", 128, (128, 128), 8, 3),
    "attention_fp8": _attention(attention, "fp8e4nv", 128, (128, 128), 8, 3),
    "attention_dkdv": _attention(attention_dkdv, "fp16", 128, (128, 64), 8, 3),
    "attention_dq": _attention(attention_dq, "fp16", 128, (128, 64), 8, 3),
}
CASES = TENSOR_CASES | {
    "triton_sgemm": _gemm(
        triton_sgemm, Array("fp32", (M, 1024)), Array("fp32", (1024, N)), [], (128, 128, 16), 3
    )
}
