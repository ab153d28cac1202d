"""Matrix products on Hopper, in kernels that are written with the Builder."""

from subptx.blas.product import sgemm
from subptx.blas.pytorch import disable, enable

__all__ = ["disable", "enable", "sgemm"]
