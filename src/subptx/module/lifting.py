"""From decoded instructions, which hold code addresses as numbers, to a body with labels."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property

from subptx.codec import codec_for
from subptx.codec.memo import Memo
from subptx.ir import (
    RAW,
    ZERO,
    File,
    Imm,
    Instruction,
    Item,
    Label,
    LabelRef,
    Operand,
    Operation,
    Reg,
    Relative,
)
from subptx.module.metadata import Metadata
from subptx.module.placement import label_at
from subptx.target import target_for
from subptx.target.abi import START
from subptx.target.code_addresses import (
    ABSOLUTE,
    CALL,
    CALLS,
    EXIT,
    INDIRECT,
    MOVE,
    POPS,
    READS_OWN_ADDRESS,
    REGISTER_JUMPS,
    RETURN,
    WITH_BASE,
)
from subptx.target.idioms import NOP, copied_register

WATCHED = WITH_BASE | POPS | ABSOLUTE | {EXIT, READS_OWN_ADDRESS, RAW}
"""Lifting must see every instruction that has one of these opcodes, or a Relative operand."""


class Lifting:
    """One text section's code, lifted. Its fields are those of Kernel.

    If `notable` lists, in order, at least the instructions that must be seen, others are decoded on demand.
    """

    def __init__(
        self,
        arch: str,
        words: Sequence[int],
        metadata: Metadata,
        subroutines: list[int],
        notable: Sequence[int] | None = None,
    ) -> None:
        self._codec = codec_for(arch)
        self._code: list[Instruction] | Memo[int, Instruction]
        if notable is None:
            self._code, notable = self._codec.decode_words(words), range(len(words))
        else:
            self._code = Memo(lambda index: self._codec.decode_words([words[index]], [index])[0], limit=None)
            self._code.update(
                zip(notable, self._codec.decode_words(map(words.__getitem__, notable), notable), strict=True)
            )
        self.edited: set[int] = set()  # the instructions in which a number has become a label
        self._words, self._metadata = words, metadata
        self._has_stack = target_for(arch).abi.call_stack
        self._subroutines = subroutines
        self._labels = {label_at(offset): offset for offset in metadata.places}
        self._watched: list[int] = []
        self.destinations: dict[int, tuple[str, ...]] = {}
        self.obstacles = list(metadata.obstacles)
        self.count = len(words)
        for index in notable:
            operation = self._code[index].operation
            if operation.opcode in WATCHED:
                self._watched.append(index)
            if Relative in map(type, operation.operands):
                self._set_operands(index, [self._lift(index, operand) for operand in operation.operands])
        for index in self._watched:
            self._follow(index, self._code[index].operation)
        if raw := self._having(RAW):
            more = f", nor could {len(raw) - 1:,} more" * (len(raw) > 1)
            self._refuse(raw[0], f"could not be decoded{more}")
        elif [self._codec.offset_of(index) for index in self._having(EXIT)] != metadata.marks.exits:
            self.obstacles.append("the list of its exits does not match the code")

    def instruction(self, index: int) -> Instruction:
        """One instruction, lifted."""
        return self._code[index]

    def _having(self, opcode: str) -> list[int]:
        return [index for index in self._watched if self._code[index].operation.opcode == opcode]

    def _refuse(self, index: int, reason: str) -> None:
        self.obstacles.append(f"the instruction at {self._codec.offset_of(index):#x} {reason}")

    def _set_operands(self, index: int, operands: list[Operand]) -> None:
        operation, control, tag = self._code[index]
        self.edited.add(index)
        self._code[index] = Instruction(
            Operation(*operation[:2], tuple(operands), *operation[3:]), control, tag
        )

    def _target(self, offset: int) -> LabelRef:
        self._labels[label_at(offset)] = offset
        return LabelRef(label_at(offset))

    def _lift(self, index: int, operand: Operand) -> Operand:
        if not isinstance(operand, Relative):
            return operand
        codec, operation = self._codec, self._code[index].operation
        offset = codec.end_of(index) + operand.distance
        based = operation.opcode in WITH_BASE and _register(operation) is not None
        inside = (
            0 <= codec.index_of(offset) <= self.count and codec.place_of(codec.index_of(offset)) == offset
        )
        recursive = operation.opcode in CALLS and not offset
        if inside and not based and not recursive:
            return self._target(offset)
        if offset:
            self._refuse(index, "holds an address that is not understood")
        self._labels[START] = 0
        return LabelRef(START, offset)

    def _follow(self, index: int, operation: Operation) -> None:
        """Find where control can go, and the addresses that the instruction needs from elsewhere."""
        offset, opcode = self._codec.offset_of(index), operation.opcode
        marks = self._metadata.marks
        relative = any(isinstance(operand, LabelRef) for operand in operation.operands)
        if offset in marks.calls and opcode in REGISTER_JUMPS:
            self._follow_stacked_call(index, relative)
        elif opcode in INDIRECT and (targets := marks.jumps.get(offset)):
            self._lead_to(index, targets)
            if self._has_stack and (opcode in POPS) != (len(targets) == 1):
                self._refuse(index, "has a list of targets that is not understood")
        elif opcode in INDIRECT | ABSOLUTE or (opcode == READS_OWN_ADDRESS and not relative):
            self._refuse(index, "works with addresses that the file does not list")
        elif opcode == CALL and not relative:
            self.destinations[index] = ()
        elif opcode == CALL:
            self._follow_call(index, operation)

    def _lead_to(self, index: int, offsets: tuple[int, ...]) -> None:
        if self._metadata.places.issuperset(offsets):  # else the metadata has its obstacle already
            self.destinations[index] = tuple(map(label_at, offsets))

    def _follow_stacked_call(self, index: int, relative: bool) -> None:
        """The PRET before it holds the return address. A BRX stays in the section, and a JMX leaves it."""
        callees = self._metadata.tables.callees if relative else ()
        if relative and not callees:
            self._refuse(index, "calls through a table that was not found")
        self._lead_to(index, callees)

    def _follow_call(self, index: int, call: Operation) -> None:
        callees = self._metadata.tables.callees
        if _register(call) is None:
            callees = tuple(self._labels[x.label] for x in call.operands if isinstance(x, LabelRef))
        else:
            self._lead_to(index, callees)
        if callees:
            self._lift_return_address(index, callees[0])
        else:
            self._refuse(index, "calls through a table that was not found")

    def _lift_return_address(self, call: int, callee: int) -> None:
        """No relocation marks it: it is the MOV of the address behind the call, a little before the call."""
        addresses = self._addresses_behind(call)
        if self._metadata.relocated and not self._metadata.places.isdisjoint(addresses):
            return
        loads = self._loading(addresses, self._leading_up_to(call))
        returns = callee in self._subroutines  # ptxas also leaves long loops by a CALL that never returns
        returns = returns or (bool(loads) and self._has_unnamed_subroutines)
        if returns:  # a subroutine with one caller may load the address itself
            loads |= self._loading(addresses, self._subroutine_at(callee))
        if len(loads) > 1 or not returns:
            link = self._link_register(callee)
            loads = {
                at: address for at, address in loads.items() if _register(self._code[at].operation) == link
            }
        if len(loads) != 1 and (returns or loads):
            self._refuse(call, "is a call whose return address was not found")
            return
        for index, address in loads.items():
            register, _, *rest = self._code[index].operation.operands
            self._set_operands(index, [register, self._target(address), *rest])

    @cached_property
    def _has_unnamed_subroutines(self) -> bool:
        """A kernel that was built from nothing has no symbols for them."""
        inner = ("REL" in self._code[index].operation.modifiers for index in self._having(RETURN))
        return not self._subroutines and any(inner)

    def _loading(self, addresses: set[int], indices: range) -> dict[int, int]:
        """The MOVs of these addresses among some instructions."""
        moves = (index for index in indices if self._codec.may_be(self._words[index], MOVE))
        moved = {index: _moved_number(self._code[index].operation) for index in moves}
        return {
            index: number for index, number in moved.items() if number is not None and number in addresses
        }

    def _subroutine_at(self, entry: int) -> range:
        """The instructions from `entry` up to the next subroutine."""
        ends = (self._codec.index_of(start) for start in self._subroutines if start > entry)
        return range(self._codec.index_of(entry), min(ends, default=self.count))

    def _addresses_behind(self, index: int) -> set[int]:
        """That of the next instruction, and those that only NOPs lie before."""
        end = index + 1
        while end < self.count and self._code[end].operation.opcode == NOP.opcode:
            end += 1
        return {self._codec.offset_of(at) for at in range(index + 1, end + 1)}

    def _leading_up_to(self, index: int) -> range:
        """The instructions since the last call, return or exit that is sure to be taken."""
        row = bisect_right(self._watched, index) - 2
        while row >= 0 and self._code[self._watched[row]].operation.guard:
            row -= 1
        return range(self._watched[row] + 1 if row >= 0 else 0, index)

    def _link_register(self, entry: int) -> Reg | None:
        """The register in which the code from `entry` on gets its return address, if it returns.

        It may copy that to another before it returns, so copies are followed back from the return.
        """
        own = self._subroutine_at(entry)
        end = next((at for at in self._having(RETURN) if at in own), None)
        if end is None:
            return None
        link = _register(self._code[end].operation)
        for index in reversed(range(own.start, end)):
            operation = self._code[index].operation
            if operation.operands[:1] == (link,):
                if not (source := copied_register(operation)):
                    break
                link = source
        return link

    def pinned(self) -> Iterator[int]:
        """The instructions that are relocated or marked with a register, and those registers' writers."""
        yield from map(self._codec.index_of, self._metadata.relocated)
        for offset, number in self._metadata.marks.registers:
            index = self._codec.index_of(offset)
            if index >= self.count:
                continue
            yield index
            named = Reg(File.R, number)
            earlier = range(index - 1, -1, -1) if number != ZERO else ()
            yield next((at for at in earlier if named in self._code[at].operation.operands[:2]), index)

    def labels(self) -> list[tuple[int, str]]:
        """In order, each label's name behind the index of the instruction that it stands before."""
        ordered = sorted(self._labels.items(), key=lambda label: (label[1], label[0] != START))
        return [(min(self._codec.index_of(offset), self.count), name) for name, offset in ordered]

    def body(self) -> tuple[Item, ...]:
        """The instructions and labels."""
        body: list[Item] = []
        start, instruction = 0, self._code.__getitem__
        for index, name in self.labels():
            body += [*map(instruction, range(start, index)), Label(name)]
            start = index
        return (*body, *map(instruction, range(start, self.count)))


def _register(operation: Operation) -> Reg | None:
    registers = (operand for operand in operation.operands if isinstance(operand, Reg))
    return next((register for register in registers if register.file in (File.R, File.UR)), None)


def _moved_number(operation: Operation) -> int | None:
    source = operation.operands[1] if operation.opcode == MOVE else None
    return source.value if isinstance(source, Imm) else None
