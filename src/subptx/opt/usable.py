"""Which operations a pass may write."""

from functools import lru_cache

from subptx.codec import codec_for
from subptx.errors import Error
from subptx.ir import Control, Instruction, Operation
from subptx.symbolic.patterns import Match, match
from subptx.target import target_for


@lru_cache(maxsize=1 << 12)
def usable(arch: str, operation: Operation) -> Match | None:
    """Its pattern, if it has an encoding in a form that the compiler itself writes."""
    try:
        codec_for(arch).encode_words([Instruction(operation, Control())])
        return match(arch, operation) if target_for(arch).is_confirmed(operation) else None
    except Error:
        return None
