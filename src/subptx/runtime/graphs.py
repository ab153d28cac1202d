"""A CUDA graph through the driver, as `runtime.timer` takes it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from subptx.runtime import driver


class DriverGraph:
    """A graph of the work on one stream. It lasts, with its events, until `cleanup` is closed."""

    def __init__(self, stream: object, cleanup: ExitStack) -> None:
        self._stream, self._cleanup = stream, cleanup
        self._executable: object = None

    def event(self) -> object:
        event = driver.call("cuEventCreate", 0)
        self._cleanup.callback(driver.call, "cuEventDestroy", event)
        return event

    @contextmanager
    def capturing(self) -> Iterator[None]:
        """What is queued on the stream meanwhile becomes the graph, and does not run."""
        mode = driver.api().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        driver.call("cuStreamBeginCapture", self._stream, mode)
        yield
        graph = driver.call("cuStreamEndCapture", self._stream)
        self._cleanup.callback(driver.call, "cuGraphDestroy", graph)
        self._executable = driver.call("cuGraphInstantiate", graph, 0)
        self._cleanup.callback(driver.call, "cuGraphExecDestroy", self._executable)

    def record(self, event: object) -> None:
        """While capturing: have each replay record an event here, which can be read from outside."""
        external = driver.api().CUevent_record_flags.CU_EVENT_RECORD_EXTERNAL.value
        driver.call("cuEventRecordWithFlags", event, self._stream, external)

    def replay(self) -> None:
        driver.call("cuGraphLaunch", self._executable, self._stream)

    def seconds_between(self, start: object, end: object) -> float:
        return float(driver.call("cuEventElapsedTime", start, end) / 1e3)
