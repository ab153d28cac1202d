"""Other libraries' arrays and streams. Arrays are read through DLPack, so none of them is imported."""

import ctypes
import math
import sys
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from subptx.errors import Error
from subptx.runtime import driver

_HOST_DEVICES = (1, 3)  # DLPack's CPU and pinned memory
_CUDA_DEVICES = (2, 13)  # its device and managed memory
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat"}
_NO_SYNCHRONISATION = -1

_CURRENT_STREAM: dict[str, Callable[[Any, int], int]] = {
    "torch": lambda torch, device: torch.cuda.current_stream(device).cuda_stream,
    "cupy": lambda cupy, device: cupy.cuda.get_current_stream(device).ptr,
}


class _Tensor(ctypes.Structure):
    """DLPack's DLTensor."""

    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("kind", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_open_capsule = ctypes.PYFUNCTYPE(ctypes.POINTER(_Tensor), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@dataclass(frozen=True)
class View:
    """An array that another library owns."""

    address: int
    device: int | None  # None on the host
    type: str  # "float32"; a type that NumPy lacks, bfloat16 apart, is raw bytes: "V1"
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    library: str | None  # where it is one whose current stream we can find
    capsule: object  # keeps the memory alive
    owner: Any = None  # the array itself

    def download(self, dtype: np.dtype[Any]) -> NDArray[Any]:
        """A copy on the host, taken when the device has finished its work."""
        copy = np.empty(self.shape, dtype)
        if self.device is None:
            ctypes.memmove(copy.ctypes.data, self.address, copy.nbytes)
        elif copy.size:
            with driver.using(self.device):
                driver.call("cuCtxSynchronize")
                driver.call("cuMemcpyDtoH", copy.ctypes.data, self.address, copy.nbytes)
        return copy

    def current_stream(self) -> int:
        """The stream on which the array's library would run its next operation."""
        return 0 if self.device is None else current_stream(self.library, self.device)

    def announce(self, stream: int) -> None:
        """Tell the array's library that this stream will use it, which makes the stream wait for it.

        The legacy default stream, 0, needs nothing: an export that names no stream has announced that one.
        """
        if stream:
            _export(self.owner, stream=stream)


def mark_written(array: Any, library: str | None) -> None:  # noqa: ANN401
    """Tell PyTorch that a tensor has changed, so that it refuses a gradient that needs the old values."""
    if library == "torch" and not array.is_inference():
        sys.modules["torch"].autograd.graph.increment_version(array)


def _export(array: Any, **how: int) -> object:  # noqa: ANN401
    try:
        return array.__dlpack__(**how)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise Error(f"the array cannot be shared: {error}") from error


def current_stream(library: str | None, device: int) -> int:
    """The stream on which a library would run its next operation; for an unknown one, the default stream."""
    return _CURRENT_STREAM[library](sys.modules[library], device) if library else 0


def view_of(array: Any, *, strided: bool = False) -> View:  # noqa: ANN401
    """Look at any array that has `__dlpack__`. Unless `strided`, it must be contiguous."""
    packages = (kind.__module__.partition(".")[0] for kind in type(array).__mro__)
    library = next((package for package in packages if package in _CURRENT_STREAM), None)
    owner = array
    if library == "torch":
        if array.is_neg():
            raise Error("its negation is still pending; call resolve_neg() on it")
        array = array.detach()  # one that requires a gradient refuses to be exported
    device_type, number = array.__dlpack_device__()
    on_gpu = device_type in _CUDA_DEVICES
    if not on_gpu and device_type not in _HOST_DEVICES:
        raise Error("the array is neither on the host nor on an NVIDIA GPU")
    # PyTorch exports a tensor only while its GPU is the current one.
    with sys.modules["torch"].cuda.device(number) if library == "torch" and on_gpu else nullcontext():
        capsule = _export(array, stream=_NO_SYNCHRONISATION) if library and on_gpu else _export(array)
    tensor = _open_capsule(capsule, b"dltensor").contents
    shape = tuple(tensor.shape[: tensor.rank])
    packed = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    strides = tuple(tensor.strides[: tensor.rank]) if tensor.strides else packed
    gaps = any(length > 1 and own != usual for length, own, usual in zip(shape, strides, packed, strict=True))
    if gaps and not strided and 0 not in shape:
        raise Error("the array is not contiguous in row-major order")
    known = tensor.kind in _KINDS and tensor.lanes == 1
    element = f"{_KINDS[tensor.kind]}{tensor.bits}" if known else f"V{tensor.bits * tensor.lanes // 8}"
    device = tensor.device if on_gpu else None
    return View(tensor.data + tensor.byte_offset, device, element, shape, strides, library, capsule, owner)


def stream_handle(stream: object) -> int:
    """The driver's handle for a stream of PyTorch, CuPy or cuda-core, or for a handle itself."""
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(handle, int) or handle < 0:
        raise Error(f"stream: expected a CUDA stream or its handle, not {stream!r}")
    return handle
