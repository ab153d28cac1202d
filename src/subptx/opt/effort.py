"""How much work one kernel gets. A budget in seconds becomes counts, so the result is the same on any
machine."""

from typing import NamedTuple

from subptx import policy


class Effort(NamedTuple):
    thorough: bool  # whether all passes in SSA form run, and the whole kernel is modelled as `diff` does
    plans: int  # the most that search for another order
    moves_per_instruction: int  # in each search


def effort_for(instructions: int, seconds: float | None) -> Effort:
    """What about fits in so many seconds on one core; with None, what is usually worth its time."""
    is_large = instructions > policy.LARGE_KERNEL
    if seconds is None:
        return Effort(True, 1 if is_large else policy.MOST_PLANS, policy.MOVES_PER_INSTRUCTION)
    left = seconds / instructions - policy.SECONDS_TO_CHECK
    thorough = left >= 2 * policy.SECONDS_TO_SIMPLIFY
    left -= policy.SECONDS_TO_SIMPLIFY * thorough
    plans = min(max(int(left / (2 * policy.SECONDS_TO_PLAN)), 1), policy.MOST_PLANS)
    moves = (left / plans - policy.SECONDS_TO_PLAN) / policy.SECONDS_TO_MOVE
    return Effort(
        thorough, plans * (seconds > 0), int(min(max(moves, policy.FEWEST_MOVES), policy.MOST_MOVES))
    )
