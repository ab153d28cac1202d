"""A CUDA graph through PyTorch, as `runtime.timer` takes it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


class TorchGraph:
    """A graph of what PyTorch and Triton queue. It is replayed on the current stream."""

    def __init__(self, stream: Any) -> None:  # noqa: ANN401
        """`stream` is the one to capture on, which cannot be the default stream."""
        self._graph, self._stream = torch.cuda.CUDAGraph(), stream

    def event(self) -> Any:  # noqa: ANN401
        return torch.cuda.Event(enable_timing=True, external=True)

    @contextmanager
    def capturing(self) -> Iterator[None]:
        with torch.cuda.stream(self._stream):  # `torch.cuda.graph` would empty the allocator each time
            self._graph.capture_begin(capture_error_mode="relaxed")
            try:
                yield
            finally:
                self._graph.capture_end()

    def record(self, event: Any) -> None:  # noqa: ANN401
        event.record()

    def replay(self) -> None:
        self._graph.replay()

    def seconds_between(self, start: Any, end: Any) -> float:  # noqa: ANN401
        return float(start.elapsed_time(end)) / 1e3
