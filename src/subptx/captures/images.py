"""From what a program gave the driver, to the cubin that the driver ran and the PTX that it came from."""

import ctypes
import hashlib
import re
from collections.abc import Iterator
from functools import cached_property

from subptx.container import elf, fatbin
from subptx.container.images import CUBIN, PTX, images_at, read_image
from subptx.errors import Error, Unsupported
from subptx.module import Cubin
from subptx.module.image import Image
from subptx.runtime import driver
from subptx.runtime.sandbox import Sandbox

_PTX_IN_A_CUBIN = ".nv_debug_ptx_txt"
"""With line information, ptxas keeps the PTX here, a line to a string. Triton's cubins all have it."""


class LoadedImage:
    """A fatbin, a cubin or PTX text, on a GPU of some compute capability, such as 90."""

    def __init__(self, data: bytes, capability: int, source: str) -> None:
        self._data, self._capability, self._source = data, capability, source
        self.digest = hashlib.sha256(data).hexdigest()
        self._compiled: dict[bytes, Cubin] = {}

    def _parts(self, kind: int) -> Iterator[bytes]:
        """Those that could run on the GPU, the one that the driver prefers first."""
        data = self._data
        if not data.startswith(fatbin.MAGIC):
            yield from [data] * (data.startswith(elf.MAGIC) == (kind == CUBIN))
            return
        images = [
            x
            for each in fatbin.fatbins(data, 0, len(data))
            for at in each.entries or ()
            for x in images_at(data, at)
        ]
        oldest = self._capability // 10 * 10 * (kind == CUBIN)
        fitting = [
            x for x in images if x.header.kind == kind and oldest <= x.header.number <= self._capability
        ]
        for image in sorted(fitting, key=lambda x: (x.header.number, x.header.arch), reverse=True):
            yield bytes(read_image(data, image.offset, image.member))

    @cached_property
    def _cubins(self) -> list[Cubin]:
        return [Cubin.from_bytes(each, self._source) for each in self._parts(CUBIN)]

    def cubin(self, name: str, registers: int) -> Cubin:
        """The one with this kernel. Where the driver compiled PTX, it is asked to do so again."""
        for cubin in self._cubins:
            if name in cubin.names and cubin.resources(name).registers == registers:
                return cubin
        if ptx := self._ptx_with(name):
            if ptx not in self._compiled:
                with Sandbox() as sandbox:
                    (data,) = sandbox.stream(_compile_in_the_driver, ptx)
                self._compiled[ptx] = Cubin.from_bytes(data, self._source)
            if name in self._compiled[ptx].names:
                return self._compiled[ptx]
        raise Unsupported("its machine code was not found in what the program loaded")

    def _ptx_with(self, name: str) -> bytes:
        entry = re.compile(rb"\.entry\s+" + re.escape(name.encode()) + rb"[\s(]")
        return next((each.rstrip(b"\0") for each in self._parts(PTX) if entry.search(each)), b"")

    def ptx(self, name: str, cubin: Cubin) -> bytes:
        """Empty if there is none."""
        return self._ptx_with(name) or Image(cubin.elf).data(_PTX_IN_A_CUBIN).replace(b"\0", b"\n")


def _compile_in_the_driver(ptx: bytes) -> Iterator[bytes]:
    with driver.using(0):
        cuda, state = driver.api(), driver.call("cuLinkCreate", 0, [], [])
        kind = cuda.CUjitInputType.CU_JIT_INPUT_PTX
        driver.call("cuLinkAddData", state, kind, ptx + b"\0", len(ptx) + 1, b"", 0, [], [])
        status, address, size = cuda.cuLinkComplete(state)
        if status:
            raise Error(f"the driver could not compile its PTX ({status.name})")
        yield ctypes.string_at(int(address), size)
