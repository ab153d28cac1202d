"""What a kernel's versions gain over all its captured launches, from their speed-ups on the saved ones."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from subptx.captures.contents import CapturedKernel, Usage, shape_of
from subptx.ptx.guard import Guard


class Measured(NamedTuple):
    """One version."""

    guard: Guard
    speedups: Mapping[int, float]  # by the index of each saved launch that it admits


def overall(kernel: CapturedKernel, versions: Sequence[Measured]) -> tuple[float, list[float]]:
    """The speed-up, launches that miss every guard included, and each version's share of the time."""
    served, left = [0.0] * len(versions), 0.0
    shapes = [shape_of(each.configuration, kernel.saved) for each in kernel.saved]
    for usage in kernel.usage:
        shape = shape_of(usage.configuration, kernel.saved)
        index, speedup = _serving(
            kernel, usage, [at for at, each in enumerate(shapes) if each == shape], versions
        )
        left += usage.seconds / speedup
        if index is not None:
            served[index] += usage.seconds / kernel.seconds
    return kernel.seconds / left, served


def _serving(
    kernel: CapturedKernel, usage: Usage, alike: list[int], versions: Sequence[Measured]
) -> tuple[int | None, float]:
    """The version that some launches would run, and its speed-up on saved ones like them, or its least."""
    for index, (guard, speedups) in enumerate(versions):
        # Where their own pointers lead is not known, so a saved launch stands in for them.
        stand_in = kernel.saved[(*alike, *speedups)[0]]
        apart = Guard(pointers=guard.pointers).admits(stand_in.configuration, stand_in.allocation)
        if apart and all(
            replace(guard, pointers={}).admits(x, stand_in.allocation) for x in usage.configurations
        ):
            known = {at: kernel.saved[at].seconds or 1 for at in alike if at in speedups}
            left = sum(seconds / speedups[at] for at, seconds in known.items())
            return index, sum(known.values()) / left if known else min(speedups.values())
    return None, 1.0
