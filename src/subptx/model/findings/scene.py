"""The code that takes a kernel's time, as the finders see it, and what they give back."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from subptx.analysis.cfg import Program
from subptx.codec import codec_for
from subptx.ir import Imm, SourceLine, Traits
from subptx.model.accesses import Pattern
from subptx.model.loops import Model, Simulation
from subptx.model.roles import Role
from subptx.model.what_if import WhatIf
from subptx.module.origins import Origins
from subptx.text.instructions import format_operation


class Finding(NamedTuple):
    """Something that costs time, and what to try against it."""

    code: str
    message: str
    advice: str
    gain: float  # the most that the model expects: the time now, over the time with the advice followed
    source: SourceLine | None
    offsets: tuple[int, ...]  # of its instructions, the costliest first


@dataclass
class Scene:
    """A kernel's main loop or, if its launch is known, all that a warp runs. Instructions go by index."""

    model: Model
    simulation: Simulation
    bound: str
    patterns: Mapping[int, Pattern]
    gain: Callable[[WhatIf], float]
    roles: list[Role]
    origins: Origins

    @property
    def program(self) -> Program:
        return self.model.program

    def traits(self, index: int) -> Traits:
        return self.program.effects[index].traits

    def having(self, test: Callable[[Traits], object]) -> list[int]:
        """The instructions that run, and pass a test, in the order of the code."""
        return [index for index in sorted(self.simulation.runs) if test(self.traits(index))]

    def cycles(self, index: int) -> float:
        return sum(self.simulation.blame.get(index, {}).values())

    def text(self, index: int) -> str:
        return format_operation(self.program.instructions[index].operation)

    def number(self, index: int) -> int:
        """Its first immediate, or 0."""
        operands = self.program.instructions[index].operation.operands
        return next((operand.value for operand in operands if isinstance(operand, Imm)), 0)

    def by_line(self, indices: Iterable[int]) -> list[list[int]]:
        """Grouped by source line, the costliest group first. Those with no line are one group."""
        groups: dict[SourceLine | None, list[int]] = defaultdict(list)
        for index in indices:
            groups[self.origins.line(index)].append(index)
        return sorted(groups.values(), key=lambda group: -sum(map(self.cycles, group)))

    def finding(
        self, code: str, message: str, advice: str, indices: Iterable[int], change: WhatIf | float
    ) -> Finding:
        """At the costliest line of some instructions. `change` may be the gain itself."""
        indices = sorted(indices, key=lambda index: (-self.cycles(index), index))
        offset_of = codec_for(self.program.kernel.arch).offset_of
        source = self.origins.line(self.by_line(indices)[0][0]) if indices else None
        gain = self.gain(change) if isinstance(change, WhatIf) else change
        return Finding(
            code, message, advice, round(max(gain, 1.0), 3), source, tuple(map(offset_of, indices))
        )


def counted(count: int, noun: str, plural: str = "") -> str:
    """A number with its noun."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
