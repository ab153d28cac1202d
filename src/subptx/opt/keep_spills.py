"""The pass that keeps spills in registers, while registers last.

A *slot* is some words of the stack that only loads and stores at fixed offsets from the stack pointer can
reach. Each word becomes a value, and those loads and stores become copies.
"""

from collections.abc import Iterator

from subptx import policy
from subptx.analysis.cfg import Program, is_guarded
from subptx.analysis.collectives import frozen_tags
from subptx.analysis.liveness import Liveness, Uses
from subptx.analysis.pending import bits
from subptx.ir import ZERO, Control, File, Reg
from subptx.opt.task import Task
from subptx.ssa.code import Code, Phi, Statement, Value
from subptx.ssa.liveness import Pressure
from subptx.ssa.stack import private_accesses
from subptx.symbolic.patterns import match
from subptx.target.idioms import copy


def keep_spills(code: Code, task: Task) -> None:
    if not task.spends_registers or code.departures or not (accesses := private_accesses(code.program)):
        return
    program = code.program
    live = Liveness(
        program, [_uses(program, x, accesses.get(x, 0)) for x in range(len(program.effects))]
    ).live_in
    words = {program.instructions[index].tag: mask for index, mask in accesses.items()}
    if kept := _chosen(code, task, words, live):
        _promote(code, {tag: mask for tag, mask in words.items() if mask & kept}, [x & kept for x in live])


def _uses(program: Program, index: int, words: int) -> Uses:
    if program.effects[index].traits.reads:
        return Uses(words, 0, 0)
    return Uses(0, words, 0 if is_guarded(program.instructions[index].operation) else words)


def _chosen(code: Code, task: Task, words: dict[int, int], live: list[int]) -> int:
    """The words of the slots that fit, those with the most accesses first. `words` is by tag."""
    program, frozen = code.program, frozen_tags(code.program)
    sites = [(block, each) for block, each in code.walk() if each.tag in words]
    slots: list[int] = []
    for mask in set(words.values()):
        slots = [x for x in slots if not x & mask] + [mask | sum(x for x in slots if x & mask)]
    barred = live[0]  # what may be read before it is written
    for _, each in sites:
        if each.opaque or each.tag in frozen or (each.held and each.pattern.effects.traits.reads):
            barred |= words[each.tag]

    def worth(slot: int) -> tuple[float, int]:
        return sum(program.weight(x) for x, each in sites if words[each.tag] & slot) / slot.bit_count(), slot

    pressure, kept = Pressure(code), 0
    limit = task.registers - program.target.machine.reserved_registers - policy.SPARE_REGISTERS
    for slot in sorted((x for x in slots if not x & barred), key=worth, reverse=True):
        blocks = {block for block in code.statements if live[block] & slot}
        blocks |= {block for block, each in sites if words[each.tag] & slot}
        if pressure.most(blocks) + slot.bit_count() <= limit:
            pressure.add(blocks, slot.bit_count())
            kept |= slot
    return kept


def _promote(code: Code, words: dict[int, int], live: list[int]) -> None:
    exits: dict[int, dict[int, Value]] = {}
    joins: list[tuple[int, int, Phi]] = []
    for block in code.dominators.order:
        if len(before := code.predecessors[block]) == 1:
            values = dict(exits[before[0]])
        else:
            values = {word: Value(File.R, None, block) for word in bits(live[block])}
            joins += ((block, word, Phi(value, [])) for word, value in values.items())
        code.statements[block] = [
            new
            for each in code.statements[block]
            for new in (_copies(code, block, each, words[each.tag], values) if each.tag in words else [each])
        ]
        exits[block] = values
    for block, word, phi in joins:
        phi.sources = [exits[before][word] for before in code.predecessors[block]]
        code.phis[block].append(phi)
    code.resolve()


def _copies(
    code: Code, block: int, access: Statement, words: int, values: dict[int, Value]
) -> Iterator[Statement]:
    """What stands for a load or a store. `values` has what each word holds, and follows a store."""
    stored = access.sources[1:]  # behind the stack pointer; none for RZ
    for at, word in enumerate(bits(words)):
        if access.results:
            sources, result, old = [values[word]], access.results[at], access.olds[at]
        else:
            sources, result, old = stored[at : at + 1], Value(File.R, None, block), values.get(word)
            values[word] = result
        move = copy(Reg(File.R, 0), Reg(File.R, 1 if sources else ZERO))
        pattern, olds = match(code.program.kernel.arch, move).pattern, [old if access.guard else None]
        result.statement = Statement(
            pattern, sources, [result], access.guard, access.inverted, olds, Control(), -1
        )
        yield result.statement
