"""Small cubins, and fatbins and libraries that hold them, put together without NVIDIA's tools."""

import shutil
import struct

import pytest
from lz4 import block

from subptx import toolkit
from subptx.api.assembler import assemble
from subptx.container import fatbin
from tests.support.paths import TESTS

FATBINS = TESTS / "data" / "fatbins"
"""tests/kernels/outer_product.cu through `nvcc -fatbin`, for sm_80 and sm_90a, with PTX."""
OUTER = (TESTS / "cubins" / "outer_product.13.5.cubin").read_bytes()
FLOW = (TESTS / "cubins" / "flow.12.8.cubin").read_bytes()
CLASHING = "".join(f"FFMA R{n}, R{n + 2}, R{n + 4}, R{n}\n" for n in range(8, 80, 6))
_STORES = "".join(f"STS [{0x400 + 4 * n:#x}], R{n}\n" for n in range(8, 80, 6))
SMALL = f""".subptx 1\n.arch sm_90a\n.kernel small\n.shared 320
MOV R0, 0x100\nloop:\n{CLASHING}VIADD R0, R0, -0x1\nISETP.NE.AND P0, PT, R0, RZ, PT\n@P0 BRA loop
{_STORES}EXIT"""
"""A loop that is quick to improve. Its sums are stored, or they would be deleted as dead."""
needs_nvcc = pytest.mark.skipif(
    not (toolkit.locate("nvcc") and shutil.which("g++")), reason="needs nvcc and g++"
)


def small():
    return assemble(SMALL, "small.sass").cubin.to_bytes()


def packed(*cubins, spare=None, kind=2, number=90):
    """A fatbin of plain entries or, with so many bytes to spare in each, of compressed ones."""
    entries = b""
    for cubin in cubins:
        payload, flags = cubin, 0x100011
        if spare is not None:
            payload = block.compress(cubin, mode="high_compression", compression=12, store_size=False)
            flags |= 0x2000
        room = len(payload) + (spare or 0)
        header = struct.pack(
            "<HHIQI8xI8xQ8xQ", kind, 0x101, 64, room, len(payload), number, flags, len(cubin)
        )
        entries += header + payload.ljust(room, b"\0")
    return fatbin.MAGIC + struct.pack("<HHQ", 1, 16, len(entries)) + entries


def library(contents):
    """A shared library for the host that has one section of fatbins, and its section table last."""
    names = b"\0.shstrtab\0.nv_fatbin\0\0\0"
    spans = [(0, 0, 0, 0), (1, 3, 64, len(names)), (11, 1, 64 + len(names), len(contents))]
    table = b"".join(struct.pack("<II16xQQ24x", *span) for span in spans)
    header = struct.pack("<4s3B9xHH20xQ10xHHH", b"\x7fELF", 2, 1, 1, 3, 62, sum(spans[-1][2:]), 64, 3, 1)
    return header + names + contents + table
