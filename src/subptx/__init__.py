"""Optimise, check and assemble NVIDIA GPU machine code."""
