"""Which values are still needed at the edges of each block, and how many at once inside it."""

from collections.abc import Iterable

from subptx.ir import File
from subptx.ssa.code import Code, Value


def live_out(code: Code) -> dict[int, set[Value]]:
    """By block, the values that are needed after it, the sources of its successors' phis included."""
    after: dict[int, set[Value]] = {block: set() for block in code.statements}
    work = [(x, block, False) for block, each in code.walk() for x in each.inputs() if x.block != block]
    for block, phis in code.phis.items():
        for phi in phis:
            work += (
                (x, before, True) for x, before in zip(phi.sources, code.predecessors[block], strict=True)
            )
    while work:
        value, block, at_end = work.pop()
        if at_end:
            if value in after[block]:
                continue
            after[block].add(value)
        if value.block != block:
            work += ((value, before, True) for before in code.predecessors[block])
    return after


class Pressure:
    """The R registers that are in use along each block, the fixed ones included."""

    def __init__(self, code: Code) -> None:
        self._code, self._after = code, live_out(code)
        self._counts: dict[int, list[int]] = {}  # before the first statement, and then at each
        self._last: dict[tuple[int, Value], int] = {}  # the last of those places at which a value is counted
        fixed = sum(place.file is File.R for place in code.fixed)
        for block, statements in code.statements.items():
            live, counts = set(filter(_counts, self._after[block])), []
            for position, statement in reversed(list(enumerate(statements))):
                live.update(filter(_counts, statement.results))
                counts.append(fixed + len(live))
                live.difference_update(statement.results)
                live.update(filter(_counts, statement.inputs()))
                for value in statement.results:
                    self._last.setdefault((block, value), position + 1)
                for value in statement.inputs():
                    self._last.setdefault((block, value), position)
            self._counts[block] = [fixed + len(live), *reversed(counts)]

    def most(self, blocks: Iterable[int] | None = None) -> int:
        """In some blocks, or in all."""
        return max(max(self._counts[block]) for block in blocks or self._counts)

    def add(self, blocks: Iterable[int], registers: int) -> None:
        """Count so many more throughout some blocks."""
        for block in blocks:
            self._counts[block] = [count + registers for count in self._counts[block]]

    def extend(self, value: Value, block: int, position: int, limit: int) -> bool:
        """Keep a value until a statement, unless that needs more than `limit` registers somewhere."""
        spans: dict[int, range] = {}
        work = [(block, position + 1)]
        while work:
            at, end = work.pop()
            if value not in self._after[at] and (at not in spans or spans[at].stop < end):
                last = self._last.get((at, value), 0 if value.block == at else -1)
                spans[at] = range(last + 1, end)
                work += ((each, len(self._counts[each])) for each in self._code.predecessors[at] if last < 0)
        if any(self._counts[at][place] >= limit for at, span in spans.items() for place in span):
            return False
        for at, span in spans.items():
            self._last[at, value] = max(span.start, span.stop) - 1
            for place in span:
                self._counts[at][place] += 1
        return True


def _counts(value: Value) -> bool:
    return value.file is File.R and not value.fixed
