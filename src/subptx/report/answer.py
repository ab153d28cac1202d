"""The lines with which `explain` leads, in the terminal and on the page: a heading and a sentence each."""

from collections import Counter
from collections.abc import Iterator
from pathlib import PurePath

from subptx.api.explanations import KernelExplanation, LaunchExplanation, LoopExplanation
from subptx.ir import SourceLine
from subptx.model.findings import ALWAYS_NAMED, WORTH_TRYING
from subptx.model.findings.scene import Finding, counted
from subptx.model.survey import LoopKind
from subptx.text.listing import printable

Row = tuple[str, str]
STRESSED = ("Bound", "Try:")
_LINES, _FINDINGS, _CALLERS = 3, 2, 2
_LEAST_SHARE = 0.03
_MAY_STREAM = 0.75  # of the core's cycles
_RESOURCES = {
    "issue": "the issue port",
    "fp32": "the FP32 pipe",
    "fp64": "the FP64 pipe",
    "imad": "the pipe for integer products and halves",
    "alu": "the integer and logic pipe",
    "xu": "the special-function unit",
    "lsu": "the load and store unit",
    "tensor": "the tensor core",
    "wgmma": "the tensor core",
    "uniform": "the uniform datapath",
    "data-path": "the path to shared memory and L1",
    "dram": "DRAM",
    "l2": "the L2 cache",
    "atomics": "the cache line with most atomics",
    "block-starts": "the unit that starts blocks",
    "side-path": "the path for constants and barriers",
}
_AT_THE_LIMIT = {
    "launch": "fuse it with its neighbours, or put them in a CUDA graph",
    "dram": "move fewer bytes: narrower types, or fuse it with the kernel that writes or reads its data",
    **dict.fromkeys(("tensor", "wgmma"), "nothing in this code: only narrower types or sparsity are faster"),
}
_WAITS = {
    "latency": "warps wait for earlier results",
    "global-latency": "warps wait for global memory",
    "small-grid": "the grid is too small to fill the GPU",
    "launch": "starting the kernel takes longer than running it",
    "barrier": "warps wait for each other",
    "instruction-fetch": "warps wait for instructions",
    "register-banks": "operands clash in the register banks",
}


def place_of(source: SourceLine | None) -> str:
    """A source line, without its folder."""
    return f"{printable(PurePath(source.file).name)}:{source.line}" if source else ""


def answer_of(kernel: KernelExplanation, everything: bool) -> Iterator[Row]:
    """The bound, the main loop, the costliest lines, what to try, and the roles."""
    if main := kernel.main:
        yield "Bound", _launch_bound(kernel, kernel.launch) if kernel.launch else _bound(kernel, main)
        if kernel.launch:
            yield "Time", _time(kernel.launch)
        if kernel.not_emulated:
            yield "Launch", f"not emulated, so trips and addresses are guessed: {kernel.not_emulated}"
        yield "Main loop", _main_loop(kernel, main)
        yield from _lines(kernel, everything)
        yield from _findings(kernel, everything)
        yield from _roles(kernel)
    for remark in kernel.remarks:
        yield "ptxas", remark


def _bound(kernel: KernelExplanation, main: LoopExplanation) -> str:
    streaming, busiest = kernel.streaming_cycles or 0, next(iter(main.resources))
    if kernel.bound == "dram":
        return (
            f"dram, unless its data is in cache: its bytes take {streaming / main.cycles:.1f} times as long "
            "as its instructions"
        )
    busy = f"{_RESOURCES.get(busiest, f'the {busiest} pipe')} is {main.floor / main.cycles:.0%} busy"
    words = f"{_WAITS[kernel.bound]}; {busy}" if kernel.bound in _WAITS else busy
    if streaming * max((each.gain for each in leading(kernel)), default=1) >= _MAY_STREAM * main.cycles:
        words += (
            f". If its data is not in cache, DRAM needs {streaming:,.0f} cycles a trip, and may hide a gain"
        )
    return f"{kernel.bound}: {words}"


def _launch_bound(kernel: KernelExplanation, launch: LaunchExplanation) -> str:
    (first, share), *others = launch.busy.items()
    busy = f"{_RESOURCES.get(first, f'the {first} pipe')} is {share:.0%} busy"
    busy += "".join(f", {name} {share:.0%}" for name, share in others[:2] if share >= _LEAST_SHARE)
    return (
        f"{kernel.bound}: {_WAITS[kernel.bound]}; {busy}"
        if kernel.bound in _WAITS
        else f"{kernel.bound}: {busy}"
    )


def duration(seconds: float) -> str:
    """With three digits."""
    scale, unit = (1e6, "us") if seconds < 0.9995e-3 else (1e3, "ms") if seconds < 0.9995 else (1, "s")
    return f"{scale * seconds:.3g} {unit}"


def _time(launch: LaunchExplanation) -> str:
    measured = f" (measured: {duration(launch.measured_seconds)})" if launch.measured_seconds else ""
    grid = f"{counted(launch.blocks, 'block')} in {launch.waves:,.2f} waves"
    moved = f"{launch.dram_bytes / 1e6:,.1f} MB through DRAM, {launch.l2_bytes / 1e6:,.1f} MB through L2"
    return f"{duration(launch.seconds)} on an {launch.gpu}{measured}; {grid}; {moved}"


def _span(loop: LoopExplanation) -> str:
    return f"{loop.start:#06x}-{loop.end:#06x}" + (f" ({place_of(loop.source)})" if loop.source else "")


def _main_loop(kernel: KernelExplanation, main: LoopExplanation) -> str:
    size = f"{main.instructions:,} instructions, {main.cycles:,.1f} cycles"
    if main.depth:
        real = f", {main.trips:,.0f} trips, {main.share:.0%} of the time" if main.trips and main.share else ""
        return f"{_span(main)}: {size} a trip{real}"
    return f"none{' that takes most of the time' * bool(kernel.loops)}; the kernel has {size} a warp"


def _lines(kernel: KernelExplanation, everything: bool) -> Iterator[Row]:
    if not kernel.lines:
        yield "Lines", "unknown: build with -lineinfo, or give subptx the source"
    shown = kernel.lines if everything else [x for x in kernel.lines[:_LINES] if x.share >= _LEAST_SHARE]
    for number, line in enumerate(shown or kernel.lines[:1]):
        callers = "".join(
            f", from {place_of(each)}" for each in line.callers[: _CALLERS if everything else 1]
        )
        yield "" if number else "Lines", f"{line.share:3.0%} {place_of(line.source)}{callers} ({line.cause})"


def leading(kernel: KernelExplanation) -> list[Finding]:
    """The findings that are shown without --all."""
    worthy = [each for each in kernel.findings if each.gain >= WORTH_TRYING][:_FINDINGS]
    return [each for each in kernel.findings if each in worthy or each.code in ALWAYS_NAMED]


def where_of(finding: Finding) -> str:
    """Its line, or else its costliest instruction."""
    return place_of(finding.source) or "".join(f"{offset:#06x}" for offset in finding.offsets[:1])


def advice_of(finding: Finding) -> str:
    """With its gain."""
    gain = f"up to {finding.gain:.2f}x" if finding.gain >= WORTH_TRYING else "under 2% in the model"
    return f"{finding.advice} ({gain})"


def _findings(kernel: KernelExplanation, everything: bool) -> Iterator[Row]:
    for finding in kernel.findings if everything else leading(kernel):
        yield "Found", ": ".join(filter(None, (where_of(finding), finding.message)))
        yield "Try:", advice_of(finding)
    if kernel.is_simulated and all(each.gain < WORTH_TRYING for each in kernel.findings):
        yield "Try:", _AT_THE_LIMIT.get(kernel.bound or "", "nothing that the model expects to gain 2%")


def _roles(kernel: KernelExplanation) -> Iterator[Row]:
    loops = {loop.start: loop for loop in kernel.loops}
    for number, role in enumerate(kernel.roles):
        parts = [counted(role.warps, "warp")] if role.warps else []
        parts += [f"setmaxnreg {role.registers}"] * bool(role.registers)
        if role.loop is not None:
            loop = loops[role.loop]
            parts.append("the main loop" if loop.main else f"loop {_span(loop)}")
        parts += [f"{counted(role.spills, 'spill')} in it"] * bool(role.spills)
        yield "" if number else "Roles", f"{role.name}: {', '.join(parts)}"


def folded(kernel: KernelExplanation) -> Iterator[Row]:
    """What only --all shows, and the assumptions that an option would replace."""
    if options := [
        note for note in kernel.assumptions if note.endswith(("(--block-size)", "(--dynamic-shared)"))
    ]:
        yield "Assumed", "; ".join(options)
    kinds = Counter(loop.kind for loop in kernel.loops if not loop.main)
    counts = {
        "other loop": kinds[LoopKind.WORK],
        "wait loop": kinds[LoopKind.WAIT],
        "cold loop": kinds[LoopKind.COLD],
        "lesser finding": len(kernel.findings) - len(leading(kernel)),
        "assumption": len(kernel.assumptions),
    }
    if kernel.main:
        more = (counted(count, noun) for noun, count in counts.items() if count)
        yield "With --all", ", ".join(["the cycles by cause and instruction", *more])
