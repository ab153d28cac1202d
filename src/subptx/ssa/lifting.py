"""From a kernel's registers to values."""

from collections.abc import Iterable, Iterator

from subptx.analysis.cfg import Program
from subptx.analysis.collectives import collective_regions
from subptx.analysis.dominators import Dominators
from subptx.analysis.liveness import Liveness, Uses
from subptx.analysis.pending import bits
from subptx.analysis.webs import span
from subptx.ir import GUARD, IMPLICIT, ZERO, Access, Action, File, LabelRef
from subptx.semantics.reading import Location
from subptx.ssa.code import Code, Phi, Statement, Value
from subptx.symbolic.patterns import Match, is_always, match
from subptx.target.abi import STACK_POINTER

ALLOCATED = (File.R, File.P)
"""The files whose registers are chosen anew."""


def lift(program: Program, patched: frozenset[int] = frozenset()) -> Code:
    """`patched` has the tags of the instructions that the loader changes."""
    return _Lifting(program, patched).code


def _places(accesses: Iterable[Access]) -> set[Location]:
    return {Location(access.file, number) for access in accesses for number in span(access)}


def _fixed_accesses(program: Program, frozen: set[int]) -> Iterator[Access]:
    """Those that the text does not name, that metadata names, or whose register is in use for longer than its
    instruction shows. Debuggers and sanitizers use the stack pointer even where the kernel does not."""
    yield Access(*STACK_POINTER[:2], 1, False, IMPLICIT)
    for index, effects in enumerate(program.effects):
        fields = [(access.operand, access.part) for access in effects.accesses if access.file is File.R]
        whole = effects.traits.action is Action.WGMMA or effects.merges or len(set(fields)) < len(fields)
        whole |= program.instructions[index].tag in program.kernel.pinned
        whole |= any(access.operand == IMPLICIT and access.file is File.R for access in effects.accesses)
        for access in effects.accesses:
            if index in frozen or access.operand == IMPLICIT or (whole and access.operand != GUARD):
                yield access


def _fixed_places(program: Program, frozen: set[int]) -> frozenset[Location]:
    """A vector is fixed as a whole, or not at all."""
    fixed = _places(_fixed_accesses(program, frozen))
    vectors = [
        _places([x]) for x in {x for effects in program.effects for x in effects.accesses if x.width > 1}
    ]
    while more := [vector for vector in vectors if vector & fixed and vector - fixed]:
        fixed.update(*more)
    return frozenset(place for place in fixed if place.file in ALLOCATED)


def _all_places(program: Program) -> tuple[Location, ...]:
    """Those that it uses, and those that it could be given."""
    machine = program.target.machine
    places = _places(access for effects in program.effects for access in effects.accesses)
    places |= {Location(File.R, x) for x in range(program.kernel.registers - machine.reserved_registers)}
    places |= {Location(File.P, x) for x in range(machine.files[File.P])}
    return tuple(sorted(place for place in places if place.number != ZERO))


class _Lifting:
    def __init__(self, program: Program, patched: frozenset[int]) -> None:
        self._program, self._patched = program, patched
        self._frozen = {index for region in collective_regions(program) for index in region}
        self.code = code = Code(program, Dominators(program), _fixed_places(program, self._frozen))
        self._bits: dict[Location, int] = {}
        self._matches = [match(program.kernel.arch, each.operation) for each in program.instructions]
        self._departures = program.leaves | {program.blocks[x].end - 1 for x in program.predecessors[0]}
        self._pinned = _all_places(program) if self._departures else ()
        for index in self._departures:
            pattern, reads, writes = self._matches[index]
            self._matches[index] = Match(pattern, reads + self._pinned, writes + self._pinned)
        live = Liveness(program, list(map(self._uses, range(len(program.instructions))))).live_in
        places = list(self._bits)
        exits: dict[int, dict[Location, Value]] = {}
        for block in code.dominators.order:
            before, code.phis[block] = code.predecessors[block], []
            if len(before) == 1:
                values = dict(exits[before[0]])
            else:
                values = {places[bit]: self._value(places[bit], block or -1) for bit in bits(live[block])}
                if block:
                    code.phis[block] = [Phi(value, []) for value in values.values()]
                else:
                    code.entry = list(values.values())
            code.statements[block] = [
                self._statement(x, block, values) for x in range(*program.blocks[block])
            ]
            exits[block] = values
        for block, phis in code.phis.items():
            for phi in phis:
                assert phi.result.home is not None
                place = Location(phi.result.file, phi.result.home)
                phi.sources = [exits[before][place] for before in code.predecessors[block]]
        code.resolve()

    def _guard(self, index: int) -> Location | None:
        guard = self._program.instructions[index].operation.guard
        return Location(guard.file, guard.number) if guard and not is_always(guard) else None

    def _uses(self, index: int) -> Uses:
        def mask(places: Iterable[Location]) -> int:
            return sum({1 << self._bits.setdefault(place, len(self._bits)) for place in places})

        (_, reads, writes), guard = self._matches[index], self._guard(index)
        return Uses(mask((*reads, guard, *writes) if guard else reads), mask(writes), mask(writes))

    def _value(self, place: Location, block: int) -> Value:
        fixed = place.file not in ALLOCATED or place.number == ZERO or place in self.code.fixed
        return Value(place.file, place.number, block, fixed)

    def _statement(self, index: int, block: int, values: dict[Location, Value]) -> Statement:
        (pattern, reads, writes), guard = self._matches[index], self._guard(index)
        operation, control, tag = self._program.instructions[index]
        departs = index in self._departures
        opaque = bool(control.other) or tag in self._patched or departs
        results = [self._value(place, block) for place in writes]
        statement = Statement(
            pattern,
            [values[place] for place in reads],
            results,
            guard and values[guard],
            bool(guard and operation.guard and operation.guard.invert),
            [values[place] if guard and not departs else None for place in writes],
            control,
            tag,
            held=index in self._frozen
            or tag in self._program.kernel.pinned
            or opaque
            or not results
            or any(result.fixed for result in results)
            or any(isinstance(operand, LabelRef) for operand in operation.operands),
            opaque=opaque,
            pinned=self._pinned if departs else (),
        )
        for place, result in zip(writes, results, strict=True):
            values[place], result.statement = result, statement
        return statement
