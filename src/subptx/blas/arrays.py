"""The caller's arrays: what they must be like, and the Problem that they pose."""

import ctypes
import sys
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from subptx.blas.elements import ELEMENTS, FLOAT32, Element
from subptx.blas.problems import Matrices, Problem
from subptx.blas.tiles import FLOAT
from subptx.errors import Error, within
from subptx.runtime.foreign import view_of

MAX_LENGTH = 2**31 - 2**16  # the kernels count in 32 bits, and a tile may reach past the end
_OVERLAP_EFFORT = 100_000


class Array(NamedTuple):
    """Numbers on a GPU. Strides are in elements."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    device: int
    library: str | None  # where it is one whose current stream we can find
    element: Element = FLOAT32


def array_of(value: Any, name: str) -> Array:  # noqa: ANN401
    """A matrix or a batch of them, or an Error that says what else it is."""
    torch = sys.modules.get("torch")
    usual = torch and type(value) is torch.Tensor and value.is_cuda and value.layout is torch.strided
    if torch and usual and value.dtype is torch.float32 and not value.is_neg():
        # DLPack takes longer than a small product.
        array = Array(value.data_ptr(), tuple(value.shape), value.stride(), value.get_device(), "torch")
    else:
        with within(f"sgemm: {name}"):
            array = _exported(value)
    if len(array.shape) not in (2, 3):
        raise Error(f"sgemm: {name}: expected a matrix or a batch of matrices, not the shape {array.shape}")
    return array


def _exported(value: object) -> Array:
    if not hasattr(value, "__dlpack__"):
        raise Error(f"expected an array on a GPU, with DLPack, not a {type(value).__name__}")
    view = view_of(value, strided=True)
    if view.device is None:
        raise Error("the array is on the host, not on a GPU")
    if view.type not in ELEMENTS:
        raise Error(f"expected float32, or a float or integer of 16 or 8 bits, not {view.type}")
    # CuPy exports a negative stride as if its bytes were unsigned.
    size = ELEMENTS[view.type].size
    strides = tuple(ctypes.c_int64(stride * size).value // size for stride in view.strides)
    return Array(view.address, view.shape, strides, view.device, view.library, ELEMENTS[view.type])


def product_shape(a: Array, b: Array) -> tuple[int, ...]:
    """The shape of `a @ b`. One matrix, or a batch of one, goes with every matrix of the other operand."""
    if a.shape[-1] != b.shape[-2]:
        raise Error(f"sgemm: a {a.shape} has {a.shape[-1]} columns, and b {b.shape} has {b.shape[-2]} rows")
    batches = {*a.shape[:-2], *b.shape[:-2]}
    if len(batches - {1}) > 1:
        raise Error(f"sgemm: a holds {a.shape[0]} matrices, and b {b.shape[0]}")
    return (*(batches - {1} or batches), a.shape[-2], b.shape[-1])


def problem_of(a: Array, b: Array, out: Array, alpha: float, beta: float) -> Problem:
    """The product, transposed as a whole if `out` is stored by columns."""
    shape = product_shape(a, b)
    if out.shape != shape:
        raise Error(f"sgemm: out has the shape {out.shape}, and the product {shape}")
    if out.element != FLOAT32:
        raise Error(f"sgemm: out: expected float32, not {out.element.name}")
    if not a.device == b.device == out.device:
        raise Error(f"sgemm: a, b and out are on the GPUs {a.device}, {b.device} and {out.device}")
    if max(*shape, a.shape[-1]) > MAX_LENGTH:
        raise Error(f"sgemm: no dimension may be longer than {MAX_LENGTH:,}")
    for name, array in (("a", a), ("b", b), ("out", out)):
        if array.address % array.element.size and 0 not in array.shape:
            raise Error(f"sgemm: {name}: its address is not a multiple of {array.element.size}")
    batch, m, n = (1, *shape)[-3:]
    k = a.shape[-1] if alpha else 0  # as in BLAS, the operands then count for nothing, even if they hold NaN
    problem = Problem(
        batch, m, n, k, matrices_of(a), matrices_of(b), matrices_of(out), alpha if k else 0.0, beta
    )
    if 0 in shape:
        return problem
    _check_overlap(a, b, out)
    c = problem.c
    if c.column == FLOAT or (n == 1 and c.row != FLOAT):  # one column is better off as one row
        return problem._replace(c=c._replace(column=FLOAT))
    if c.row == FLOAT or m == 1:
        c = c.transposed._replace(column=FLOAT)
        return problem._replace(m=n, n=m, a=problem.b.transposed, b=problem.a.transposed, c=c)
    raise Error(f"sgemm: out must have adjacent rows or adjacent columns; its strides are {out.strides}")


def matrices_of(array: Array) -> Matrices:
    steps = (
        array.element.size * stride * (length > 1)
        for length, stride in zip(array.shape, array.strides, strict=True)
    )
    batch, row, column = (0, *steps)[-3:]
    return Matrices(array.address, row, column, batch, array.element)


def _check_overlap(a: Array, b: Array, out: Array) -> None:
    reach = 1
    for stride, length in sorted(zip(map(abs, out.strides), out.shape, strict=True)):
        if length > 1 and stride < reach:
            raise Error(f"sgemm: out overlaps itself: its shape is {out.shape} and its strides {out.strides}")
        reach += stride * (length - 1)
    for name, array in (("a", a), ("b", b)):
        if 0 not in array.shape and _share_memory(array, out):
            raise Error(f"sgemm: out overlaps {name}")


def _share_memory(*arrays: Array) -> bool:
    """NumPy decides this from addresses alone, so separate blocks of one matrix pass."""
    interfaces = (
        {
            "version": 3,
            "typestr": f"<u{array.element.size}",
            "data": (array.address, True),
            "shape": array.shape,
            "strides": tuple(array.element.size * stride for stride in array.strides),
        }
        for array in arrays
    )
    first, second = (np.asarray(SimpleNamespace(__array_interface__=each)) for each in interfaces)
    try:
        return bool(np.shares_memory(first, second, max_work=_OVERLAP_EFFORT))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
