"""Matrix products on Hopper, in kernels that are written with the Builder."""

from subptx.blas.product import sgemm

__all__ = ["sgemm"]
