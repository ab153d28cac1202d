"""Arguments from a launch file's tables, or from Python values."""

import math
import os
import zlib
from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from subptx.errors import Error, within
from subptx.runtime import elements, tensor_maps
from subptx.runtime.arguments import Argument, Array, Number, Random, Repeated, Scalar, Struct, TensorMap
from subptx.runtime.foreign import view_of

MAX_ARRAY_BYTES = 1 << 36
MAX_RANK = 32
MAX_NESTING = 16

_MAP_KEYS = ("box", "swizzle")
_KEYS = {  # by the key that says which kind of table it is
    "fields": ("alignment",),
    "same_as": _MAP_KEYS,
    "file": _MAP_KEYS,
    "value": ("type", *_MAP_KEYS),
    "shape": ("type", "fill", "low", "high", *_MAP_KEYS),
}


def check_keys(table: Mapping[str, object], allowed: Collection[str]) -> None:
    """Refuse a key that would otherwise be ignored."""
    for key in table:
        if key not in allowed:
            hint = "".join(f"; did you mean {near!r}?" for near in get_close_matches(str(key), allowed, 1))
            raise Error(f"unexpected key {key!r}{hint or '; expected ' + ', '.join(allowed)}")


def integer(value: object, what: str, low: int, high: int) -> int:
    """A whole number within bounds."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not low <= int(value) <= high:
        raise Error(f"{what} must be a whole number from {low:,} to {high:,}, not {value!r}")
    return int(value)


def lengths(value: object, what: str, limits: Sequence[int]) -> tuple[int, ...]:
    """One positive whole number or a list of them, each within its limit."""
    values = value if isinstance(value, list | tuple) else [value]
    if not 1 <= len(values) <= len(limits):
        raise Error(f"{what} must have from 1 to {len(limits)} numbers, not {len(values)}")
    return tuple(integer(length, what, 1, limit) for length, limit in zip(values, limits, strict=False))


class Reader:
    """Reads one launch's arguments, which may refer to one another."""

    def __init__(self, seed: int, folder: Path) -> None:
        self._seed = seed
        self._folder = folder
        self._named: dict[str, Argument] = {}
        self._by_memory: dict[object, Array] = {}

    def read(self, value: object, name: str, parent: str = "") -> Argument:
        """One argument. `name` serves unless a table has its own."""
        if isinstance(value, Mapping):
            name = value.get("name", name)
            if not isinstance(name, str):
                raise Error(f"a name must be text, not {name!r}")
        path = parent + name
        with within(name):
            argument = self._table(value, path) if isinstance(value, Mapping) else self._python(value, path)
            if self._named.setdefault(path, argument) is not argument:
                raise Error("two arguments have this name")
        return argument

    def _python(self, value: object, name: str) -> Argument:
        if isinstance(value, np.generic) and not value.dtype.hasobject:
            return Scalar(name, value.tobytes(), value.dtype.alignment)
        if isinstance(value, int | float):
            return Number(name, value)
        if isinstance(value, bytes):
            return Scalar(name, value, 1)
        if value is None:
            return Scalar(name, bytes(8), 8)
        if isinstance(value, tuple):
            return self._struct(value, name, 1)
        if isinstance(value, np.ndarray):
            return self._numpy(value, name)
        if hasattr(value, "__dlpack__"):
            view = view_of(value)
            return self._once(
                Array(name, view.type, elements.storage(view.type), view.shape, view), view.address
            )
        raise Error(f"expected a number, an array, a tuple or a table, not {type(value).__name__}")

    def _numpy(self, data: NDArray[Any], name: str) -> Array:
        if data.dtype.hasobject or not data.dtype.isnative:
            raise Error(f"an array of {data.dtype} cannot go to a GPU")
        if not data.flags.c_contiguous:
            raise Error("the array is not contiguous in row-major order")
        return self._once(Array(name, data.dtype.name, data.dtype, data.shape, data), data.ctypes.data)

    def _once(self, array: Array, address: int) -> Array:
        """An array that is passed twice stays one array, as a kernel that works in place needs."""
        return self._by_memory.setdefault((address, array.shape, array.type), array)

    def _table(self, table: Mapping[str, Any], name: str) -> Argument:
        kind = next((key for key in _KEYS if key in table), None)
        if kind is None:
            check_keys(table, ["name", *_KEYS, *_KEYS["shape"]])
            raise Error(f"needs one of {', '.join(_KEYS)}")
        check_keys(table, ["name", kind, *_KEYS[kind]])
        argument = self._contents(kind, table, name)
        if not any(key in table for key in _MAP_KEYS):
            return argument
        if not isinstance(argument, Array) or "box" not in table:
            raise Error("a tensor map needs an array and a box")
        box = lengths(table["box"], "box", [tensor_maps.MAX_BOX] * tensor_maps.MAX_RANK)
        tensor_map = TensorMap(name, argument, box, integer(table.get("swizzle", 0), "swizzle", 0, 128))
        tensor_maps.check(tensor_map)
        return tensor_map

    def _contents(self, kind: str, table: Mapping[str, Any], name: str) -> Argument:
        match kind:
            case "fields":
                return self._struct(
                    table[kind], name, integer(table.get("alignment", 1), "alignment", 1, 128)
                )
            case "same_as":
                return self._earlier_array(table[kind])
            case "file":
                return self._numpy(_load_npy(self._folder / str(table[kind])), name)
            case "shape":
                return self._generated(table, name)
            case _ if "type" in table:
                values = elements.converted(table[kind], _element(table))
                return Scalar(name, values.tobytes(), values.itemsize)
            case _ if isinstance(table[kind], np.generic) or hasattr(table[kind], "__dlpack__"):
                return self._python(table[kind], name)
        raise Error('a value needs a type, such as type = "int32"')

    def _struct(self, fields: object, name: str, alignment: int) -> Struct:
        if not isinstance(fields, list | tuple) or not fields:
            raise Error("a struct needs a list of at least one field")
        if alignment & (alignment - 1):
            raise Error(f"alignment must be a power of two, not {alignment}")
        if name.count(".") >= MAX_NESTING:
            raise Error(f"structs nest over {MAX_NESTING} deep")
        read = tuple(self.read(field, f"field{index}", f"{name}.") for index, field in enumerate(fields))
        if any(isinstance(field, Number) for field in read):
            raise Error("a number in a struct needs a type, such as numpy.int32(1)")
        return Struct(name, read, alignment)

    def _earlier_array(self, name: object) -> Array:
        earlier = self._named.get(str(name))
        if isinstance(earlier, TensorMap):
            return earlier.array
        if not isinstance(earlier, Array):
            raise Error(f"same_as: no earlier array is named {name!r}")
        return earlier

    def _generated(self, table: Mapping[str, Any], name: str) -> Array:
        element = _element(table)
        dtype, shape = (
            elements.storage(element),
            lengths(table["shape"], "shape", [MAX_ARRAY_BYTES] * MAX_RANK),
        )
        if math.prod(shape) * dtype.itemsize > MAX_ARRAY_BYTES:
            raise Error(f"the array is over the limit of {MAX_ARRAY_BYTES >> 30} GiB")
        fill = table.get("fill", "uniform")
        kind = fill if isinstance(fill, str) else None
        if kind != "uniform" and ("low" in table or "high" in table):
            raise Error("low and high go only with a uniform fill")
        if kind is None:
            return Array(name, element, dtype, shape, Repeated(elements.converted(fill, element)))
        if kind != "uniform" and (kind != "normal" or element in elements.INTEGERS):
            raise Error(f'fill must be "uniform", "normal" (for floats), a number or a list, not {fill!r}')
        seed = (self._seed, zlib.crc32(name.encode()))
        return Array(name, element, dtype, shape, Random(seed, kind == "normal", *_bounds(table, element)))


def _element(table: Mapping[str, Any]) -> str:
    element = table.get("type")
    if not isinstance(element, str) or element not in elements.TYPES:
        raise Error(f"type must be one of {', '.join(elements.TYPES)}, not {element!r}")
    return element


def _bounds(table: Mapping[str, Any], element: str) -> tuple[float, float]:
    low: float
    high: float
    if element in elements.INTEGERS:
        least, beyond = int(np.iinfo(element).min), int(np.iinfo(element).max) + 1
        low = integer(table.get("low", least), "low", least, beyond)
        high = integer(table.get("high", beyond), "high", least, beyond)
    else:
        low, high = table.get("low", -1), table.get("high", 1)
        elements.converted([low, high], element)
    if not -math.inf < low < high < math.inf:
        raise Error(f"low must be less than high, and both finite, not {low} and {high}")
    return low, high


def _load_npy(path: Path) -> NDArray[Any]:
    if not os.path.isfile(path):
        raise Error(f"{path}: no such file")
    try:
        # Mapping reads nothing yet, and refuses pickles and headers that promise more than the file holds.
        data = np.lib.format.open_memmap(path, "r")
    except (OSError, ValueError, OverflowError, SyntaxError, TokenError) as error:
        raise Error(f"{path}: not a readable .npy file: {error}") from error
    if data.nbytes > MAX_ARRAY_BYTES:
        raise Error(f"{path}: the array is over the limit of {MAX_ARRAY_BYTES >> 30} GiB")
    return np.ascontiguousarray(data, data.dtype.newbyteorder("="))
