"""The parent's side of replaying: it hands launches to a sandbox, and checks each saved one by running it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Self, TypeVar

from subptx.captures.address_space import AddressTaken
from subptx.captures.contents import CapturedKernel, Replayed, SavedLaunch
from subptx.captures.folder import Capture
from subptx.captures.obstacles import obstacle_to_replay
from subptx.captures.replay import Code, Subject, replay_of
from subptx.captures.variables import Binder
from subptx.errors import Error, Unsupported
from subptx.module import Cubin
from subptx.ptx.geometry import Geometry
from subptx.runtime import driver
from subptx.runtime.sandbox import Sandbox

T = TypeVar("T")
_RETRIES = 5  # new processes that are tried in all, for one that leaves the program's addresses free


class Replayer:
    """Runs jobs on the launches of one capture."""

    def __init__(self, capture: Capture) -> None:
        self._capture, self._sandbox, self._retries = capture, Sandbox(), _RETRIES
        regions = (
            region for kernel in capture.kernels for launch in kernel.saved for region in launch.regions
        )
        self._spans = tuple(sorted({(each.start, each.start + each.size) for each in regions}))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._sandbox.close()

    def gpu_name(self) -> str:
        """Raises Error if there is no GPU."""
        (name,) = self._sandbox.stream(_gpu_name)
        return name

    def subject(self, cubin: Cubin, name: str, launch: SavedLaunch) -> Subject:
        original = code_of(cubin, name, launch, Geometry())._replace(is_original=True)
        return Subject(self._capture.path.absolute(), self._spans, launch, original)

    def stream(self, job: Callable[..., Iterable[T]], subject: Subject, *arguments: object) -> Iterator[T]:
        """What `job(subject, *arguments)` yields in the sandbox."""
        while True:
            try:
                yield from self._sandbox.stream(job, subject, *arguments)
                return
            except AddressTaken:
                self._retries -= 1
                if self._retries < 0:
                    raise


def code_of(cubin: Cubin, name: str, launch: SavedLaunch, geometry: Geometry) -> Code:
    """A build of a kernel, bound to the variables of a saved launch."""
    return Code(name, Binder(cubin, name).bind(launch.variables), cubin.resources(name).parameters, geometry)


def _gpu_name() -> Iterator[str]:
    with driver.using(0):
        yield driver.device_name()


def _verdict(subject: Subject) -> Iterator[tuple[Replayed, float]]:
    with replay_of(subject) as replay:
        yield replay.verdict(), replay.seconds


def verify(capture: Capture) -> Capture:
    """The capture with each saved launch replayed. One that cannot be is dropped, and its kernel says why."""
    with Replayer(capture) as replayer:
        kernels = [_verified(replayer, capture.cubin(x), x) if x.saved else x for x in capture.kernels]
    capture = replace(capture, kernels=tuple(kernels))
    capture.save()
    capture.drop_unused()
    return capture


def _verified(replayer: Replayer, cubin: Cubin, kernel: CapturedKernel) -> CapturedKernel:
    kept, reason = [], obstacle_to_replay(cubin, kernel.name)
    for launch in () if reason else kernel.saved:
        try:
            ((verdict, seconds),) = replayer.stream(_verdict, replayer.subject(cubin, kernel.name, launch))
            kept.append(replace(launch, replayed=verdict, seconds=seconds))
        except Unsupported as error:
            reason = str(error)
        except Error as error:
            reason = f"its replay failed: {error}"
    return replace(kernel, saved=tuple(kept), reason=reason)
