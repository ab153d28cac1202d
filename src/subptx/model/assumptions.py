"""What the model had to assume about a kernel, in words."""

from collections.abc import Sequence

from subptx.analysis.cfg import Program
from subptx.codec import codec_for
from subptx.ir import Space
from subptx.model.loops import TALLEST, WAVES, Model, Simulation
from subptx.model.trace import Doubt

_LISTED = 4
_DOUBTS = {
    Doubt.INNER_LOOP: "an inner loop whose count the code does not tell runs once in each outer trip",
    Doubt.SLOW_PATH: "a slow path, such as that of exact division, is never taken",
    Doubt.DATA_BRANCH: "a branch on data goes the way that random data would send it",
    Doubt.PARAMETER_BRANCH: "a branch on parameters goes the way that large, round values would send it",
    Doubt.DATA_ADDRESS: "shared-memory addresses that come from data conflict as random ones do",
    Doubt.OUTSIDE_CALL: "a function outside this kernel takes no time",
    Doubt.CACHED: "global loads that are the same in every block hit the L1 cache",
    Doubt.IN_L2: "global accesses that other blocks make too hit the L2 cache, in {l2} cycles",
    Doubt.FAR: "global accesses take {latency} cycles, and bandwidth is no limit (--global-latency)",
    Doubt.ARRIVED: "whatever an mbarrier waits for has arrived",
}


def assumptions_of(model: Model, loops: Sequence[Simulation]) -> list[str]:
    """Each completes the words "It assumes that"."""
    kernel, setting, profile = model.program.kernel, model.setting, model.profile
    notes = []
    if not profile.device:
        notes.append(f"{kernel.arch} has the published rates: not calibrated (subptx calibrate)")
    if not isinstance(setting.block, tuple) and model.shape[1] > 1:
        notes.append(f"a block is {model.shape[0]}x{model.shape[1]} threads (--block-size)")
    elif setting.block is None and not kernel.required_threads:
        notes.append(f"a block has {model.threads} threads (--block-size)")
    if setting.dynamic_shared is None and model.uses_shared:
        notes.append("there is no dynamic shared memory (--dynamic-shared)")
    if loops and setting.blocks is None and model.blocks > 1:
        notes.append(
            f"the grid fills the GPU {WAVES} times, with {model.blocks} blocks on an SM (--blocks-per-sm)"
        )
    if any(
        effects.traits.is_matrix_product and Space.TENSOR in effects.traits.writes
        for effects in model.program.effects
    ):
        notes.append("products in tensor memory (tcgen05) are no limit")
    if model.too_tall:
        notes.append(
            f"{len(model.too_tall)} loops are left out, since each holds {TALLEST} or more levels of loops"
        )
    offset_of = codec_for(kernel.arch).offset_of
    found = {doubt: {index for loop in loops for index in loop.doubts.get(doubt, ())} for doubt in _DOUBTS}
    if setting.global_latency:
        found |= {Doubt.FAR: found[Doubt.FAR] | found[Doubt.CACHED], Doubt.CACHED: set(), Doubt.IN_L2: set()}
    found[Doubt.FAR] -= found[Doubt.IN_L2]
    for doubt, text in _DOUBTS.items():
        if indices := sorted(found[doubt]):
            places = ", ".join(f"{offset_of(index):#x}" for index in indices[:_LISTED])
            more = f" and {len(indices) - _LISTED} more" if len(indices) > _LISTED else ""
            notes.append(
                f"{text.format(latency=model.global_latency, l2=profile.core.l2_latency)}: at {places}{more}"
            )
    return notes


def launch_assumptions(gpu: str, emulated: int, blocks: int, program: Program) -> list[str]:
    """The same, for a launch of which some blocks were emulated."""
    notes = [f"the GPU is an {gpu}, and data that fits its L2 cache is there already"]
    if emulated < blocks:
        notes.append(f"the {blocks:,} blocks that have work are like the {emulated} that were emulated")
    if any(effects.traits.polls for effects in program.effects):
        notes.append(_DOUBTS[Doubt.ARRIVED])
    return notes
