"""The pass that gives global accesses one pair of registers, where their addresses differ by a constant.

The compiler misses these where the difference is constant only because a thread's index is small.
"""

from collections import defaultdict

from subptx.opt.meanings import Meanings
from subptx.opt.task import Task
from subptx.opt.usable import usable
from subptx.ssa.code import Code, Statement, Value
from subptx.symbolic.addresses import displaced, global_address
from subptx.symbolic.equality import CAREFUL


def share_addresses(code: Code, task: Task) -> None:
    if not task.spends_registers:
        return
    meanings = Meanings(code)
    bases: dict[tuple[int, bytes], list[list[Value]]] = defaultdict(list)
    for block, statement in code.walk():
        meanings.define(statement)
        address = global_address(statement.pattern.operation, statement.pattern.effects)
        if not address or statement.opaque or statement.tag in code.program.kernel.pinned:
            continue
        pair = statement.sources[address.low : address.low + 2]
        if not any(each.fixed for each in pair):
            samples = meanings.address_samples(pair)
            known = bases[block, (samples - samples[0]).tobytes()]
            if pair not in known and not (known and _rebased(code, meanings, statement, known[0])):
                known.append(pair)


def _rebased(code: Code, meanings: Meanings, statement: Statement, base: list[Value]) -> bool:
    pattern = statement.pattern
    address = global_address(pattern.operation, pattern.effects)
    assert address
    pair = statement.sources[address.low : address.low + 2]
    distance = int((meanings.address_samples(pair) - meanings.address_samples(base)).view("int64")[0])
    moved = address.moved_to(pattern.example(), address.offset + distance)
    if not (found := usable(code.program.kernel.arch, moved)):
        return False
    words = displaced(meanings.graph, meanings[base[0]], meanings[base[1]], distance)
    if not all(
        meanings.prover.equal(word, meanings[own], CAREFUL) for word, own in zip(words, pair, strict=True)
    ):
        return False
    statement.pattern, statement.sources[address.low : address.low + 2] = found.pattern, base
    return True
