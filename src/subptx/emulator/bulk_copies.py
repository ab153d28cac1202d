"""Bulk copies and TMA. Their data moves at once; only the clocks know that it may not have."""

from functools import cache, reduce
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from subptx.emulator import interpreter, tensor_maps
from subptx.emulator.mbarriers import CHUNK_BYTES
from subptx.emulator.memory import Bytes
from subptx.emulator.problem import Trouble
from subptx.emulator.state import NONE, PAGE_BITS
from subptx.emulator.tensor_maps import TensorMap
from subptx.ir import File
from subptx.semantics.atomics import combined
from subptx.semantics.commands import RANK_SHIFT, Command, Flag, Space
from subptx.semantics.direct import Computation
from subptx.semantics.reading import Location, read
from subptx.semantics.steps import LANES, Rows

if TYPE_CHECKING:
    from subptx.emulator.cluster import Cluster

_OFFSET = (1 << RANK_SHIFT) - 1
_TENSOR_ALIGNMENT = 128
_NAN_FILL = 0x7FF7


def bulk_copy(
    cluster: "Cluster", command: Command, to: int, origin: int, size: int, mbarrier: int, blocks: int
) -> None:
    for address in (to, origin):
        _require_aligned(cluster, address, CHUNK_BYTES)
    steps = np.arange(0, size, CHUNK_BYTES)
    if command.space is Space.GLOBAL:
        cluster.note_bulk(origin, np.arange(size))
        data = cluster.global_bytes(origin, size).copy()
    else:
        counted_on = NONE if command.flags & Flag.TO_GLOBAL else _places(cluster, mbarrier, 8)[0]
        data = _read_shared(cluster, origin, steps, counted_on)
    if command.flags & Flag.TO_GLOBAL:
        cluster.global_bytes(to, size)
        cluster.note_bulk(to, np.arange(size))
        _write_global(
            cluster, (cluster.view.memory.offset(to, size) or 0) + np.arange(size), data, command.reduction
        )
    elif command.reduction:
        raise cluster.halt(Trouble.UNSUPPORTED, "a bulk reduction into shared memory")
    else:
        _write_shared(cluster, to, steps, data, mbarrier, blocks)


def tensor_copy(
    cluster: "Cluster", command: Command, shared: int, address: int, mbarrier: int, blocks: int, *corner: int
) -> None:
    tensor = _decoded(cluster.generic_bytes(address, tensor_maps.SIZE).tobytes())
    if len(corner) != len(tensor.shape):
        raise cluster.halt(
            Trouble.TRAP, f"copies {len(corner)} dimensions by a tensor map of {len(tensor.shape)}"
        )
    _require_aligned(cluster, shared, _TENSOR_ALIGNMENT)
    _require_aligned(cluster, corner[0] * tensor.element_bytes, CHUNK_BYTES)
    offsets, inside = _box(tensor, corner)
    used = offsets[inside]
    cluster.note_bulk(tensor.address, used)
    if len(used):
        first, size = tensor.address + int(used.min()), int(used.max() - used.min()) + 1
        cluster.global_bytes(first, size)
        used += (cluster.view.memory.offset(first, size) or 0) - used.min()
    row_bytes = tensor.box[0] * tensor.element_bytes
    steps = np.arange(0, len(offsets), CHUNK_BYTES)
    steps = shared + steps // row_bytes * max(row_bytes, tensor.swizzle) + steps % row_bytes
    steps = (steps ^ (steps >> 7 & max(tensor.swizzle // 16 - 1, 0)) << 4) - shared
    if command.flags & Flag.TO_GLOBAL:
        kind, _, flush = tensor.element.partition(".")
        reduction = (command.reduction[0], kind, flush) if command.reduction else ()
        _write_global(cluster, used, _read_shared(cluster, shared, steps, NONE)[inside], reduction)
        return
    data = np.full(len(offsets) // 2, _NAN_FILL * tensor.fills_with_nan, np.uint16).view(np.uint8)
    data[inside] = cluster.view.data[used]
    if tensor.rounds_to_tf32:
        words = data.view(np.uint32)
        words[:] = np.where(
            words & 0x7F800000 == 0x7F800000, words, words + 0xFFF + (words >> 13 & 1) & 0xFFFFE000
        )
    _write_shared(cluster, shared, steps, data, mbarrier, blocks)


_decoded = cache(TensorMap.from_bytes)


def _box(tensor: TensorMap, corner: tuple[int, ...]) -> tuple[Rows, NDArray[np.bool_]]:
    """For each byte of a box, its offset in the tensor, and whether it lies inside."""
    size = tensor.element_bytes
    indices = [corner[0] * size + np.arange(tensor.box[0] * size)]
    indices += [
        x + np.arange(0, n, step)
        for x, n, step in zip(corner[1:], tensor.box[1:], tensor.steps[1:], strict=True)
    ]
    limits, strides = (tensor.shape[0] * size, *tensor.shape[1:]), (1, *tensor.strides)
    offsets = reduce(np.add.outer, [x * stride for x, stride in zip(indices, strides, strict=True)][::-1])
    inside = reduce(
        np.logical_and.outer, [(x >= 0) & (x < n) for x, n in zip(indices, limits, strict=True)][::-1]
    )
    return offsets.reshape(-1), inside.reshape(-1)


def _require_aligned(cluster: "Cluster", address: int, alignment: int) -> None:
    if address % alignment:
        raise cluster.halt(
            Trouble.MISALIGNED, f"starts a bulk copy at {address:#x}, not at a multiple of {alignment}"
        )


def _places(cluster: "Cluster", address: int, size: int, blocks: int = 0) -> list[int]:
    """Those of a shared address: in its own block, or in each block of a mask."""
    ranks = [rank for rank in range(blocks.bit_length()) if blocks >> rank & 1] or [address >> RANK_SHIFT]
    return [cluster.shared_place(rank, address & _OFFSET, size) for rank in ranks]


def _read_shared(cluster: "Cluster", address: int, steps: Rows, mbarrier: int) -> Bytes:
    place = cluster.shared_place(
        cluster.warp["block"], address & _OFFSET, int(steps.max(initial=0)) + CHUNK_BYTES
    )
    chunks = np.empty((len(steps), CHUNK_BYTES // 4), np.uint32)
    interpreter.transfer(cluster.machine, place + steps, chunks, mbarrier, False)
    return chunks.view(np.uint8).reshape(-1)


def _write_shared(
    cluster: "Cluster", address: int, steps: Rows, data: Bytes, mbarrier: int, blocks: int
) -> None:
    chunks, size = data.view(np.uint32).reshape(-1, CHUNK_BYTES // 4), int(steps.max(initial=0)) + CHUNK_BYTES
    _require_aligned(cluster, mbarrier, 8)
    places = _places(cluster, address, size, blocks)
    for place in places:
        counted_on = cluster.shared_place(place >> cluster.shared_bits, mbarrier & _OFFSET, 8)
        interpreter.transfer(cluster.machine, place + steps, chunks, counted_on, True)


def _write_global(cluster: "Cluster", offsets: Rows, data: Bytes, reduction: tuple[str, ...]) -> None:
    view = cluster.view
    view.data[offsets] = _reduced(view.data[offsets], data, *reduction) if reduction else data
    view.dirty[offsets >> PAGE_BITS] = 1


def _reduced(old: Bytes, new: Bytes, operation: str, kind: str, flush: str) -> Bytes:
    padded = (
        np.pad(each, (0, -len(each) % (8 * LANES))).view(np.uint32).reshape(-1, 2) for each in (old, new)
    )
    words = np.hstack(list(padded))
    places = [Location(File.R, index) for index in range(4)]
    results = _reducer(operation, kind, bool(flush))(dict(zip(places, words.T, strict=True)), len(words))
    return np.stack(list(results.values()), axis=1).astype(np.uint32).view(np.uint8).reshape(-1)[: len(old)]


@cache
def _reducer(operation: str, kind: str, flush: bool) -> Computation:
    places = [Location(File.R, index) for index in range(4)]
    words = [read(each) for each in places]
    return Computation(
        list(zip(places, combined(operation, kind, words[:2], words[2:], flush), strict=False))
    )
