"""The page of `subptx explain --html`."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from subptx.analysis.cfg import Program
from subptx.analysis.pressure import registers_in_use
from subptx.analysis.webs import Webs
from subptx.api.explain import Explanation, KernelExplanation, LoopExplanation
from subptx.codec import codec_for
from subptx.ir import File, Instruction
from subptx.model.records import MEANINGS, CycleCause
from subptx.module.origins import Origins
from subptx.report import answer
from subptx.report import explain as words
from subptx.report.pages import write_page
from subptx.text.instructions import format_instruction

_SHORT_TIMELINE = 400  # cycles
_LEAST_SCALE = 2.0  # lost cycles that get the deepest shade, if no instruction loses more


class Row(NamedTuple):
    """A line of the listing."""

    offset: int
    label: str
    control: str
    text: str
    source: str
    depth: int
    lost: float  # in one trip of its innermost loop
    shade: float  # from 0 to 1
    causes: str
    live: int


def write_explain_page(path: Path, result: Explanation) -> None:
    """One page for all the kernels."""
    kernels = [_kernel_data(kernel) for kernel in result.kernels]
    write_page(path, "explain.html", kernels=kernels, meanings=MEANINGS, words=words, answer=answer)


def _kernel_data(kernel: KernelExplanation) -> dict[str, object]:
    program = kernel._program
    loops = tuple(sorted(filter(None, (kernel.whole, *kernel.loops)), key=lambda loop: not loop.main))
    rows = list(_rows(program, kernel._origins, loops)) if program else []
    return {
        "result": kernel,
        "rows": rows,
        "loops": [(loop, _timeline(program, loop)) for loop in loops] if program else [],
        "overview": [[row.live, round(row.shade * 100)] for row in rows],
    }


def _rows(program: Program, origins: Origins, loops: tuple[LoopExplanation, ...]) -> Iterator[Row]:
    kernel, live = program.kernel, [0] * len(program.instructions)
    for index, registers in registers_in_use(Webs(program, File.R)):
        live[index] = len(registers)
    blame: dict[int, dict[str, float]] = {}
    depths: dict[int, int] = {}
    for loop in sorted(loops, key=lambda loop: loop.depth):
        depths |= dict.fromkeys(loop._simulation.indices, loop.depth)
        for index, row in loop._simulation.blame.items():
            blame[index] = {
                cause: row[cause] for cause in sorted(row, key=lambda c: -row[c]) if cause != CycleCause.ISSUE
            }
    scale = max([_LEAST_SCALE, *(sum(row.values()) for row in blame.values())])
    labels = {index: name for name, index in program.labels.items()}
    for index, instruction in enumerate(program.instructions):
        causes = blame.get(index, {})
        lost = sum(causes.values())
        yield Row(
            codec_for(kernel.arch).offset_of(index),
            labels.get(index, ""),
            *_text(instruction, kernel.arch),
            answer.place_of(origins.line(index)),
            depths.get(index, 0),
            lost,
            (lost / scale) ** 0.5,
            words.listed(
                {cause: cycles for cause, cycles in causes.items() if cycles >= max(0.05, lost / 5)}
            ),
            live[index],
        )


def _text(instruction: Instruction, arch: str) -> tuple[str, str]:
    control, _, text = format_instruction(instruction, arch).partition(" ")
    return control, text.removesuffix(" ;")


def _timeline_length(loop: LoopExplanation) -> int:
    """A trip of each warp, if that is neither too short to show a rhythm nor too much for a lesser loop."""
    trip = round(loop.cycles * loop._simulation.seated)
    return max(trip, _SHORT_TIMELINE) if loop.main else _SHORT_TIMELINE


def _timeline(program: Program, loop: LoopExplanation) -> dict[str, object]:
    """For each cycle a warp or -1, an offset and a cause; and the unit of each instruction."""
    simulation, offset_of = loop._simulation, codec_for(program.kernel.arch).offset_of
    cycles = simulation.timeline[: _timeline_length(loop)].tolist()
    return {
        "warps": simulation.seated,
        "cycles": [[warp, offset_of(index), cause] for warp, index, cause in cycles],
        "units": {offset_of(index): program.effects[index].traits.unit for _, index, _ in cycles},
    }
