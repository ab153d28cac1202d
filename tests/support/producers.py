"""Stand-ins for libraries of GPU arrays, to go with the mock driver. They print what they are told."""

import sys
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np

from subptx.runtime.foreign import _open_capsule

CUDA = 2
TORCH_STREAM, CUPY_STREAM = 70, 80
DEVICE = 1


class Foreign:
    """An array of an unknown library. It is on the host, and says that it is on the second GPU."""

    def __init__(self, name):
        self.name, self.data = name, np.zeros(8, np.float32)

    def __dlpack_device__(self):
        return CUDA, DEVICE

    def __dlpack__(self, stream=None):
        if stream not in (None, -1):
            print(f"{self.name} is told of {stream}", flush=True)
        capsule = self.data.__dlpack__()
        tensor = _open_capsule(capsule, b"dltensor").contents
        tensor.device_type, tensor.device = self.__dlpack_device__()
        return capsule


class CuPy(Foreign):
    __module__ = "cupy"


class Torch(Foreign):
    __module__ = "torch"
    current_device = 0

    def __dlpack__(self, stream=None):
        if Torch.current_device != DEVICE:
            raise BufferError("Can't export tensors on a different CUDA device index")
        return super().__dlpack__(stream)

    def detach(self):
        return self

    def is_neg(self):
        return False

    is_inference = is_neg


@contextmanager
def _on_device(number):
    Torch.current_device = number
    yield
    Torch.current_device = 0


def install():
    """Put the stand-ins where PyTorch and CuPy would be."""
    stream = SimpleNamespace(cuda_stream=TORCH_STREAM, ptr=CUPY_STREAM)
    cuda = SimpleNamespace(
        current_stream=lambda _: stream, get_current_stream=lambda _: stream, device=_on_device
    )
    graph = SimpleNamespace(increment_version=lambda tensor: print(f"{tensor.name} has changed", flush=True))
    sys.modules["torch"] = sys.modules["cupy"] = SimpleNamespace(
        cuda=cuda, autograd=SimpleNamespace(graph=graph)
    )
