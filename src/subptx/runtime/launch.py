"""How a kernel is launched, and the file that says so."""

import math
import os
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from subptx.errors import Error, within
from subptx.files import read_text
from subptx.runtime.arguments import Array, arrays_in
from subptx.runtime.reading import Reader, check_keys, integer, lengths

FORMAT = 1
MAX_FILE_BYTES = 1 << 20
MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_BLOCK = (1024, 1024, 64)
MAX_THREADS = 1024
MAX_CLUSTER = 16
MAX_SHARED_BYTES = 1 << 20  # beyond any GPU's; the device's own limit is checked when the kernel is loaded

_KEYS = ("format", "kernel", "grid", "block", "shared_bytes", "cluster", "seed", "arguments", "constants")

Extent = int | Sequence[int]


class Launch:
    """A kernel's name, grid and arguments: everything but the code.

    An argument is a number, a NumPy scalar, an array (NumPy's, or any with DLPack), None for a null pointer,
    bytes, a tuple for a struct, or a dict that is written like a launch file's table.
    """

    def __init__(
        self,
        kernel: str | None = None,
        *,
        grid: Extent,
        block: Extent,
        arguments: Sequence[object] = (),
        shared_bytes: int = 0,
        cluster: Extent | None = None,
        constants: Mapping[str, object] | None = None,
        seed: int = 0,
        folder: str | os.PathLike[str] = ".",
    ) -> None:
        if kernel is not None and not isinstance(kernel, str):
            raise Error(f"kernel must be a name, not {kernel!r}")
        if not isinstance(arguments, list | tuple):
            raise Error("arguments must be a list")
        if constants is not None and not isinstance(constants, Mapping):
            raise Error("constants must be a table of names and values")
        self.kernel = kernel
        self.grid = _extent(grid, "grid", MAX_GRID)
        self.block = _extent(block, "block", MAX_BLOCK)
        self.cluster = None if cluster is None else _extent(cluster, "cluster", [MAX_CLUSTER] * 3)
        self.shared_bytes = integer(shared_bytes, "shared_bytes", 0, MAX_SHARED_BYTES)
        self._check_shape()
        reader = Reader(integer(seed, "seed", 0, 2**63 - 1), Path(folder))
        with within("arguments"):
            self.arguments = [reader.read(value, f"arg{index}") for index, value in enumerate(arguments)]
        with within("constants"):
            self.constants = {
                name: reader.read(value, name, "constant ") for name, value in (constants or {}).items()
            }

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
        """Read a launch file. The .npy files that it names are found beside it."""
        text = read_text(Path(path), MAX_FILE_BYTES)
        with within(path):
            return cls(**_settings(text), folder=Path(path).parent)

    def _check_shape(self) -> None:
        if math.prod(self.block) > MAX_THREADS:
            raise Error(f"block has {math.prod(self.block):,} threads, and the limit is {MAX_THREADS:,}")
        if self.cluster is None:
            return
        if math.prod(self.cluster) > MAX_CLUSTER:
            raise Error(f"cluster has {math.prod(self.cluster)} blocks, and the limit is {MAX_CLUSTER}")
        if any(blocks % size for blocks, size in zip(self.grid, self.cluster, strict=True)):
            raise Error(f"the grid {self.grid} is not a whole number of clusters {self.cluster}")


def arrays_of(launch: Launch) -> list[Array]:
    """The arrays that the kernel can reach through a pointer. A constant array is copied in instead."""
    holders = [constant for constant in launch.constants.values() if not isinstance(constant, Array)]
    return arrays_in([*launch.arguments, *holders])


def _extent(value: Extent, what: str, limits: Sequence[int]) -> tuple[int, int, int]:
    x, y, z, *_ = *lengths(value, what, limits), 1, 1
    return x, y, z


def _settings(text: str) -> dict[str, Any]:
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise Error(f"not valid TOML: {error}") from error
    version = table.pop("format", None)
    if version is None:
        raise Error(f"a launch file starts with `format = {FORMAT}`")
    if version != FORMAT:
        raise Error(f"format {version!r} is not one that this version of subptx reads; it reads {FORMAT}")
    check_keys(table, _KEYS)
    for key in ("grid", "block"):
        if key not in table:
            raise Error(f"{key} is missing")
    _require_tables(table.get("arguments"), "arguments")
    _require_tables(table.get("constants"), "constants")
    return table


def _require_tables(values: object, what: str) -> None:
    """In a file, where `1` for a float is so easily written, every number must state its type."""
    entries = values.values() if isinstance(values, dict) else values if isinstance(values, list) else ()
    for entry in entries:
        if not isinstance(entry, dict):
            raise Error(f'{what}: {entry!r} must be a table, such as {{ type = "int32", value = 1 }}')
