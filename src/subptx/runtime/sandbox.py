"""A child process for work on the GPU, so that a kernel's fault or hang ends only that process.

Requests and replies are pickled over the child's standard streams, which nothing else can write to.
"""

import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, Self, TypeVar

from subptx.errors import Error
from subptx.runtime.driver import Fault

T = TypeVar("T")


class Sandbox:
    """Starts its child when first needed, keeps it between jobs, and replaces it after any failure."""

    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def stream(self, job: Callable[..., Iterable[T]], *arguments: object) -> Iterator[T]:
        """What `job(*arguments)` yields in the child, as it comes. The child must be able to import `job`."""
        child = self._child = self._child or _start()
        assert child.stdin and child.stdout
        try:
            pickle.dump((job, arguments), child.stdin, pickle.HIGHEST_PROTOCOL)
            child.stdin.flush()
            while (reply := pickle.load(child.stdout)) is not None:
                if isinstance(reply, Exception):
                    raise reply
                yield reply[0]
        except (EOFError, BrokenPipeError, pickle.UnpicklingError) as error:
            child.kill()
            status = child.wait()
            self.close()
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            raise Fault(f"the process that drives the GPU died ({cause})") from error
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """End the child, and with it any kernel that is still running."""
        child, self._child = self._child, None
        if child:
            with suppress(BrokenPipeError), child:
                child.kill()


def _start() -> subprocess.Popen[bytes]:
    # Not multiprocessing: forking breaks CUDA, and spawning runs the caller's script again.
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        "CUDA_LAUNCH_BLOCKING": "0",  # a launch that blocks could not time out
    }
    command = [sys.executable, "-Pu", "-c", f"import {__name__} as sandbox; sandbox.serve()"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)


def serve() -> None:
    """The child's main loop. It replies with 1-tuples of results, then None or an exception."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what an interrupt ends
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a kernel's printf goes to standard error
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()
    while True:
        for reply in _replies(*requests.get()):
            pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
            replies.flush()


def _listen(requests: "queue.SimpleQueue[Any]") -> None:
    """Notices that the parent has gone even while a kernel hangs."""
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    except EOFError:
        pass
    except Exception:
        traceback.print_exc()
    os._exit(1)


def _replies(job: Callable[..., Iterable[object]], arguments: tuple[object, ...]) -> Iterator[object]:
    try:
        for result in job(*arguments):
            yield (result,)
        yield None
    except Error as error:
        yield error
    except Exception:
        yield RuntimeError(f"in the process that drives the GPU:\n{traceback.format_exc()}")
