"""The pass that turns a loop's address into one wide multiply-add of its index, onto a base made before the
loop.

The compiler adds a row's offset to the index in 64 bits on every trip, and only then scales it. That takes
four or more instructions, and keeps each term in registers of its own.
"""

from subptx import policy
from subptx.ir import ZERO, Control, File, Imm, Operation, Reg
from subptx.opt.meanings import Meanings
from subptx.opt.task import Task
from subptx.opt.usable import usable
from subptx.ssa.code import Code, Statement, Value, current
from subptx.symbolic.addresses import global_address
from subptx.symbolic.equality import SUMS_ONLY
from subptx.symbolic.patterns import Pattern, match
from subptx.target.idioms import copy

_LARGEST_CONE = 12


def split_addresses(code: Code, task: Task) -> None:
    if not (task.spends_registers and code.program.loops):
        return
    meanings, nests, heads = Meanings(code), code.program.nests, list(code.program.loops_by_head)
    for block in code.dominators.order:
        entry = code.preheader(heads[nests[block][-1]]) if nests[block] else None
        for statement in list(code.statements[block]):
            statement.resolve()
            address = global_address(statement.pattern.operation, statement.pattern.effects)
            if address and entry is not None:
                pair = statement.sources[address.low : address.low + 2]
                _Address(code, meanings, pair, block, entry).split()
                statement.resolve()
            meanings.define(statement)
    code.resolve()


class _Address:
    """A pair of values that a block of a loop computes."""

    def __init__(self, code: Code, meanings: Meanings, pair: list[Value], block: int, entry: int) -> None:
        self._code, self._meanings, self._pair, self._block, self._entry = code, meanings, pair, block, entry
        self._arch, self._loop = code.program.kernel.arch, code.program.loops[code.program.nests[block][-1]]

    def split(self) -> None:
        cone, leaves = self._cone(None)
        inner = [result for statement in cone for result in statement.results if result not in self._pair]
        for index in (each for each in (*leaves, *inner) if each.file is File.R and not each.fixed):
            cone, others = self._cone(index)
            if not others and len(cone) >= policy.LEAST_ADDRESS_STEPS and self._rebuilt(cone, index):
                return

    def _cone(self, index: Value | None) -> tuple[list[Statement], list[Value]]:
        """The statements that lead from an index to the pair, in order, and what else of theirs varies."""
        found: set[Statement] = set()
        leaves, work = [], list(self._pair)
        while work:
            value = current(work.pop())
            if value is index or value.block not in self._loop or (maker := value.statement) in found:
                continue
            is_open = maker and maker.is_integer and maker.pattern.effects.speculatable and not maker.guard
            if maker and is_open and value.block == self._block and len(found) < _LARGEST_CONE:
                found.add(maker)
                work += maker.sources
            else:
                leaves.append(value)
        return [each for each in self._code.statements[self._block] if each in found], leaves

    def _rebuilt(self, cone: list[Statement], index: Value) -> bool:
        """The base is the same computation on an index of 0."""
        if any(each.statement not in cone for each in self._pair):
            return False
        zero = match(self._arch, copy(Reg(File.R, 0), Reg(File.R, ZERO))).pattern
        before = [self._made(zero, [], self._entry)]
        clones = {index: before[0].results[0]}
        for statement in cone:
            sources = [clones.get(each, each) for each in map(current, statement.sources)]
            before.append(self._made(statement.pattern, sources, self._entry))
            clones |= {
                x: y for x, y in zip(statement.results, before[-1].results, strict=True) if x is not index
            }
        base, meanings = [clones[each] for each in self._pair], self._meanings
        distances = (meanings.address_samples(self._pair) - meanings.address_samples(base)).view("int64")
        indices = meanings.graph.samples(meanings[index]).view("int64")
        small = ((indices > 0) & (indices < 1 << 16)).nonzero()[0]
        scale = int(distances[small[0]] // indices[small[0]]) if len(small) else 0
        for modifiers in (("WIDE", "U32"), ("WIDE",)) if scale else ():
            operands = Reg(File.R, 0), Reg(File.R, 2), Imm(scale), Reg(File.R, 4)
            if found := usable(self._arch, Operation("IMAD", modifiers, operands)):
                product = self._made(found.pattern, [index, *base], self._block)
                words = list(zip(self._pair, product.results, strict=True))
                if all(meanings.prover.equal(meanings[old], meanings[new], SUMS_ONLY) for old, new in words):
                    self._code.append(self._entry, before)
                    statements = self._code.statements[self._block]
                    statements.insert(
                        min(statements.index(x) for x in cone if self._gives_a_word(x)), product
                    )
                    for old, new in words:
                        old.replacement = new
                    return True
        return False

    def _gives_a_word(self, statement: Statement) -> bool:
        return any(result in self._pair for result in statement.results)

    def _made(self, pattern: Pattern, sources: list[Value], block: int) -> Statement:
        results = [Value(place.file, None, block) for place in pattern.writes]
        statement = Statement(
            pattern, sources, results, None, False, [None] * len(results), Control(), tag=-1
        )
        for result in results:
            result.statement = statement
        self._meanings.define(statement)
        return statement
