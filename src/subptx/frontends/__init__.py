"""Source to cubin, through NVIDIA's compilers."""

from subptx.frontends.compilers import Compiler, compile_cuda, compile_ptx

__all__ = ["Compiler", "compile_cuda", "compile_ptx"]
