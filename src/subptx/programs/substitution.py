"""The supervisor's side of `exec`: it hands each process the winners of the kernels that it launches."""

import hashlib
import mmap
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from struct import Struct
from typing import IO, NamedTuple

from subptx.captures.variables import Binder, Binding
from subptx.container.elf import MAGIC
from subptx.errors import Error
from subptx.inject.supervisor import Channel, supervise, text_in
from subptx.module import Cubin
from subptx.programs.winners import Winner, Winners
from subptx.ptx.guard import Guard

_EXEC_MODE = 1
_COUNTERS = Struct("<4Q")


class Substitution(NamedTuple):
    """What became of one tuned kernel's launches."""

    name: str
    substituted: int
    missed: int  # launches that no guard admitted, and that ran the original code
    nodes_substituted: int  # in graphs, each time that one was made executable
    nodes_missed: int


@dataclass(frozen=True)
class Executed:
    """One run of a program under `exec`."""

    exit_status: int  # the program's
    kernels: tuple[Substitution, ...] = ()
    notes: tuple[str, ...] = ()  # why some or all of it ran as it is


class Substituter:
    """Serves every process of one program. `read` gives a winner's cubin, or PTX that has no variables."""

    def __init__(
        self, winners: Winners, read: Callable[[Winner], bytes], untuned: set[tuple[str, str]]
    ) -> None:
        self._winners, self._read, self._untuned = winners, read, untuned
        self._slots = {key: slot for slot, key in enumerate(winners.kernels)}
        self._notes: dict[str, None] = {}
        images = [(name, read(each)) for (name, _), own in winners.kernels.items() for each in own]
        self._binders = {
            (name, x): Binder(Cubin.from_bytes(x), name) for name, x in images if x.startswith(MAGIC)
        }

    def run(self, command: Sequence[str], stdout: IO[str] | None = None) -> Executed:
        with tempfile.NamedTemporaryFile(prefix="subptx-") as file:
            file.truncate(_COUNTERS.size * (len(self._slots) + 1))
            status, processes = supervise(command, lambda channel: self._serve(channel, file.name), stdout)
            with mmap.mmap(file.fileno(), 0) as counters:
                rows = [
                    _COUNTERS.unpack_from(counters, _COUNTERS.size * slot) for slot in self._slots.values()
                ]
        kernels = (Substitution(name, *row) for (name, _), row in zip(self._slots, rows, strict=True))
        return Executed(
            status, tuple(kernels), (*self._notes, *["no process started CUDA"] * (not processes))
        )

    def _serve(self, channel: Channel, counters: str) -> None:
        names = dict.fromkeys(name for name, _ in self._slots)
        channel.send(_EXEC_MODE, counters, len(names), *names)
        digests: dict[str, str] = {}
        while True:
            match channel.words():
                case ["started", failure] if text_in(failure):
                    self._notes[f"a process ran as it is: {text_in(failure)}"] = None
                case ["kernel", _, image, closed, _, _, name, _, gpu]:
                    wanted = image != "0" and closed == "0" and image not in digests
                    channel.send(int(wanted))
                    if wanted:
                        digests[image] = hashlib.sha256(channel.image()).hexdigest()
                    self._offer(channel, (text_in(name), digests.get(image, "")), text_in(gpu))

    def _offer(self, channel: Channel, key: tuple[str, str], gpu: str) -> None:
        name, winners = key[0], self._winners.kernels.get(key, ())
        if not winners and key not in self._untuned:
            self._notes[f"{name} ran as it is: its code is not the code that was captured"] = None
        elif winners and gpu != self._winners.platform.gpu:
            (
                self._notes[
                    f"the winners are for the {self._winners.platform.gpu}, and this GPU is the {gpu}"
                ],
                winners,
            ) = None, ()
        images = [self._read(each) for each in winners]
        binders = {image: self._binders[name, image] for image in images if (name, image) in self._binders}
        variables = list(dict.fromkeys(each.name for binder in binders.values() for each in binder.variables))
        channel.send(len(variables), *variables)
        addresses = dict(zip(variables, map(int, channel.words()[1:]), strict=True))
        try:
            bindings = [binders[x].bind(addresses) if x in binders else Binding(x, ()) for x in images]
        except Error as error:
            self._notes[f"{name} ran as it is: {error}"], winners, bindings = None, (), []
        channel.send(self._slots.get(key, len(self._slots)), len(winners))
        for winner, binding in zip(winners, bindings, strict=True):
            channel.send(
                binding.image,
                name,
                winner.guard.max_threads,
                *winner.geometry,
                *_conditions(winner.guard, binding),
            )
        if (status := channel.words()[1]) != "0":
            self._notes[f"{name} ran as it is: the driver refused its winner with error {status}"] = None


def _conditions(guard: Guard, binding: Binding) -> Iterator[int | str]:
    """As exec.c reads them: tests of words, pointers, and copies of constants, each after its length."""
    words: dict[int, tuple[int, int]] = defaultdict(lambda: (0, 0))
    for place, (mask, value) in guard.bits.items():
        shift, (masks, values) = 8 * (place % 4), words[place // 4]
        words[place // 4] = masks | mask << shift, values | value << shift
    tests = [(index, *pair) for index, pair in words.items()]
    pointers = [(offset, int(written)) for offset, written in guard.pointers.items()]
    for rows in (tests, pointers, binding.copies):
        yield len(rows)
        yield from (value for row in rows for value in row)
