"""A launch of a Triton kernel, as a problem for the emulator."""

import ctypes
import math
import struct
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from triton.compiler import CompiledKernel

from subptx.emulator.problem import Allocation, Extent, Problem
from subptx.emulator.tensor_maps import ELEMENTS, TensorMap
from subptx.errors import Unsupported
from subptx.target.machine import WARP

_SCRATCH, _SPACING = 0x6000 << 32, 1 << 36
"""Addresses for Triton's own two buffers, away from the program's memory."""
_FLOATS = {"fp16": "<e", "fp32": "<f", "f32": "<f", "fp64": "<d"}


def problem_of(
    kernel: CompiledKernel, sizes: Sequence[tuple[int, int]], grid: Extent, values: Sequence[object]
) -> Problem:
    """`sizes` has each parameter's offset and size. Tensors are read only when the problem is run."""
    metadata, memory = kernel.metadata, _Arguments(getattr(kernel.metadata, "tensordesc_meta", None) or ())
    names, kinds = map(str, kernel.src.signature), kernel.src.signature.values()
    packed = [data for each in zip(names, kinds, values, strict=True) for data in memory.packed(*each)]
    grid = (grid[0] * metadata.num_ctas, *grid[1:])
    for index, size in enumerate((metadata.global_scratch_size, metadata.profile_scratch_size)):
        start = _SCRATCH + index * _SPACING
        memory.allocations[start] = Allocation("Triton's scratch", start, size * math.prod(grid), tuple)
        packed.append(struct.pack("<Q", start))
    if len(packed) != len(sizes):
        raise Unsupported("this release of Triton passes its arguments in another way")
    parameters = bytearray(sum(sizes[-1]))
    for data, (offset, size) in zip(packed, sizes, strict=True):
        parameters[offset : offset + size] = data[:size]
    block, cluster = (WARP * metadata.num_warps, 1, 1), (metadata.num_ctas, 1, 1)
    allocations = tuple(memory.allocations.values())
    return Problem(
        grid,
        block,
        cluster if metadata.num_ctas > 1 else None,
        metadata.shared,
        bytes(parameters),
        allocations,
    )


class _Arguments:
    """Packs arguments, and collects the storage of the tensors among them."""

    def __init__(self, descriptors: Iterable[dict[str, Any]]) -> None:
        self.allocations: dict[int, Allocation] = {}
        self._descriptors = iter(descriptors)

    def packed(self, name: str, kind: str | tuple[Any, ...], value: Any) -> Iterator[bytes]:  # noqa: ANN401
        """The bytes of each parameter that an argument becomes. An integer has eight."""
        if isinstance(kind, tuple):
            for each in zip(kind, value, strict=True):
                yield from self.packed(name, *each)
        elif kind.startswith("*"):
            yield _integer(0 if value is None else self._address(name, value))
        elif kind.startswith("tensordesc"):
            yield self._tensor_map(name, value).to_bytes()
            yield from map(_integer, (*value.shape, *value.strides))
        elif kind in _FLOATS:
            yield struct.pack(_FLOATS[kind], value)
        elif kind[0] in "iu":
            yield _integer(value)
        elif kind != "constexpr":
            raise Unsupported(f"{name} is of type {kind}")

    def _address(self, name: str, value: Any) -> int:  # noqa: ANN401
        tensor = value if hasattr(value, "untyped_storage") else getattr(value, "base", None)
        if tensor is None or not hasattr(tensor, "untyped_storage"):
            raise Unsupported(f"{name} is not a PyTorch tensor")
        storage = tensor.untyped_storage()
        start = storage.data_ptr()
        self.allocations.setdefault(start, Allocation(name, start, storage.nbytes(), partial(_read, storage)))
        return int(value.data_ptr())

    def _tensor_map(self, name: str, value: Any) -> TensorMap:  # noqa: ANN401
        layout = next(self._descriptors, None)
        if not layout or layout["fp4_padded"] or layout["elem_type"] >= len(ELEMENTS):
            raise Unsupported(f"{name} is a tensor descriptor of another kind")
        address, element = self._address(name, value.base), ELEMENTS[layout["elem_type"]]
        strides = tuple(each * layout["elem_size"] for each in value.strides[-2::-1])
        shape, box = tuple(value.shape[::-1]), tuple(layout["block_size"][::-1])
        swizzle = layout["swizzle"] and 16 << layout["swizzle"]
        return TensorMap(
            address, element, shape, strides, box, (1,) * len(box), swizzle, value.padding == "nan"
        )


def _integer(value: int) -> bytes:
    return struct.pack("<Q", int(value) % (1 << 64))


def _read(storage: Any) -> list[bytes]:  # noqa: ANN401
    copy = storage.cpu()
    return [bytes((ctypes.c_char * copy.nbytes()).from_address(copy.data_ptr()))]
