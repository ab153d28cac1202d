"""The pass that removes whatever no store, branch or other effect depends on."""

from subptx.ssa.code import Code, Value


def remove_dead_code(code: Code) -> None:
    code.resolve()
    phis = {phi.result: phi for phis in code.phis.values() for phi in phis}
    work = [value for _, each in code.walk() if not each.is_free for value in each.inputs()]
    live: set[Value] = set()
    while work:
        if (value := work.pop()) not in live:
            live.add(value)
            work += (
                phis[value].sources if value in phis else value.statement.inputs() if value.statement else ()
            )
    for block, statements in code.statements.items():
        code.phis[block] = [phi for phi in code.phis[block] if phi.result in live]
        statements[:] = [each for each in statements if not each.is_free or not live.isdisjoint(each.results)]
    code.entry = [value for value in code.entry if value in live]
