"""A read-only view of a kernel's code, in plain values."""

from dataclasses import dataclass, field

from subptx.analysis.cfg import Program
from subptx.codec import codec_for
from subptx.ir import CARRY, Access, File, Kernel, SourceLine
from subptx.text.instructions import format_instruction, format_operation
from subptx.text.operands import format_operand


@dataclass(frozen=True)
class InstructionView:
    """One instruction. `str` gives its line in `subptx dis`, control code included."""

    offset: int  # in bytes from the kernel's start
    text: str  # without the control code
    opcode: str
    modifiers: tuple[str, ...]
    guard: str | None  # such as "!P0"
    operands: tuple[str, ...]
    reads: tuple[str, ...]  # every register, those that the text does not name included
    writes: tuple[str, ...]
    source: SourceLine | None
    _line: str = field(repr=False)

    def __str__(self) -> str:
        return self._line


@dataclass(frozen=True)
class BlockView:
    """A basic block: instructions that run one after another."""

    instructions: tuple[InstructionView, ...]
    successors: tuple[int, ...]  # indices into KernelView.blocks. A call leads into its subroutine
    loop_depth: int  # 0 outside loops
    reachable: bool


@dataclass(frozen=True)
class KernelView:
    """A kernel with the subroutines inside it. Execution starts at the first block."""

    name: str
    arch: str
    registers: int
    instructions: tuple[InstructionView, ...]
    blocks: tuple[BlockView, ...]

    def __repr__(self) -> str:
        return (
            f"<subptx.KernelView {self.name}: {len(self.instructions)} instructions, "
            f"{len(self.blocks)} blocks>"
        )


def view_of(kernel: Kernel) -> KernelView:
    """Raises Unsupported for a kernel whose instructions or control flow are not all understood."""
    program = Program(kernel)
    instructions = tuple(_instruction(program, index) for index in range(len(program.instructions)))
    reachable = set(program.reachable)
    blocks = tuple(
        BlockView(
            instructions[start:end],
            tuple(dict.fromkeys(program.successors[number])),
            len(program.nests[number]),
            number in reachable,
        )
        for number, (start, end) in enumerate(program.blocks)
    )
    return KernelView(kernel.name, kernel.arch, kernel.registers, instructions, blocks)


def _instruction(program: Program, index: int) -> InstructionView:
    kernel, instruction, accesses = (
        program.kernel,
        program.instructions[index],
        program.effects[index].accesses,
    )
    operation = instruction.operation
    return InstructionView(
        offset=codec_for(kernel.arch).offset_of(index),
        text=format_operation(operation),
        opcode=operation.opcode,
        modifiers=operation.modifiers,
        guard=format_operand(operation.guard) if operation.guard else None,
        operands=tuple(map(format_operand, operation.operands)),
        reads=_names([access for access in accesses if not access.write]),
        writes=_names([access for access in accesses if access.write]),
        source=kernel.lines.get(instruction.tag),
        _line=format_instruction(instruction, kernel.arch),
    )


def _names(accesses: list[Access]) -> tuple[str, ...]:
    registers = ((each.file, each.number + part) for each in accesses for part in range(each.width))
    return tuple(
        "CC" if each == (File.P, CARRY) else f"{each[0]}{each[1]}" for each in dict.fromkeys(registers)
    )
