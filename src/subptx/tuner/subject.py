"""The kernel that is tuned, with its source and its block."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from subptx.frontends import Compiler
from subptx.module import Cubin
from subptx.ptx.guard import Extent
from subptx.tuner.ptx import meaning_of


class Ptx(NamedTuple):
    """What a cubin was built from. The compiler's options are ptxas's."""

    text: str
    compiler: Compiler


@dataclass(frozen=True)
class Subject:
    """All that the build stage needs, and so all that travels to a worker."""

    cubin: Cubin
    name: str
    threads: int  # in a block
    shared_bytes: int  # dynamic
    ptx: Ptx | None  # without it there are no compiler variants
    grid: Extent = (1, 1, 1)  # it only steers which candidates are built

    @property
    def path(self) -> Path:
        return Path(self.cubin.source)

    def digest(self) -> str:
        """Candidates that were built for one digest are of no use for another."""
        source = (
            [meaning_of(self.ptx.text), self.ptx.compiler.options]
            if self.ptx
            else self.cubin.to_bytes().hex()
        )
        facts = [source, self.cubin.code(self.name).hex(), self.name, self.threads, self.shared_bytes]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()
