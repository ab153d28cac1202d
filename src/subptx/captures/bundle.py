"""A capture as a file of compiled code: the cubins of its saved kernels."""

from collections.abc import Sequence

from subptx.captures.folder import Capture
from subptx.errors import Error
from subptx.module import Cubin
from subptx.module.bundle import Bundle, Single


class Captured(Bundle):
    """Names select among the saved kernels. A single cubin can be edited and written as it is."""

    def __init__(self, capture: Capture) -> None:
        kernels = {each.cubin: each for each in capture.kernels if each.saved}
        if not kernels:
            raise Error(f"{capture.path}: it holds no saved kernel")
        self._cubins = [capture.cubin(each) for each in kernels.values()]
        self._names = [[x.name for x in capture.kernels if x.saved and x.cubin == file] for file in kernels]
        self.source, self.arches = (
            str(capture.path),
            {number: x.arch for number, x in enumerate(self._cubins)},
        )

    def cubin(self, number: int) -> Cubin:
        return self._cubins[number]

    def names(self, number: int, patterns: Sequence[str] = ()) -> Sequence[str]:
        return self._names[number]

    def replace(self, number: int, cubin: Cubin) -> Bundle:
        return self._only().replace(0, cubin)

    def to_bytes(self) -> bytes:
        return self._only().to_bytes()

    def _only(self) -> Single:
        if len(self._cubins) > 1:
            raise Error(
                f"{self.source}: a capture of several cubins cannot be written as one file; use `subptx tune`"
            )
        return Single(self._cubins[0])
