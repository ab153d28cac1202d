"""Fewer instructions: lift a kernel to SSA form, run the passes there, and lower it again."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

from subptx import policy
from subptx.analysis.cfg import Program
from subptx.analysis.collectives import frozen_tags
from subptx.errors import Unsupported
from subptx.ir import ZERO, Control, File, Flow, Instruction, Kernel, Kind, NumberType
from subptx.model.occupancy import likely_block, occupancy_of
from subptx.opt.drop_guards import drop_guards
from subptx.opt.hoist_constants import hoist_constants
from subptx.opt.hoist_invariants import hoist_invariants
from subptx.opt.keep_spills import keep_spills
from subptx.opt.number_values import number_values
from subptx.opt.prefetch_trips import prefetch_trips
from subptx.opt.printing import print_after
from subptx.opt.remove_dead_code import remove_dead_code
from subptx.opt.share_addresses import share_addresses
from subptx.opt.shorten_sequences import shorten_sequences
from subptx.opt.split_addresses import split_addresses
from subptx.opt.task import Task
from subptx.regalloc.lowering import Lowering
from subptx.schedule.reassign_scoreboards import can_reassign_scoreboards, reassign_scoreboards
from subptx.schedule.stalls import with_stall
from subptx.ssa.code import Code
from subptx.ssa.lifting import lift
from subptx.ssa.liveness import Pressure
from subptx.target.idioms import copied_register

SSA_PASSES: tuple[Callable[[Code, Task], None], ...] = (
    drop_guards,
    number_values,
    split_addresses,
    shorten_sequences,
    keep_spills,
    number_values,
    share_addresses,
    hoist_invariants,
    hoist_constants,
    prefetch_trips,
)
"""Dead code is removed after each."""
QUICK_PASSES = (number_values,)
"""All that a small budget allows."""


def integer_share(program: Program) -> float:
    """Of the instructions that a kernel is guessed to issue, those that the passes could delete."""
    integers = total = 0
    for block in program.reachable:
        traits = [effects.traits for effects in program.effects[slice(*program.blocks[block])]]
        pure = (each for each in traits if each.kind is Kind.PURE and not each.convergent)
        integers += program.weight(block) * sum(each.type in (None, NumberType.INT) for each in pure)
        total += program.weight(block) * len(traits)
    return integers / total


def copy_share(program: Program) -> float:
    """Of the instructions that a kernel is guessed to issue, those that copy one register to another."""
    copies = {
        block: sum(map(_is_copy, program.instructions[slice(*program.blocks[block])]))
        for block in program.reachable
    }
    return 1 - saved_share(program, copies)


def _is_copy(instruction: Instruction) -> bool:
    source = copied_register(instruction.operation)
    return source is not None and source.file is File.R and source.number != ZERO


def lifted(program: Program, task: Task) -> Code:
    """Raises Unsupported for a kernel that could not be lowered again."""
    code = lift(program, task.patched)
    if not can_reassign_scoreboards(program):
        raise Unsupported("its scoreboards could not be assigned anew")
    return code


def simplified(
    program: Program, task: Task, passes: Iterable[Callable[[Code, Task], None]] = SSA_PASSES
) -> Code:
    """The SSA form after its passes."""
    code = lifted(program, task)
    if code.departures:
        task = replace(task, registers=min(task.registers, program.kernel.registers))
    for run in passes:
        run(code, task)
        remove_dead_code(code)
        print_after(run.__name__, "simplifying", code)
    return code


def saved_share(original: Program, counts: Mapping[int, int]) -> float:
    """Of the instructions that a kernel is guessed to issue, if its blocks come to have so many."""
    before = sum(original.weight(block) * len(range(*original.blocks[block])) for block in counts)
    return 1 - sum(original.weight(block) * count for block, count in counts.items()) / before


def lowered(code: Code, task: Task) -> Iterator[Kernel]:
    """Builds whose stalls are not settled yet: one within the task's registers, if that fits, and one with so
    few that more warps run, if that does."""
    program, lowering = code.program, Lowering(code)
    counts = dict.fromkeys((min(task.thrifty_registers or task.registers, task.registers), task.registers))
    if not (kernel := next(filter(None, map(lowering.kernel, counts)), None)):
        return
    yield _with_controls(kernel, program, task)
    for count in reversed(lower_counts(code, task)):
        if not lowering.keeps_count and (kernel := lowering.kernel(count)):
            yield _with_controls(kernel, program, task)
            return


def lower_counts(code: Code, task: Task) -> list[int]:
    """The next register counts at which another block fits on an SM, and the code's values might."""
    if code.departures:
        return []
    kernel, counts = code.program.kernel, list[int]()
    needed = Pressure(code).most() + code.program.target.machine.reserved_registers
    threads = task.block_size or likely_block(kernel)
    while dropped := occupancy_of(kernel, threads, task.dynamic_shared).registers_to_drop:
        kernel = replace(kernel, registers=kernel.registers - dropped)
        if kernel.registers < needed or len(counts) == policy.OCCUPANCY_STEPS:
            break
        counts.append(kernel.registers)
    return counts


def _with_controls(kernel: Kernel, original: Program, task: Task) -> Kernel:
    return reassign_scoreboards(_with_least_stalls(kernel, original), original, task.speed)


def _with_least_stalls(kernel: Kernel, original: Program) -> Kernel:
    """The compiler's stalls are kept for fences, and in the blocks that have the same instructions as
    before."""
    program, timing = Program(kernel), original.target.timing
    before = {tuple(each.tag for each in original.instructions[start:end]) for start, end in original.blocks}
    instructions, frozen = list(program.instructions), frozen_tags(program)
    for block, (start, end) in enumerate(program.blocks):
        if tuple(each.tag for each in instructions[start:end]) in before:
            continue
        for index in range(start, end):
            (_, control, tag), effects = instructions[index], program.effects[index]
            if tag in frozen or control.other:
                continue
            if effects.traits.kind is not Kind.FENCE:
                control = with_stall(
                    Control(write=control.write, read=control.read), timing.min_stall(effects)
                )
            elif effects.traits.flow is Flow.BRANCH and any(x <= block for x in program.successors[block]):
                control = control._replace(yields=True)  # a loop that never yields can lose 6%
            instructions[index] = instructions[index]._replace(control=control)
    return program.rebuilt(instructions)
