"""When is a variable-latency operation known to have finished?

A counter (one of six scoreboards, or the count of wgmma groups) rises when an instruction that names it
issues, and falls when that instruction finishes. For an unfinished operation we keep, for each counter,
how many of its rises cannot fall before the operation does: its own, and those of later operations in its
in-order queue. A wait for "at most k" then proves it finished if that number is above k.

The numbers are packed in unary, so that a wait is one AND: bit k * LANES + n says "counter n is above k".
"""

from typing import NamedTuple

from subptx.errors import Unsupported
from subptx.ir import SCOREBOARDS, Imm, Name, Operation
from subptx.target.idioms import WGMMA_COUNTER
from subptx.verify.program import ALWAYS, Program

GROUPS = SCOREBOARDS
"""The lane of the count of wgmma groups."""
LANES = SCOREBOARDS + 1
_DEEPEST = 64
_LANE = sum(1 << (level * LANES) for level in range(_DEEPEST))
_FIRST_LEVEL = (1 << LANES) - 1


class Holders(NamedTuple):
    """For the reading of sources, or the writing of results: each instruction's queue and counters."""

    queues: list[str]
    lanes: list[int]


class Counters:
    """The rises and waits of every instruction."""

    def __init__(self, program: Program) -> None:
        self.waits = [control.wait for control in program.controls]
        """By instruction, the bits of the counts that it is sure to wait for."""
        self.guarded_waits: dict[int, int] = {}
        """By instruction, the wait that it makes only where its guard holds."""
        for index, effects in enumerate(program.effects):
            if effects.traits.is_counted_wait:
                if program.guards[index] == ALWAYS:
                    self.waits[index] |= _explicit_wait(program.operations[index])
                else:
                    self.guarded_waits[index] = _explicit_wait(program.operations[index])
        deepest = max([*self.waits, *self.guarded_waits.values()])
        self._levels = (1 << (deepest.bit_length() // LANES + 1) * LANES) - 1
        count = len(program.instructions)
        self.reading, self.writing = Holders([""] * count, [0] * count), Holders([""] * count, [0] * count)
        for index, effects in enumerate(program.effects):
            if effects.traits.variable:
                instruction = program.instructions[index]
                written = _lane(instruction.control.write)
                if WGMMA_COUNTER in instruction.operation.operands and program.guards[index] == ALWAYS:
                    written |= _lane(GROUPS)
                self.writing.queues[index], self.writing.lanes[index] = effects.traits.queue, written
                self.reading.queues[index] = program.timing.read_queue(effects)
                self.reading.lanes[index] = written | _lane(instruction.control.read)

    def stage(self, write: bool) -> Holders:
        """The writing of results, or the reading of sources."""
        return self.writing if write else self.reading

    def risen(self, counts: int, lanes: int) -> int:
        """The counts after a rise in these lanes. They stop at the deepest level that any wait asks for."""
        return counts | ((counts << LANES) | _FIRST_LEVEL) & lanes & self._levels


def scoreboards_in(counts: int) -> list[int]:
    """The scoreboards on which a plain wait would do."""
    return [number for number in range(SCOREBOARDS) if counts >> number & 1]


def groups_in(counts: int) -> int:
    """How many wgmma groups have been closed, the operation's own included."""
    return (counts & _lane(GROUPS)).bit_count()


def _lane(counter: int | None) -> int:
    return 0 if counter is None else _LANE << counter


def _explicit_wait(operation: Operation) -> int:
    """The wait of `DEPBAR.LE SB0, 0x1, {3,2}` or `WARPGROUP.DEPBAR.LE gsb0, 0x1`."""
    wait = 0
    operands = operation.operands
    for position, operand in enumerate(operands):
        match operands[position : position + 2]:
            case (Name(text), Imm(limit)):
                wait |= 1 << (limit * LANES + (GROUPS if operand == WGMMA_COUNTER else int(text[2:])))
            case (Name(text), *_):
                wait |= sum(1 << int(digit) for digit in text if digit.isdigit())
            case (Imm(), *_):
                pass
            case _:
                raise Unsupported("a DEPBAR has operands that are not understood")
    return wait
