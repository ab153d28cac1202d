"""Arguments as the bytes that a kernel receives."""

from collections.abc import Mapping

from subptx.errors import Error
from subptx.runtime import elements, tensor_maps
from subptx.runtime.arguments import Argument, Array, Number, Scalar, Struct, TensorMap

POINTER_BYTES = 8

Addresses = Mapping[Array, int]


def pack(argument: Argument, size: int, addresses: Addresses | None) -> bytes:
    """An argument's bytes. Only a Number heeds `size`. Without addresses, pointers are left as zeros."""
    match argument:
        case Scalar():
            return argument.data
        case Number():
            return _number(argument.value, size)
        case Array():
            return (addresses[argument] if addresses else 0).to_bytes(POINTER_BYTES, "little")
        case TensorMap():
            return (
                tensor_maps.encode(argument, addresses[argument.array])
                if addresses
                else bytes(tensor_maps.SIZE)
            )
        case Struct():
            data = b""
            for field in argument.fields:
                data += bytes(-len(data) % _alignment(field)) + pack(field, 0, addresses)
            return data + bytes(-len(data) % _alignment(argument))


def _alignment(argument: Argument) -> int:
    match argument:
        case Struct():
            return max(argument.alignment, *map(_alignment, argument.fields))
        case Scalar():
            return argument.alignment
        case TensorMap():
            return tensor_maps.ALIGNMENT
    return POINTER_BYTES


def _number(value: int | float, size: int) -> bytes:
    """A cubin gives a parameter's width but not its type, so an int passes if it fits signed or unsigned."""
    kind = "float" if isinstance(value, float) else "int" if value < 0 else "uint"
    element = f"{kind}{8 * size}"
    if element not in elements.TYPES:
        raise Error(f"{value!r} cannot fill {size} bytes")
    return elements.converted(value, element).tobytes()
