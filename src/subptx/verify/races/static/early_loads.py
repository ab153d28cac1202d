"""Global loads that come before the wait of a dependent launch.

Such a kernel starts while the one before it still runs, and may read that one's results only after
griddepcontrol.wait. An early load of other data, such as weights, is fine, so the rule goes by how likely
the place is to be meant:

- A read-only load is always reported, since the compiler may have moved it above the wait.
- Any other stands where its author put it. It is reported unless a barrier comes before the wait: then a
  whole phase of the kernel is meant to overlap the previous one.
- A copy never is. No compiler moves one, and starting it early is the usual way to prefetch weights.
"""

from collections.abc import Set

from subptx.ir import Action, Space, Traits
from subptx.verify.cfg import Block
from subptx.verify.findings import Code, Finding
from subptx.verify.program import Program
from subptx.verify.races.static.rule import Rule
from subptx.verify.walk import FOLLOW

_BEFORE_THE_START = -1
_FIX = "if that kernel writes this data, load it after the wait, through a pointer without __restrict__"


class EarlyLoads(Rule[bool]):
    """Finds the loads that the start leads to without a wait, and that lead on to one.

    A thread that never waits is left alone, since a barrier may tie it to one that does. The state is whether
    the walk goes on past barriers.
    """

    @staticmethod
    def applies(present: Set[Traits]) -> bool:
        return any(map(_is_wait, present))

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._waits = self.where(_is_wait)
        self._barriers = self.where(lambda traits: traits.action is Action.BARRIER)
        self._passed: set[int] = set()
        self._met: list[int] = []

    def run(self) -> list[Finding]:
        program = self.program
        self._look(program.graph.blocks[0], _BEFORE_THE_START, past_barriers=True)
        early = self._passed
        warnings = []
        for block, index in self.origins(lambda traits: traits.loads(Space.GLOBAL)):
            if index in early:
                self._look(block, index, past_barriers=program.effects[index].traits.read_only)
                if self._met:
                    wait = program.offset_of(self._met[0])
                    message = f"this load can come before the wait for the previous kernel, at {wait:#06x}"
                    warnings.append(Finding(Code.LOAD_BEFORE_GRID_WAIT, message, _FIX, program.site(index)))
        return warnings

    def scan(self, start: int, stop: int, state: bool, registers: int) -> tuple[bool, int]:
        for index in range(start, stop):
            if index in self._waits:
                self._met.append(index)
                return state, 0
            if index in self.program.departures or (not state and index in self._barriers):
                return state, 0
            self._passed.add(index)
        return state, registers

    def _look(self, block: Block, origin: int, past_barriers: bool) -> None:
        """Leave the next waits in `_met`, and the instructions on the way to them in `_passed`."""
        if self._met:  # otherwise, what was seen is known to lead to no wait
            self.seen.clear()
        self._passed, self._met = set(), []
        self.follow(block, origin, past_barriers, FOLLOW)


def _is_wait(traits: Traits) -> bool:
    return traits.waits_for_grid
