"""A capture on disk. It holds the user's data, so only its owner may read it.

capture.json   the kernels, their launches and times, and the digests of their memory
code/          cubins and PTX, each named after its SHA-256
memory/        chunks of memory, each named after its digest
"""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from subptx.captures.contents import CHUNK_BYTES, CapturedKernel, Region, Replayed, SavedLaunch, Usage
from subptx.container.elf import MAX_BYTES
from subptx.errors import Error
from subptx.files import read_bytes, read_text, write_atomically
from subptx.module import Cubin
from subptx.module.names import matching, no_match
from subptx.ptx.guard import Configuration

FORMAT = 1
MANIFEST, WINNERS, CODE, MEMORY = "capture.json", "winners.json", "code", "memory"
PRIVATE = 0o600
_MAX_MANIFEST_BYTES = 1 << 30
_FILE_NAME = re.compile(r"[0-9a-f]{32,64}(\.cubin|\.ptx)?")


def is_capture(path: str | os.PathLike[str]) -> bool:
    return os.path.isfile(os.path.join(path, MANIFEST))  # noqa: PTH118


def make_folder(path: Path) -> None:
    """An empty, private folder. An earlier capture there is replaced, and anything else is left alone."""
    try:
        own = {MANIFEST, WINNERS, CODE, MEMORY}
        if path.is_dir() and (entries := set(os.listdir(path))) and not (is_capture(path) and entries <= own):  # noqa: PTH208
            raise Error(f"{path}: it holds other files than a capture's; give a new or empty folder")
        path.mkdir(mode=0o700, exist_ok=True)
        path.chmod(0o700)
        for name in (MANIFEST, WINNERS):
            (path / name).unlink(missing_ok=True)
        for name in (CODE, MEMORY):
            shutil.rmtree(path / name, ignore_errors=True)
            (path / name).mkdir(mode=0o700)
    except OSError as error:
        raise Error(f"{path}: cannot write: {error.strerror}") from error


def store_code(folder: Path, data: bytes, suffix: str) -> str:
    """Returns the file's name."""
    name = hashlib.sha256(data).hexdigest() + suffix
    if not (folder / CODE / name).exists():
        write_atomically(folder / CODE / name, data, PRIVATE)
    return name


def file_name(name: str) -> str:
    """A name from a stored file, which must not lead out of the capture."""
    if name and not _FILE_NAME.fullmatch(name):
        raise ValueError(f"{name!r} is not the name of one of its files")
    return name


@contextmanager
def stored_json(path: Path) -> Iterator[dict[str, Any]]:
    """A file's object. Whatever is amiss with its fields, while they are read, becomes an Error."""
    text = read_text(path, _MAX_MANIFEST_BYTES)
    try:
        fields = json.loads(text)
        if fields["format"] != FORMAT:
            raise Error(
                f"{path}: format {fields['format']!r} is not one that this release reads; it reads {FORMAT}"
            )
        yield fields
    except (ValueError, KeyError, TypeError, AttributeError, IndexError, RecursionError) as error:
        raise Error(f"{path}: damaged: {type(error).__name__}: {error}") from error


@dataclass(frozen=True)
class Capture:
    """A program's kernels, the costliest first, with saved launches of the hot ones."""

    path: Path
    command: tuple[str, ...]
    gpu: str
    exit_status: int | None  # the program's; None while it runs
    kernels: tuple[CapturedKernel, ...]
    notes: tuple[str, ...] = ()  # of processes that could not be watched

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> "Capture":
        """Read the folder that `capture` wrote."""
        if not is_capture(path):
            raise Error(f"{os.fspath(path)}: not a capture: it has no {MANIFEST} that can be read")
        with stored_json(Path(path, MANIFEST)) as fields:
            kernels = tuple(map(_kernel, fields["kernels"]))
            command, notes = (tuple(map(str, fields[key])) for key in ("command", "notes"))
            return cls(Path(path), command, str(fields["gpu"]), fields["exit_status"], kernels, notes)

    @property
    def seconds(self) -> float:
        """All GPU time, summed over kernels."""
        return sum(kernel.seconds for kernel in self.kernels)

    def select(self, patterns: "list[str] | tuple[str, ...]") -> list[CapturedKernel]:
        """The kernels that any name or glob matches; with none, all."""
        names, chosen = [kernel.name for kernel in self.kernels], set[str]()
        for pattern in patterns:
            if not (found := matching(names, pattern)):
                raise no_match(str(self.path), pattern, names)
            chosen.update(found)
        return [kernel for kernel in self.kernels if kernel.name in chosen or not patterns]

    def code(self, name: str) -> bytes:
        """One of the files in `code`."""
        data = read_bytes(self.path / CODE / name, MAX_BYTES)
        if not name.startswith(hashlib.sha256(data).hexdigest()):
            raise Error(f"{self.path / CODE / name}: damaged: it is not the file that was saved")
        return data

    def cubin(self, kernel: CapturedKernel) -> Cubin:
        return Cubin.from_bytes(self.code(kernel.cubin), str(self.path))

    def save(self) -> None:
        """Write the manifest."""
        fields = {"format": FORMAT, "command": self.command, "gpu": self.gpu, "exit_status": self.exit_status}
        fields |= {"notes": self.notes, "kernels": [_kernel_fields(kernel) for kernel in self.kernels]}
        write_atomically(self.path / MANIFEST, json.dumps(fields).encode(), PRIVATE)

    def drop_unused(self, folder: str = MEMORY) -> None:
        """Delete the files that no saved launch needs."""
        launches = [launch for kernel in self.kernels for launch in kernel.saved]
        used = {name for launch in launches for region in launch.regions for name in region.before}
        used |= {name for kernel in self.kernels for name in (kernel.cubin, kernel.ptx)}
        for path in (self.path / folder).iterdir():
            if path.name not in used:
                path.unlink()


def _kernel_fields(kernel: CapturedKernel) -> dict[str, object]:
    usage = [
        (each.launches, each.seconds, *(x.to_bytes().hex() for x in each.configurations))
        for each in kernel.usage
    ]
    saved = [
        vars(launch) | {"configuration": launch.configuration.to_bytes().hex()} for launch in kernel.saved
    ]
    plain = ("name", "share", "image", "cubin", "ptx", "reason")
    return {key: getattr(kernel, key) for key in plain} | {"usage": usage, "saved": saved}


def _configuration(digits: str) -> Configuration:
    return Configuration.from_bytes(bytes.fromhex(digits))


def _kernel(fields: dict[str, Any]) -> CapturedKernel:
    usage = (
        Usage(_configuration(c), int(a), float(b), *map(_configuration, d)) for a, b, c, *d in fields["usage"]
    )
    files = file_name(fields["cubin"]), file_name(fields["ptx"])
    saved = tuple(map(_launch, fields["saved"]))
    name, image, reason = (str(fields[key]) for key in ("name", "image", "reason"))
    return CapturedKernel(name, tuple(usage), float(fields["share"]), image, *files, saved, reason)


def _launch(fields: dict[str, Any]) -> SavedLaunch:
    regions = tuple(
        Region(int(start), int(size), tuple(map(file_name, before)), tuple(map(file_name, after)))
        for start, size, before, after in fields["regions"]
    )
    if any(each.start < 0 or len(each.before) != -(-each.size // CHUNK_BYTES) for each in regions):
        raise ValueError("a region's size does not match its chunks")
    variables = {str(name): int(address) for name, address in fields["variables"].items()}
    configuration = _configuration(fields["configuration"])
    return SavedLaunch(
        configuration,
        regions,
        variables,
        int(fields["carveout"]),
        Replayed(fields["replayed"]),
        float(fields["seconds"]),
    )
