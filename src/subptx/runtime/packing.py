"""Arguments as the bytes that a kernel receives."""

from collections.abc import Callable, Iterator, Mapping

from subptx.errors import Error
from subptx.runtime import elements, tensor_maps
from subptx.runtime.arguments import Argument, Array, Number, Scalar, Struct, TensorMap

POINTER_BYTES = 8

Addresses = Mapping[Array, int]
_Fields = list[tuple[int, Argument]]


def pack(
    argument: Argument,
    size: int,
    addresses: Addresses | None,
    cuda: int = 0,
    encode: Callable[[TensorMap, int], bytes] = tensor_maps.encode,
) -> bytes:
    """An argument's bytes. Without addresses, pointers are left as zeros.

    The parameter's `size` gives a Number its width. It also decides the layout of a struct that holds a
    tensor map, and where it cannot, the major release of the `cuda` that built the kernel does.
    """
    match argument:
        case Scalar():
            return argument.data
        case Number():
            return _number(argument.value, size)
        case Array():
            return (addresses[argument] if addresses else 0).to_bytes(POINTER_BYTES, "little")
        case TensorMap():
            return encode(argument, addresses[argument.array]) if addresses else bytes(tensor_maps.SIZE)
        case Struct():
            fields, total = _fitting_layout(argument, size, cuda)
            data = b""
            for offset, field in fields:
                data = data.ljust(offset, b"\0") + pack(field, 0, addresses, encode=encode)
            return data.ljust(total, b"\0")


def fields_of(argument: Argument, size: int, cuda: int) -> Iterator[tuple[int, Argument]]:
    """All within an argument that is not a struct, each with its offset as `pack` places it."""
    yield from _fitting_layout(argument, size, cuda)[0] if isinstance(argument, Struct) else [(0, argument)]


def _fitting_layout(struct: Struct, size: int, cuda: int) -> tuple[_Fields, int]:
    layouts = [_layout(struct, alignment) for alignment in tensor_maps.alignments(cuda)]
    return next((layout for layout in layouts if layout[1] == size), layouts[0])


def _layout(argument: Argument, map_alignment: int) -> tuple[_Fields, int]:
    """Its innermost fields with their offsets, and its size."""
    if not isinstance(argument, Struct):
        return [(0, argument)], len(pack(argument, 0, None))
    fields: _Fields = []
    end = 0
    for field in argument.fields:
        end += -end % _alignment(field, map_alignment)
        inner, size = _layout(field, map_alignment)
        fields += [(end + offset, each) for offset, each in inner]
        end += size
    return fields, end + -end % _alignment(argument, map_alignment)


def _alignment(argument: Argument, map_alignment: int) -> int:
    match argument:
        case Struct():
            return max(argument.alignment, *(_alignment(field, map_alignment) for field in argument.fields))
        case Scalar():
            return argument.alignment
        case TensorMap():
            return map_alignment
    return POINTER_BYTES


def _number(value: int | float, size: int) -> bytes:
    """A cubin gives a parameter's width but not its type, so an int passes if it fits signed or unsigned."""
    kind = "float" if isinstance(value, float) else "int" if value < 0 else "uint"
    element = f"{kind}{8 * size}"
    if element not in elements.TYPES:
        raise Error(f"{value!r} cannot fill {size} bytes")
    return elements.converted(value, element).tobytes()
