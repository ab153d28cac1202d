"""Sharing work among this machine's cores, or the workers of the caller's Executor."""

import gc
import multiprocessing
import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, as_completed
from contextlib import contextmanager
from typing import Any, TypeVar

from subptx.errors import Error
from subptx.processes import forked_pool

T = TypeVar("T")

Workers = Executor | int | None
"""An Executor, or a number of processes. None is one process for each core."""

_BATCHES = 256
_ALLOCATIONS_BETWEEN_COLLECTIONS = 1_000_000


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """Code is millions of tuples with no cycles, which the collector would search again and again."""
    usual = gc.get_threshold()
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def batches(items: Sequence[T], total: int) -> list[Sequence[T]]:
    """Some of `total` items, in pieces small enough to keep workers busy and few enough to send cheaply."""
    size = 1 + total // _BATCHES
    return [items[start : start + size] for start in range(0, len(items), size)]


def spread(
    function: Callable[..., T],
    tasks: Sequence[tuple[Any, ...]],
    workers: Workers = None,
    deadline: float | None = None,
) -> Iterator[tuple[int, T]]:
    """Each task's index and `function(*task)`, as they finish, until the monotonic `deadline`."""
    with _submitter(function, tasks, workers) as submit:
        if submit is None:
            for index, task in enumerate(tasks):
                if deadline is None or time.monotonic() < deadline:
                    yield index, function(*task)
            return
        futures = {submit(index): index for index in range(len(tasks))}
        try:
            for future in as_completed(futures, None if deadline is None else deadline - time.monotonic()):
                yield futures[future], future.result()
        except TimeoutError:
            if deadline is None:
                raise
        except BrokenExecutor as error:
            raise Error("a worker process died, perhaps for want of memory; try fewer with --jobs") from error
        finally:
            for future in futures:
                future.cancel()


@contextmanager
def _submitter(
    function: Callable[..., T], tasks: Sequence[tuple[Any, ...]], workers: Workers
) -> Iterator[Callable[[int], Future[T]] | None]:
    """Gives a function that starts the task of an index, or None where the work is best done here."""
    if not isinstance(workers, int | None):
        yield lambda index: workers.submit(function, *tasks[index])
        return
    if workers is not None and workers < 1:
        raise Error(f"jobs must be at least 1, not {workers}")
    count = min(workers or cores(), len(tasks))
    if count < 2 or multiprocessing.current_process().daemon or not hasattr(os, "fork"):
        yield None
        return
    with forked_pool(lambda index: function(*tasks[index]), count) as submit:
        yield submit
