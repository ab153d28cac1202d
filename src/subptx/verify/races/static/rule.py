"""The base of the rules that give warnings."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Set

from subptx.ir import ZERO, Traits
from subptx.verify.cfg import Block
from subptx.verify.findings import Finding
from subptx.verify.program import Program
from subptx.verify.walk import State, Walk

Test = Callable[[Traits], bool]


class Rule(Walk[State]):
    """A walk that looks only at certain kinds of instruction."""

    @staticmethod
    @abstractmethod
    def applies(present: Set[Traits]) -> bool:
        """Whether a kernel that holds these kinds of instruction can break the rule at all."""

    @abstractmethod
    def run(self) -> list[Finding]:
        """The warnings."""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._places: dict[Traits, list[int]] = {}
        for index, effects in enumerate(program.effects):
            self._places.setdefault(effects.traits, []).append(index)

    def where(self, test: Test) -> set[int]:
        """The instructions of a kind, but for those under @!PT, which ptxas adds as padding."""
        places = (index for traits, places in self._places.items() if test(traits) for index in places)
        operations = self.program.operations
        return {
            i
            for i in places
            if not ((guard := operations[i].guard) and guard.number == ZERO and guard.invert)
        }

    def origins(self, test: Test) -> Iterator[tuple[Block, int]]:
        """Those of them that can be reached, each with its block, in the order of the code."""
        chosen = self.where(test)
        return (each for each in self.program.reachable() if each[1] in chosen)
