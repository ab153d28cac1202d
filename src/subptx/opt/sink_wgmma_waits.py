"""The pass that moves the wait for a group of wgmma operations down to the first instruction that needs it.

ptxas may put the wait ahead of arithmetic that the source has before it, and that could run beside the
products.
"""

from itertools import product

from subptx.analysis.cfg import Program
from subptx.analysis.dependences import overlap
from subptx.analysis.pending import Pending, bits
from subptx.ir import Access, Action, Instruction, Kernel, Kind
from subptx.opt.task import Task


def sink_wgmma_waits(kernel: Kernel, _: Task) -> Kernel:
    """The very same kernel, if no wait in a loop can move."""
    program = Program(kernel)
    waits = [
        (index, end)
        for block, (start, end) in enumerate(program.blocks)
        for index in range(start, end)
        if program.nests[block] and program.effects[index].traits.action is Action.WAIT_FOR_WGMMA
    ]
    pending, instructions = Pending(program), list(program.instructions)
    states = pending.solve() if waits else []
    for wait, end in waits:
        busy = [
            access for bit in bits(states[wait][-1] & pending.grouped) for access in pending.accesses[bit]
        ]
        order = _raised(program, wait, end, busy)
        instructions[wait : wait + len(order)] = order
    return kernel if instructions == program.instructions else program.rebuilt(instructions)


def _raised(program: Program, wait: int, end: int, held: list[Access]) -> list[Instruction]:
    """The wait and the arithmetic behind it, with all that does not touch the `held` registers first."""
    raised, left = [], [program.instructions[wait]]
    skipped_waits = skipped_sets = 0
    for index in range(wait + 1, end):
        instruction, effects = program.instructions[index], program.effects[index]
        if effects.traits.kind is not Kind.PURE:
            break
        control = instruction.control
        sets = sum({1 << each for each in (control.read, control.write) if each is not None})
        clashes = any(overlap(*pair) for pair in product(effects.accesses, held))
        # Scoreboards that cover others by their order must keep it.
        if (
            clashes
            or effects.traits.convergent
            or (skipped_sets and (effects.traits.variable or control.wait))
        ):
            left.append(instruction)
            held = [*held, *effects.accesses]
            skipped_waits, skipped_sets = (
                skipped_waits | control.wait,
                skipped_sets | sets | effects.traits.variable,
            )
        else:
            raised.append(instruction._replace(control=control._replace(wait=control.wait | skipped_waits)))
    return raised + left
