"""PyTorch's FP32 products on our kernels.

The CUDA kernels of `mm`, `addmm`, `bmm` and `baddbmm` are replaced in PyTorch's dispatcher. That lies below
autograd and autocast, and Inductor's code calls it too. A call that is not ours goes to the replaced kernel,
which also raises PyTorch's own error for one that is wrong.
"""

import warnings
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from subptx.blas.arrays import Array, matrices_of, problem_of
from subptx.blas.device import Launcher, device_for
from subptx.blas.planning import plan_for
from subptx.blas.problems import Problem
from subptx.blas.product import LARGEST, anywhere
from subptx.blas.tiles import FLOAT
from subptx.errors import Error, Unsupported
from subptx.runtime import driver

_RANKS = {"mm": 2, "addmm": 2, "bmm": 3, "baddbmm": 3}
_ADDING = ("addmm", "baddbmm")
_IN_FULL_PRECISION = ("ieee", "none")
_UNUSABLE = -1
"""Stands for the GPU of a tensor that we cannot take. PyTorch gives it for one on the host."""
_LONGEST_SUM = 4096
"""A longer k is sliced where there is room, which keeps the error of a gradient near that of cuBLAS."""
_TALL, _NARROW = 2048, range(16, 33)
"""With so many rows and columns, cuBLAS is faster on average: no tile or thin kernel suits them."""
_libraries: list[Any] = []

Layout = tuple[int, tuple[int, ...], tuple[int, ...], int]
"""A tensor's address modulo 16, its shape, its strides and its GPU."""


def enable() -> None:
    """Send PyTorch's FP32 matrix products to `sgemm`'s kernels, but for the shapes that suit cuBLAS better.

    The sums are ordered differently, so the last bits of results differ. Nothing changes where TF32 is
    allowed, or on a GPU other than Hopper.
    """
    try:
        import torch
    except ImportError as error:
        raise Error("subptx.blas.enable needs PyTorch: `pip install torch`") from error
    if not hasattr(torch.library, "get_kernel"):
        raise Unsupported(f"subptx.blas.enable needs PyTorch 2.9 or later, and this is {torch.__version__}")
    if _libraries or not torch.cuda.is_available():
        return
    driver.api()
    library, keys = torch.library.Library("aten", "IMPL"), torch.DispatchKeySet(torch.DispatchKey.CUDA)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that a kernel is replaced
        for name in _RANKS:
            for overload in (name, f"{name}.out"):
                theirs = torch.library.get_kernel(f"aten::{overload}", "CUDA").call_boxed
                library.impl(overload, _kernel(torch, name, partial(theirs, keys)), "CUDA")
    _libraries.append(library)


def disable() -> None:
    """Go back to cuBLAS. A CUDA graph keeps the kernels that it recorded."""
    while _libraries:
        _libraries.pop()._destroy()


def _kernel(torch: Any, name: str, theirs: Callable[..., Any]) -> Callable[..., Any]:  # noqa: ANN401
    """A short product takes less time than this function, so it is written for speed."""
    rank, float32, native = _RANKS[name], torch.float32, torch._C
    current_device, current_stream = native._cuda_getDevice, native._cuda_getCurrentRawStream
    precision, empty = native._get_fp32_precision_getter, native._dynamo.guards._empty_strided_cuda

    def product(a: Any, b: Any, d: Any, alpha: complex, beta: complex, out: Any) -> Any:  # noqa: ANN401
        """None if the call is not ours."""
        if not a.dtype is b.dtype is float32 or precision("cuda", "matmul") not in _IN_FULL_PRECISION:
            return None
        x, y, z, number = a.data_ptr(), b.data_ptr(), 0, a.get_device()
        addend = given = None
        if d is not None:
            z = d.data_ptr()
            addend = z & 15, d.shape, d.stride(), d.get_device() if d.dtype is float32 else _UNUSABLE
        if out is not None:
            at = out.data_ptr()
            given = (
                at & 15,
                out.shape,
                out.stride(),
                out.get_device() if out.dtype is float32 and x != at != y else _UNUSABLE,
            )
        first, second = (x & 15, a.shape, a.stride(), number), (y & 15, b.shape, b.stride(), b.get_device())
        if not (found := _prepared(rank, alpha, beta, first, second, addend, given)):
            return None
        if number != current_device():
            with torch.cuda.device(number):
                return product(a, b, d, alpha, beta, out)
        launcher, shape, strides = found
        out = empty(shape, strides, float32) if out is None else out
        if launcher.workspace:
            workspace = empty((launcher.workspace // FLOAT,), (1,), float32)
            launcher.queue((x, y, out.data_ptr(), z, workspace.data_ptr()), current_stream(number))
        else:
            launcher.queue((x, y, out.data_ptr(), z), current_stream(number))
        return out

    def multiply(a: Any, b: Any, **options: Any) -> Any:  # noqa: ANN401
        result = product(a, b, None, 1, 0, options.get("out"))
        return theirs(a, b, **options) if result is None else result

    def add(d: Any, a: Any, b: Any, **options: Any) -> Any:  # noqa: ANN401
        result = product(a, b, d, options.get("alpha", 1), options.get("beta", 1), options.get("out"))
        return theirs(d, a, b, **options) if result is None else result

    return add if name in _ADDING else multiply


@lru_cache(maxsize=1 << 12)
def _prepared(
    rank: int, alpha: complex, beta: complex, a: Layout, b: Layout, addend: Layout | None, out: Layout | None
) -> tuple[Launcher, tuple[int, ...], tuple[int, ...]] | None:
    """With a new result's shape and strides. None for a call that is left to PyTorch."""
    if not (problem := problem_for(rank, alpha, beta, a, b, addend, out)):
        return None
    try:
        device = device_for(a[-1])
    except Unsupported:
        return None
    _, shape, strides, _ = _result(a, b)
    return Launcher(device, plan_for(problem, device.multiprocessors, _LONGEST_SUM)), shape, strides


def _result(a: Layout, b: Layout) -> Layout:
    shape = (*a[1][:-1], b[1][-1])
    return 0, shape, (shape[-2] * shape[-1], shape[-1], 1)[-len(shape) :], a[-1]


def problem_for(
    rank: int, alpha: complex, beta: complex, a: Layout, b: Layout, addend: Layout | None, out: Layout | None
) -> Problem | None:
    """None for a call that is wrong, empty or unusual, or that cuBLAS does faster."""
    if any(isinstance(x, complex) or not abs(x) <= LARGEST for x in (alpha, beta)) or not alpha:
        return None
    if not len(a[1]) == len(b[1]) == rank or a[1][:-2] != b[1][:-2] or 0 in (*a[1], *b[1]):
        return None
    layouts = a, b, out or _result(a, b), addend or a
    x, y, c, d = anywhere(
        *(Array(at, tuple(shape), steps, gpu, "torch") for at, shape, steps, gpu in layouts)
    )
    try:
        problem = problem_of(x, y, c, float(alpha.real), float(beta.real))
    except Error:
        return None
    if problem.is_far or not d.device == x.device >= 0:
        return None
    if problem.batch == 1 and problem.m >= _TALL and problem.n in _NARROW:
        return None
    if not addend:
        return problem
    lengths = zip(d.shape[::-1], c.shape[::-1], strict=False)
    if len(d.shape) > rank or any(own not in (1, whole) for own, whole in lengths):
        return None
    # The addend may be repeated along rows and matrices, as a bias is. Its columns must be adjacent.
    added = matrices_of(d._replace(shape=(1, 1, *d.shape), strides=(0, 0, *d.strides)))
    added = added if problem.a.address == x.address else added.transposed
    is_adjacent = problem.n == 1 or added.column == FLOAT
    return problem._replace(addend=added._replace(column=FLOAT)) if is_adjacent else None
