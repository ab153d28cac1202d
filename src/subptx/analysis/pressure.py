"""Register pressure: how many registers are in use at each instruction."""

from collections.abc import Iterator

from subptx.analysis.webs import Webs


def registers_in_use(webs: Webs) -> Iterator[tuple[int, set[int]]]:
    """Each instruction that can run, with the registers that are occupied once it has written its results."""
    for index, live in webs.live_after():
        yield index, {webs.numbers[web] for web in live}
