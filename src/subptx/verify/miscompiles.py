"""Wrong values from the compiler, found by emulating a build beside an unoptimised one of the same PTX.

Where their outputs differ, the thread that stores a wrong byte is traced in both. Going back from the right
store leads to the last values that the two builds share. The instruction that takes one of those on the way
to the wrong store, and gives what the reference never has, is the one named.
"""

from dataclasses import replace

import numpy as np

from subptx.emulator.grid import Grid
from subptx.emulator.memory import PAGE
from subptx.emulator.problem import Allocation, Trouble
from subptx.emulator.samples import Sample, edge_clusters, run_sample
from subptx.emulator.tracing import Step, trace_store
from subptx.semantics.commands import Do
from subptx.semantics.reading import PREDICATE_FILES, Location
from subptx.verify.findings import Code, Emulated, Finding
from subptx.verify.races.wording import site_of

_TOLERANCES = {"float64": 1e-6, "float32": 1e-3, "float16": 2e-2, "bfloat16": 5e-2}
"""How far apart other roundings may put two results, as a share of the largest."""
_FIX = "unless the source has undefined behaviour this is a bug in ptxas: use another release, or -O0"


def compare_builds(grid: Grid, reference: Grid, rounds_alike: bool, found: Emulated) -> Emulated:
    """Add to what was found. Unless the builds round alike, only a gross difference is a finding."""
    in_any_order = bool((grid.program.code["do"] == Do.ATOMIC).any())
    for index in edge_clusters(grid):
        ours = run_sample(grid, index)
        if ours.outcome.halt:
            continue
        theirs = run_sample(reference, index)
        if halt := theirs.outcome.halt:
            if halt.trouble is Trouble.NEEDS_OTHERS:
                continue
            return replace(found, unsupported=f"its build at -O0 could not be emulated: {halt.message}")
        varies = in_any_order or bool(ours.outcome.inexact | theirs.outcome.inexact)
        for array in grid.problem.allocations:
            if (offset := _wrong_byte(ours, theirs, array, rounds_alike and not varies)) is None:
                continue
            finding = _finding(grid, reference, ours, theirs, array, offset)
            if varies or not (rounds_alike or array.element in _TOLERANCES):
                cause = "the order of atomics, or a clock" if varies else "rounding"
                warning = replace(finding, message=f"{finding.message}; {cause} may explain that")
                return replace(found, warnings=(*found.warnings, warning), compared=True)
            return replace(found, findings=(*found.findings, finding), compared=True)
    return replace(found, compared=True)


def _wrong_byte(ours: Sample, theirs: Sample, array: Allocation, exact: bool) -> int | None:
    """The offset of the last. Its thread has the largest index, so its values are the least alike."""
    starts = [each.view.memory.offset(array.start, array.size) or 0 for each in (ours, theirs)]
    touched = [
        np.flatnonzero(x.view.dirty[at // PAGE :]) for x, at in zip((ours, theirs), starts, strict=True)
    ]
    for page in np.union1d(*touched)[::-1].tolist():
        first = max(page * PAGE - starts[0] % PAGE, 0)
        new, old = (each.view.of(array)[first : first + PAGE] for each in (ours, theirs))
        wrong = new != old
        if not exact and array.element in _TOLERANCES and wrong.any():
            x, y = (_numbers(each, array.element) for each in (new, old))
            bound = _TOLERANCES[array.element] * np.abs(y[np.isfinite(y)]).max(initial=0)
            wrong &= np.repeat(~np.isclose(x, y, 0, bound, equal_nan=True), len(new) // len(x))
        if wrong.any():
            return first + int(np.flatnonzero(wrong)[-1])
    return None


def _numbers(data: np.ndarray, element: str) -> np.ndarray:
    if element == "bfloat16":
        data, element = data.view(np.uint16).astype(np.uint32) << 16, "float32"
    with np.errstate(invalid="ignore"):
        return data.view(element).astype(np.float64)


def _finding(
    grid: Grid, reference: Grid, ours: Sample, theirs: Sample, array: Allocation, offset: int
) -> Finding:
    word = slice(offset & -4, (offset & -4) + 4)
    new, old = (int.from_bytes(each.view.of(array)[word], "little") for each in (ours, theirs))
    message = f"the word at byte {word.start:,} of {array.name} is {new:#x}, and {old:#x} in a build at -O0"
    wrong, right = (trace_store(each, ours.cluster.index, array.start + offset) for each in (grid, reference))
    if not wrong:
        return Finding(Code.WRONG_VALUE, message, _FIX)
    store = site_of(grid.program, wrong.steps[-1].pc, wrong.thread)
    if not right or not (culprit := _first_wrong(wrong.steps, right.steps)):
        return Finding(Code.WRONG_VALUE, message, _FIX, store)
    origin = site_of(grid.program, culprit.pc, wrong.thread)
    message += f"; the values of {wrong.thread} first go wrong at {origin.offset:#06x}"
    return Finding(Code.WRONG_VALUE, message, _FIX, store, origin)


def _producers(steps: list[Step]) -> list[list[tuple[int, int]]]:
    """For each step, the numbers that it reads and the steps that made them. Constants are left out."""
    latest: dict[Location, int | None] = {}
    found = []
    for at, step in enumerate(steps):
        sources = [(value, latest.get(place)) for place, value in step.reads.items()]
        found.append([(value, made) for value, made in sources if made is not None])
        latest |= {place: at for place in step.writes if place.file not in PREDICATE_FILES}
    return found


def _slice(producers: list[list[tuple[int, int]]], ends: set[int]) -> list[int]:
    """The steps that the last depends on, in order, but for those behind any of the values `ends`."""
    reached = {len(producers) - 1}
    for at in reversed(range(len(producers))):
        if at in reached:
            reached |= {made for value, made in producers[at] if value not in ends}
    return sorted(reached)


def _first_wrong(wrong: list[Step], right: list[Step]) -> Step | None:
    ours, theirs = _producers(wrong), _producers(right)
    path = _slice(ours, set())
    have = {value for at in path for value, _ in ours[at]}
    shared = {value for at in _slice(theirs, have)[:-1] for value, _ in theirs[at]} & have
    correct = {value for step in right for value in step.writes.values()}
    suspects = [at for at in path[:-1] if any(value in shared for value, _ in ours[at])]
    feeding = set(_slice(ours, correct))

    wrongly_stored = set(wrong[-1].reads.values()) - set(right[-1].reads.values())

    def rank(at: int) -> tuple[bool, bool, bool, int]:
        """First a step that gives a strange value; then one that passes the stored value on unchanged."""
        results = set(wrong[at].writes.values())
        passed_on = results & shared & set(wrong[at].reads.values())
        return not (at in feeding and results - correct), not passed_on & wrongly_stored, not passed_on, at

    return wrong[min(suspects, key=rank)] if suspects else None
