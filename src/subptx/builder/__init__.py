"""Kernels written in Python, with named registers that are allocated and scheduled afterwards."""
