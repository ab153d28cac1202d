"""A baseline: the findings that a team has accepted, in a form that outlives a rebuild.

A rebuild moves offsets and source lines, renames registers and files, and changes the hashes in the names of
local kernels. So an entry stands for one finding of a kind, in a kernel, between instructions of two opcodes.
A second finding that is just like it needs a second entry.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from subptx.errors import Error
from subptx.files import read_text, write_atomically

if TYPE_CHECKING:
    from subptx.verify.findings import Finding

FORMAT = 1
_LARGEST = 64 << 20
_LOCAL_SCOPE = re.compile(r"((?<!\d)1\d\d|\d\d)(_GLOBAL__N_|_INTERNAL_)")
"""In a mangled name, the length and start of a namespace that nvcc names by hashes of the source file."""
_STATIC = re.compile(r"__nv_static_(\d{1,4})_")
"""The prefix of a static function in relocatable code, with the length of the hashes that follow."""
_OPCODE = re.compile(r"(?:@\S+ )?([^ .]*)")


class Entry(NamedTuple):
    """One accepted finding or warning."""

    kernel: str  # as `lasting_name` gives it
    arch: str  # without its suffix
    code: str
    site: str  # the text of the instruction, or ""
    origin: str

    @classmethod
    def of(cls, kernel: str, arch: str, finding: "Finding") -> "Entry":
        site, origin = (each.text if each else "" for each in (finding.site, finding.origin))
        return cls(lasting_name(kernel), arch.rstrip("af"), str(finding.code), site, origin)

    def loosely(self) -> "Entry":
        """With only the opcodes of its instructions."""
        site, origin = (_OPCODE.findall(text)[0] for text in (self.site, self.origin))
        return self._replace(site=site, origin=origin)


class Baseline:
    """Its entries, in order."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self.entries = tuple(sorted(entries))
        self._by_kernel: dict[tuple[str, str], list[Entry]] = defaultdict(list)
        for entry in self.entries:
            self._by_kernel[entry.kernel, entry.arch].append(entry)

    @classmethod
    def of(cls, kernels: Iterable[tuple[str, str, Sequence["Finding"]]]) -> "Baseline":
        """The least that accepts these findings of each name and architecture. Copies share entries."""
        alike: dict[Entry, list[Entry]] = {}
        for name, arch, findings in kernels:
            own = defaultdict(list)
            for entry in (Entry.of(name, arch, finding) for finding in findings):
                own[entry.loosely()].append(entry)
            alike |= {key: group for key, group in own.items() if len(group) > len(alike.get(key, ()))}
        return cls(entry for group in alike.values() for entry in group)

    @classmethod
    def read(cls, path: Path) -> "Baseline":
        """A file that `save` wrote, and that people may have edited."""
        try:
            stored = json.loads(read_text(path, _LARGEST))
        except (ValueError, RecursionError) as error:
            raise Error(f"{path}: not a baseline: {error}") from error
        if not isinstance(stored, dict) or not isinstance(stored.get("accepted"), list):
            raise Error(f'{path}: not a baseline: it has no list "accepted"; --write-baseline makes one')
        if stored.get("format") != FORMAT:
            raise Error(f"{path}: a baseline of format {stored.get('format')}; this release reads {FORMAT}")
        for number, row in enumerate(stored["accepted"], 1):
            for field in Entry._fields:
                if not isinstance(row, dict) or not isinstance(row.get(field), str):
                    raise Error(f'{path}: entry {number} needs a string "{field}"')
        return cls(Entry._make(row[field] for field in Entry._fields) for row in stored["accepted"])

    def save(self, path: Path) -> None:
        """One line for each entry, so that a review shows what a change accepts."""
        rows = ",".join(f"\n  {json.dumps(entry._asdict())}" for entry in self.entries)
        write_atomically(path, f'{{"format": {FORMAT}, "accepted": [{rows}\n]}}\n'.encode())

    def accepts(self, kernel: str, arch: str, findings: Sequence["Finding"]) -> list[bool]:
        """For each of one kernel's findings, whether it has an entry. Those of just its text go first."""
        wanted = [Entry.of(kernel, arch, finding) for finding in findings]
        known = self._by_kernel.get((wanted[0].kernel, wanted[0].arch), []) if wanted else []
        exact, left = set(known), Counter(map(Entry.loosely, known))
        accepted = [False] * len(wanted)
        for index in sorted(range(len(wanted)), key=lambda index: wanted[index] not in exact):
            left[key := wanted[index].loosely()] -= 1
            accepted[index] = left[key] >= 0
        return accepted


def lasting_name(name: str) -> str:
    """A kernel's name without the parts that depend on its file's path, contents or place in a build."""
    if static := _STATIC.match(name):
        name = name[static.end() + int(static[1]) + 1 :]
    pieces = []
    while local := _LOCAL_SCOPE.search(name):
        pieces.append(f"{name[: local.start()]}{len(local[2])}{local[2]}")
        name = name[max(local.end(1) + int(local[1]), local.end()) :]
    return re.sub(r"#\d+$", "", "".join([*pieces, name]))
