"""`sgemm`."""

import math
import sys
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np

from subptx.blas.arrays import Array, array_of, problem_of, product_shape
from subptx.blas.device import device_for
from subptx.blas.planning import Plan, plan_for
from subptx.errors import Error
from subptx.runtime import driver
from subptx.runtime.foreign import current_stream, mark_written

_LARGEST = float(np.finfo(np.float32).max)


def sgemm(a: Any, b: Any, out: Any = None, alpha: float = 1.0, beta: float = 0.0) -> Any:  # noqa: ANN401
    """`out = alpha * a @ b + beta * out` in FP32 on a Hopper GPU. Returns `out`, or else a new array.

    The arrays are matrices or batches of matrices from PyTorch, CuPy or any library with DLPack, with any
    strides. The work is queued on that library's current stream. With `beta=0`, `out` is not read.
    """
    first, second = array_of(a, "a"), array_of(b, "b")
    alpha, beta = _scalar(alpha, "alpha"), _scalar(beta, "beta")
    if out is None:
        if beta:
            raise Error("sgemm: beta is not 0, so there must be an `out` for it to scale")
        like = (b, second) if second.library and not first.library else (a, first)
        out = _empty(*like, product_shape(first, second))
    result = array_of(out, "out")
    plan = _plan(first, second, result, alpha, beta)
    # With no one stream that orders all three arrays, only waiting does.
    is_foreign = not (result.library and first.library == second.library == result.library)
    stream = current_stream(result.library, result.device)
    with driver.using(result.device):
        if is_foreign:
            driver.call("cuCtxSynchronize")
        device_for(result.device).run(plan, stream)
        if is_foreign:
            driver.call("cuCtxSynchronize")
    mark_written(out, result.library)
    return out


@lru_cache(maxsize=1 << 10)
def _plan(a: Array, b: Array, out: Array, alpha: float, beta: float) -> Plan:
    problem = problem_of(a, b, out, alpha, beta)
    with driver.using(out.device):
        return plan_for(problem, device_for(out.device).multiprocessors)


def _scalar(value: object, name: str) -> float:
    if not isinstance(value, float | Real) or _LARGEST < abs(float(value)) < math.inf:
        raise Error(f"sgemm: {name} must be a number that fits float32, not {value!r}")
    return float(value)


def _empty(like: Any, array: Array, shape: tuple[int, ...]) -> Any:  # noqa: ANN401
    if array.library == "torch":
        return like.new_empty(shape)
    if array.library == "cupy":
        with like.device:
            return sys.modules["cupy"].empty(shape, like.dtype)
    if not hasattr(like, "__array_namespace__"):
        raise Error(f"sgemm: give an `out`, since it is not known how to make a {type(like).__name__}")
    return like.__array_namespace__().empty(shape, dtype=like.dtype, device=like.device)
