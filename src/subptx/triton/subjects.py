"""A kernel that Triton has compiled, as the tuner sees it."""

from triton.backends.nvidia.compiler import get_ptxas
from triton.compiler import CompiledKernel

from subptx.errors import Error
from subptx.frontends import Compiler
from subptx.model.occupancy import WARP
from subptx.module import Cubin
from subptx.tuner.subject import Ptx, Subject

_WORKAROUND = "--regAllocOptLevel=2"
"""Some releases of Triton pass this to avoid a bug in ptxas, which notes its options in the cubin."""


def subject_of(kernel: CompiledKernel) -> Subject:
    """With the options that Triton gives ptxas."""
    if "ptx" not in kernel.asm:
        raise Error(f"{kernel.name}: tuning needs its PTX; unset TRITON_STORE_BINARY_ONLY")
    metadata, image = kernel.metadata, kernel.asm["cubin"]
    cubin = Cubin.from_bytes(image, kernel.name)
    options = ["-lineinfo", *(metadata.ptx_options or "").split()]
    options += [] if metadata.enable_fp_fusion else ["--fmad=false"]
    options += [_WORKAROUND] if b"regAllocOptLevel" in image else []
    compiler = Compiler(cubin.arch, tuple(options), ptxas=get_ptxas(metadata.target.arch).path)
    return Subject(
        cubin, kernel.name, WARP * metadata.num_warps, metadata.shared, Ptx(kernel.asm["ptx"], compiler)
    )
