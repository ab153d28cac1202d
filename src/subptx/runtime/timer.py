"""The launch timer. Work runs between two events inside a CUDA graph, so the host adds nothing to it."""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

MIN_ROUNDS = 5
MAX_ROUNDS = 1000
WARM_UP = 0.15  # the share of rounds, at the start, that is thrown away while clocks settle

Timer = Callable[[], float]
"""Runs some work once, and gives its time on the device in seconds."""


class Graph(Protocol):
    """One CUDA graph and its events, through whichever library owns the stream."""

    def event(self) -> Any: ...  # noqa: ANN401
    def capturing(self) -> AbstractContextManager[None]: ...
    def record(self, event: Any) -> None: ...  # noqa: ANN401
    def replay(self) -> None: ...
    def seconds_between(self, start: Any, end: Any) -> float: ...  # noqa: ANN401


def graph_timer(
    graph: Graph,
    work: Callable[[], object],
    wait: Callable[[], object],
    prepare: Callable[[], object] = lambda: None,
) -> Timer:
    """Capture `prepare` and `work` in an empty graph, and time only `work`. `wait` waits for a replay."""
    start, end = graph.event(), graph.event()
    with graph.capturing():
        prepare()
        graph.record(start)
        work()
        graph.record(end)

    def timer() -> float:
        graph.replay()
        wait()
        return graph.seconds_between(start, end)

    return timer


def interleaved(timers: Sequence[Timer], seconds: float) -> NDArray[np.float64]:
    """Times in seconds, a row for each round and a column for each timer.

    Each round calls every timer once, in a fresh order, so that drift in the clocks falls on all alike.
    Rounds go on for about `seconds`.
    """
    shuffler = np.random.default_rng(0)
    rounds: list[list[float]] = []
    deadline = time.monotonic() + seconds
    while len(rounds) <= MIN_ROUNDS or (time.monotonic() < deadline and len(rounds) < MAX_ROUNDS):
        times = {index: timers[index]() for index in shuffler.permutation(len(timers)).tolist()}
        rounds.append([times[index] for index in range(len(timers))])
    return np.array(rounds[max(1, int(len(rounds) * WARM_UP)) :])
