"""Saying where each warp of a stuck cluster waits."""

from itertools import groupby

from subptx.emulator.cluster import Cluster
from subptx.emulator.problem import Halt, Trouble
from subptx.emulator.state import Record, Waits
from subptx.semantics.commands import Do, Flag
from subptx.semantics.steps import LANES

_WAITS = {
    Waits.CONVERGENCE: "for the other lanes of their warp",
    Waits.WARP: "for the lanes {:#010x}",
    Waits.COLLECTIVE: "for the lanes {:#010x}",
    Waits.BARRIER: "at barrier {}",
    Waits.CLUSTER: "at the cluster's barrier",
    Waits.WARPGROUP: "for the rest of their warpgroup",
}
_NEAR = 32
"""How far on from the start of a loop its poll is looked for."""


def deadlock(cluster: Cluster) -> Halt:
    warps, per_block = cluster.machine.warps, int(cluster.state["warps_per_block"])
    places = [(int(each["block"]), _places(cluster, each)) for each in warps]
    lines, pcs = [], []
    for (rank, waits), group in groupby(range(len(warps)), places.__getitem__):
        first, *others = (index % per_block for index in group)
        who = f"warps {first} to {others[-1]}" if others else f"warp {first}"
        for pc, what in waits:
            lines.append(f"{who} of {cluster.block_name(rank)}: {what}, at {cluster.program.described(pc)}")
            pcs.append(pc)
    return Halt(Trouble.DEADLOCK, "\n".join(["no thread can go on", *lines]), pcs[0])


def _places(cluster: Cluster, warp: Record) -> list[tuple[int, str]]:
    found = set()
    for lane in (each for each in range(LANES) if warp["live"] >> each & 1):
        pc = int(warp["pc"] if warp["active"] >> lane & 1 else warp["pcs"][lane])
        if warp["blocked"] >> lane & 1:
            found.add((pc - 1, "waiting " + _WAITS[Waits(warp["waits"][lane])].format(warp["awaited"][lane])))
        else:
            found.add(_poll(cluster, pc))
    return sorted(found)


def _poll(cluster: Cluster, start: int) -> tuple[int, str]:
    for pc, instruction in enumerate(cluster.machine.code[start : start + _NEAR], start):
        if instruction["do"] == Do.TEST:
            return pc, "waiting for an mbarrier's phase"
        if instruction["do"] == Do.ATOMIC or (
            instruction["do"] == Do.LOAD and instruction["flags"] & Flag.STRONG
        ):
            return pc, "waiting for memory to change"
    return start, "in a loop that changes nothing"
