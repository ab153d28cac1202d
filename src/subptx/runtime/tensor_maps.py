"""TMA descriptors: their rules, and having the driver encode them."""

import ctypes
import math

from subptx.errors import Error
from subptx.runtime import driver
from subptx.runtime.arguments import TensorMap

SIZE = 128
MAX_RANK = 5
MAX_BOX = 256

_SWIZZLES = {0: "NONE", 32: "32B", 64: "64B", 128: "128B"}
_DRIVER_TYPES = ("int32", "int64", "float16", "bfloat16", "float32", "float64")  # others go as unsigned


def alignments(cuda: int) -> tuple[int, int]:
    """The alignments of CUtensorMap in a struct, the likelier first: 128 from CUDA 13 on, and 64 before."""
    return (128, 64) if cuda >= 13 else (64, 128)


def check(tensor_map: TensorMap) -> None:
    """Refuse, with the reason, what the driver would only call an invalid value."""
    array, box, swizzle = tensor_map.array, tensor_map.box, tensor_map.swizzle
    size = array.dtype.itemsize
    if size not in (1, 2, 4, 8):
        raise Error(f"a tensor map cannot hold elements of {size} bytes")
    if len(box) != len(array.shape):
        raise Error(f"the box has {len(box)} dimensions, and the array has {len(array.shape)}")
    if swizzle not in _SWIZZLES:
        raise Error(f"swizzle must be 0, 32, 64 or 128, not {swizzle}")
    if len(box) > 1 and array.shape[-1] * size % 16:
        raise Error(f"a row of the array must be a multiple of 16 bytes, not {array.shape[-1] * size}")
    if box[-1] * size % 16:
        raise Error(f"a row of the box must be a multiple of 16 bytes, not {box[-1] * size}")
    if 0 < swizzle < box[-1] * size:
        raise Error(f"a row of the box is {box[-1] * size} bytes, which is more than the swizzle")


def encode(tensor_map: TensorMap, address: int) -> bytes:
    """The descriptor of an array at `address`. The driver counts dimensions innermost first."""
    cuda, array = driver.api(), tensor_map.array
    shape, size = array.shape[::-1], array.dtype.itemsize
    element = array.type.upper() if array.type in _DRIVER_TYPES else f"UINT{8 * size}"
    # One stride more than the driver reads, since it takes no empty list for one dimension.
    strides = [size * math.prod(shape[: axis + 1]) for axis in range(len(shape))]
    descriptor = driver.call(
        "cuTensorMapEncodeTiled",
        getattr(cuda.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{element}"),
        len(shape),
        address,
        [cuda.cuuint64_t(length) for length in shape],
        [cuda.cuuint64_t(stride) for stride in strides],
        [cuda.cuuint32_t(length) for length in tensor_map.box[::-1]],
        [cuda.cuuint32_t(1) for _ in shape],
        cuda.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(cuda.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{_SWIZZLES[tensor_map.swizzle]}"),
        cuda.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        cuda.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    return ctypes.string_at(descriptor.getPtr(), SIZE)
