"""The pass that replaces several integer instructions by fewer, wherever the solver proves the result the
same.

For each result it takes the values that led to it, and looks for one of them, or one instruction on them,
that gives the same word. Whatever only the old instruction needed is then dead. Repeated along a block, this
drops masks that change nothing and saturations that cannot happen, fuses logic, and folds constants.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from subptx import policy
from subptx.ir import Action, Control, File
from subptx.opt.meanings import Meanings
from subptx.opt.sequences import guesses
from subptx.opt.task import Task
from subptx.opt.usable import usable
from subptx.ssa.code import Code, Statement, Value
from subptx.symbolic.equality import QUICK
from subptx.symbolic.graph import Node
from subptx.symbolic.patterns import Pattern

_OTHER_SIGN = {"U8": "S8", "S8": "U8", "U16": "S16", "S16": "U16"}


class _Option(NamedTuple):
    """Another way to a result. With no pattern, its one source is that result."""

    pattern: Pattern | None
    sources: list[Value]


def shorten_sequences(code: Code, _: Task) -> None:
    meanings = Meanings(code)
    code.count_uses()
    for block, statement in code.walk():
        statement.resolve()
        meanings.define(statement)
        used = [each for each in statement.results if each.uses]
        is_open = statement.is_integer and statement.pattern.effects.speculatable
        if is_open and len(used) == 1 and used[0].file is File.R:
            _Root(code.program.kernel.arch, meanings, statement, used[0], block).shorten()
    code.resolve()


class _Root:
    """One result, and the statements of its block that lead to it."""

    def __init__(
        self, arch: str, meanings: Meanings, statement: Statement, result: Value, block: int
    ) -> None:
        self._arch, self._meanings, self._statement, self._result = arch, meanings, statement, result
        self._block, self._position = block, statement.results.index(result)
        self._node = meanings.computed(statement)[self._position]

    def shorten(self) -> None:
        prover = self._meanings.prover
        if self._extended_by_load():
            return
        ranked = sorted(((-self._gain(each), at, each) for at, each in enumerate(self._options())))
        tries = 0
        for loss, _, option in ranked:
            if loss < 0 and tries < policy.PROOFS_PER_VALUE:
                node = self._node_of(option)
                tries += prover.key(node) == prover.key(self._node)
                if prover.equal(node, self._node, QUICK):
                    self._take(option)
                    return

    def _node_of(self, option: _Option) -> Node:
        sources = [self._meanings[each] for each in option.sources]
        return self._meanings.graph.results(option.pattern, sources)[0] if option.pattern else sources[0]

    def _is_open(self, statement: Statement | None) -> bool:
        return bool(statement and statement.is_integer and statement.results[0].block == self._block)

    def _candidates(self) -> list[Value]:
        """The nearest values that lead to the result."""
        found = list(dict.fromkeys(self._statement.sources))
        for value in found:
            if value.statement and self._is_open(value.statement) and len(found) < policy.SEQUENCE_SOURCES:
                found += (each for each in dict.fromkeys(value.statement.inputs()) if each not in found)
        return [value for value in found if value.file is File.R and not value.fixed]

    def _options(self) -> Iterator[_Option]:
        graph, statement, values = self._meanings.graph, self._statement, self._candidates()
        wanted, words = graph.samples(self._node), [graph.samples(self._meanings[each]) for each in values]
        if not statement.guard:
            yield from (
                _Option(None, [x]) for x, word in zip(values, words, strict=True) if (word == wanted).all()
            )
        is_constant = self._node.value is None and (wanted == wanted[0]).all()
        if not is_constant and not self._freed([]):
            return
        for operation in guesses(wanted.astype(np.uint32), np.array(words, np.uint32)):
            if (found := usable(self._arch, operation)) and found.pattern.results:
                yield _Option(found.pattern, [values[each.number] for each in found.reads])
        yield from self._bypasses()

    def _bypasses(self) -> Iterator[_Option]:
        """The same instruction on what a source was made from, as where it needs none of the bits masked
        off."""
        statement = self._statement
        for source in dict.fromkeys(statement.sources if len(statement.results) == 1 else ()):
            if source.statement and self._is_open(source.statement):
                for earlier in source.statement.sources:
                    if earlier.file is source.file and not (earlier.fixed or source.fixed):
                        yield _Option(
                            statement.pattern, [earlier if x is source else x for x in statement.sources]
                        )

    def _freed(self, kept: Sequence[Value]) -> int:
        """The statements that would be dead if this one read only those values."""
        changes = Counter(kept)
        work, dead = list(self._statement.sources), 0
        while work:
            changes[value := work.pop()] -= 1
            maker = value.statement if value.block == self._block else None
            if maker and maker.is_free and not any(each.uses + changes[each] for each in maker.results):
                work += maker.inputs()
                dead += 1
        return dead

    def _gain(self, option: _Option) -> float:
        """In instructions. A constant also helps those that read it, and of equals, fewer sources are
        better."""
        freed = self._freed(option.sources) + (option.pattern is None or not option.sources)
        return freed and freed + 1 / (2 + len(option.sources))

    def _take(self, option: _Option) -> None:
        statement, result = self._statement, self._result
        dropped = statement.sources
        if option.pattern:
            for source in option.sources:
                source.uses += 1
            statement.pattern, statement.sources, statement.control = (
                option.pattern,
                option.sources,
                Control(),
            )
            statement.results, statement.olds = [result], [statement.olds[self._position]]
        else:
            result.replacement = option.sources[0]
            result.replacement.uses += result.uses
        work = list(dropped)
        while work:
            (value := work.pop()).uses -= 1
            if (maker := value.statement) and maker.is_free and not any(each.uses for each in maker.results):
                work += maker.inputs()

    def _extended_by_load(self) -> bool:
        """Have a narrow load extend its bits in the other way, if this statement does only that."""
        statement, meanings = self._statement, self._meanings
        if statement.guard or len(set(statement.sources)) != 1:
            return False
        loaded = statement.sources[0]
        load = loaded.statement
        if not load or load.held or any(load.olds) or loaded.uses != len(statement.sources):
            return False
        if (
            load.pattern.effects.traits.action is not Action.LOAD
            or not load.pattern.extension
            or load.is_free
        ):
            return False
        operation = load.pattern.example()
        found = usable(
            self._arch,
            operation._replace(modifiers=tuple(_OTHER_SIGN.get(x, x) for x in operation.modifiers)),
        )
        if not found or not meanings.prover.equal(
            meanings.graph.extended(found.pattern, [meanings.unknown(loaded)])[0], self._node
        ):
            return False
        load.pattern, load.results, self._result.statement = found.pattern, [self._result], load
        self._result.block, statement.results = loaded.block, [Value(File.R, None, self._block)]
        statement.sources = [self._result] * len(statement.sources)  # it is dead, until that pass removes it
        return True
