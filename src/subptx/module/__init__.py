"""Cubins to kernels and back. Every code address in the file becomes a label or attaches to a tag."""

from subptx.module.cubin import Cubin
from subptx.target.abi import START

__all__ = ["START", "Cubin"]
