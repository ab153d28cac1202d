"""`sgemm`."""

import math
import sys
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np

from subptx.blas.arrays import Array, array_of, problem_of, product_shape
from subptx.blas.device import Launcher, device_for, stand_in
from subptx.blas.planning import plan_for
from subptx.blas.problems import Problem
from subptx.blas.tiles import FLOAT
from subptx.errors import Error
from subptx.runtime import driver
from subptx.runtime.foreign import current_stream, mark_written

LARGEST = float(np.finfo(np.float32).max)


def sgemm(
    a: Any,  # noqa: ANN401
    b: Any,  # noqa: ANN401
    out: Any = None,  # noqa: ANN401
    alpha: float = 1.0,
    beta: float = 0.0,
    *,
    normalize: bool | tuple[bool, bool] = False,
) -> Any:  # noqa: ANN401
    """`out = alpha * a @ b + beta * out` in FP32 on a Hopper GPU. Returns `out`, or else a new array.

    The arrays are matrices or batches of matrices from PyTorch, CuPy or any library with DLPack, with any
    strides. The work is queued on that library's current stream. With `beta=0`, `out` is not read.

    `a` and `b` may also hold 16-bit floats, or integers of 8 or 16 bits. With `normalize`, an integer stands
    for its share of the largest of its type. A pair says that for `a` and for `b`.
    """
    first, second = array_of(a, "a"), array_of(b, "b")
    if normalize is not False:
        first, second = _normalized(first, second, normalize)
    alpha, beta = _scalar(alpha, "alpha"), _scalar(beta, "beta")
    if out is None:
        if beta:
            raise Error("sgemm: beta is not 0, so there must be an `out` for it to scale")
        like = (b, second) if second.library and not first.library else (a, first)
        out = _empty(*like, product_shape(first, second))
    result = array_of(out, "out")
    launcher, addresses = (
        _checked(first, second, result, alpha, beta),
        [x.address for x in (first, second, result, result)],
    )
    # With no one stream that orders all three arrays, only waiting does.
    is_foreign = not (result.library and first.library == second.library == result.library)
    stream = current_stream(result.library, result.device)
    with driver.using(result.device):
        if is_foreign:
            driver.call("cuCtxSynchronize")
        if launcher.workspace and result.library == "torch":
            workspace = out.new_empty(launcher.workspace // FLOAT)
            launcher.queue([*addresses, workspace.data_ptr()], stream)
        else:
            launcher.with_own_workspace(addresses, stream)
        if is_foreign:
            driver.call("cuCtxSynchronize")
    mark_written(out, result.library)
    return out


@lru_cache(maxsize=1 << 10)
def _checked(a: Array, b: Array, out: Array, alpha: float, beta: float) -> Launcher:
    problem_of(a, b, out, alpha, beta)
    a, b, out = anywhere(a, b, out)
    return _launcher(problem_of(a, b, out, alpha, beta), out.device)


@lru_cache(maxsize=1 << 10)
def _launcher(problem: Problem, device: int) -> Launcher:
    return Launcher(device_for(device), plan_for(problem, device_for(device).multiprocessors))


def anywhere(*arrays: Array) -> list[Array]:
    """With stand-ins for their addresses."""
    return [each._replace(address=stand_in(slot, each.address)) for slot, each in enumerate(arrays)]


def _normalized(a: Array, b: Array, normalize: object) -> tuple[Array, Array]:
    wanted = (normalize, normalize) if isinstance(normalize, bool) else normalize
    if not isinstance(wanted, tuple | list) or [type(each) for each in wanted] != [bool, bool]:
        raise Error(f"sgemm: normalize must be True, False or a pair of those, not {normalize!r}")
    a, b = (
        x._replace(element=x.element.normalized()) if on else x for x, on in zip((a, b), wanted, strict=True)
    )
    return a, b


def _scalar(value: object, name: str) -> float:
    if not isinstance(value, float | Real) or LARGEST < abs(float(value)) < math.inf:
        raise Error(f"sgemm: {name} must be a number that fits float32, not {value!r}")
    return float(value)


def _empty(like: Any, array: Array, shape: tuple[int, ...]) -> Any:  # noqa: ANN401
    if array.library == "torch":
        return like.new_empty(shape, dtype=sys.modules["torch"].float32)
    if array.library == "cupy":
        with like.device:
            return sys.modules["cupy"].empty(shape, np.float32)
    if not hasattr(like, "__array_namespace__"):
        raise Error(f"sgemm: give an `out`, since it is not known how to make a {type(like).__name__}")
    library = like.__array_namespace__()
    return library.empty(shape, dtype=library.float32, device=like.device)
