"""An opcode's description, joined with how one architecture runs it: on which unit, and with what latency."""

from functools import cache
from typing import Any

from subptx.errors import Unsupported
from subptx.ir import Flow, Kind, Traits
from subptx.target.descriptions import fields_of, is_described
from subptx.target.facts import facts_for, most_specific


@cache
def traits_of(arch: str, opcode: str, modifiers: tuple[str, ...]) -> Traits:
    """The traits of an opcode. Raises Unsupported for one that either table lacks."""
    group = most_specific(_groups(arch), opcode, modifiers)
    if group is None or not is_described(opcode):
        raise Unsupported(f"{opcode} is not a known compute instruction of {arch}")
    fields, kind = fields_of(opcode, modifiers), Kind(group["kind"])
    if own := facts_for(arch, "traits").get("operands", {}).get(opcode):
        fields["operands"] = own
    if kind is Kind.FENCE or fields.get("uniform"):
        fields["convergent"] = True
    return Traits(
        **fields,
        unit=group["unit"],
        kind=kind,
        flow=Flow(group.get("flow", Flow.NEXT)),
        variable=group.get("variable", False),
        queue=group.get("queue", ""),
    )


@cache
def _groups(arch: str) -> dict[str, dict[str, Any]]:
    groups = facts_for(arch, "traits")["group"]
    return {opcode: group for group in groups for opcode in group["opcodes"].split()}
