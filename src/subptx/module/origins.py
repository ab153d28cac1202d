"""Where a kernel's instructions came from, as far as a build with -lineinfo records it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from subptx.codec import codec_for
from subptx.container.reader import Malformed
from subptx.ir import SourceLine
from subptx.module.cubin import Cubin
from subptx.module.debug import ptx_lines, read_debug, source_chains
from subptx.module.image import Image
from subptx.module.inlining import Chain, own_line

_PTX_TEXT = ".nv_debug_ptx_txt"
_FUNCTION = re.compile(r"^\s*(\.\w+\s+)?\.(entry|func)\b")


class Origins(NamedTuple):
    """Instructions go by their indices. Without line information, everything is empty."""

    chains: Mapping[int, Chain] = {}
    ptx_lines: Mapping[int, int] = {}  # counted from 1
    ptx: Sequence[str] = ()  # the lines of the module's PTX, without its comments and directives

    def line(self, index: int) -> SourceLine | None:
        """The user's own line."""
        return own_line(self.chains[index]) if index in self.chains else None

    def statements(self, indices: Iterable[int]) -> Sequence[str]:
        """The PTX of the function that some instructions were made for."""
        first = last = min((self.ptx_lines[index] for index in indices if index in self.ptx_lines), default=0)
        while 0 < first <= len(self.ptx) and not _FUNCTION.search(self.ptx[first - 1]):
            first -= 1
        while 0 < last < len(self.ptx) and not _FUNCTION.search(self.ptx[last]):
            last += 1
        return self.ptx[first:last]

    def statement(self, index: int) -> str | None:
        """The PTX that an instruction was made for."""
        line = self.ptx_lines.get(index, 0)
        return self.ptx[line - 1] if 0 < line <= len(self.ptx) else None


@lru_cache(maxsize=2)
def _indexed(cubin: Cubin) -> tuple[Image, list[str]]:
    image = Image(cubin.elf)
    text = image.data(_PTX_TEXT)
    return image, text.decode(errors="replace").split("\0") if text else []


def origins_of(cubin: Cubin, name: str) -> Origins:
    """Tables that cannot be read count as missing, as they do for `Kernel.lines`.

    PTX that names no source of its own is taken to be the source, if the cubin was built from such a file.
    """
    image, ptx = _indexed(cubin)
    count = codec_for(cubin.arch).index_of(len(cubin.code(name)))
    try:
        debug = read_debug(image, image.function(name))
    except Malformed:
        return Origins()
    chains, lines = source_chains(image, debug, count), ptx_lines(image, debug, count)
    if not chains and cubin.source.lower().endswith(".ptx"):
        chains = {index: (SourceLine(cubin.source, line),) for index, line in lines.items()}
    return Origins(chains, lines, ptx)
