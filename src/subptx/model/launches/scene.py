"""What to try for a launch: the usual findings, timed on all of it, and those that only a launch can have."""

from collections.abc import Iterator

from subptx.ir import Action
from subptx.model.findings import findings_of
from subptx.model.findings.scene import Finding, Scene, counted
from subptx.model.launches.timing import LaunchModel
from subptx.model.roles import Role
from subptx.model.what_if import WhatIf
from subptx.module.origins import Origins

_NOTICEABLE = 0.4  # of the time


def launch_findings(launch: LaunchModel, roles: list[Role], origins: Origins) -> list[Finding]:
    """The one that goes with the launch's bound is first."""
    scene = Scene(launch.model, launch.whole, launch.bound(), launch.patterns, launch.gain, roles, origins)
    own = list(_of_the_launch(launch, scene))
    leading = [each for each in own if each.code == scene.bound]
    return [*leading, *findings_of(scene), *(each for each in own if each not in leading)]


def _of_the_launch(launch: LaunchModel, scene: Scene) -> Iterator[Finding]:
    gpu, timing, busy = launch.gpu, launch.timing, launch.busy()

    def without(floor: str) -> float:
        rest = max(timing.core, *(seconds for name, seconds in timing.floors.items() if name != floor))
        return timing.total / (gpu.launch_seconds + rest)

    if launch.blocks < (full := gpu.processors * launch.room) / 2:
        yield scene.finding(
            "small-grid",
            f"the work is in {counted(launch.blocks, 'block')}, and the GPU has room for {full:,}",
            "split the work among more blocks, or run other kernels beside it",
            [],
            WhatIf(time=launch.filled_time()),
        )
    if busy.get("atomics", 0) >= _NOTICEABLE:
        atomics = scene.having(lambda traits: traits.action in (Action.ATOMIC, Action.REDUCTION))
        message = f"{timing.floors['atomics'] * gpu.atomic_rate:,.0f} atomics take turns at one cache line"
        advice = "add up within each block first, or give blocks copies of the counters"
        yield scene.finding("atomics", message, advice, atomics, without("atomics"))
    if busy["block-starts"] >= _NOTICEABLE:
        message = f"starting {launch.started:,} blocks takes {busy['block-starts']:.0%} of the time"
        advice = "launch fewer blocks that each do more; `subptx tune` tries that"
        yield scene.finding("block-starts", message, advice, [], without("block-starts"))
    if busy.get("l2", 0) >= _NOTICEABLE and launch.traffic.l2_bytes > 2 * launch.traffic.footprint:
        times = launch.traffic.l2_bytes / launch.traffic.footprint
        message = f"each byte goes between L2 and the SMs {times:.1f} times"
        advice = "let a block reuse more of what it loads: larger tiles in shared memory or registers"
        loads = [index for index, pattern in launch.patterns.items() if pattern.sectors]
        yield scene.finding("l2", message, advice, loads, without("l2"))
