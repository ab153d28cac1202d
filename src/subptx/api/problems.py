"""A launch file, or a capture's saved launch, as a problem for the emulator."""

import math
import os
from collections.abc import Iterator, Sequence
from copy import copy
from functools import partial
from pathlib import Path
from typing import NamedTuple

from subptx.api.block_sizes import whole_number
from subptx.captures.contents import CHUNK_BYTES, CapturedKernel, Region, SavedLaunch
from subptx.captures.folder import MEMORY, Capture, is_capture
from subptx.captures.variables import variables_of
from subptx.emulator.problem import LIMIT, Allocation, Problem
from subptx.emulator.tensor_maps import TensorMap
from subptx.errors import Error
from subptx.files import read_bytes
from subptx.module import Cubin
from subptx.module.bundle import Bundle
from subptx.runtime import arguments
from subptx.runtime.builds import Build
from subptx.runtime.launch import Launch, arrays_of
from subptx.runtime.packing import pack

LaunchLike = Launch | Capture | str | os.PathLike[str]
_FIRST_ADDRESS, _SPACING = 0x7E00 << 32, 1 << 36
"""Arrays lie far apart, so that no overrun of one lands in another."""
_ELEMENTS = {
    "int32": "S32",
    "int64": "S64",
    "float16": "F16",
    "bfloat16": "BF16",
    "float32": "F32",
    "float64": "F64",
}


class Posed(NamedTuple):
    """A kernel, and what to run it on."""

    cubin: Cubin
    name: str
    problem: Problem
    saved: SavedLaunch | None = None


def opened(launch: LaunchLike, kernel: str | None = None) -> Launch | Capture:
    """`kernel` takes the place of a launch's own."""
    if isinstance(launch, Capture):
        return launch
    if not isinstance(launch, Launch) and is_capture(launch):
        return Capture.open(launch)
    launch = copy(launch) if isinstance(launch, Launch) else Launch.from_file(launch)
    launch.kernel = kernel or launch.kernel
    return launch


def launch_problem(launch: Launch, cubin: Cubin) -> tuple[str, Problem]:
    """The name of the kernel that it selects, too."""
    build = Build.of(cubin, launch.kernel)
    build.check(launch)
    addresses = {array: _FIRST_ADDRESS + index * _SPACING for index, array in enumerate(arrays_of(launch))}
    packed = partial(pack, addresses=addresses, cuda=build.cuda, encode=_encoded)
    parameters = bytearray(max((offset + size for offset, size in build.parameters), default=0))
    for argument, (offset, size) in zip(launch.arguments, build.parameters, strict=True):
        parameters[offset : offset + size] = packed(argument, size)
    sizes, values = {each.name: each.size for each in variables_of(cubin)}, {}
    for name, value in launch.constants.items():
        if name not in sizes:
            raise Error(f"{build.place}: constant {name}: the module has no variable of that name")
        values[name] = (
            value.to_numpy().tobytes() if isinstance(value, arguments.Array) else packed(value, sizes[name])
        )
        if len(values[name]) > sizes[name]:
            raise Error(
                f"{build.place}: constant {name}: has {sizes[name]:,} bytes, not {len(values[name]):,}"
            )
    allocations = tuple(
        Allocation(x.name, start, x.nbytes, x.chunks, x.type) for x, start in addresses.items()
    )
    extents = launch.grid, launch.block, launch.cluster, launch.shared_bytes
    return build.name, Problem(*extents, bytes(parameters), allocations, values=values)


def _encoded(tensor_map: arguments.TensorMap, address: int) -> bytes:
    array = tensor_map.array
    shape, size = array.shape[::-1], array.dtype.itemsize
    strides = tuple(size * math.prod(shape[:axis]) for axis in range(1, len(shape)))
    element, box = _ELEMENTS.get(array.type, f"U{8 * size}"), tensor_map.box[::-1]
    return TensorMap(address, element, shape, strides, box, (1,) * len(box), tensor_map.swizzle).to_bytes()


def saved_problem(capture: Capture, kernel: CapturedKernel, launch: SavedLaunch, cubin: Cubin) -> Problem:
    """For a build of the captured kernel."""
    if cubin.resources(kernel.name).parameters != capture.cubin(kernel).resources(kernel.name).parameters:
        raise Error(f"{cubin.source}: {kernel.name} takes other parameters than the captured kernel")
    folder, (grid, block, shared_bytes, cluster, _, parameters) = capture.path / MEMORY, launch.configuration
    allocations = tuple(
        Allocation(f"the allocation at {x.start:#x}", x.start, x.size, partial(_chunks, folder, x))
        for x in launch.regions
    )
    values = {}
    for name, _, size, constant in variables_of(cubin):
        start = launch.variables.get(name, 0)
        if constant and (holder := next((x for x in launch.regions if 0 <= start - x.start < x.size), None)):
            values[name] = b"".join(_chunks(folder, holder))[start - holder.start :][:size]
    return Problem(
        grid,
        block,
        cluster if all(cluster) else None,
        shared_bytes,
        parameters,
        allocations,
        launch.variables,
        values,
    )


def _chunks(folder: Path, region: Region) -> Iterator[bytes]:
    for at, digest in zip(range(0, region.size, CHUNK_BYTES), region.before, strict=True):
        data = read_bytes(folder / digest, CHUNK_BYTES)
        if len(data) != min(region.size - at, CHUNK_BYTES):
            raise Error(f"{folder / digest}: damaged: it has {len(data):,} bytes")
        yield data


def problems_for(launch: Launch | Capture, bundle: Bundle, patterns: Sequence[str]) -> Iterator[Posed]:
    """The kernel that a launch names, or each selected kernel of a capture with its costliest saved
    launch."""
    if isinstance(launch, Launch):
        cubin = bundle.one([launch.kernel] if launch.kernel else None).cubin
        yield Posed(cubin, *launch_problem(launch, cubin))
        return
    names = set(bundle.all_names())
    kernels = [each for each in launch.select(list(patterns)) if each.saved and each.name in names]
    if not kernels:
        raise Error(f"{launch.path}: it has no saved launch of a selected kernel of {bundle.source}")
    for kernel in kernels:
        is_own = Path(bundle.source) == launch.path
        cubin, saved = (
            launch.cubin(kernel) if is_own else bundle.one([kernel.name]).cubin,
            kernel.by_cost()[0],
        )
        yield Posed(cubin, kernel.name, saved_problem(launch, kernel, saved, cubin), saved)


def limit_of(limit: int | None) -> int:
    return LIMIT if limit is None else whole_number("the limit", limit, 1, 1 << 60)
