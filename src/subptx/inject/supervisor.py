"""Running a program with the injected library, and answering each of its processes on a thread of its own."""

import os
import signal
import socket
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from subptx.errors import Error
from subptx.inject.library import cupti_path, library_path

CLOSED_LIBRARIES = (
    *(
        "libcublas",
        "libcudnn",
        "libcudss",
        "libcufft",
        "libcufile",
        "libcurand",
        "libcusolver",
        "libcusparse",
    ),
    *("libcutensor", "libcustatevec", "libnpp", "libnvjpeg", "libnvcomp", "libnvinfer", "libnvcuvid"),
    *("libnvidia-", "libnvoptix", "libnvshmem", "libnccl"),
)
"""How the names of NVIDIA's own libraries start. Their code never leaves the program's process."""
INJECTION = "CUDA_INJECTION64_PATH"
_FORWARDED = (signal.SIGTERM, signal.SIGHUP)
_FROM_THE_TERMINAL = (signal.SIGINT, signal.SIGQUIT)
_LINGER_SECONDS = 2
_MAX_IMAGE_BYTES = 4 << 30


class Disconnected(Exception):
    """The process has ended, perhaps in the middle of a message."""


class Channel:
    """One process's connection. inject.h describes the messages."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection, self._reader = connection, connection.makefile("rb")

    def words(self) -> list[str]:
        """The next message."""
        line = self._reader.readline()
        if not line.endswith(b"\n"):
            raise Disconnected
        return line.decode().split()

    def image(self) -> bytes:
        """The bytes that follow a request for a kernel's image."""
        size = min(int(self.words()[0]), _MAX_IMAGE_BYTES)
        if len(data := self._reader.read(size)) != size:
            raise Disconnected
        return data

    def send(self, *values: int | str | bytes) -> None:
        """Numbers, and texts with their lengths."""
        texts = (os.fsencode(each) if isinstance(each, str) else each for each in values)
        self._connection.sendall(
            b"".join(b"%d " % x if isinstance(x, int) else b"%d %s " % (len(x), x) for x in texts)
        )


def bytes_in(word: str) -> bytes:
    return bytes.fromhex(word[1:])


def text_in(word: str) -> str:
    return bytes_in(word).decode(errors="replace")


class Ending(NamedTuple):
    """How a supervised program ended."""

    status: int  # as a shell gives it: 128 more than the number of a signal that ended it
    processes: int  # that used CUDA


def run_plain(
    command: Sequence[str], environment: dict[str, str] | None = None, stdout: IO[str] | None = None
) -> int:
    """Run a program to its end on this process's streams. Signals that are meant for it reach it."""
    try:
        child = subprocess.Popen(command, env=environment, stdout=stdout, close_fds=False)
    except OSError as error:
        raise Error(f"{command[0]}: cannot run: {error.strerror}") from error
    with _signals_for(child):
        status = child.wait()
    return 128 - status if status < 0 else status


@contextmanager
def _signals_for(child: "subprocess.Popen[bytes]") -> Iterator[None]:
    """A terminal sends its signals to the child as well. Only the main thread can set handlers."""
    numbers = (
        (*_FORWARDED, *_FROM_THE_TERMINAL) if threading.current_thread() is threading.main_thread() else ()
    )

    def forward(number: int, _: object) -> None:
        if number in _FORWARDED:
            child.send_signal(number)

    earlier = {number: signal.signal(number, forward) for number in numbers}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def injected_environment() -> dict[str, str]:
    """This process's, with what makes the driver load the library. Raises Error if that cannot be."""
    if os.environ.get(INJECTION):
        raise Error(f"another CUPTI client, such as a profiler, has set {INJECTION}")
    closed = ",".join(CLOSED_LIBRARIES)
    return os.environ | {
        INJECTION: str(library_path()),
        "SUBPTX_CUPTI": cupti_path(),
        "SUBPTX_CLOSED_LIBRARIES": closed,
    }


def supervise(
    command: Sequence[str], serve: Callable[[Channel], None], stdout: IO[str] | None = None
) -> Ending:
    """Run a program, and `serve` each process of it that starts CUDA. What `serve` raises is raised here."""
    environment = injected_environment()
    threads: list[tuple[threading.Thread, socket.socket]] = []
    failures: list[Exception] = []

    def answer(connection: socket.socket) -> None:
        try:
            serve(Channel(connection))
        except (Disconnected, ConnectionError):
            pass
        except Exception as error:
            failures.append(error)
        finally:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)  # the process then goes on by itself

    def accept(listener: socket.socket) -> None:
        with suppress(OSError):
            while True:
                connection = listener.accept()[0]
                threads.append(
                    (thread := threading.Thread(target=answer, args=(connection,), daemon=True), connection)
                )
                thread.start()

    with tempfile.TemporaryDirectory(prefix="subptx-") as folder, socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(path := str(Path(folder, "socket")))
        except OSError as error:
            raise Error(
                f"{folder}: cannot make a socket there: {error}; set TMPDIR to a short path"
            ) from error
        listener.listen(socket.SOMAXCONN)
        (acceptor := threading.Thread(target=accept, args=(listener,), daemon=True)).start()
        try:
            status = run_plain(command, environment | {"SUBPTX_SOCKET": path}, stdout)
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            acceptor.join()
            for thread, connection in threads:
                thread.join(_LINGER_SECONDS)
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)  # a process that outlives the program is let go
                thread.join()
                connection.close()
    if failures:
        raise failures[0]
    return Ending(status, len(threads))
