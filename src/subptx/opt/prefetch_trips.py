"""The pass that has a loop ask the L2 cache for what its loads will want some trips later.

A prefetch changes no value and cannot fault, so a stride need not be proved. Whether it pays depends on what
the cache holds, which only a GPU can tell.
"""

from collections import Counter
from collections.abc import Hashable

from subptx.analysis.cfg import reach
from subptx.ir import Name, Space
from subptx.opt.meanings import Meanings
from subptx.opt.prefetch import add_prefetch
from subptx.opt.task import Task
from subptx.opt.writing import Writer
from subptx.ssa.code import Code, Value
from subptx.symbolic.addresses import global_address
from subptx.symbolic.functions import Samples, sampled
from subptx.symbolic.graph import SAMPLES, Node

_LINE = 128
_REACH = 1 << 31  # of a prefetch's offset
_BLOCK_INDEX = Name("SR_CTAID.X")


def prefetch_trips(code: Code, task: Task) -> None:
    if not task.prefetched_trips:
        return
    program, meanings, streamed = code.program, Meanings(code), _fed_by_block_index(code)
    for _, statement in code.walk():
        meanings.define(statement)
    for number, (head, blocks) in enumerate(program.loops_by_head.items()):
        latches = [at for at, block in enumerate(code.predecessors[head]) if block in blocks]
        following = {meanings[phi.result]: meanings[phi.sources[latches[0]]] for phi in code.phis[head]}
        for block in (block for block in sorted(blocks) if program.nests[block][-1] == number):
            statements, seen = code.statements[block], set[Hashable]()
            for position, load in reversed(list(enumerate(statements))):
                address = global_address(load.pattern.operation, load.pattern.effects)
                if not address or not load.pattern.effects.traits.loads(Space.GLOBAL):
                    continue
                pair = load.sources[address.low : address.low + 2]
                if pair[0] in streamed and (line := (*pair, address.offset // _LINE)) not in seen:
                    seen.add(line)
                    ahead = _stride(meanings, pair, following) * task.prefetched_trips
                    if ahead and abs(address.offset + ahead) < _REACH:
                        prefetch = add_prefetch(Writer(code, block), pair, address.offset + ahead)
                        statements.insert(position + 1, prefetch)


def _fed_by_block_index(code: Code) -> set[Value]:
    """What all blocks load alike is in the cache already."""
    values = list(code.values())
    numbers = {value: number for number, value in enumerate(values)}
    users: list[list[int]] = [[] for _ in values]
    starts = []
    for phi in (phi for phis in code.phis.values() for phi in phis):
        for source in phi.sources:
            users[numbers[source]].append(numbers[phi.result])
    for _, statement in code.walk():
        results = [numbers[each] for each in statement.results]
        starts += results * (_BLOCK_INDEX in statement.pattern.operation.operands)
        for source in statement.inputs():
            users[numbers[source]] += results
    return {values[number] for number in reach(starts, users.__getitem__)}


def _stride(meanings: Meanings, pair: list[Value], following: dict[Node, Node]) -> int:
    """The bytes by which an address usually moves in a trip; 0 if that is not a constant."""
    graph, newest = meanings.graph, max(meanings[each].number for each in pair)
    later: dict[Node, Samples] = {node: graph.samples(after) for node, after in following.items()}
    for node in graph.nodes[min((node.number for node in following), default=newest) : newest + 1]:
        if node.function.steps and any(each in later for each in node.arguments):
            later[node] = sampled(node.function, [later.get(x, graph.samples(x)) for x in node.arguments])
    low, high = (later.get(meanings[each], graph.samples(meanings[each])) for each in pair)
    steps = ((low | high << 32) - meanings.address_samples(pair)).view("int64")
    ((stride, times),) = Counter(steps.tolist()).most_common(1)
    return int(stride) if times > SAMPLES // 2 else 0
