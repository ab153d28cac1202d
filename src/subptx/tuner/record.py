"""A search's record: JSON objects, one on each line. The first names the format, and the rest are appended.

A line that an interruption cut short is dropped. A record only saves work: a winner is checked and run again.
"""

import base64
import json
import math
import os
import warnings
import zlib
from pathlib import Path
from typing import Any

from subptx.errors import Error
from subptx.files import read_text, write_atomically
from subptx.tuner.building import Built
from subptx.tuner.trials import Trial

FORMAT = 1
KIND = "subptx tuning record"
MAX_BYTES = 1 << 30


class Record:
    """What has been built for one subject, and what has been measured, by the conditions of measuring."""

    def __init__(self, path: Path | None, subject: str) -> None:
        self.entries: dict[str, Built] = {}
        self.trials: dict[tuple[str, str], Trial] = {}  # by conditions and label
        self._path = path
        if path is None:
            return
        heading = {"kind": KIND, "format": FORMAT, "subject": subject}
        lines = self._resume(path, read_text(path, MAX_BYTES), subject) if os.path.exists(path) else []
        write_atomically(path, "".join(f"{line}\n" for line in [json.dumps(heading), *lines]).encode())

    def _resume(self, path: Path, text: str, subject: str) -> list[str]:
        """Take in the file's lines, and return those worth keeping."""
        lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
        if not lines:
            return []
        heading = _parsed(lines[0][1])
        if heading.get("kind") != KIND:
            raise Error(f"{path}: not a tuning record; name another file, or delete this one")
        if heading.get("format") != FORMAT:
            raise Error(f"{path}: format {heading.get('format')!r} is not read here; this reads {FORMAT}")
        if heading.get("subject") != subject:
            warnings.warn(
                f"{path}: the kernel or its block has changed, so the search starts again", stacklevel=1
            )
            return []
        if len(lines) > 1 and not text.endswith("\n") and not _parsed(lines[-1][1]):
            lines.pop()
        room = MAX_BYTES
        for number, line in lines[1:]:
            try:
                room -= self._take(_parsed(line), room)
            except (KeyError, TypeError, ValueError, zlib.error) as error:
                raise Error(f"{path}:{number}: damaged; delete the record to start again") from error
        return [line for _, line in lines[1:]]

    def _take(self, fields: dict[str, Any], room: int) -> int:
        """Returns the bytes that were unpacked."""
        if not all(isinstance(value, str) for key, value in fields.items() if key != "speedup"):
            raise TypeError
        label, rejected = fields["label"], fields["rejected"]
        outcome = fields.get("outcome", "")
        if "conditions" in fields:
            if not rejected and not 0 < fields["speedup"] < math.inf:
                raise ValueError
            trial = Trial(label, None if rejected else fields["speedup"], rejected, outcome)
            self.trials[fields["conditions"], label] = trial
            return 0
        unpacker = zlib.decompressobj()
        cubin = unpacker.decompress(base64.b64decode(fields["cubin"]), max(room, 1))
        if not unpacker.eof:
            raise ValueError
        self.entries[label] = Built(label, fields["parent"], cubin, rejected, outcome)
        return len(cubin)

    def add_entry(self, entry: Built) -> None:
        self.entries[entry.label] = entry
        self._append(entry._asdict() | {"cubin": base64.b64encode(zlib.compress(entry.cubin)).decode()})

    def add_trial(self, conditions: str, trial: Trial) -> None:
        self.trials[conditions, trial.label] = trial
        self._append(trial._asdict() | {"conditions": conditions})

    def _append(self, fields: dict[str, object]) -> None:
        if self._path:
            try:
                with self._path.open("a") as file:
                    file.write(json.dumps(fields) + "\n")
            except OSError as error:
                raise Error(f"{self._path}: cannot write: {error.strerror}") from error


def _parsed(line: str) -> dict[str, Any]:
    """Empty unless the line is a JSON object."""
    try:
        fields = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return fields if isinstance(fields, dict) else {}
