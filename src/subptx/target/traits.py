"""Which unit runs an opcode, how freely it may move, and where execution goes after it."""

from functools import cache

from subptx.errors import Unsupported
from subptx.ir import Flow, Kind, Traits
from subptx.target.facts import facts_for, most_specific


@cache
def traits_of(arch: str, opcode: str, modifiers: tuple[str, ...]) -> Traits:
    """The traits of an opcode. Raises Unsupported for one that the table lacks."""
    traits = most_specific(_table(arch), opcode, modifiers)
    if traits is None:
        raise Unsupported(f"{opcode} is not a known compute instruction of {arch}")
    return traits


@cache
def _table(arch: str) -> dict[str, Traits]:
    return {
        opcode: Traits(
            group["unit"],
            Kind(group["kind"]),
            Flow(group.get("flow", Flow.NEXT)),
            group.get("variable", False),
            group.get("queue", ""),
        )
        for group in facts_for(arch, "traits")["group"]
        for opcode in group["opcodes"].split()
    }
