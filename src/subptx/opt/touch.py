"""The pass that starts a load one trip early, across stores and, for read-only memory, across barriers.

The early load is a *touch*: it keeps no result, and only brings the line into the L1 cache, where the real
load then finds it. So it needs no register while it waits, and it does not matter what the stores between
the two overwrite. Unlike a prefetch it can fault, so it is made only by threads that will make the real load.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress

from subptx import policy
from subptx.errors import Unsupported
from subptx.ir import (
    ZERO,
    Action,
    File,
    Flow,
    Kind,
    Operation,
    Reg,
    Space,
    Traits,
    registers_of,
    with_registers,
)
from subptx.opt.writing import Condition, Writer
from subptx.ssa.code import Code, Statement, Value
from subptx.symbolic.addresses import global_address

_OWN = {File.UR: File.R, File.UP: File.P}
_LEARN_NOTHING = (Action.JUMP, Action.STORE, Action.REDUCTION, Action.READ_SPECIAL)
_COPIES = {File.UR: "MOV R0, UR0", File.UP: "PLOP3.LUT P0, PT, PT, PT, UP0, 0x80, 0x0"}


def add_touches(code: Code, tags: Collection[int]) -> bool:
    """For the loads with these tags that are in an innermost loop. Returns whether any has got a touch."""
    program, changed = code.program, False
    for head, blocks in program.loops_by_head.items():
        latches = [block for block in code.predecessors[head] if block in blocks]
        is_innermost = len({program.nests[block] for block in blocks}) == 1
        is_short = sum(len(code.statements[block]) for block in blocks) <= policy.LONGEST_LOOP_AHEAD
        if is_innermost and is_short and len(latches) == 1 and code.preheader(head) is not None:
            loop = _Loop(code, head, latches[0])
            for block, load in [(at, x) for at, x in code.walk() if at in blocks and x.tag in tags]:
                with suppress(Unsupported):
                    loop.touch(block, load)
                    changed = True
    return changed


def _for_each_thread(operation: Operation) -> Operation:
    """Uniform registers stay as the compiler has them, so a copy of an operation uses a thread's own."""
    operands = (
        with_registers(each, [x._replace(file=_OWN.get(x.file, x.file)) for x in registers_of(each)])
        for each in operation.operands
    )
    return operation._replace(opcode=operation.opcode.removeprefix("U"), operands=tuple(operands))


class _Loop:
    """What its values are in this trip, which is number 0, and in the next. Copies compute them."""

    def __init__(self, code: Code, head: int, latch: int) -> None:
        self._code, self._head, self._latch = code, head, latch
        self._blocks, self._dominates = code.program.loops_by_head[head], code.dominators.dominates
        back = code.predecessors[head].index(latch)
        self._following = {phi.result: phi.sources[back] for phi in code.phis[head]}
        self._known: dict[tuple[Value, int], Value] = {}
        self._writer, self._earlier = Writer(code, head), set[Statement]()
        self._places = {each: place for place, (_, each) in enumerate(code.walk())}
        self._copies: dict[
            Statement, tuple[int, int]
        ] = {}  # for one touch, with their originals' trips and places
        self._traits = {each.pattern.effects.traits for at in self._blocks for each in code.statements[at]}

    def touch(self, block: int, load: Statement) -> None:
        """Put one after a load. Raises Unsupported if its address or its guard cannot be computed ahead."""
        operation, effects = load.pattern.example(), load.pattern.effects
        address, traits, statements = (
            global_address(operation, effects),
            effects.traits,
            self._code.statements,
        )
        is_free = all(_can_cross(each, traits.read_only) for each in self._traits)
        if not address or load.held or traits.strong or traits.last_use or not is_free:
            raise Unsupported("the load must stay where it is")
        self._writer, self._copies, known = Writer(self._code, block), {}, dict(self._known)
        self._earlier = set(statements[block][: statements[block].index(load)])
        try:
            sources, pair = list(load.sources), slice(address.low, address.low + 2)
            sources[pair] = (self._value(each, 1) for each in sources[pair])
            conditions = [(self._value(x, trip), inverted) for x, inverted, trip in self._needs(block, load)]
            copies = sorted(self._writer.taken(), key=self._copies.__getitem__)  # so that no carry lives long
            guard = self._writer.all_of(conditions)
            discarding = operation._replace(operands=(Reg(File.R, ZERO), *operation.operands[1:]))
            touch = self._writer.add(discarding, *sources)
        except Unsupported:
            self._known = known
            raise
        (touch.guard, touch.inverted), place = guard, statements[block].index(load) + 1
        statements[block][place:place] = [*copies, *self._writer.taken()]

    def _needs(self, block: int, load: Statement) -> Iterator[tuple[Value, bool, int]]:
        """The conditions, each with its trip, under which a thread goes from a load to the same one again."""
        program, at = self._code.program, block
        if load.guard:
            yield load.guard, load.inverted, 1
        while not self._dominates(at, self._latch):
            if len(self._code.predecessors[at]) != 1:
                raise Unsupported("the load's block is reached in several ways")
            (at,), after = self._code.predecessors[at], at
            yield from ((*each, 1) for each in self._condition(at, after))
        for each in sorted(self._blocks):
            inside = [x for x in program.successors[each] if x in self._blocks]
            last = self._code.statements[each][-1].pattern.effects.traits
            if len(inside) < len(program.successors[each]) or last.flow is Flow.EXIT:
                if len(inside) != 1 or not self._dominates(each, self._latch):
                    raise Unsupported("the loop is left from a block that not every trip runs")
                trip = int(each != block and self._dominates(each, block))
                yield from ((*x, trip) for x in self._condition(each, inside[0]))

    def _condition(self, block: int, successor: int) -> Iterator[Condition]:
        last = self._code.statements[block][-1]
        traits = last.pattern.effects.traits
        if traits.flow is not Flow.NEXT:
            if last.sources or traits.tests_convergence or traits.flow not in (Flow.BRANCH, Flow.EXIT):
                raise Unsupported("more than its guard decides a branch")
            if last.guard:
                yield last.guard, last.inverted == (successor != block + 1)

    def _value(self, value: Value, trip: int) -> Value:
        """In a thread's own register, at the place of the touch."""
        is_carried, maker = value in self._following, value.statement
        if is_carried and trip:
            return self._value(self._following[value], trip - 1)
        if is_carried or value.block not in self._blocks:
            return self._from_start(value) if value.fixed else value
        if not (trip or value.fixed) and self._is_there(value):
            return value
        if (known := self._known.get((value, trip))) and self._dominates(known.block, self._writer.block):
            return known
        if not maker or maker.opaque or not _can_copy(maker):
            raise Unsupported("it is not plain arithmetic on the loop's counters")
        sources = [self._value(each, trip) for each in maker.sources]
        if len(self._copies) > policy.MOST_COPIED_AHEAD:
            raise Unsupported("it takes too many instructions")
        guard = maker.guard and self._value(maker.guard, trip)
        olds = [each and self._value(each, trip) for each in maker.olds]
        copy = self._writer.add(_for_each_thread(maker.pattern.example()), *sources)
        copy.guard, copy.inverted, copy.olds = guard, maker.inverted, olds
        self._copies[copy] = trip, self._places[maker]
        self._known |= {(old, trip): new for old, new in zip(maker.results, copy.results, strict=True)}
        return self._known[value, trip]

    def _is_there(self, value: Value) -> bool:
        if value.block == self._writer.block:
            return not value.statement or value.statement in self._earlier
        return self._dominates(value.block, self._writer.block)

    def _from_start(self, value: Value) -> Value:
        """A uniform register is read at the top of the loop, before anything overwrites it."""
        if value.file not in _COPIES:
            raise Unsupported("its register is fixed")
        if (value, 0) not in self._known:
            writer = Writer(self._code, self._head)
            self._known[value, 0] = writer.value(_COPIES[value.file], value)
            self._code.statements[self._head][:0] = writer.taken()
        return self._known[value, 0]


def _can_copy(statement: Statement) -> bool:
    pattern = statement.pattern
    return pattern.results is not None or (pattern.effects.speculatable and bool(statement.results))


def _can_cross(traits: Traits, read_only: bool) -> bool:
    """A thread that learns of another's store must see it in its later loads, unless those are read-only."""
    if (
        traits.kind is Kind.PURE
        or traits.action in _LEARN_NOTHING
        or (traits.groups_lanes and not traits.collective)
    ):
        return True
    if read_only:
        return traits.action in (Action.BARRIER, Action.SHUFFLE, Action.VOTE) or traits.accesses(*Space)
    return traits.loads(Space.GLOBAL, Space.LOCAL, Space.CONSTANT) and not traits.strong
