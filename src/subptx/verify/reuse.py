"""Reuse flags: the cache does not see writes, so it must not be read after its register has changed.

There is one cell for each bank and operand slot. A read through a cell empties it, hit or miss.
"""

from subptx.codec.memo import Memo
from subptx.ir import Effects, File
from subptx.verify.findings import Code, Finding
from subptx.verify.program import Program
from subptx.verify.registers import BASE, bits_of, mask_of, names_of
from subptx.verify.walk import Walk

_SLOTS = 4
_EVEN = sum(1 << (BASE[File.R] + number) for number in range(0, 256, 2))
_ODD = _EVEN << 1


class StaleReuse(Walk[tuple[int, int]]):
    """The state is the slot, and those of the cached registers that have been overwritten."""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._slots = Memo[int, list[int]](lambda index: _slots(program.effects[index]))

    def run(self) -> list[Finding]:
        """Follow each flagged operand until its cell is emptied."""
        program = self.program
        for block, index in program.reachable():
            flags = program.controls[index].reuse
            for slot in bits_of(flags) if flags else ():
                cached = self._slots[index][slot]
                stale = cached & program.writes[index]
                used_at_once = index + 1 < block.stop and self._slots[index + 1][slot] == cached
                if cached and (stale or not used_at_once):
                    self.follow(block, index, (slot, stale), cached)
        return list(self.findings.values())

    def scan(
        self, start: int, stop: int, state: tuple[int, int], registers: int
    ) -> tuple[tuple[int, int], int]:
        slot, stale = state
        for index in range(start, stop):
            if read := self._slots[index][slot]:
                if read & stale & registers:
                    message = f"{names_of(read & stale)} can come from the reuse cache, but has changed since"
                    self.report(index, Code.STALE_REUSE, message, "clear the first instruction's reuse flag")
                registers &= ~((_EVEN if read & _EVEN else 0) | (_ODD if read & _ODD else 0))
                if not registers:
                    break
            stale |= self.program.writes[index] & registers
        return (slot, stale), registers


def _slots(effects: Effects) -> list[int]:
    """By slot, the registers that are read through the cache."""
    slots = [0] * _SLOTS
    if not effects.traits.variable:
        for access in effects.accesses:
            if access.slot >= 0:
                slots[access.slot] |= mask_of(access)
    return slots
