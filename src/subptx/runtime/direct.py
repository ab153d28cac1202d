"""Launching in the caller's own process and stream, on arrays that are already on a GPU."""

from functools import cache

from subptx.errors import Error
from subptx.module import Cubin
from subptx.runtime import driver
from subptx.runtime.arguments import Array
from subptx.runtime.builds import Build
from subptx.runtime.foreign import View, stream_handle
from subptx.runtime.functions import Function
from subptx.runtime.launch import Launch, arrays_of


@cache
def _build(cubin: Cubin, pattern: str | None) -> Build:
    return Build.of(cubin, pattern)


@cache
def _function(build: Build, device: int) -> Function:
    """Loaded for good, since a queued launch or a captured graph may outlive its Module."""
    return Function(build)


def launch_here(cubin: Cubin, launch: Launch, stream: object) -> None:
    """Queue the kernel. With no stream given, it takes the current one of the arrays' library."""
    build = _build(cubin, launch.kernel)
    build.check(launch)
    views = {array: _view(array) for array in arrays_of(launch)}
    addresses = {array: view.address for array, view in views.items()}
    if stream is None:
        stream = next((view.current_stream() for view in views.values() if view.library), 0)
    handle = stream_handle(stream)
    device = _device({view.device for view in views.values() if view.device is not None})
    with driver.using(device):
        function, queue = _function(build, device), driver.api().CUstream(handle)
        function.prepare(launch, addresses, queue)
        function.enqueue(launch, addresses, queue)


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
