"""A linked kernel as the arrays that the interpreter runs."""

from bisect import bisect_right

import numpy as np

from subptx.emulator.linking import Linked
from subptx.emulator.specials import SPECIALS, STAND_INS
from subptx.emulator.state import CODE_START, INSTRUCTION, MOST_ARGUMENTS, NONE
from subptx.errors import Error, Unsupported
from subptx.ir import RAW, ZERO, Address, File, Operation, SourceLine
from subptx.semantics.approximations import table_of
from subptx.semantics.commands import BARRIER_RESULT, CLOCK, LIVE, LOADED, Command, Do, Flag, Space
from subptx.semantics.control import INSTRUCTION_BYTES, command_of, depends_on_place
from subptx.semantics.direct import locations
from subptx.semantics.matrices import Product, product_of
from subptx.semantics.reading import ConstantWord, Input, Location, Reading, Special
from subptx.semantics.steps import Steps
from subptx.semantics.tensor_cores import PRODUCT
from subptx.target import target_for
from subptx.text.instructions import format_operation

_MACHINE_ROWS = (*LOADED, LIVE, BARRIER_RESULT, CLOCK)
_LATER_SCRATCH = 256
"""An atomic's words and a command's writes are computed while its arguments are still needed."""
_SHARED = (Space.SHARED, Space.CLUSTER, Space.GENERIC)
_LONGEST_POLL = 24
_RESERVED_SHARED = ConstantWord(0, 0x110)
"""Code that reads where the driver's part of shared memory is may use that part."""


class _LaunchSteps(Steps):
    """Constants at fixed places are known by now."""

    def __init__(self, linked: Linked) -> None:
        super().__init__(table_of)
        self._linked, self._parameters = linked, target_for(linked.cubin.arch).abi.parameter_base
        self.inputs: set[Input] = set()

    def input_row(self, what: Input) -> int:
        self.inputs.add(what)
        if isinstance(what, Special) and what.name not in SPECIALS and what not in _MACHINE_ROWS:
            raise Unsupported(what.name)
        if not isinstance(what, ConstantWord):
            return self.row_of(what)
        bank, offset, _ = what
        if not bank and offset < self._parameters and offset not in self._linked.driver_words:
            raise Unsupported(f"the driver's constant c[0x0][{offset:#x}]")
        return self.constant(int.from_bytes(self._linked.banks[bank][offset : offset + 4], "little"))


class Program:
    def __init__(self, linked: Linked) -> None:
        self.linked, self._target, self.steps = linked, target_for(linked.cubin.arch), _LaunchSteps(linked)
        self.commands: list[Command] = []
        self._products: list[Product] = []
        self._reserve_rows()
        known: dict[object, tuple[Command, tuple[object, ...]]] = {}
        records = []
        for pc, (operation, control, _) in enumerate(linked.code):
            key = pc if depends_on_place(operation) or pc in linked.unlinked else operation
            command, fields = known[key] = known.get(key) or self._translated(pc, operation)
            self.commands.append(command)
            scoreboards = (NONE if each is None else each for each in (control.write, control.read))
            records.append((*fields[:8], control.wait, *scoreboards, 0, *fields[8:]))
        self.code = np.array([*records, records[0]], INSTRUCTION)
        self.code["do"][-1] = Do.TRAP  # for a run past the end
        self._mark_polls()
        self._number_regions()
        self.step_array, self.tables = self.steps.array(), self.steps.tables()
        self.products = np.array(self._products, PRODUCT)
        self.uses_reserved_shared = _RESERVED_SHARED in self.steps.inputs

    def _reserve_rows(self) -> None:
        """Registers lie in order, since a matrix product is told only the first of each operand."""
        count = 0
        for operation in {each.operation for each in self.linked.code if each.operation.opcode != RAW}:
            try:
                accesses = self._target.effects(operation).accesses
            except Error:
                continue
            count = max(count, 0, *(x.number + x.width for x in accesses if x.file is File.R))
        registers: list[Input] = [Location(File.R, number) for number in range(max(count, 24))]
        for what in registers + list(_MACHINE_ROWS):
            self.steps.row_of(what)

    def _translated(self, pc: int, operation: Operation) -> tuple[Command, tuple[object, ...]]:
        try:
            return self._emit(pc, operation, self._command(pc, operation))
        except Error as error:
            return self._emit(pc, operation, Command(Do.UNSUPPORTED, inexact=str(error)))

    def _command(self, pc: int, operation: Operation) -> Command:
        if pc in self.linked.outside:
            return Command(Do.CALL_OUT)
        if pc in self.linked.unlinked:
            raise Unsupported("an address that only a linker can fill in")
        return command_of(operation, self._target.effects(operation), CODE_START + INSTRUCTION_BYTES * pc)

    def _emit(self, pc: int, operation: Operation, command: Command) -> tuple[Command, tuple[object, ...]]:
        steps, guard, product = self.steps, operation.guard if command.guarded else None, 0
        if guard and guard.number == ZERO:
            command, guard = Command(Do.COMPUTE) if guard.invert else command, None
        if command.do in (Do.MATRIX, Do.WGMMA):
            effects, product = self._target.effects(operation), len(self._products)
            for place in locations(effects, write=False):
                steps.row_of(place)
            self._products.append(product_of(Reading(operation, effects), steps))
        target = (command.target - CODE_START) // INSTRUCTION_BYTES if command.target else 0
        if not 0 <= target < len(self.linked.code):
            raise Unsupported("a jump out of the code")
        marks, steps.inputs, earlier = [len(steps.steps)], set(), steps.inputs
        arguments = steps.compute(list(command.arguments))
        marks.append(len(steps.steps))
        arguments += steps.compute(list(command.words), _LATER_SCRATCH)
        marks.append(len(steps.steps))
        steps.write(command.writes)
        if stand_ins := sorted(
            x.name for x in steps.inputs if isinstance(x, Special) and x.name in STAND_INS
        ):
            command = command._replace(inexact=f"it reads {stand_ins[0]}, which says where the block runs")
        earlier |= steps.inputs
        steps.inputs = earlier
        guard_fields = (
            (steps.row_of(Location(guard.file, guard.number)), guard.invert) if guard else (NONE, 0)
        )
        fields = command.do, *guard_fields, command.size, command.space, command.flags, target, product
        return command, (
            *fields,
            *marks,
            len(steps.steps),
            (arguments + [0] * MOST_ARGUMENTS)[:MOST_ARGUMENTS],
        )

    def _number_regions(self) -> None:
        """Collective regions with the same instructions get the same number, in place of a product's."""
        numbers: dict[tuple[Operation, ...], int] = {}
        for pc in np.flatnonzero(self.code["do"] == Do.COLLECTIVE).tolist():
            inside = range(pc + 1, self.code["target"][pc])
            region = tuple(
                self.linked.code[x].operation for x in inside if self.code["do"][x] != Do.ORDER_WARP
            )
            self.code["product"][pc] = numbers.setdefault(region, len(numbers))

    def _mark_polls(self) -> None:
        """A volatile load of shared memory looks like any other, but for the short loop that only repeats
        it."""
        code, operations = self.code, [each.operation for each in self.linked.code]
        polled: set[object] = set()
        for end in np.flatnonzero((code["do"] == Do.BRANCH) & (code["target"] < np.arange(len(code)))):
            body = range(code["target"][end], end)
            if (
                len(body) > _LONGEST_POLL
                or not np.isin(
                    code["do"][body], (Do.COMPUTE, Do.MEET, Do.LOAD, Do.BRANCH, Do.YIELD, Do.FENCE, Do.CLOCK)
                ).all()
            ):
                continue
            written = {place for pc in body for place, _ in self.commands[pc].writes}
            for pc in (each for each in body if code["do"][each] == Do.LOAD):
                address = operations[pc].operands[-1]
                if isinstance(address, Address) and written.isdisjoint(
                    (x.file, x.number) for x in address.terms
                ):
                    polled.add(address)
        for pc in (
            np.flatnonzero((code["do"] == Do.LOAD) & (code["space"] == Space.SHARED)).tolist()
            if polled
            else ()
        ):
            code["flags"][pc] |= Flag.STRONG * (operations[pc].operands[-1] in polled)

    @property
    def smallest_shared_access(self) -> int:
        code = self.code
        sizes = code["size"][(code["size"] > 0) & np.isin(code["space"], _SHARED)]
        return int(sizes.min(initial=4))

    @property
    def communicates(self) -> bool:
        """Whether its blocks may see each other's stores, so that they must share one memory."""
        code = self.code[np.isin(self.code["space"], (Space.GLOBAL, Space.GENERIC))]
        strong = (code["do"] == Do.ATOMIC) | (code["do"] == Do.LOAD) & (code["flags"] & Flag.STRONG > 0)
        return bool(strong.any()) or any(each.reduction for each in self.commands)

    def site(self, pc: int) -> tuple[int, str, SourceLine | None]:
        """An instruction's offset in its function, its text, and its source line."""
        linked = self.linked
        firsts = list(linked.functions)
        first = firsts[bisect_right(firsts, pc) - 1]
        kernel = linked.cubin.kernel(linked.functions[first])
        if pc - first >= len(instructions := kernel.instructions):
            return 0, linked.outside.get(pc, "the end of the code"), None
        return (
            INSTRUCTION_BYTES * (pc - first),
            format_operation(instructions[pc - first].operation),
            kernel.lines.get(pc - first),
        )

    def described(self, pc: int) -> str:
        offset, text, source = self.site(pc)
        return f"{offset:#06x} {text}" + (f" ({source.file}:{source.line})" if source else "")
