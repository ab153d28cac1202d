"""Launching in the caller's own process and stream, on arrays that are already on a GPU."""

from collections.abc import Iterable, Mapping
from functools import cache

from subptx.errors import Error, within
from subptx.module import Cubin
from subptx.runtime import driver
from subptx.runtime.arguments import Array, TensorMap, arrays_in
from subptx.runtime.builds import Build
from subptx.runtime.foreign import View, mark_written, stream_handle
from subptx.runtime.functions import Function
from subptx.runtime.launch import Launch, arrays_of
from subptx.runtime.packing import fields_of
from subptx.runtime.stores import Stores

_stores = cache(Stores)


@cache
def _build(cubin: Cubin, pattern: str | None) -> Build:
    return Build.of(cubin, pattern)


@cache
def _function(build: Build, device: int) -> Function:
    """Loaded for good, since a queued launch or a captured graph may outlive its Module."""
    return Function(build)


def launch_here(cubin: Cubin, launch: Launch, stream: object) -> None:
    """Queue the kernel behind the work that makes its arrays.

    With no stream given, it takes the current one of the first array's library, and the other libraries'
    streams wait for it.
    """
    build = _build(cubin, launch.kernel)
    build.check(launch)
    views = {array: _view(array) for array in arrays_of(launch)}
    addresses = {array: view.address for array, view in views.items()}
    libraries = {view.library: view for view in views.values() if view.library}
    streams = [view.current_stream() for view in libraries.values()]
    handle = next(iter(streams), 0) if stream is None else stream_handle(stream)
    device = _device({view.device for view in views.values() if view.device is not None})
    with driver.using(device):
        if launch.constants and driver.is_capturing(handle):
            raise Error(f"{build.place}: a launch with constants cannot be captured in a CUDA graph")
        others = _outside_any_capture(set(streams) - {handle}, handle)
        function, queue = _function(build, device), driver.api().CUstream(handle)
        function.prepare(launch, addresses, queue)
        _wait_for_producers(views, others, handle)
        function.enqueue(launch, addresses, queue)
        for other in others if stream is None else ():
            driver.order(handle, other)
    if "torch" in libraries:
        for array in written_arrays(cubin, build, launch):
            mark_written(views[array].owner, views[array].library)


def _outside_any_capture(others: set[int], stream: int) -> set[int]:
    """The other streams that can be ordered with this one. In a capture that is the caller's job."""
    return {other for other in others if not (driver.is_capturing(stream) or driver.is_capturing(other))}


def _wait_for_producers(views: Mapping[Array, View], others: Iterable[int], stream: int) -> None:
    for other in others:
        driver.order(other, stream)
    for array, view in views.items():
        if not view.library:
            with within(array.name):
                view.announce(stream)


def written_arrays(cubin: Cubin, build: Build, launch: Launch) -> set[Array]:
    """The arrays that the kernel may write to."""
    fields = {
        parameter.offset + offset: field
        for argument, parameter in zip(launch.arguments, build.parameters, strict=True)
        for offset, field in fields_of(argument, parameter.size, build.cuda)
    }
    pointers = {offset: field for offset, field in fields.items() if isinstance(field, Array)}
    mapped = [field.array for field in fields.values() if isinstance(field, TensorMap)]
    in_constants = arrays_in(each for each in launch.constants.values() if not isinstance(each, Array))
    return _stores(cubin, build.name).targets(pointers, mapped).union(in_constants)


def _view(array: Array) -> View:
    if not isinstance(array.contents, View) or array.contents.device is None:
        raise Error(f"{array.name}: the array is not on a GPU; subptx.run takes arrays on the host")
    return array.contents


def _device(devices: set[int]) -> int:
    if len(devices) > 1:
        raise Error(f"the arrays are on different GPUs: {sorted(devices)}")
    if devices:
        return devices.pop()
    return int(driver.call("cuCtxGetDevice")) if int(driver.call("cuCtxGetCurrent")) else 0
