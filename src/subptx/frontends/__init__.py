"""Source to cubin, through NVIDIA's compilers."""

from subptx.frontends.compilers import Compiler, compile_cuda, compile_ptx
from subptx.frontends.opencl import opencl_code, render

__all__ = ["Compiler", "compile_cuda", "compile_ptx", "opencl_code", "render"]
