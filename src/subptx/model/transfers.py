"""What a load or store moves, and where."""

from typing import NamedTuple

from subptx.ir import Action, Effects
from subptx.model.accesses import is_shared, moves_global_data


class Transfer(NamedTuple):
    """One thread's share of an access."""

    kind: str
    bytes: int


def transfer_of(effects: Effects) -> Transfer | None:
    """None for all else, and for local memory, which holds nothing that the source asked to move."""
    traits = effects.traits
    if not (moves_global_data(effects) or is_shared(effects)):
        return None
    if traits.action in (Action.ATOMIC, Action.REDUCTION):
        return Transfer("atomic", traits.access_bytes)
    space = "global" if moves_global_data(effects) else "shared"
    return Transfer(f"{space} {'store' if traits.action is Action.STORE else 'load'}", traits.access_bytes)
