"""What `tune` leaves in a capture for `exec`: the winning builds of each kernel, with their guards."""

import ctypes
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from subptx.captures.folder import FORMAT, PRIVATE, WINNERS, Capture, file_name, stored_json
from subptx.errors import Error
from subptx.files import write_atomically
from subptx.ptx.geometry import Geometry
from subptx.ptx.guard import MAX_THREADS, PARAMETERS, Guard
from subptx.tuner.recipes import Change

_LARGEST_LAUNCH = PARAMETERS + 32768


@dataclass(frozen=True)
class Winner:
    """One build. Of a kernel's winners, the first whose guard admits a launch is run."""

    cubin: str  # the name of a file in the capture
    guard: Guard
    geometry: Geometry
    changes: tuple[Change, ...]
    proved: bool
    speedup: float  # on the launch that it was found on
    ptx: str = ""  # the file of its PTX, if it needs no guard and the program's own compiler gives it
    cutlass: bool = False  # whether that has to be compiled under a name that holds "cutlass"


class Platform(NamedTuple):
    """What winners were measured on. They are used on nothing else."""

    gpu: str
    driver: str


class Winners(NamedTuple):
    platform: Platform
    kernels: dict[tuple[str, str], tuple[Winner, ...]]  # by name, and by the digest of the program's image


def driver_release() -> str:
    """The driver's file, whose name ends in its release, and the CUDA that it runs. CUDA is not started."""
    try:
        library, version = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    except OSError:
        return "none"
    library.cuDriverGetVersion(ctypes.byref(version))
    mapped = (
        Path(line.split(maxsplit=5)[-1]).name for line in Path("/proc/self/maps").read_text().splitlines()
    )
    return f"{next((x for x in mapped if x.startswith('libcuda.so')), '')} (CUDA {version.value})"


def save_winners(capture: Capture, winners: Winners) -> None:
    kernels = [
        {"name": name, "image": image, "winners": [vars(each) | {"guard": vars(each.guard)} for each in own]}
        for (name, image), own in winners.kernels.items()
    ]
    fields = {"format": FORMAT, **winners.platform._asdict(), "kernels": kernels}
    write_atomically(capture.path / WINNERS, json.dumps(fields).encode(), PRIVATE)


def load_winners(capture: Capture) -> Winners:
    if not (capture.path / WINNERS).exists():
        raise Error(f"{capture.path}: it has not been tuned; run `subptx tune {capture.path}` first")
    with stored_json(capture.path / WINNERS) as fields:
        kernels = {
            (str(x["name"]), str(x["image"])): tuple(map(_winner, x["winners"])) for x in fields["kernels"]
        }
        return Winners(Platform(str(fields["gpu"]), str(fields["driver"])), kernels)


def earlier_winners(capture: Capture, platform: Platform) -> dict[tuple[str, str], tuple[Winner, ...]]:
    """Those that the capture has already, if they were measured on this platform."""
    winners = load_winners(capture) if (capture.path / WINNERS).exists() else None
    return winners.kernels if winners and winners.platform == platform else {}


def _winner(fields: dict[str, Any]) -> Winner:
    """The injected library trusts these numbers, so they are checked here."""
    bits = {int(place): (int(mask), int(value)) for place, (mask, value) in fields["guard"]["bits"].items()}
    pointers = {int(offset): bool(written) for offset, written in fields["guard"]["pointers"].items()}
    geometry = Geometry(*map(int, fields["geometry"]))
    launchable = (
        0 <= geometry.axis < 3
        and geometry.times > 0
        and geometry.over > 0
        and all(0 <= x <= MAX_THREADS for x in geometry)
    )
    places = (*bits, *(PARAMETERS + offset for offset in pointers), *pointers)
    bytes_only = all(0 <= value <= mask <= 0xFF for mask, value in bits.values())
    if not (all(0 <= each < _LARGEST_LAUNCH for each in places) and bytes_only and launchable):
        raise ValueError("a guard is out of range")
    return Winner(
        file_name(fields["cubin"]),
        Guard(bits, max(int(fields["guard"]["max_threads"]), 0), pointers),
        geometry,
        tuple(Change(str(kind), str(advice)) for kind, advice in fields["changes"]),
        bool(fields["proved"]),
        float(fields["speedup"]),
        file_name(fields["ptx"]),
        bool(fields["cutlass"]),
    )
