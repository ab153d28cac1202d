"""Which values are still needed at the edges of each block, and how many at once inside it."""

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


def pressures(code: Code) -> dict[int, int]:
    """By block, the most R registers that it needs at once, the fixed ones included."""

    def counts(value: Value) -> bool:
        return value.file is File.R and not value.fixed

    fixed = sum(place.file is File.R for place in code.fixed)
    most = {}
    for block, after in live_out(code).items():
        live = set(filter(counts, after))
        most[block] = fixed + len(live)
        for statement in reversed(code.statements[block]):
            live.update(filter(counts, statement.results))
            most[block] = max(most[block], fixed + len(live))
            live.difference_update(statement.results)
            live.update(filter(counts, statement.inputs()))
        most[block] = max(most[block], fixed + len(live))
    return most
