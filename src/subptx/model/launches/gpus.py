"""What a GPU has beyond its SMs. The rates are those that kernels were seen to reach, not the peaks."""

from typing import NamedTuple


class Gpu(NamedTuple):
    """Rates are for each second."""

    name: str
    processors: int
    hertz: float
    dram_rate: float  # bytes
    l2_bytes: int
    on_chip_bytes: int = 256 << 10  # of one SM: L1 and shared memory together
    l2_request_rate: float = 1.35e11  # each request also takes its time for its bytes
    l2_rate: float = 2.7e13
    crossing_rate: float = 3.5e12  # bytes between the halves of L2
    first_fetch: int = 4  # cycles that an instruction takes on top when an SM first runs it
    block_rate: float = 1.65e9  # blocks that can start
    turnover: int = 500  # cycles from a block's end to the first instruction of the next in its place
    atomic_rate: float = 0.47e9  # turns of atomics at one cache line
    stray_seconds: float = 3e-9  # for each prefetch of an address with no memory behind it
    launch_seconds: float = 3e-6


H100 = Gpu("H100", 132, 1.98e9, 3.05e12, 50 << 20)
_H200 = H100._replace(name="H200", dram_rate=4.3e12, l2_bytes=60 << 20)


def gpu_named(name: str) -> Gpu:
    """By the driver's name. Any Hopper but an H200 is taken to be an H100 SXM."""
    return _H200 if "H200" in name else H100
