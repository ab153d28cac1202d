"""Which line to show for inlined code: the user's own, and not that of a header that it calls."""

import re
from collections.abc import Sequence
from functools import lru_cache

from subptx.ir import SourceLine

Chain = tuple[SourceLine, ...]
"""An instruction's line, then that of each call that it was inlined through."""

_TOOLKIT = (
    r"^/usr/include/|/(targets/[^/]+|cuda-[\d.]+|local/cuda|nvidia/[^/]+|CUDA/v[\d.]+)/(bin/\.\./)?include/"
    r"|/(cuda/(std|__\w+)|include/crt|cooperative_groups)/|(^|/)(__nv_\w+\.h|(cuda|sm_\d+)_\w+\.hpp)$"
)
_PRIMITIVES = r"/(cute|cutlass/(arch|pipeline)|triton/language)/|/cutlass/[^/]+$"
_LIBRARIES = r"/include/cutlass/|/(cub|thrust)/"
_REMOTENESS = tuple(map(re.compile, (_LIBRARIES, _PRIMITIVES, _TOOLKIT)))
"""Files that a user is ever less likely to change."""


@lru_cache(maxsize=4096)
def remoteness(file: str) -> int:
    """0 for a file of the user's, and more for a library's, most of all for a header of the CUDA toolkit."""
    path = file.replace("\\", "/")
    if "/examples/" in path and not _REMOTENESS[-1].search(path):
        return 0
    return max((rank for rank, pattern in enumerate(_REMOTENESS, 1) if pattern.search(path)), default=0)


def own_line(chain: Sequence[SourceLine]) -> SourceLine:
    """The innermost line among those that are most the user's own."""
    return min(chain, key=lambda line: remoteness(line.file))


def callers_of(chain: Chain) -> Chain:
    """The calls around `own_line` that are as much the user's own."""
    own = own_line(chain)
    return tuple(x for x in chain[chain.index(own) + 1 :] if remoteness(x.file) == remoteness(own.file))
