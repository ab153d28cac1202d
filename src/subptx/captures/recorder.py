"""The supervisor's side of a capture: it adds up times, and decides which launches the library saves.

The program runs only once, so a launch has to be saved before it is known to matter. Every kernel's first
launch is therefore saved, and further ones only of kernels that have been hot so far. What turns out cold is
dropped.
"""

import re
import threading
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import prod
from pathlib import Path

from subptx.captures.contents import CapturedKernel, Region, SavedLaunch, Usage, shape_of
from subptx.captures.folder import MEMORY, Capture, store_code
from subptx.captures.images import LoadedImage
from subptx.captures.variables import variables_of
from subptx.errors import Error
from subptx.inject.supervisor import Channel, bytes_in, text_in
from subptx.module import Cubin
from subptx.module.names import matches
from subptx.ptx.guard import Configuration

HOT_SHARE = 0.01
"""A kernel with less of the GPU's time keeps no launch, unless it is asked for by name."""
MOST_LAUNCHES = 4  # that are kept of one kernel
_MOST_ATTEMPTS = 8
_LATER_LAUNCH = 8  # of the same shape as the first, which is saved for its other data
_CROWDED = 0.5  # of the size limit, past which cold kernels make room

CLOSED = "it belongs to one of NVIDIA's closed libraries, and is only timed"
COLD = f"it takes under {HOT_SHARE:.0%} of the GPU's time"
_CLOSED_NAMES = re.compile(
    r"nvjet_|xmma|cudnn|cublas|cusparse|cusolver|cufft|cutensor|_cask|cutlass_\d{2,3}_|cutlass3x_sm|gemv[2N]\w*_kernel"
    r"|splitKreduce_kernel|^(?:maxwell|pascal|volta|turing|ampere)_|(?:regular|vector|prime|composite)_fft"
)
"""Kernels of those libraries that were linked statically are told by their names."""
_FAILURES = {
    "limit": "its memory does not fit in the size limit",
    "disk": "its memory could not be written: the disk may be full",
    "host": "it uses the host's memory",
    "busy": "its stream was still busy after 30 s",
    "unfinished": "it did not finish by itself within 30 s, or it faulted",
    "unreadable": "its memory could not be read",
}
_NOT_NOW, _NEVER, _SAVE = range(3)
_CAPTURE_MODE = 0


@dataclass(eq=False)
class _Kernel:
    """One kernel of one process."""

    name: str
    image_id: int = 0
    registers: int = 0
    capability: int = 0
    reason: str = ""  # why nothing more is saved, or why the last attempt failed
    declined: bool = False
    attempts: int = 0
    image: LoadedImage | None = None
    cubin: Cubin | None = None
    saved: list[SavedLaunch] = field(default_factory=list)
    seconds: float = 0.0


@dataclass(eq=False)
class _Counted:
    """The launches that the library counts together."""

    kernel: _Kernel
    configuration: Configuration
    launches: float = 0
    seconds: float = 0.0
    widest: Configuration | None = None  # as in Usage


class Recorder:
    """Serves every process of one program."""

    def __init__(self, folder: Path, command: Sequence[str], patterns: Sequence[str], limit: int) -> None:
        self._capture = Capture(folder, tuple(command), "", None, ())
        self._patterns, self._limit = patterns, limit
        self._lock = threading.RLock()  # held while a launch is saved, so that no chunk of it is dropped
        self._counted: list[_Counted] = []
        self._in_graphs: dict[object, list[_Counted]] = defaultdict(list)
        self._seconds, self._stored = 0.0, 0
        self._capture.save()

    def serve(self, channel: Channel) -> None:
        channel.send(_CAPTURE_MODE)
        kernels: dict[str, _Kernel] = {}
        counted: dict[str, _Counted] = {}
        named: dict[str, tuple[str, Configuration]] = {}
        images: dict[int, LoadedImage] = {}
        while True:
            message = channel.words()
            with self._lock:
                match message:
                    case ["started", failure] if text_in(failure):
                        notes = dict.fromkeys(
                            (*self._capture.notes, f"a process was not watched: {text_in(failure)}")
                        )
                        self._capture = replace(self._capture, notes=tuple(notes))
                    case ["kernel", number, image, closed, registers, capability, name, _, gpu]:
                        self._capture = replace(self._capture, gpu=self._capture.gpu or text_in(gpu))
                        kernels[number] = _Kernel(text_in(name), int(image), int(registers), int(capability))
                        self._screen(kernels[number], closed == "1")
                    case ["configuration", number, kernel, in_graph, data]:
                        configuration = Configuration.from_bytes(bytes_in(data))
                        counted[number] = self._count(kernels[kernel], configuration)
                        if in_graph == "1":
                            self._in_graphs[channel, kernels[kernel].name, *configuration[:2]].append(
                                counted[number]
                            )
                    case ["widened", number, *limits]:
                        rest = counted[number]
                        rest.configuration, rest.widest = map(Configuration.from_bytes, map(bytes_in, limits))
                    case ["named", number, name, extents]:
                        named[number] = text_in(name), Configuration.from_bytes(bytes_in(extents))
                    case ["time", number, launches, nanoseconds]:
                        sharing = (
                            [counted[number]] if number in counted else self._by_name(channel, *named[number])
                        )
                        self._add_time(sharing, int(launches), int(nanoseconds) / 1e9)
                    case ["offer", number, count, carveout]:
                        self._offer(channel, counted[number], int(count), int(carveout), images)

    def _count(self, kernel: _Kernel, configuration: Configuration) -> _Counted:
        self._counted.append(_Counted(kernel, configuration))
        return self._counted[-1]

    def _by_name(self, channel: Channel, name: str, extents: Configuration) -> list[_Counted]:
        """A graph's launches cannot be told apart, so its nodes of one name and size share their time."""
        nodes = self._in_graphs[channel, name, *extents[:2]]
        if not nodes:
            reason = CLOSED if _CLOSED_NAMES.search(name) else "no watched call of the driver launched it"
            nodes.append(self._count(_Kernel(name, reason=reason, declined=True), extents))
        return nodes

    def _add_time(self, sharing: list[_Counted], launches: int, seconds: float) -> None:
        self._seconds += seconds
        for each in sharing:
            each.launches += launches / len(sharing)
            each.seconds += seconds / len(sharing)
            each.kernel.seconds += seconds / len(sharing)

    def _screen(self, kernel: _Kernel, closed: bool) -> None:
        if closed or _CLOSED_NAMES.search(kernel.name):
            kernel.reason = CLOSED
        elif self._patterns and not any(matches(kernel.name, pattern) for pattern in self._patterns):
            kernel.reason = "it was not asked for"
        elif not kernel.image_id:
            kernel.reason = "the loading of its code was not seen"
        kernel.declined = bool(kernel.reason)

    def _is_hot(self, seconds: float) -> bool:
        return bool(self._patterns) or seconds >= HOT_SHARE * self._seconds

    def _wants(self, kernel: _Kernel, configuration: Configuration, count: int) -> bool:
        """`count` says how often the kernel has been launched with just these parameters."""
        if not kernel.attempts:
            return True
        if not self._is_hot(kernel.seconds):
            return False
        shapes = [shape_of(each.configuration, kernel.saved) for each in kernel.saved]
        if shape_of(configuration, kernel.saved) in shapes:
            return len(shapes) == 1 and count == _LATER_LAUNCH
        larger = all(_threads(configuration) >= 2 * _threads(each) for each in shapes)
        return len(shapes) < 2 or larger or (count > 1 and len(shapes) < MOST_LAUNCHES)

    def _offer(
        self, channel: Channel, counted: _Counted, count: int, carveout: int, images: dict[int, LoadedImage]
    ) -> None:
        kernel, configuration = counted.kernel, counted.configuration
        never = kernel.declined or kernel.attempts >= _MOST_ATTEMPTS
        if never or not self._wants(kernel, configuration, count):
            channel.send(_NEVER if never else _NOT_NOW)
            return
        kernel.attempts += 1
        channel.send(_SAVE, int(kernel.image_id not in images))
        if kernel.image_id not in images:
            images[kernel.image_id] = LoadedImage(channel.image(), kernel.capability, kernel.name)
        try:
            kernel.image = images[kernel.image_id]
            kernel.cubin = kernel.cubin or kernel.image.cubin(kernel.name, kernel.registers)
            variables = variables_of(kernel.cubin)
        except Error as error:
            kernel.reason, kernel.declined, variables = str(error).removeprefix(f"{kernel.name}: "), True, []
        channel.send(len(variables), *(each.name for each in variables))
        addresses = dict(zip((each.name for each in variables), map(int, channel.words()[1:]), strict=True))
        places = [
            number
            for each in variables
            if addresses[each.name]
            for number in (addresses[each.name], each.size)
        ]
        folder = "" if kernel.declined else str((self._capture.path / MEMORY).absolute())
        channel.send(folder, self._room(), len(places) // 2, *places)
        regions, outcome = _read_snapshot(channel)
        if outcome == "saved":
            self._keep(kernel, SavedLaunch(configuration, regions, addresses, carveout))
        elif outcome in _FAILURES:
            kernel.reason, kernel.declined = _FAILURES[outcome], outcome != "limit"
            kernel.attempts += _MOST_ATTEMPTS // 2

    def _keep(self, kernel: _Kernel, launch: SavedLaunch) -> None:
        if len(kernel.saved) == MOST_LAUNCHES:
            kernel.saved.remove(min(kernel.saved, key=lambda each: _threads(each.configuration)))
        kernel.saved.append(launch)
        self._stored += launch.bytes

    def _room(self) -> int:
        """The bytes that may still be written. Equal chunks are stored once, so the disk is asked."""
        if self._stored > _CROWDED * self._limit:
            for each in self._counted:
                if each.kernel.seconds and not self._is_hot(each.kernel.seconds):
                    each.kernel.saved.clear()
            saved = tuple(
                launch for kernel in {each.kernel for each in self._counted} for launch in kernel.saved
            )
            replace(self._capture, kernels=(CapturedKernel("", (), saved=saved),)).drop_unused()
            self._stored = sum(path.stat().st_size for path in (self._capture.path / MEMORY).iterdir())
        return max(self._limit - self._stored, 0)

    def finish(self, exit_status: int) -> Capture:
        """Write what was seen. Processes that loaded the same code share one entry for each kernel."""
        digests = {(x.kernel.name, x.kernel.image.digest) for x in self._counted if x.kernel.image}
        only = {name: digest for name, digest in digests if sum(other == name for other, _ in digests) == 1}
        groups: dict[tuple[str, str], list[_Counted]] = defaultdict(list)
        for each in self._counted:
            name, image = each.kernel.name, each.kernel.image
            groups[name, image.digest if image else only.get(name, "")].append(each)
        kernels = [self._kernel(*key, group) for key, group in groups.items()]
        kernels.sort(key=lambda kernel: -kernel.seconds)
        capture = replace(
            self._capture, exit_status=exit_status, kernels=tuple(x for x in kernels if x.launches)
        )
        capture.save()
        capture.drop_unused()
        return capture

    def _kernel(self, name: str, digest: str, group: list[_Counted]) -> CapturedKernel:
        totals: dict[tuple[Configuration, Configuration | None], tuple[float, float]] = {}
        for each in group:
            launches, seconds = totals.get(key := (each.configuration, each.widest), (0, 0))
            totals[key] = launches + each.launches, seconds + each.seconds
        usage = [
            Usage(key, round(count), time, widest) for (key, widest), (count, time) in totals.items() if count
        ]
        usage.sort(key=lambda each: -each.seconds)
        seconds, own = sum(each.seconds for each in usage), list(dict.fromkeys(each.kernel for each in group))
        reason = next((each.reason for each in own if each.reason), "")
        kernel = CapturedKernel(name, tuple(usage), seconds / (self._seconds or 1), digest, reason=reason)
        holder = next((each for each in own if each.saved), None)
        if not self._is_hot(seconds) or not holder or not holder.image or not holder.cubin:
            missed = (
                "it was launched only while a graph was being recorded" if self._is_hot(seconds) else COLD
            )
            return replace(kernel, reason=reason or missed)
        ptx, folder = holder.image.ptx(name, holder.cubin), self._capture.path
        files = (
            store_code(folder, holder.cubin.to_bytes(), ".cubin"),
            store_code(folder, ptx, ".ptx") if ptx else "",
        )
        saved = tuple(launch for each in own for launch in each.saved)[:MOST_LAUNCHES]
        return replace(kernel, cubin=files[0], ptx=files[1], saved=saved, reason="")


def _threads(configuration: Configuration) -> int:
    return prod(configuration.grid) * prod(configuration.block)


def _read_snapshot(channel: Channel) -> tuple[tuple[Region, ...], str]:
    """The regions that snapshot.c sends, and how it ended."""
    regions: dict[tuple[int, int], Region] = {}
    while (words := channel.words())[0] != "end":
        start, size, digests = int(words[1]), int(words[2]), tuple(words[3:])
        known = regions.get((start, size))
        regions[start, size] = (
            known._replace(after=digests) if known and words[0] == "after" else Region(start, size, digests)
        )
    return tuple(regions.values()), words[1]
