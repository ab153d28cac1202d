"""The pass that moves integer work from the ALU to the FMA pipe, in loops that the ALU holds up.

Each pipe takes an integer instruction every other cycle. ptxas moves some sums of two terms across, but
keeps a sum of three as one IADD3, even where two instructions on the idle pipe would cost nothing.
"""

from collections.abc import Iterator, Sequence
from itertools import count

from subptx import policy
from subptx.analysis.cfg import Program
from subptx.analysis.collectives import frozen_tags
from subptx.ir import ZERO, Control, File, Imm, Instruction, Kernel, Operand, Operation, Reg
from subptx.model.estimate import Estimate, estimate_blocks
from subptx.opt.task import Task

_RZ = Reg(File.R, ZERO)


def _is_plain(operand: Operand, file: File = File.R) -> bool:
    return isinstance(operand, Reg) and operand == Reg(file, operand.number)


def _sum(result: Operand, terms: Sequence[Operand]) -> list[Operation]:
    """Add up in the result's register, which is read first if it is a term."""

    def turn(term: Operand) -> tuple[bool, bool]:
        return not (isinstance(term, Reg) and term._replace(negate=False) == result), not _is_plain(term)

    total, *rest = sorted(terms, key=turn)
    if not _is_plain(total) or not all(turn(term)[0] for term in rest[1:]):
        return []
    steps = []
    for term in rest:
        if isinstance(term, Reg) and _is_plain(term._replace(negate=False)):
            steps.append(Operation("IMAD", ("IADD",), (result, total, Imm(1), term)))
        elif isinstance(term, Imm):
            steps.append(Operation("VIADD", (), (result, total, Imm(term.value % 2**32))))
        elif _is_plain(term, File.UR):
            steps.append(Operation("VIADD", (), (result, total, term)))
        else:
            return []
        total = result
    return steps


def on_fma_pipe(operation: Operation) -> list[Operation]:
    """Operations that leave the same bits without the ALU; none if we know of no such."""
    if operation.guard or operation.hidden or operation.modifiers:
        return []
    match operation.opcode, operation.operands:
        case "IADD3", (result, a, b, c):
            return _sum(result, [term for term in (a, b, c) if term != _RZ])
        case "MOV", (result, source) if _is_plain(source):
            return [Operation("IMAD", ("MOV", "U32"), (result, _RZ, _RZ, source))]
        case "LEA", (result, a, b, Imm(shift)) if (
            _is_plain(a) and _is_plain(b) and b != _RZ and 0 < shift < 31
        ):
            return [Operation("IMAD", (), (result, a, Imm(1 << shift), b))]
    return []


def _chosen(options: dict[int, list[Operation]], estimate: Estimate, interval: int) -> Iterator[int]:
    """The instructions to move: those that stay one first, and each kind spread evenly over the loop."""
    alu, slots = estimate.units["alu"], estimate.instructions
    fma = estimate.units["imad"] + estimate.units["fma"]
    others = max((cycles for unit, cycles in estimate.units.items() if unit != "alu"), default=0)
    for index in sorted(options, key=lambda i: (len(options[i]), f"{i:032b}"[::-1])):
        added = len(options[index])
        alu, slots, fma = alu - interval, slots + added - 1, fma + added * interval
        if alu < policy.ALU_MARGIN * max(slots, fma, others):
            return
        yield index


def balance_pipes(kernel: Kernel, task: Task) -> Kernel:
    """The kernel with the integer work of the task's loops shared out, or else the very same kernel."""
    program = Program(kernel)
    interval = task.speed.intervals.get("alu", 1)
    instructions, before = list(program.instructions), {}
    tags = count(max(instruction.tag for instruction in instructions) + 1)
    held = kernel.pinned | frozen_tags(program)
    for blocks in task.loops:
        indices = (index for block in blocks for index in range(*program.blocks[block]))
        free = (index for index in indices if instructions[index].tag not in held)
        options = {index: steps for index in free if (steps := on_fma_pipe(instructions[index].operation))}
        for index in _chosen(options, estimate_blocks(program, task.speed, blocks), interval):
            (*first, last), (_, control, tag) = options[index], instructions[index]
            before[index] = [Instruction(each, Control(wait=control.wait), next(tags)) for each in first]
            instructions[index] = Instruction(last, control._replace(wait=0) if first else control, tag)
    return program.rebuilt(instructions, before) if before else kernel
