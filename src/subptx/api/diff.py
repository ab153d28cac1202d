"""Why one build is slower than another, as the cycle model sees it."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

from subptx import opencl
from subptx.api.explain import setting_of
from subptx.api.module import SOURCE_SUFFIXES, TEXT_SUFFIX, Module, Source, load
from subptx.compare.kernels import compare_kernels
from subptx.compare.pairing import Entry, Pairing, pair_kernels
from subptx.compare.results import Diff, Note
from subptx.container import elf, host
from subptx.errors import Error, Unsupported, within
from subptx.files import read_or_map
from subptx.model.loops import Setting
from subptx.module.names import matching, no_match
from subptx.workers import Workers, spread

MAX_FILES = 200_000  # in a directory, of any kind

Settings = Callable[[Path], dict[str, Any]]
"""Gives the keywords that `load` gets for a file."""


def diff(
    a: Source,
    b: Source,
    *,
    kernels: Sequence[str] = (),
    block_size: int | Sequence[int] | None = None,
    dynamic_shared: int | None = None,
    blocks_per_sm: int | None = None,
    global_latency: int | None = None,
    profile: str | os.PathLike[str] | None = None,
    arch: str | None = None,
    options: Sequence[str] = (),
    nvcc: str | os.PathLike[str] | None = None,
    ptxas: str | os.PathLike[str] | None = None,
    jobs: int | None = None,
    executor: Executor | None = None,
) -> Diff:
    """Pair the kernels of two files or directories, and rank the reasons why one of each pair is slower.

    `kernels` selects by name or glob on either side, and "OLD=NEW" pairs two names. To build each side in
    its own way, pass what `load` gives. The rest is as for `explain` and `optimize`. This needs no GPU.
    """
    setting = setting_of(block_size, dynamic_shared, blocks_per_sm, global_latency, profile)
    settings = {"arch": arch, "options": options, "nvcc": nvcc, "ptxas": ptxas}
    sides = (a, lambda _: settings), (b, lambda _: settings)
    return diff_builds(sides, [kernels] if isinstance(kernels, str) else kernels, setting, executor or jobs)


def diff_builds(
    sides: Sequence[tuple[Source, Settings]], patterns: Sequence[str], setting: Setting, workers: Workers
) -> Diff:
    """`diff`, where each side has its own keywords for `load`."""
    notes: list[Note] = []
    ours, theirs = (_entries(source, settings, notes) for source, settings in sides)
    pairs, *left = _selected(ours, theirs, patterns)
    if not pairs:
        names = [", ".join(entry.name for entry in entries[:3]) for entries in (ours, theirs)]
        raise Error(f"no kernel has a partner among {names[0]} and {names[1]}; pair two with -k OLD=NEW")
    distinct = {
        (one.name, two.name, one.cubin.code(one.name), two.cubin.code(two.name)): (one, two)
        for one, two in pairs
    }
    tasks = [((one.cubin, one.name), (two.cubin, two.name), setting) for one, two in distinct.values()]
    changed = [task for task, key in zip(tasks, distinct, strict=True) if key[2] != key[3]]
    results = [
        result for _, result in sorted(spread(compare_kernels, changed, workers), key=lambda each: each[0])
    ]
    results += [compare_kernels(*task) for task, key in zip(tasks, distinct, strict=True) if key[2] == key[3]]
    results.sort(key=lambda result: -(result.ratio or 1))
    only_a, only_b = (tuple(dict.fromkeys(entry.name for entry in entries)) for entries in left)
    return Diff(tuple(results), only_a, only_b, tuple(dict.fromkeys(notes)))


def _selected(ours: list[Entry], theirs: list[Entry], patterns: Sequence[str]) -> Pairing:
    """A pattern that matches on one side only finds its partners among all of the other's."""
    if not patterns:
        return pair_kernels(ours, theirs)
    pairs, only_a, only_b = [], [], []
    for pattern in patterns:
        old, forced, new = pattern.partition("=")
        first, second = _matching(ours, old), _matching(theirs, new or old)
        for wanted, found, entries in (old, first, ours), (new, second, theirs):
            if not found and (forced or not (first or second)):
                raise no_match(entries[0].cubin.source, wanted, (entry.name for entry in entries))
        if first and second:
            own, lone_a, lone_b = pair_kernels(first, second)
        else:
            own = [pair for pair in pair_kernels(ours, theirs)[0] if pair[0] in first or pair[1] in second]
            lone_a, lone_b = (
                [each for each in side if all(each not in pair for pair in own)] for side in (first, second)
            )
        pairs += own
        only_a += lone_a
        only_b += lone_b
    return pairs, only_a, only_b


def _matching(entries: list[Entry], pattern: str) -> list[Entry]:
    names = set(matching({entry.name for entry in entries}, pattern))
    return [entry for entry in entries if entry.name in names]


def _entries(source: Source, settings: Settings, notes: list[Note]) -> list[Entry]:
    """The kernels of a file or of a directory."""
    if not isinstance(source, str | os.PathLike) or not Path(source).is_dir():
        entries = list(_kernels("", _loaded(source, settings, notes)))
    else:
        entries = []
        for path in _files(Path(source)):
            try:
                entries += _kernels(str(path.relative_to(source)), _loaded(path, settings, notes))
            except Unsupported as error:
                notes.append(Note("skipped", str(error)))
    if not entries:
        label = source if isinstance(source, str | os.PathLike) else "a build"
        raise Error(f"{label}: it holds no kernel")
    return entries


def _kernels(file: str, module: Module) -> Iterator[Entry]:
    for _, cubin, names in module.bundle.distinct() if module.kernels else ():
        yield from (Entry(file, cubin, name) for name in names)


def _loaded(source: Source, settings: Settings, notes: list[Note]) -> Module:
    """Source is built with its line numbers."""
    path = Path(source if isinstance(source, str | os.PathLike) else "")
    keywords = settings(path)
    if path.suffix.lower() in SOURCE_SUFFIXES and not isinstance(keywords["options"], str):
        keywords = keywords | {"options": [*keywords["options"], "-lineinfo"]}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", f".*{opencl.RENDERING}")
        module = load(source, allow_hazards=True, **keywords)
    if module.opencl:
        notes.append(Note("rendering", f"{module.bundle.source}: {opencl.RENDERING}"))
        if warning := opencl.misalignment(module.opencl.ptx):
            notes.append(Note("local-alignment", f"{module.bundle.source}: {warning}"))
    return module


def _files(folder: Path) -> list[Path]:
    """The compiled files that hold GPU code. Only where there is none do sources count."""
    paths: list[Path] = []
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        paths += filter(Path.is_file, (Path(parent, name) for name in sorted(names)))
        if len(paths) > MAX_FILES:
            raise Error(f"{folder}: it holds over {MAX_FILES:,} files")
    compiled = list(filter(_holds_code, paths))
    return compiled or [path for path in paths if path.suffix.lower() in (*SOURCE_SUFFIXES, TEXT_SUFFIX)]


def _holds_code(path: Path) -> bool:
    data = read_or_map(path)
    if not host.is_binary(data):
        return data[:4] == elf.MAGIC or path.suffix.lower() == ".cubin"
    try:
        with within(path):
            return any(host.fatbin_spans(data))
    except Unsupported:  # a thin archive, whose objects are there by themselves
        return False
