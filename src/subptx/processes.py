"""A pool of forked processes that can be stopped at any moment, and that never outlives its parent.

The standard pools share one queue of results, and hang if a worker dies while it writes there. Here each
worker has a pipe of its own. They are forked, because any other way of starting runs the caller's script
again; so the work must not use CUDA.
"""

import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

_GRACE_SECONDS = 1.0
"""How long a worker that is told to stop may take to remove its temporary files."""
_STOPPING = {signal.SIGINT, signal.SIGTERM}


@contextmanager
def forked_pool(work: Callable[[int], T], count: int) -> Iterator[Callable[[int], Future[T]]]:
    """Gives a function that has one of `count` processes call `work`. Leaving abandons unfinished calls.

    The Future of a call whose process has died raises BrokenExecutor.
    """
    idle: SimpleQueue[Connection] = SimpleQueue()
    processes: list[BaseProcess] = []
    with ExitStack() as pipes, ThreadPoolExecutor(count) as callers:
        try:
            for _ in range(count):
                ours, theirs = multiprocessing.Pipe()
                idle.put(pipes.enter_context(ours))
                process = multiprocessing.get_context("fork").Process(target=_serve, args=(work, theirs))
                with theirs, _signals_held():
                    process.start()
                    processes.append(process)
            yield lambda argument: callers.submit(_call, idle, argument)
        finally:
            callers.shutdown(wait=False, cancel_futures=True)
            _stop(processes)


@contextmanager
def _signals_held() -> Iterator[None]:
    """A new process must not run its parent's handlers before it has set its own."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _STOPPING)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _call(idle: SimpleQueue[Connection], argument: int) -> Any:  # noqa: ANN401
    connection = idle.get()
    try:
        connection.send(argument)
        failure, result = connection.recv()
    except (EOFError, OSError) as error:
        raise BrokenExecutor from error
    finally:
        idle.put(connection)
    if failure:
        raise failure
    return result


def _stop(processes: list[BaseProcess]) -> None:
    deadline = time.monotonic() + _GRACE_SECONDS
    try:
        for process in processes:
            process.terminate()
        for process in processes:
            process.join(max(deadline - time.monotonic(), 0))
    finally:
        for process in processes:
            process.kill()
            process.join()


def _serve(work: Callable[[int], object], connection: Connection) -> None:
    """A worker's main loop. Each reply is an exception or None, and a result."""
    try:
        signal.set_wakeup_fd(-1)  # or the parent's event loop would take these signals for its own
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what an interrupt ends
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        threading.Thread(target=_end_with_parent, daemon=True).start()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOPPING)
        while True:
            argument = connection.recv()
            try:
                connection.send((None, work(argument)))
            except Exception as error:
                error.add_note(f"In a worker process:\n{traceback.format_exc()}")
                connection.send((error, None))
    finally:
        os._exit(1)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(_GRACE_SECONDS)
        os._exit(1)
