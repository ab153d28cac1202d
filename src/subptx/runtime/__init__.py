"""Launching, timing and comparing kernels through the CUDA driver, which is imported only when needed."""
