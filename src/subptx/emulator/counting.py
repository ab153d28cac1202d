"""Noting how often each warp runs each instruction, and the addresses of its accesses, as compiled code.

Every access is noted until the log is half full. From then on only each instruction's first few in each warp
are, so that the late part of a long run is seen too.
"""

from subptx.emulator.accesses import argument
from subptx.emulator.state import EXECUTED, ISSUED, Machine, Record
from subptx.jit import compiled
from subptx.semantics.commands import Do, Space
from subptx.semantics.evaluation import lanes_of
from subptx.semantics.steps import LANES

_FEW = 4


@compiled
def count(machine: Machine, warp: Record, active: int) -> None:
    """`active` are the lanes whose guard holds."""
    machine.counts[ISSUED, warp.index, warp.pc] += 1
    machine.counts[EXECUTED, warp.index, warp.pc] += active != 0
    warp.counted += 1


@compiled
def note_access(machine: Machine, warp: Record, instruction: Record, active: int) -> None:
    """A cp.async is two accesses: one to shared memory, and one to global."""
    if (
        2 * machine.cluster[0].logged >= len(machine.log)
        and machine.counts[EXECUTED, warp.index, warp.pc] > _FEW
    ):
        return
    _note(machine, warp, instruction, 0, active & lanes_of(argument(machine, warp, instruction, 1)))
    if instruction.do == Do.COPY.value:
        sizes = argument(machine, warp, instruction, 3)
        for lane in range(LANES):
            active &= ~((sizes[lane] == 0) << lane)
        _note(machine, warp, instruction, 2, active)


@compiled
def _note(machine: Machine, warp: Record, instruction: Record, place: int, lanes: int) -> None:
    cluster, addresses = machine.cluster[0], argument(machine, warp, instruction, place)
    if lanes and cluster.logged < len(machine.log):
        entry = machine.log[cluster.logged]
        entry.pc, entry.warp, entry.time, entry.lanes = warp.pc, warp.index, warp.counted, lanes
        entry.space = Space.GLOBAL.value if place else instruction.space
        for lane in range(LANES):
            entry.addresses[lane] = addresses[lane]
        cluster.logged += 1
