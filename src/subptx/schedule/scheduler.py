"""The scheduler: the order of instructions, which sources trade places, and a bank for each value.

This file turns a program's regions into flat tables for annealing.py, and its result back into a kernel.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from subptx.analysis.cfg import Program
from subptx.analysis.dependences import Region, build_dependences
from subptx.analysis.pending import Pending
from subptx.analysis.webs import Webs, span
from subptx.ir import Control, Effects, File, Flow, Instruction, Kernel, Kind, NumberType, Operation
from subptx.model.banks import SLOTS, VALUES
from subptx.model.estimate import collision_cost, exposed_share, result_of
from subptx.model.speed import Speed
from subptx.schedule import annealing_tables as columns
from subptx.schedule.annealing_tables import CYCLE, Annealing, Ints, Schedule
from subptx.schedule.list_scheduling import list_schedule
from subptx.schedule.stalls import with_stall
from subptx.schedule.weak_edges import START, weak_edges_of

_SYMMETRIC = {"FMZ", "FTZ", "RM", "RP", "RZ", "SAT"}
"""The modifiers that treat both sources alike. This is a second opinion on `Traits.commutative`."""


class BankHint(NamedTuple):
    """The value that the instruction with this tag reads or writes here is better off in this bank."""

    tag: int
    number: int
    write: bool
    bank: int
    worth: int


class Effort(NamedTuple):
    """How hard to search."""

    moves: int
    temperature: float  # to start from, in cycles
    seed: int = 0


def _flat(lists: Sequence[Sequence[object]], *row: int) -> tuple[Ints, Ints]:
    starts = np.cumsum([0, *map(len, lists)], dtype=np.int64)
    return starts, np.array([each for members in lists for each in members], np.int64).reshape(-1, *row)


def _exchange_slot(operation: Operation, effects: Effects) -> int:
    """The slot whose register may trade places with the one in slot 0, or 0 if none may."""
    commutes = effects.traits.commutative and effects.traits.type is NumberType.F32
    if not commutes or operation.hidden or not _SYMMETRIC.issuperset(operation.modifiers):
        return 0
    slots = {access.operand: access.slot for access in effects.accesses if access.file is File.R}
    return slots[2] if slots.get(1) == 0 and 2 in slots else 0


def _exchanged(operation: Operation) -> Operation:
    result, first, second, *rest = operation.operands
    return operation._replace(operands=(result, second, first, *rest))


class Scheduler:
    """Reorders some regions of a program, within the dependences of the registers that it has now."""

    def __init__(
        self, webs: Webs, regions: Sequence[Region], speed: Speed, warps: int, keep_scoreboards: bool = True
    ) -> None:
        self.webs, self.regions, self._warps = webs, regions, warps
        self.pending = pending = Pending(webs.program)
        self.program: Program = webs.program
        self._speed = speed
        self._idle_cost = max(1, round(CYCLE * exposed_share(warps)))
        self._pipes = {unit: 1 + n for n, unit in enumerate(self._speed.intervals)}
        self._rows: list[list[int]] = []
        self._edges: list[list[tuple[int, int]]] = []
        self._weak_edges: list[list[tuple[int, ...]]] = []
        self._firsts: list[int] = []
        states = pending.solve()
        lightest = min(self.program.weight(region.block) for region in regions)
        for region in regions:
            build_dependences(region, pending, states, keep_scoreboards)
            self._add(region, self.program.weight(region.block) // lightest)
            self._add_weak_edges(region, self._firsts[-1])

    def _add(self, region: Region, weight: int) -> None:
        first, count = len(self._rows), len(region.steps)
        fenced = self.program.effects[region.end - 1].traits.kind is Kind.FENCE
        self._firsts.append(first)
        self._edges += [[] for _ in range(count)]
        self._weak_edges += [[] for _ in range(count)]
        for (earlier, later), cycles in region.edges.items():
            self._edges[first + later].append((first + earlier, cycles))
        values: dict[int, int] = {}  # by register
        made, collision = 0, round(CYCLE * collision_cost(self.program, region.start, region.end))
        for index, scoreboard in region.steps:
            row = [0] * columns.COLUMNS
            row[columns.FIRST], row[columns.LAST] = first, first + count - 1 - fenced
            row[columns.IDLE_COST], row[columns.WEIGHT] = self._idle_cost, weight
            self._rows.append(row)
            if scoreboard is not None:
                continue
            effects = self.program.effects[index]
            row[columns.SORT] = columns.LATE if effects.traits.variable else columns.FIXED
            row[columns.PIPE] = min(self._pipes.get(effects.traits.unit, 0), columns.PIPES - 1)
            row[columns.INTERVAL] = min(self._speed.intervals.get(effects.traits.unit, 1), 8)
            result = result_of(effects)
            row[columns.RESULT] = self.webs.written[index][result.number] if result else -1
            row[columns.COLLISION] = collision
            row[columns.EXCHANGE] = _exchange_slot(self.program.instructions[index].operation, effects)
            for access in self.webs.accesses[index]:
                if not access.write and 0 <= access.slot < SLOTS:
                    made += access.number not in values
                    row[columns.VALUE + access.slot] = values.setdefault(access.number, made % VALUES + 1)
                    row[columns.WEB + access.slot] = (
                        self.webs.read[index][access.number] if access.width == 1 else -1
                    )
            for number in (n for access in self.webs.accesses[index] if access.write for n in span(access)):
                values.pop(number, None)

    def _add_weak_edges(self, region: Region, first: int) -> None:
        for early, late, positions, share in weak_edges_of(region, self.pending, self._speed, self._warps):
            ends = [early if early == START else first + early, first + late]
            for step in set(ends) - {START}:
                self._weak_edges[step].append((*ends, positions, round(self._idle_cost * share)))

    def list_order(self) -> list[int]:
        """The order of a list scheduler, as another start for the search than the order that the code has."""
        return [
            first + step
            for region, first in zip(self.regions, self._firsts, strict=True)
            for step in list_schedule(
                self.program, region, weak_edges_of(region, self.pending, self._speed, self._warps)
            )
        ]

    def run(
        self, effort: Effort, movable: Iterable[Sequence[int]] = (), start: Sequence[int] = ()
    ) -> tuple[Kernel, list[BankHint]]:
        """The reordered kernel, with the least stalls, and the banks that it was ordered for.

        `movable` has the groups of webs that the allocator could move to the other bank together.
        """
        from subptx.schedule.annealing import anneal  # this loads numba, which most kernels never need

        steps = np.array(self._rows, np.int64)
        users: dict[int, set[int]] = defaultdict(set)
        for step, row in enumerate(self._rows):
            for slot in range(SLOTS):
                if row[columns.VALUE + slot]:
                    users[row[columns.WEB + slot]].add(step)
            if row[columns.SORT] == columns.FIXED:
                users[row[columns.RESULT]].add(step)
        nodes = [node for node in movable if any(web in users for web in node)]
        uses = [
            sorted(
                {step for web in node for step in users.get(web, ())},
                key=lambda s: (-steps[s, columns.WEIGHT], s),
            )
            for node in nodes
        ]
        search = Annealing(
            steps, *_flat(self._edges, 2), *_flat(self._weak_edges, 4), *_flat(nodes), *_flat(uses)
        )
        count = len(steps)
        order = np.array(start or range(count), np.int64)
        banks = np.array([*self.webs.numbers, 0], np.int64) % 2
        schedule = Schedule(
            order,
            np.argsort(order),
            np.zeros(count, np.int64),
            banks,
            np.zeros(len(nodes), np.int64),
        )
        worths = anneal(search, schedule, *effort)
        indices = [step.instruction for region in self.regions for step in region.steps]
        hints = []
        for node, worth in zip(nodes, worths.tolist(), strict=True):
            web = next(web for web in node if web in users)
            index = indices[min(users[web])]
            tag, write = self.program.instructions[index].tag, web in self.webs.written[index].values()
            hints.append(BankHint(tag, self.webs.numbers[web], write, int(banks[web]), worth))
        return self._apply(schedule), hints

    def _apply(self, schedule: Schedule) -> Kernel:
        program, timing = self.program, self.program.target.timing
        instructions = list(program.instructions)
        for region, first in zip(self.regions, self._firsts, strict=True):
            placed: list[Instruction] = []
            wait = 0
            branches = program.effects[region.end - 1].traits.flow is Flow.BRANCH
            closes_loop = branches and any(
                after <= region.block for after in program.successors[region.block]
            )
            for step in schedule.order[first : first + len(region.steps)].tolist():
                index, scoreboard = region.steps[step - first]
                if scoreboard is not None:
                    wait |= 1 << scoreboard
                    continue
                operation, control, tag = program.instructions[index]
                if program.effects[index].traits.kind is not Kind.FENCE and not control.other:
                    blank = Control(write=control.write, read=control.read)
                    control = with_stall(blank, timing.min_stall(program.effects[index]))
                elif closes_loop and index == region.end - 1 and not control.other:
                    # A loop that never yields can lose 6%, and a yield at its branch costs nothing.
                    control = control._replace(yields=True)
                operation = _exchanged(operation) if schedule.exchanged[step] else operation
                placed.append(Instruction(operation, control._replace(wait=wait), tag))
                wait = 0
            instructions[region.start : region.end] = placed
        return program.rebuilt(instructions)
