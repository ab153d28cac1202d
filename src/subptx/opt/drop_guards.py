"""The pass that finds guarded writes whose old value nothing reads, and frees integer ones of their guard.

Where the compiler has turned a branch into guards, each temporary seems to keep whatever its register held
before. That ties unrelated values together, and hides that two instructions compute the same.
"""

from itertools import chain

from subptx.opt.task import Task
from subptx.ssa.code import Code, Value

_Threads = tuple[Value, bool] | None
"""Those in which a guard holds or fails; None for all."""


def drop_guards(code: Code, _: Task) -> None:
    needed = _needed(code)
    for statement in chain(*code.statements.values()):
        if statement.guard and not statement.held:
            own = statement.guard, not statement.inverted
            pairs = zip(statement.results, statement.olds, strict=True)
            statement.olds = [None if needed.get(result, own) == own else old for result, old in pairs]
            if statement.is_integer and statement.pattern.effects.speculatable and not any(statement.olds):
                statement.guard, statement.inverted = None, False


def _needed(code: Code) -> dict[Value, _Threads]:
    """By value, the threads in which it can matter."""
    needed: dict[Value, _Threads] = {}
    phis = {phi.result: phi for phis in code.phis.values() for phi in phis}
    work: list[tuple[Value, _Threads]] = []
    for _, each in code.walk():
        only = each.guard and not (each.pinned or each.pattern.effects.traits.convergent)
        work += (
            (source, (each.guard, not each.inverted) if each.guard and only else None)
            for source in each.sources
        )
        work += ((value, None) for value in (each.guard, *(each.olds * each.held)) if value)
    while work:
        value, threads = work.pop()
        if value in needed and needed[value] in (None, threads):
            continue
        needed[value] = threads = None if value in needed else threads
        if value in phis:
            work += ((source, None) for source in phis[value].sources)
        elif (maker := value.statement) and maker.guard and threads != (maker.guard, not maker.inverted):
            old = maker.olds[maker.results.index(value)]
            work += [(old, (maker.guard, maker.inverted))] if old else []
    return needed
