"""Kernels for the tests of the Triton hook, and compiling them with no GPU."""

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

HOPPER = GPUTarget("cuda", 90, 32)


@triton.jit
def scale(X, N, FACTOR: tl.constexpr = 2):
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    tl.store(X + at, tl.load(X + at, at < N) * FACTOR, at < N)


@triton.jit
def product(A, B, C, N, K, TILE: tl.constexpr = 64, DOUBLED: tl.constexpr = False):
    """C += AB. If A is doubled, Triton 3.6 refills its registers while a wgmma still reads them."""
    m, n = tl.program_id(0) * TILE + tl.arange(0, TILE), tl.program_id(1) * TILE + tl.arange(0, TILE)
    step: tl.constexpr = TILE // 4
    k = tl.arange(0, step)
    a, b, c = (
        A + m[:, None] * K + k[None, :],
        B + k[:, None] * N + n[None, :],
        C + m[:, None] * N + n[None, :],
    )
    total = tl.zeros((TILE, TILE), tl.float32)
    for _ in range(0, K, step):
        x = tl.load(a)
        total = tl.dot(x + x if DOUBLED else x, tl.load(b), total, input_precision="ieee")
        a += step
        b += step * N
    tl.store(c, tl.load(c) + total)


@triton.jit
def tiles(A, B, C, K):
    """C = A times B transposed, where A and B are tensor descriptors."""
    row, total = tl.program_id(0) * 64, tl.zeros((64, 128), tl.float32)
    for k in range(0, K, 64):
        total = tl.dot(A.load([row, k]), B.load([0, k]).T, total)
    tl.store(C + (row + tl.arange(0, 64))[:, None] * 128 + tl.arange(0, 128)[None, :], total)


def _compile(kernel, types, constants, target=HOPPER, **options):
    signature = dict(zip(kernel.arg_names, types + ["constexpr"] * len(constants), strict=True))
    aligned = {(index,): [["tt.divisibility", 16]] for index in range(len(types))}
    return triton.compile(ASTSource(kernel, signature, constants, aligned), target=target, options=options)


def compile_scale(**options):
    return _compile(scale, ["*fp32", "i32"], {"FACTOR": 2}, **options)


def compile_product():
    return _compile(product, ["*fp32"] * 3 + ["i32"] * 2, {"TILE": 64, "DOUBLED": False})


def compile_doubled():
    types = ["*fp16", "*fp16", "*fp32", "i32", "i32"]
    return _compile(product, types, {"TILE": 128, "DOUBLED": True}, num_warps=8, num_stages=3)


class Autotuner:
    """As much of Inductor's as its workers use. It compiles for a GPU that subptx warns about."""

    def precompile(self, warm_cache_only):
        self.note = getattr(compile_scale(target=GPUTarget("cuda", 80, 32)).metadata, "subptx", None)

    def prepare_for_pickle(self):
        pass
