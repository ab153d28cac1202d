"""The kernels' cubins, generated on first use and kept on disk."""

import hashlib
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path

from subptx.blas.tiles import Kernel, Thin
from subptx.errors import Error
from subptx.files import cache_folder, read_bytes, write_atomically

FORMAT = 1
SUM_NAME = "sgemm_sum"
_MAX_BYTES = 1 << 20
_DIGEST_BYTES = 32
_PACKAGE = Path(__file__).parent.parent


def name_of(kernel: Kernel) -> str:
    return kernel.name if kernel else SUM_NAME


def generate(kernel: Kernel) -> bytes:
    from subptx.blas.generator import Generator
    from subptx.blas.slices import sum_of_slices
    from subptx.blas.thin import ThinGenerator

    with warnings.catch_warnings():  # the copies' form of address is one that ptxas does not use
        warnings.filterwarnings("ignore", "no compiler has been seen")
        if kernel is None:
            return sum_of_slices(SUM_NAME).to_bytes()
        return (ThinGenerator(kernel) if isinstance(kernel, Thin) else Generator(kernel)).build().to_bytes()


@cache
def _edition() -> str:
    """Changes with any of the code and rules that the kernels are made by."""
    digest = hashlib.sha256()
    for path in sorted((*_PACKAGE.rglob("*.py"), *_PACKAGE.rglob("*.toml"))):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def cubin_of(kernel: Kernel) -> bytes:
    """A file holds the cubin and then its SHA-256. A damaged or unwritable one only costs time."""
    path = cache_folder("sgemm") / f"{FORMAT}-{_edition()}" / f"{name_of(kernel)}.bin"
    with suppress(Error):
        stored = read_bytes(path, _MAX_BYTES)
        if hashlib.sha256(stored[:-_DIGEST_BYTES]).digest() == stored[-_DIGEST_BYTES:]:
            return stored[:-_DIGEST_BYTES]
    cubin = generate(kernel)
    with suppress(Error, OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, cubin + hashlib.sha256(cubin).digest())
    return cubin
