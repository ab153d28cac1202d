"""Arithmetic on a variable that was never set. It gets what its register held, which a new build changes."""

from subptx.ptx.effects import is_pure
from subptx.ptx.flow import Graph
from subptx.ptx.syntax import Function, Instruction, Module

_MAY_DROP_BITS = ("mov", "selp", "slct", "prmt", "bfi", "shf", "and", "cvt")
"""Compilers give these undefined operands on purpose."""


def undefined_read(module: Module) -> Instruction | None:
    """An instruction that, when it first runs, is sure to compute with a register that nothing wrote."""
    graphs = (Graph(each) for each in module.items if isinstance(each, Function))
    return next(filter(None, map(_undefined_read, graphs)), None)


def _undefined_read(graph: Graph) -> Instruction | None:
    bits = {name: 1 << number for number, name in enumerate(graph.function.registers)}
    code = [[graph.instructions[at] for at in block if at in graph.instructions] for block in graph.blocks]
    own = [sum({bits.get(name, 0) for each in block for name in each.results}) for block in code]
    before, work = (
        {0: 0},
        [0] * bool(code),
    )  # by block, the registers that some path without a back edge writes
    while work:
        block = work.pop()
        for successor in (each for each in graph.successors[block] if not graph.dominates(each, block)):
            if (merged := before.get(successor, 0) | before[block] | own[block]) != before.get(successor):
                before[successor] = merged
                work.append(successor)
                work.sort(reverse=True)
    for block, written in sorted(before.items()) if code else ():
        for each in code[block]:
            computes = is_pure(each) and not each.guard and each.opcode not in _MAY_DROP_BITS
            if (
                computes
                and _always_runs(graph, block)
                and any(bits.get(name, 0) & ~written for name in each.sources)
            ):
                return each
            written |= sum({bits.get(name, 0) for name in each.results})
    return None


def _always_runs(graph: Graph, block: int) -> bool:
    """A block that a loop's first trip may skip can read what an earlier trip wrote."""
    return all(
        graph.runs_every_trip(graph.blocks[block][0], loop) for loop in graph.loops if block in loop.blocks
    )
