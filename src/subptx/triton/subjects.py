"""A kernel that Triton has compiled, as the tuner sees it."""

import inspect
import re

from triton import knobs
from triton.backends.nvidia.compiler import CUDABackend, get_ptxas
from triton.compiler import CompiledKernel

from subptx.errors import Error
from subptx.frontends import Compiler
from subptx.module import Cubin
from subptx.target.machine import WARP
from subptx.tuner.subject import Ptx, Subject

_WORKAROUND = re.compile(r"""["'](--regAllocOptLevel=\d+)["']""")
"""From 3.7 on Triton passes this to avoid a bug in ptxas. Only Triton's source tells; the cubin does not."""


def subject_of(kernel: CompiledKernel) -> Subject:
    """With the options that Triton gives ptxas."""
    if "ptx" not in kernel.asm:
        raise Error(f"{kernel.name}: tuning needs its PTX; unset TRITON_STORE_BINARY_ONLY")
    if knobs.nvidia.disable_ptxas_opt:
        raise Error(f"{kernel.name}: tuning needs optimised code; unset DISABLE_PTXAS_OPT")
    metadata, image = kernel.metadata, kernel.asm["cubin"]
    cubin = Cubin.from_bytes(image, kernel.name)
    options = ["-lineinfo", *(metadata.ptx_options or "").split()]
    options += [] if metadata.enable_fp_fusion else ["--fmad=false"]
    options += _WORKAROUND.findall(inspect.getsource(CUDABackend.make_cubin))[:1]
    compiler = Compiler(cubin.arch, tuple(options), ptxas=get_ptxas(metadata.target.arch).path)
    return Subject(
        cubin, kernel.name, WARP * metadata.num_warps, metadata.shared, Ptx(kernel.asm["ptx"], compiler)
    )
