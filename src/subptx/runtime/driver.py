"""The CUDA driver's calls, with failures as errors."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from subptx.errors import Error

POLL_SECONDS = 1e-4


class Fault(Error):
    """A kernel failed on the GPU. The process that launched it cannot use CUDA again."""


class Hang(Fault):
    """A kernel did not finish in time. Only the end of its process stops it."""


@cache
def api() -> Any:  # noqa: ANN401
    """cuda-bindings' driver module, initialised."""
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise Error("running a kernel needs cuda-bindings: install subptx with its `gpu` extra") from error
    try:
        (status,) = driver.cuInit(0)
    except RuntimeError as error:
        raise Error("running a kernel needs an NVIDIA GPU, and no driver for one is installed") from error
    if status:
        raise Error(f"running a kernel needs an NVIDIA GPU, and the driver says {status.name}")
    return driver


def call(name: str, *arguments: object) -> Any:  # noqa: ANN401
    """Call the driver, and return the first thing that it gives besides its status."""
    status, *results = getattr(api(), name)(*arguments)
    if status:
        raise failure(name, status)
    return results[0] if results else None


def failure(name: str, status: int) -> Error:
    return Error(f"{name} failed: {_describe(api().CUresult(status))}")


def _describe(status: Any) -> str:  # noqa: ANN401
    return f"{api().cuGetErrorString(status)[1].decode()} ({status.name})"


def wait(stream: object, timeout: float) -> None:
    """Wait for a stream's work. Unlike the driver's own waits, this one can give up."""
    deadline = time.monotonic() + timeout
    while (status := api().cuStreamQuery(stream)[0]) == api().CUresult.CUDA_ERROR_NOT_READY:
        if time.monotonic() > deadline:
            raise Hang(f"the kernel hung: it was still running after {timeout:g} s")
        time.sleep(POLL_SECONDS)
    if status:
        raise Fault(f"the kernel faulted: {_describe(status)}")


def is_capturing(stream: int) -> bool:
    """Whether work on the stream goes into a graph."""
    return bool(
        call("cuStreamIsCapturing", stream) != api().CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_NONE
    )


def order(earlier: int, later: int) -> None:
    """Make one stream wait for the work that is now in another."""
    event = call("cuEventCreate", api().CUevent_flags.CU_EVENT_DISABLE_TIMING.value)
    try:
        call("cuEventRecord", event, earlier)
        call("cuStreamWaitEvent", later, event, 0)
    finally:
        call("cuEventDestroy", event)


@cache
def _primary_context(device: int) -> object:
    return call("cuDevicePrimaryCtxRetain", call("cuDeviceGet", device))


@contextmanager
def using(device: int) -> Iterator[None]:
    """Work in the device's primary context, which PyTorch and CuPy use too."""
    call("cuCtxPushCurrent", _primary_context(device))
    try:
        yield
    finally:
        api().cuCtxPopCurrent()


def device_name() -> str:
    """The current device's name."""
    name: bytes = call("cuDeviceGetName", 256, call("cuCtxGetDevice"))
    return name.partition(b"\0")[0].decode()


def device_attribute(name: str) -> int:
    """One of the current device's CU_DEVICE_ATTRIBUTE_ values."""
    attribute = getattr(api().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(call("cuDeviceGetAttribute", attribute, call("cuCtxGetDevice")))
