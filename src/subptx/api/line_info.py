"""Asking a compiler for line information, which leaves the machine code as it is."""

import os
from collections.abc import Sequence
from pathlib import Path

from subptx.api.module import SOURCE_SUFFIXES, Source

_HAVE_LINES = frozenset({"-lineinfo", "--generate-line-info", "-G", "-g", "--device-debug"})


def with_lines(source: Source, options: Sequence[str]) -> Sequence[str]:
    """The options for `load`. A string stays as it is, for `load` to refuse."""
    is_source = isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in SOURCE_SUFFIXES
    lacks = is_source and not isinstance(options, str) and _HAVE_LINES.isdisjoint(options)
    return [*options, "-lineinfo"] if lacks else options
