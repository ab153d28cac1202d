"""Why one build is slower than another, as the cycle model sees it."""

import os
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from subptx import opencl
from subptx.analysis.cfg import Program
from subptx.api.block_sizes import BlockSize
from subptx.api.explain import setting_of
from subptx.api.line_info import with_lines
from subptx.api.module import SOURCE_SUFFIXES, TEXT_SUFFIX, Module, Source, load
from subptx.api.subjects import Subject, paired_subjects, refuse_guesses
from subptx.api.triton_metadata import with_triton_metadata
from subptx.codec import codec_for
from subptx.compare.causes import NOTICEABLE
from subptx.compare.kernel_matching import KernelRef, Matching, match_kernels
from subptx.compare.kernels import compare_kernels
from subptx.compare.results import Diff, KernelDiff, Note, Which
from subptx.errors import Error, Unsupported
from subptx.frontends import remarks
from subptx.model.loops import Setting
from subptx.module.bundle import PREFERRED, without_copies
from subptx.module.names import matching, no_match, short_name
from subptx.module.search import may_hold_code, walk
from subptx.workers import Workers, spread

if TYPE_CHECKING:
    from subptx.api.problems import LaunchLike

MAX_FILES = 200_000  # in a directory, of any kind
_GUESSED = ("bandwidth", "partly-hidden", "hidden", "no-difference", "work")

Settings = Callable[[Path], dict[str, Any]]
"""Gives the keywords that `load` gets for a file."""


def diff(
    a: Source,
    b: Source,
    *,
    kernels: Sequence[str] = (),
    launch: "LaunchLike | None" = None,
    block_size: BlockSize = None,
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
    patterns = [kernels] if isinstance(kernels, str) else kernels
    return diff_builds(sides, patterns, setting, executor or jobs, launch)


def diff_builds(
    sides: Sequence[tuple[Source, Settings]],
    patterns: Sequence[str],
    setting: Setting,
    workers: Workers,
    launch: "LaunchLike | None" = None,
) -> Diff:
    """`diff`, where each side has its own keywords for `load`."""
    notes: list[Note] = []
    loaded, said = [], []
    for source, settings in sides:
        with remarks.collected() as own:
            loaded.append(_kernels_of(source, settings, notes))
        said.append(own)
    ours, theirs = loaded
    pairs, *left = _selected(ours, theirs, patterns)
    if not pairs:
        names = [", ".join(kernel.name for kernel in kernels[:3]) for kernels in (ours, theirs)]
        raise Error(f"no kernel has a partner among {names[0]} and {names[1]}; pair two with -k OLD=NEW")
    results = _compared(pairs, setting, workers) if launch is None else _launched(pairs, setting, launch)
    results = [_with_remarks(result, said) for result in results]
    results.sort(key=lambda result: (result.fits, -(result.ratio or 1)))
    left = left if launch is None else [[], []]
    only_a = _without_partner("A", left[0], [one for one, _ in pairs], notes)
    only_b = _without_partner("B", left[1], [two for _, two in pairs], notes)
    return Diff(tuple(results), only_a, only_b, tuple(dict.fromkeys(notes)))


def _compared(
    pairs: list[tuple[KernelRef, KernelRef]], setting: Setting, workers: Workers
) -> list[KernelDiff]:
    """Copies of a pair count once. A setting is meant for one GPU: for Hopper, if there is code for that."""
    has_hopper = any(one.cubin.arch in PREFERRED for one, _ in pairs)
    distinct = {}
    for pair in pairs:
        a, b = ((each.cubin, each.name) for each in pair)
        settings = with_triton_metadata(setting, *a), with_triton_metadata(setting, *b)
        builds = tuple((each.name, each.cubin.arch, each.cubin.code(each.name)) for each in pair)
        lenient = has_hopper and a[0].arch not in PREFERRED
        distinct[builds, settings[0][:2], settings[1][:2]] = a, b, settings, lenient
    tasks, same = list(distinct.values()), [first[-1] == second[-1] for (first, second), _, _ in distinct]
    changed = [task for task, is_same in zip(tasks, same, strict=True) if not is_same]
    results = sorted(spread(compare_kernels, changed, workers), key=lambda each: each[0])
    return [*(result for _, result in results), *(compare_kernels(*task) for task in compress(tasks, same))]


def _launched(
    pairs: list[tuple[KernelRef, KernelRef]], setting: Setting, launch: "LaunchLike"
) -> list[KernelDiff]:
    """The Hopper kernels that a launch is for, by their names in A."""
    refuse_guesses(setting)
    results = []
    for pair in (pair for pair in pairs if pair[0].cubin.arch in PREFERRED):
        if subjects := paired_subjects(launch, *((each.cubin, each.name) for each in pair)):
            a, b = ((each.cubin, each.name) for each in subjects)
            result = compare_kernels(a, b, (subjects[0].setting(setting), subjects[1].setting(setting)))
            results.append(_with_seconds(result, subjects, setting) if result.loops else result)
    if not results:
        raise Error("the launch is for no pair of Hopper kernels among those selected")
    return results


def _with_seconds(result: KernelDiff, subjects: Sequence[Subject], setting: Setting) -> KernelDiff:
    """The two launches' times give the ratio. They include what the notes would have guessed at."""
    try:
        models = [each.model(Program(each.cubin.kernel(each.name)), setting) for each in subjects]
    except Unsupported as error:
        return replace(result, ratio=None, slower=None, notes=(Note("unsupported", f"cannot tell: {error}"),))
    a, b = (model.timing.total for model in filter(None, models))
    slower: Which | None = None if max(a / b, b / a) < 1 + NOTICEABLE else "b" if b > a else "a"
    bounds = " and ".join(dict.fromkeys(model.bound() for model in filter(None, models)))
    times = Note(
        "launch", f"this launch takes {1e6 * a:,.1f} us in A and {1e6 * b:,.1f} us in B, bound by {bounds}"
    )
    causes, gains = result.causes, result.gains
    if slower and causes and causes[0].side != slower:
        causes, gains = gains, causes
    return replace(
        result,
        a=result.a._replace(seconds=a),
        b=result.b._replace(seconds=b),
        ratio=b / a,
        slower=slower,
        causes=causes,
        gains=gains,
        notes=(times, *(note for note in result.notes if note.code not in _GUESSED)),
    )


def _with_remarks(result: KernelDiff, said: list[list[remarks.Remark]]) -> KernelDiff:
    notes = (
        Note("ptxas", f"for {label}, ptxas said: {remark.brief}")
        for label, build, own in zip("AB", (result.a, result.b), said, strict=True)
        for remark in own
        if remark.is_about(build.name)
    )
    return replace(result, notes=(*result.notes, *dict.fromkeys(notes)))


def _without_partner(
    side: str, left: list[KernelRef], paired: list[KernelRef], notes: list[Note]
) -> tuple[str, ...]:
    """The names of one side's lone kernels. One that lacks a partner in some architectures gets a note."""
    arches = defaultdict(set)
    for kernel in paired:
        arches[kernel.name].add(kernel.cubin.arch)
    lone, partly = [], defaultdict(list)
    for kernel in left:
        if kernel.name in arches and kernel.cubin.arch not in arches[kernel.name]:
            partly[kernel.cubin.arch].append(kernel.name)
        else:
            lone.append(kernel.name)
    for arch, names in partly.items():
        more = f" and {len(names) - 1:,} more" * (len(names) > 1)
        message = (
            f"only {side} has {arch} code for {short_name(names[0])}{more}; --arch selects what to compare"
        )
        notes.append(Note("skipped", message))
    return tuple(dict.fromkeys(lone))


def _selected(ours: list[KernelRef], theirs: list[KernelRef], patterns: Sequence[str]) -> Matching:
    """A pattern that matches on one side only finds its partners among all of the other's."""
    if not patterns:
        return match_kernels(ours, theirs)
    pairs, only_a, only_b = [], [], []
    for pattern in patterns:
        old, forced, new = pattern.partition("=")
        first, second = _matching(ours, old), _matching(theirs, new or old)
        for wanted, found, kernels in (old, first, ours), (new, second, theirs):
            if not found and (forced or not (first or second)):
                raise no_match(kernels[0].cubin.source, wanted, (kernel.name for kernel in kernels))
        if first and second:
            own, lone_a, lone_b = match_kernels(first, second)
        else:
            own = [pair for pair in match_kernels(ours, theirs)[0] if pair[0] in first or pair[1] in second]
            lone_a, lone_b = (
                [each for each in side if all(each not in pair for pair in own)] for side in (first, second)
            )
        pairs += own
        only_a += lone_a
        only_b += lone_b
    return pairs, only_a, only_b


def _matching(kernels: list[KernelRef], pattern: str) -> list[KernelRef]:
    names = set(matching({kernel.name for kernel in kernels}, pattern))
    return [kernel for kernel in kernels if kernel.name in names]


def _kernels_of(source: Source, settings: Settings, notes: list[Note]) -> list[KernelRef]:
    """The kernels of a file or of a directory."""
    known = len(notes)
    if not isinstance(source, str | os.PathLike) or not os.path.isdir(source):
        kernels = list(_kernels("", _loaded(source, settings, notes), notes))
    else:
        kernels = []
        for path in _files(Path(source)):
            try:
                kernels += _kernels(str(path.relative_to(source)), _loaded(path, settings, notes), notes)
            except Unsupported as error:
                notes.append(Note("skipped", str(error)))
    if kernels:
        return kernels
    if skipped := [note.message for note in notes[known:] if note.code == "skipped"]:
        raise Unsupported(skipped[0])
    raise Error(f"{source if isinstance(source, str | os.PathLike) else 'a build'}: it holds no kernel")


def _kernels(file: str, module: Module, notes: list[Note]) -> Iterator[KernelRef]:
    """The kernels of a file or a directory, for every architecture."""
    bundle = module.bundle
    notes += (Note("skipped", message) for message in bundle.skipped())
    for _, cubin, names in without_copies(bundle.select()):
        try:
            codec_for(cubin.arch)
        except Unsupported as error:
            notes.append(Note("skipped", f"{bundle.source}: {error}"))
        else:
            yield from (KernelRef(file, cubin, name) for name in names)


def _loaded(source: Source, settings: Settings, notes: list[Note]) -> Module:
    """Source is built with its line numbers."""
    path = Path(source if isinstance(source, str | os.PathLike) else "")
    keywords = settings(path)
    keywords = keywords | {"options": with_lines(source, keywords["options"])}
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
    for found in walk(folder, hidden=False):
        if isinstance(found, Error):
            raise found
        paths.append(found)
        if len(paths) > MAX_FILES:
            raise Error(f"{folder}: it holds over {MAX_FILES:,} files")
    compiled = list(filter(may_hold_code, paths))
    return compiled or [path for path in paths if path.suffix.lower() in (*SOURCE_SUFFIXES, TEXT_SUFFIX)]
