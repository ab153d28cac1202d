"""Where a kernel's instructions and labels lie now, against where they lay in the file."""

from bisect import bisect_left
from collections import defaultdict
from functools import cached_property

from subptx.codec import codec_for
from subptx.container.elf import aligned
from subptx.errors import Error
from subptx.ir import Control, Imm, Instruction, Kernel, Label, LabelRef, Operand, Operation, Relative
from subptx.target import target_for
from subptx.target.abi import START
from subptx.target.code_addresses import BRANCH, LOADS_ADDRESS
from subptx.target.idioms import NOP, branch

_PADDING = Instruction(NOP, Control(stall=0, yields=True))


def label_at(offset: int) -> str:
    """The name that a label gets when it is read. Metadata finds its labels again by this name."""
    return f".L_{offset:04x}"


class Placement:
    """The layout of a kernel that takes the place of `old_size` bytes; if `fresh`, those held no code."""

    def __init__(self, kernel: Kernel, old_size: int, fresh: bool = False) -> None:
        self.kernel = kernel
        self.old_size = old_size
        self._codec = codec_for(kernel.arch)
        self.offset_of, self.place_of = self._codec.offset_of, self._codec.place_of
        self._old_count = 0 if fresh else self._codec.index_of(old_size)
        self.instructions: list[Instruction] = []
        self.labels: dict[str, int] = {}
        for item in kernel.body:
            if not isinstance(item, Label):
                self.instructions.append(item)
            elif item.name in self.labels:
                raise Error(f"the label {item.name} is defined twice")
            else:
                self.labels[item.name] = self.place_of(len(self.instructions))
        self.labels[START] = 0
        if fresh:
            self._close()
        if fresh or len(self.instructions) != self._old_count:
            self._pad()
        self.size = self.place_of(len(self.instructions))
        self.moved = [instruction.tag for instruction in self.instructions] != list(range(self._old_count))

    def _close(self) -> None:
        """End as ptxas does, in a branch to itself."""
        opcodes = [instruction.operation.opcode for instruction in self.instructions]
        if [opcode for opcode in opcodes if opcode != NOP.opcode][-1:] != [BRANCH]:
            distance = self.place_of(len(opcodes)) - self._codec.end_of(len(opcodes))
            loop = branch(Relative(distance))
            self.instructions.append(_PADDING._replace(operation=loop))

    def _pad(self) -> None:
        code, abi = self.instructions, target_for(self.kernel.arch).abi
        labelled = self._codec.index_of(max(self.labels.values()))
        while len(code) > labelled + 1 and code[-1].operation == _PADDING.operation:
            code.pop()
        size = aligned(self.place_of(len(code)) + abi.code_margin, abi.code_alignment)
        code += [_PADDING] * (self._codec.index_of(size) - len(code))

    def resolved(self) -> list[Instruction]:
        """The instructions with numbers in place of labels, ready for the codec."""
        code = list(self.instructions)
        for index, instruction in enumerate(code):
            operation = instruction.operation
            if LabelRef in map(type, operation.operands):
                operands = tuple(self._resolve(operand, operation, index) for operand in operation.operands)
                code[index] = instruction._replace(operation=operation._replace(operands=operands))
        return code

    def _resolve(self, operand: Operand, operation: Operation, index: int) -> Operand:
        if not isinstance(operand, LabelRef):
            return operand
        offset = self.label(operand.label, f"a {operation.opcode}") + operand.addend
        return (
            Imm(offset) if operation.opcode in LOADS_ADDRESS else Relative(offset - self._codec.end_of(index))
        )

    def label(self, name: str, user: str) -> int:
        """The offset of a label that `user` cannot do without."""
        if name not in self.labels:
            raise Error(f"the label {name} is missing, and {user} refers to it")
        return self.labels[name]

    @cached_property
    def origins(self) -> list[int | None]:
        """For each instruction, its offset in the file, or None if it is new."""
        tags = (instruction.tag for instruction in self.instructions)
        return [self.offset_of(tag) if 0 <= tag < self._old_count else None for tag in tags]

    @cached_property
    def _copies(self) -> dict[int, list[int]]:
        copies = defaultdict(list)
        for index, origin in enumerate(self.origins):
            if origin is not None:
                copies[origin].append(self.offset_of(index))
        return dict(copies)

    @cached_property
    def _survivors(self) -> list[int]:
        return sorted(self._copies)

    def copies(self, old: int) -> list[int]:
        """Where the instruction that lay at `old` lies now: nowhere, at one offset, or at several."""
        return self._copies.get(old, [])

    def place(self, old: int) -> int:
        """Where a point between instructions lies now: at its label, or behind what came before it."""
        if not 0 < old < self.old_size:
            return old if old <= 0 else self.size + old - self.old_size
        if label_at(old) in self.labels:
            return self.labels[label_at(old)]
        before = bisect_left(self._survivors, old)
        if not before:
            return 0
        return self.place_of(self._codec.index_of(self._copies[self._survivors[before - 1]][0]) + 1)
