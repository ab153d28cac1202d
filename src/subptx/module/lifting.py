"""From decoded instructions, which hold code addresses as numbers, to a body with labels."""

from bisect import bisect_right
from collections.abc import Iterator

from subptx.codec import codec_for
from subptx.ir import (
    RAW,
    ZERO,
    File,
    Imm,
    Instruction,
    Item,
    Label,
    Operand,
    Operation,
    Reg,
    Relative,
    Target,
)
from subptx.module.metadata import Metadata
from subptx.module.placement import label_at
from subptx.target.abi import START

_WITH_BASE = frozenset({"BRX", "BRXU", "CALL", "RET"})
"""Opcodes that add a register to their address, which is then the section's start."""
INDIRECT = frozenset({"BRX", "BRXU"})
_ABSOLUTE = frozenset({"JMP", "JMX", "JMXU"})
_WATCHED = _WITH_BASE | _ABSOLUTE | {"EXIT", "LEPC", RAW}


class Lifting:
    """One text section's code, lifted. Its fields are those of Kernel."""

    def __init__(self, arch: str, data: bytes, metadata: Metadata, subroutines: list[int]) -> None:
        self._codec = codec_for(arch)
        self._code = self._codec.decode(data)
        self._metadata = metadata
        self._subroutines = subroutines
        self._labels = {self._codec.index_of(offset) for offset in metadata.places}
        self._uses_start = False
        self._watched: list[int] = []
        self.destinations: dict[int, tuple[str, ...]] = {}
        self.obstacles = list(metadata.obstacles)
        self.count = len(self._code)
        for index, (operation, _, _) in enumerate(self._code):
            if operation.opcode in _WATCHED:
                self._watched.append(index)
            if Relative in map(type, operation.operands):
                self._set_operands(index, [self._lift(index, operand) for operand in operation.operands])
        for index in self._watched:
            self._follow(index, self._code[index].operation)
        if [self._codec.offset_of(index) for index in self._having("EXIT")] != metadata.marks.exits:
            self.obstacles.append("the list of its exits does not match the code")
        self.pinned = frozenset(self._pinned())
        self.body = self._body()

    def _having(self, opcode: str) -> list[int]:
        return [index for index in self._watched if self._code[index].operation.opcode == opcode]

    def _refuse(self, index: int, reason: str) -> None:
        self.obstacles.append(f"the instruction at {self._codec.offset_of(index):#x} {reason}")

    def _set_operands(self, index: int, operands: list[Operand]) -> None:
        operation, control, tag = self._code[index]
        self._code[index] = Instruction(operation._replace(operands=tuple(operands)), control, tag)

    def _label(self, offset: int) -> str | None:
        index = self._codec.index_of(offset)
        if not 0 <= index <= self.count or self._codec.offset_of(index) != offset:
            return None
        self._labels.add(index)
        return label_at(offset)

    def _lift(self, index: int, operand: Operand) -> Operand:
        if not isinstance(operand, Relative):
            return operand
        offset = self._codec.offset_of(index + 1) + operand.distance
        operation = self._code[index].operation
        based = operation.opcode in _WITH_BASE and _register(operation) is not None
        if not based and (label := self._label(offset)):
            return Target(label)
        if offset:
            self._refuse(index, "holds an address that is not understood")
        self._uses_start = True
        return Target(START, offset)

    def _follow(self, index: int, operation: Operation) -> None:
        """Find where control can go, and the addresses that the instruction needs from elsewhere."""
        offset, opcode = self._codec.offset_of(index), operation.opcode
        relative = any(isinstance(operand, Target) for operand in operation.operands)
        if opcode == RAW:
            self._refuse(index, "could not be decoded")
        elif opcode in INDIRECT and offset in self._metadata.marks.jumps:
            self.destinations[index] = tuple(map(label_at, self._metadata.marks.jumps[offset]))
        elif opcode in INDIRECT | _ABSOLUTE or (opcode == "LEPC" and not relative):
            self._refuse(index, "works with addresses that the file does not list")
        elif opcode == "CALL" and not relative:
            self.destinations[index] = ()
        elif opcode == "CALL":
            self._follow_call(index, operation)

    def _follow_call(self, index: int, call: Operation) -> None:
        indirect = _register(call) is not None
        if indirect:
            self.destinations[index] = tuple(map(label_at, self._metadata.tables.callees))
            if not self._metadata.tables.callees:
                self._refuse(index, "calls through a table that was not found")
        address = self._codec.offset_of(index + 1)
        if address in self._metadata.places and self._metadata.relocated:
            return  # relocations give the return address
        callee = next(operand for operand in call.operands if isinstance(operand, Target))
        entry = self._metadata.tables.callees[:1] if indirect else _offsets(callee)
        loads = [before for before in self._leading_up_to(index) if _loads(self._code[before], address)]
        known = indirect or any(offset in self._subroutines for offset in entry)
        if len(loads) > 1 or not known:
            link = self._link_register(entry[0]) if entry else None
            loads = [load for load in loads if self._code[load].operation.operands[0] == link]
        if len(loads) == 1 and (label := self._label(address)):
            target, _, *rest = self._code[loads[0]].operation.operands
            self._set_operands(loads[0], [target, Target(label), *rest])
        elif known or loads:  # else a plain jump: ptxas leaves long loops by a CALL that never returns
            self._refuse(index, "is a call whose return address was not found")

    def _leading_up_to(self, index: int) -> range:
        """The instructions since the last call, return or exit that is sure to be taken."""
        row = bisect_right(self._watched, index) - 2
        while row >= 0 and self._code[self._watched[row]].operation.guard:
            row -= 1
        return range(self._watched[row] + 1 if row >= 0 else 0, index)

    def _link_register(self, entry: int) -> Reg | None:
        """The register through which the code from `entry` on returns, if it does within its function."""
        end = min((start for start in self._subroutines if start > entry), default=None)
        for index in self._having("RET"):
            if (offset := self._codec.offset_of(index)) >= entry:
                return _register(self._code[index].operation) if end is None or offset < end else None
        return None

    def _pinned(self) -> Iterator[int]:
        """Those that are relocated or marked with a register, and those that write the registers named."""
        yield from map(self._codec.index_of, self._metadata.relocated)
        for offset, number in self._metadata.marks.registers:
            index = self._codec.index_of(offset)
            if index >= self.count:
                continue
            yield index
            named = Reg(File.R, number)
            earlier = range(index - 1, -1, -1) if number != ZERO else ()
            yield next((at for at in earlier if named in self._code[at].operation.operands[:2]), index)

    def _body(self) -> tuple[Item, ...]:
        body: list[Item] = [Label(START)] if self._uses_start else []
        start = 0
        for index in sorted(self._labels):
            body += [*self._code[start:index], Label(label_at(self._codec.offset_of(index)))]
            start = index
        return (*body, *self._code[start:])


def _register(operation: Operation) -> Reg | None:
    registers = (operand for operand in operation.operands if isinstance(operand, Reg))
    return next((register for register in registers if register.file in (File.R, File.UR)), None)


def _offsets(target: Target) -> tuple[int, ...]:
    return () if target.label == START else (int(target.label.rpartition("_")[2], 16),)


def _loads(instruction: Instruction, address: int) -> bool:
    return instruction.operation.opcode == "MOV" and instruction.operation.operands[1:2] == (Imm(address),)
