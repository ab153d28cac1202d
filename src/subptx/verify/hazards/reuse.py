"""Reuse flags: the cache does not see writes, so it must not be read after its register has changed.

A cache has one cell for each bank and operand slot. A read through a cell empties it, hit or miss, and even
under a false guard.
"""

from typing import NamedTuple

from subptx.codec.memo import Memo
from subptx.ir import File
from subptx.verify.findings import Code, Finding
from subptx.verify.program import Program
from subptx.verify.register_sets import BASE, bits_of, mask_of, names_of
from subptx.verify.walk import Walk

_EVEN = sum(1 << (BASE[File.R] + number) for number in range(0, 256, 2))
_ODD = _EVEN << 1


class Cached(NamedTuple):
    """Where a flagged operand is kept."""

    cache: str | None
    slot: int
    stale: int  # those of its registers that have been overwritten


class StaleReuse(Walk[Cached]):
    """Follows each flagged operand until its cell is emptied."""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._reads = Memo(self._read_by)

    def run(self) -> list[Finding]:
        """Most operands are used again at once, and need no walk."""
        program = self.program
        for block, index in program.reachable():
            flags = program.controls[index].reuse
            for slot in bits_of(flags) if flags else ():
                cache = program.timing.reuse_cache(program.effects[index])
                cached = self._reads[index].get((cache, slot), 0)
                stale = cached & program.writes[index]
                used_at_once = index + 1 < block.stop and self._reads[index + 1].get((cache, slot)) == cached
                if cached and (stale or not used_at_once):
                    self.follow(block, index, Cached(cache, slot, stale), cached)
        return list(self.findings.values())

    def scan(self, start: int, stop: int, state: Cached, registers: int) -> tuple[Cached, int]:
        cell, stale = state[:2], state.stale
        for index in range(start, stop):
            if read := self._reads[index].get(cell):
                if read & stale & registers:
                    message = f"{names_of(read & stale)} can come from the reuse cache, but has changed since"
                    self.report(index, Code.STALE_REUSE, message, "clear the first instruction's reuse flag")
                registers &= ~((_EVEN if read & _EVEN else 0) | (_ODD if read & _ODD else 0))
                if not registers:
                    break
            stale |= self.program.writes[index] & registers
        return Cached(*cell, stale), registers

    def _read_by(self, index: int) -> dict[tuple[str | None, int], int]:
        """By cache and slot, the registers that an instruction reads."""
        effects = self.program.effects[index]
        reads: dict[tuple[str | None, int], int] = {}
        if (cache := self.program.timing.reuse_cache(effects)) is not None:
            for access in effects.accesses:
                if access.slot >= 0:
                    reads[cache, access.slot] = reads.get((cache, access.slot), 0) | mask_of(access)
        return reads
