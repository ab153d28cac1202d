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
_libraries: list[Any] = []

Layout = tuple[int, tuple[int, ...], tuple[int, ...], int]
"""A tensor's address modulo 16, its shape, its strides and its GPU."""


def enable() -> None:
    """Send PyTorch's FP32 matrix products to `sgemm`'s kernels, wherever those are faster than cuBLAS.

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
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that a kernel is replaced
        for name in _RANKS:
            for overload in (name, f"{name}.out"):
                theirs = torch.library.get_kernel(f"aten::{overload}", "CUDA").call_boxed
                library.impl(overload, _kernel(torch, name, theirs), "CUDA", with_keyset=True)
    _libraries.append(library)


def disable() -> None:
    """Go back to cuBLAS. A CUDA graph keeps the kernels that it recorded."""
    while _libraries:
        _libraries.pop()._destroy()


def _kernel(torch: Any, name: str, theirs: Callable[..., Any]) -> Callable[..., Any]:  # noqa: ANN401
    """A short product takes less time than this function, so it does as little as it can."""
    rank, adds, float32, current_stream = (
        _RANKS[name],
        name in _ADDING,
        torch.float32,
        torch._C._cuda_getCurrentRawStream,
    )
    precision = partial(torch._C._get_fp32_precision_getter, "cuda", "matmul")

    def kernel(keys: object, *tensors: Any, **options: Any) -> Any:  # noqa: ANN401
        out = options.get("out")
        given = tensors if out is None else (*tensors, out)
        for each in given:
            if each.dtype is not float32:
                return theirs(keys, *tensors, **options)
        addresses = [each.data_ptr() for each in given]
        layouts = [
            (at & 15, x.shape, x.stride(), x.get_device()) for at, x in zip(addresses, given, strict=True)
        ]
        found = _prepared(rank, adds, options.get("alpha", 1), options.get("beta", 1), *layouts)
        if (
            not found
            or precision() not in _IN_FULL_PRECISION
            or addresses[-1] in addresses[adds:-1] * (out is not None)
        ):
            return theirs(keys, *tensors, **options)
        launcher, shape = found
        if out is None:
            out = tensors[-1].new_empty(shape)
            addresses.append(out.data_ptr())
        addresses.append(addresses[0])
        if launcher.workspace:
            workspace = out.new_empty(launcher.workspace // FLOAT)
            addresses.append(workspace.data_ptr())
        device = launcher.device
        if device.is_current():
            launcher(addresses[adds:], current_stream(device.number))
        else:
            with driver.using(device.number):
                launcher(addresses[adds:], current_stream(device.number))
        return out

    return kernel


@lru_cache(maxsize=1 << 12)
def _prepared(
    rank: int, adds: bool, alpha: complex, beta: complex, *layouts: Layout
) -> tuple[Launcher, tuple[int, ...]] | None:
    """With the result's shape. None for a call that is left to PyTorch."""
    if not (problem := problem_for(rank, adds, alpha, beta, *layouts)):
        return None
    (_, rows, _, number), (_, columns, _, _) = layouts[adds : adds + 2]
    try:
        device = device_for(number)
    except Unsupported:
        return None
    return Launcher(device, plan_for(problem, device.multiprocessors)), (*rows[:-1], columns[-1])


def problem_for(rank: int, adds: bool, alpha: complex, beta: complex, *layouts: Layout) -> Problem | None:
    """The layouts are the addend's if it `adds`, A's, B's, and the result's if that is given."""
    arrays = [Array(at, tuple(shape), strides, device, "torch") for at, shape, strides, device in layouts]
    a, b, *given = arrays[adds:]
    if any(isinstance(x, complex) or not abs(x) <= LARGEST for x in (alpha, beta)) or not alpha:
        return None
    if not len(a.shape) == len(b.shape) == rank or a.shape[:-2] != b.shape[:-2] or 0 in a.shape + b.shape:
        return None
    shape = (*a.shape[:-1], b.shape[-1])
    out = (
        given[0]
        if given
        else a._replace(address=0, shape=shape, strides=(shape[-2] * shape[-1], shape[-1], 1)[-rank:])
    )
    a, b, out, addend = anywhere(a, b, out, arrays[0])
    try:
        problem = problem_of(a, b, out, float(alpha.real), float(beta.real) * adds)
    except Error:
        return None
    if problem.is_far or a.device < 0 or addend.device != a.device:
        return None
    if not adds:
        return problem
    lengths = zip(addend.shape[::-1], shape[::-1], strict=False)
    if len(addend.shape) > rank or any(own not in (1, whole) for own, whole in lengths):
        return None
    # The addend may be repeated along rows and matrices, as a bias is. Its columns must be adjacent.
    d = matrices_of(addend._replace(shape=(1, 1, *addend.shape), strides=(0, 0, *addend.strides)))
    d = d if problem.a.address == a.address else d.transposed
    return problem._replace(addend=d._replace(column=FLOAT)) if problem.n == 1 or d.column == FLOAT else None
