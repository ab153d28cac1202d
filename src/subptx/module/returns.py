"""Code that is inserted between a call and the label of its return address should run after the return."""

from collections.abc import Sequence
from dataclasses import replace

from subptx.codec import codec_for
from subptx.ir import Instruction, Item, Kernel, Label, LabelRef
from subptx.module.placement import label_at
from subptx.target.code_addresses import CALL, PUSHES_RETURN, REGISTER_JUMPS, TAKES_RETURN_ADDRESS


def keep_returns(kernel: Kernel, origins: Sequence[int | None]) -> Kernel:
    """Move each such label back behind its call. Branches to it get a new label, in the place that it left.

    `origins` gives by tag where each instruction lay in the file.
    """
    codec = codec_for(kernel.arch)
    body: list[Item] = []
    joins: dict[str, str] = {}
    awaited, behind_call = None, 0
    pushed = {x.operation.operands[:1] for x in kernel.instructions if x.operation.opcode == PUSHES_RETURN}
    for item in kernel.body:
        if isinstance(item, Label) and item.name == awaited and len(body) > behind_call:
            joins[item.name] = f"{item.name} join"  # no text can spell this name
            body.insert(behind_call, item)
            item = Label(joins[item.name])
        body.append(item)
        if isinstance(item, Instruction) and item.operation.opcode in (CALL, *REGISTER_JUMPS):
            origin, behind_call = origins[item.tag], len(body)
            behind = None if origin is None else label_at(codec.place_of(codec.index_of(origin) + 1))
            is_call = item.operation.opcode == CALL or (LabelRef(behind or ""),) in pushed
            awaited = behind if is_call else None
    if not joins:
        return kernel
    destinations = {
        tag: tuple(joins.get(label, label) for label in labels) for tag, labels in kernel.destinations.items()
    }
    return replace(kernel, body=tuple(_rejoined(item, joins) for item in body), destinations=destinations)


def _rejoined(item: Item, joins: dict[str, str]) -> Item:
    if isinstance(item, Label) or item.operation.opcode in TAKES_RETURN_ADDRESS:
        return item
    operands = tuple(
        x._replace(label=joins.get(x.label, x.label)) if isinstance(x, LabelRef) else x
        for x in item.operation.operands
    )
    return item._replace(operation=item.operation._replace(operands=operands))
