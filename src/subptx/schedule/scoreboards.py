"""Scoreboards and waits for code that has none.

Every wait goes on the first instruction that needs it, on any path, so loads stay in flight across branches
and loop iterations. Operations share a scoreboard where that delays the waits least.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Container, Sequence
from itertools import islice, zip_longest

from subptx.analysis.cfg import Program
from subptx.analysis.pending import Pending, State, after_waits, bits, named_scoreboard
from subptx.analysis.webs import span
from subptx.ir import SCOREBOARDS, Action, Control, File, Instruction, Kernel
from subptx.model.speed import Speed, speed_for
from subptx.schedule.ordering_waits import bit_of, ordering_needs
from subptx.target import target_for
from subptx.target.idioms import NOP

_RIVALS = 64  # how many pending operations are weighed at each wait


def _needs(pending: Pending) -> list[int]:
    """For each instruction, the bits that must not be pending when it issues."""
    program = pending.program
    writing: dict[tuple[File, int], int] = defaultdict(int)
    reading: dict[tuple[File, int], int] = defaultdict(int)
    everything = 0
    for bit, accesses in enumerate(pending.accesses):
        for access in accesses if not pending.grouped >> bit & 1 else ():
            everything |= 1 << bit
            for number in span(access):
                (writing if access.write else reading)[access.file, number] |= 1 << bit
    needs = ordering_needs(pending, everything)
    arrival = None
    for index, effects in enumerate(program.effects):
        for access in effects.accesses:
            for key in ((access.file, number) for number in span(access)):
                needs[index] |= writing.get(key, 0) | (reading.get(key, 0) if access.write else 0)
        if effects.traits.action is Action.WGMMA_FENCE:
            arrival = index
        elif effects.traits.action is Action.WGMMA and arrival is not None:
            needs[arrival] |= needs[index]  # a wgmma's registers must be ready by the fence before it
    return needs


def counted_scoreboard(program: Program) -> int | None:
    """The scoreboard that counts groups of copies, if there are any: the lowest that a DEPBAR names."""
    if not any(effects.traits.action is Action.COMMIT for effects in program.effects):
        return None
    named = (named_scoreboard(each.operation) for each in program.instructions)
    return min((number for number in named if number is not None), default=0)


def _sharing_costs(pending: Pending, speed: Speed, needs: list[int]) -> dict[int, dict[int, float]]:
    """For each bit that is ever waited for, the cycles lost if it shares a scoreboard with each other one."""
    program = pending.program
    latency = [speed.latencies(program.effects[owner])[bit % 2] for bit, owner in enumerate(pending.owner)]
    costs: dict[int, dict[int, float]] = {}
    longest = max(latency, default=0)

    def left(bit: int, index: int, block: int) -> int:
        age = index - pending.owner[bit]
        return max(latency[bit] - (age if age > 0 else age + loop_length[block]), 0)

    def through(block: int, busy: int, record: bool = False) -> int:
        for index in range(*program.blocks[block]):
            needed = busy & needs[index]
            done = needed | (needed >> 1 & pending.reading)  # an operation that is complete has read
            needed &= ~(needed >> 1 & pending.reading)
            busy &= ~done
            for bit in bits(needed) if record else ():
                own, row = left(bit, index, block), costs.setdefault(bit, {})
                rivals = _contenders(busy, bisect_left(pending.owner, index), pending.owner, longest)
                for rival in sorted(rivals, key=lambda other: -left(other, index, block))[:_RIVALS]:
                    lost = max(left(rival, index, block) - own, 0.01)
                    row[rival] = row.get(rival, 0) + lost * program.weight(block)
            if index in pending.first_bit:
                busy |= 3 << pending.first_bit[index]
        return busy

    loop_length = _loop_lengths(program)
    entries = program.propagate(0, through, int.__or__)
    awaited = 0
    for need in needs:
        awaited |= need
    for block, busy in entries.items():
        through(block, busy & awaited, record=True)
    return costs


def _contenders(busy: int, split: int, owner: Sequence[int], longest: int) -> list[int]:
    """Enough of the pending bits, lowest first, to hold the _RIVALS that have the most time left.

    Bits are in the order of the code, and those from `split` on are from an earlier trip of a loop. On either
    side, one that is older than _RIVALS others by the `longest` latency has no more time left than they do.
    """
    if busy.bit_count() <= 2 * _RIVALS:
        return list(bits(busy))
    kept = list(islice(bits(busy), _RIVALS))  # these win the ties among bits with no time left
    for part in (busy & (1 << split) - 1, busy >> split << split):
        newest: list[int] = []
        while part and (len(newest) < _RIVALS or owner[newest[_RIVALS - 1]] - owner[newest[-1]] <= longest):
            newest.append(part.bit_length() - 1)
            part ^= 1 << newest[-1]
        kept += newest
    return sorted(set(kept))


def _loop_lengths(program: Program) -> list[int]:
    """For each block, the length of the shortest backward branch over it."""
    lengths = [len(program.instructions)] * len(program.blocks)
    for tail in program.reachable:
        for head in program.successors[tail]:
            for block in range(head, tail + 1):
                lengths[block] = min(lengths[block], program.blocks[tail].end - program.blocks[head].start)
    return lengths


def _choose(costs: dict[int, dict[int, float]], taken: dict[int, int], allowed: list[int]) -> dict[int, int]:
    """Colour greedily, the bits with most at stake first; then let each choose again."""
    both: dict[int, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for bit, row in costs.items():
        for rival, cost in row.items():
            both[bit][rival] += cost
            both[rival][bit] += cost
    chosen = dict(taken)
    order = sorted(costs.keys() - taken.keys(), key=lambda bit: (-max(both[bit].values(), default=0), bit))
    for bit in order * 3:
        lost = [0.0] * SCOREBOARDS
        for rival, cost in both[bit].items():
            if rival in chosen:
                lost[chosen[rival]] += cost
        chosen[bit] = min(allowed, key=lost.__getitem__)
    return chosen


def assign_scoreboards(
    kernel: Kernel, fixed: Container[int] = (), more_needs: Sequence[int] = (), speed: Speed | None = None
) -> Kernel:
    """Give scoreboards and waits to all instructions but those whose tags are fixed.

    Where an instruction is fixed or cannot wait, a NOP before it does the waiting.
    `more_needs` has, by instruction, further bits of `Pending` that must be over when it issues.
    `speed` decides which operations share a scoreboard; by default it is the architecture's.
    """
    program = Program(kernel)
    pending = Pending(program)
    needs = [own | more for own, more in zip_longest(_needs(pending), more_needs, fillvalue=0)]
    controls = [instruction.control for instruction in program.instructions]
    is_fixed = [instruction.tag in fixed for instruction in program.instructions]
    own = [bit for bit, owner in enumerate(pending.owner) if not is_fixed[owner]]
    written = {
        bit: scoreboard
        for bit, owner in enumerate(pending.owner)
        if is_fixed[owner]
        and (scoreboard := controls[owner].write if bit % 2 else controls[owner].read) is not None
    }
    counted = counted_scoreboard(program)
    chosen = _choose(
        _sharing_costs(pending, speed or speed_for(kernel.arch), needs),
        written,
        [s for s in range(SCOREBOARDS) if s != counted],
    )
    for bit in own:
        owner = pending.owner[bit]
        traits = program.effects[owner].traits
        commits = traits.action is Action.COMMIT
        if commits and bit_of(traits.takes_effect) != bit % 2:
            continue  # a DEPBAR counts groups by their scoreboards, so a commit gets no other
        scoreboard = counted if commits else chosen.get(bit)
        if not program.target.takes_scoreboard(program.instructions[owner].operation, bool(bit % 2)):
            scoreboard = None
        control = controls[owner]
        controls[owner] = control._replace(write=scoreboard) if bit % 2 else control._replace(read=scoreboard)
    assigned = sum(1 << bit for bit in own)
    waits = [0] * len(controls)

    def control_at(index: int, state: State) -> Control:
        need = needs[index] & assigned if is_fixed[index] else needs[index]
        state = after_waits(state, waits[index] | controls[index].wait)
        for bit in sorted(bits(need & state[-1]), key=lambda bit: -(bit % 2)):
            control = controls[pending.owner[bit]]
            its_own = control.write if bit % 2 or control.read is None else control.read
            covering = (s for s in range(SCOREBOARDS) if not state[s] >> bit & 1)
            scoreboard = next(covering, None) if its_own is None else its_own
            if state[-1] >> bit & 1 and scoreboard is not None:
                waits[index] |= 1 << scoreboard
                state = after_waits(state, 1 << scoreboard)
        return controls[index]._replace(wait=waits[index] | controls[index].wait)

    pending.solve(control_at)
    nops = {
        index: [Instruction(NOP, Control(wait=wait))]
        for index, wait in enumerate(waits)
        if wait
        and (is_fixed[index] or not target_for(kernel.arch).can_wait(program.instructions[index].operation))
    }
    return program.rebuilt(
        [
            each
            if is_fixed[i]
            else each._replace(control=controls[i]._replace(wait=waits[i] * (i not in nops)))
            for i, each in enumerate(program.instructions)
        ],
        nops,
    )
