"""HIP for NVIDIA's GPUs. It is CUDA C++ behind HIP's own headers, which the user supplies."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from subptx.errors import Error

SUFFIX = ".hip"
_MISSING = re.compile(r"(hip/[\w/.]+): No such file")
_MISMATCHED = re.compile(r"hip/nvidia_detail/\S+: error")


def options_for(path: Path) -> tuple[str, ...]:
    """What hipcc adds for nvcc. None for a file of another language."""
    if path.suffix.lower() != SUFFIX:
        return ()
    root = os.environ.get("HIP_PATH") or os.environ.get("ROCM_PATH") or "/opt/rocm"
    return "-D__HIP_PLATFORM_NVIDIA__", f"-I{Path(root, 'include')}"


@contextmanager
def explaining_headers(path: Path) -> Iterator[None]:
    """Say what to do about a compiler's error that comes from HIP's headers."""
    try:
        yield
    except Error as error:
        if missing := _MISSING.search(str(error)):
            raise Error(
                f"{path}: HIP's headers for NVIDIA are missing: there is no {missing[1]}. "
                "Set HIP_PATH to the folder that holds include/hip, or give -I"
            ) from None
        if _MISMATCHED.search(str(error)):
            advice = "these HIP headers do not build with this CUDA toolkit; name another with --nvcc"
            raise Error(f"{path}: {advice}\n{error}") from None
        raise
