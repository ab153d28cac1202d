"""Element types by name, and numbers converted to them without silent overflow."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from subptx.errors import Error

INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
FLOATS = ("float16", "bfloat16", "float32", "float64")
TYPES = INTEGERS + FLOATS


def storage(element: str) -> np.dtype[Any]:
    """How NumPy holds a type. It has no bfloat16, so that is held as its bits."""
    return np.dtype("uint16" if element == "bfloat16" else element)


def rounded(values: NDArray[Any], element: str) -> NDArray[Any]:
    """Floating-point values, rounded to the nearest of a type."""
    if element != "bfloat16":
        return values.astype(element, copy=False)
    bits = values.astype(np.float32).view(np.uint32).astype(np.uint64)
    return np.where(np.isnan(values), 0x7FC0, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)


def converted(numbers: object, element: str) -> NDArray[Any]:
    """A number or a list of numbers as a one-dimensional array."""
    values: Any = numbers if isinstance(numbers, list | tuple) else [numbers]
    kinds = (int, np.integer) if element in INTEGERS else (int, np.integer, float, np.floating)
    if not values:
        raise Error("expected at least one number")
    for value in values:
        if not isinstance(value, kinds):
            raise Error(f"{value!r} is not a number of type {element}")
    try:
        with np.errstate(over="raise"):
            if element in INTEGERS:
                return np.array([int(value) for value in values], element)
            return rounded(np.array(values, np.float64), element)
    except (OverflowError, FloatingPointError) as error:
        raise Error(f"{numbers!r} does not fit in {element}") from error
