"""GPU memory at the captured program's own addresses, so that every stored pointer is right as it is."""

from collections.abc import Iterable
from typing import Any

from subptx.errors import Error
from subptx.runtime import driver

PAGE = 2 << 20
_RESERVATIONS = (32 << 20, 64 << 20, PAGE)
"""The driver hands addresses out in large pieces, so ranges are asked for in multiples of these, in turn."""

Span = tuple[int, int]
"""The first address, and the one after the last."""


class AddressTaken(Error):
    """This process uses some of those addresses. Another one will lie elsewhere."""


def merged(spans: Iterable[Span], alignment: int = 1, gap: int = 0) -> list[Span]:
    """The spans widened to an alignment, and joined where no more than `gap` bytes lie between them."""
    joined: list[Span] = []
    for start, end in sorted((start - start % alignment, end + -end % alignment) for start, end in spans):
        if joined and start <= joined[-1][1] + gap:
            joined[-1] = joined[-1][0], max(joined[-1][1], end)
        else:
            joined.append((start, end))
    return joined


class AddressSpace:
    """It reserves every range at once, before anything else can be allocated there."""

    def __init__(self, spans: Iterable[Span]) -> None:
        self._mapped: list[Span] = []
        self._taken = merged(spans, PAGE)
        for alignment in _RESERVATIONS:
            for start, end in (each for each in merged(self._taken, alignment) if _reserve(*each)):
                self._taken = [each for each in self._taken if not start <= each[0] < end]

    def back(self, spans: Iterable[Span]) -> None:
        """Have memory behind these spans, and no others. Its contents are undefined."""
        cuda, wanted = driver.api(), merged(spans, PAGE)
        for start, end in wanted:
            if any(start < last and first < end for first, last in self._taken):
                raise AddressTaken(f"the addresses from {start:#x} that the program used cannot be had")
        for start, end in [each for each in self._mapped if each not in wanted]:
            driver.call("cuMemUnmap", start, end - start)
            self._mapped.remove((start, end))
        memory, access = cuda.CUmemAllocationProp(), cuda.CUmemAccessDesc()
        memory.type = cuda.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        access.flags = cuda.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        _on_this_gpu(memory.location)
        _on_this_gpu(access.location)
        for start, end in (each for each in wanted if each not in self._mapped):
            handle = driver.call("cuMemCreate", end - start, memory, 0)
            driver.call("cuMemMap", start, end - start, 0, handle, 0)
            driver.call("cuMemRelease", handle)  # the mapping keeps it
            driver.call("cuMemSetAccess", start, end - start, [access], 1)
            self._mapped.append((start, end))


def _reserve(start: int, end: int) -> bool:
    """The driver may ignore the wish, and give other addresses."""
    cuda = driver.api()
    status, address = cuda.cuMemAddressReserve(end - start, PAGE, start, 0)
    if not status and int(address) != start:
        cuda.cuMemAddressFree(address, end - start)
    return not status and int(address) == start


def _on_this_gpu(location: Any) -> None:  # noqa: ANN401
    location.type = driver.api().CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    location.id = int(driver.call("cuCtxGetDevice"))
