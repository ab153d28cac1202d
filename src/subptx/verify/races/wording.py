"""The emulator's reports and halts, as findings: who touched what, and which synchronisation is missing."""

from subptx.emulator.cluster import Cluster
from subptx.emulator.problem import Halt, Trouble
from subptx.emulator.program import Program
from subptx.emulator.state import NONE, Race, Record
from subptx.semantics.commands import Do, Flag
from subptx.semantics.steps import LANES
from subptx.verify.findings import Code, Finding, Site

_BULK = (Do.BULK_COPY, Do.TENSOR_COPY)
_NOUNS = {
    Do.LOAD: "load",
    Do.STORE: "store",
    Do.ATOMIC: "atomic",
    Do.COPY: "cp.async",
    Do.SEND: "st.async",
    Do.BULK_COPY: "bulk copy",
    Do.TENSOR_COPY: "TMA copy",
    Do.WGMMA: "wgmma",
    Do.ARRIVE: "arrival",
    Do.TEST: "wait",
}
_CLUSTER_BARRIER = "a cluster barrier (cluster.sync())"
_BARRIER_FIX = "let every thread of the block reach the same __syncthreads(), outside any divergent branch"
_MESSAGES = {
    Race.READ_AFTER_WRITE: "{second} reads {byte}, which {first} may not have written yet",
    Race.WRITE_AFTER_READ: "{second} overwrites {byte}, which {first} may not have read yet",
    Race.WRITE_AFTER_WRITE: "{second} and {first} write {byte} in either order",
    Race.UNFENCED: "{second} uses {byte} in the asynchronous proxy, where {first} may not be visible",
    Race.READ_IN_FLIGHT: "{second} overwrites {byte} while {first} may still be in flight",
    Race.UNINITIALIZED: "{second} reads {byte}, which nothing has written, and that reaches an output",
    Race.MBARRIER_NOT_READY: "{second} uses the mbarrier at {byte}, which may not be initialised yet",
    Race.BLOCK_NOT_STARTED: "{second} reaches the shared memory of {owner}, which may not have started",
    Race.BLOCK_EXITED: "{second} reaches the shared memory of {owner}, which may have exited",
    Race.SKIPPED_BARRIER: "{second_thread} comes to a block-wide barrier that {first_thread} went round",
    Race.SPLIT_BARRIER: "{first_thread} and {second_thread} meet at different block-wide barriers",
    Race.MIXED_COLLECTIVE: (
        "{first_thread} and {second_thread} meet in collective regions that use different registers, and the"
        " GPU runs one of them for both"
    ),
}
_FIXES = {
    Race.MIXED_COLLECTIVE: (
        Code.DIFFERENT_COLLECTIVE,
        "this is a bug in ptxas: let the warp's threads reach the collective at one place",
    ),
    Race.UNFENCED: (
        Code.MISSING_PROXY_FENCE,
        "put fence.proxy.async after the store, and before the barrier that follows it",
    ),
    Race.READ_IN_FLIGHT: (
        Code.MISSING_PROXY_FENCE,
        "put fence.proxy.async between the load and the arrival that gives the buffer back",
    ),
    Race.UNINITIALIZED: (Code.UNINITIALIZED_SHARED, "write it first, or leave it out of the result"),
    Race.BLOCK_NOT_STARTED: (Code.BLOCK_NOT_RUNNING, f"put {_CLUSTER_BARRIER} before the access"),
    Race.BLOCK_EXITED: (Code.BLOCK_NOT_RUNNING, f"put {_CLUSTER_BARRIER} between the access and the exit"),
    Race.SKIPPED_BARRIER: (Code.DIVERGENT_BARRIER, _BARRIER_FIX),
    Race.SPLIT_BARRIER: (Code.DIVERGENT_BARRIER, _BARRIER_FIX),
}
_HALT_FIXES = {
    Trouble.OUT_OF_BOUNDS: "guard the access, or give the launch as much memory as the kernel uses",
    Trouble.MISALIGNED: "align the address, or use narrower accesses",
    Trouble.DEADLOCK: "make each barrier's arrivals, bytes and phases add up to what is waited for",
    Trouble.TRAP: "mend what leads here, or give a launch that the kernel accepts",
}


def site_of(program: Program, pc: int, thread: str | None = None) -> Site:
    return Site(*program.site(pc), thread)


def halt_finding(program: Program, halt: Halt) -> Finding | None:
    """None for a halt that says nothing against the kernel."""
    if halt.trouble not in _HALT_FIXES:
        return None
    site = None if halt.pc is None else site_of(program, halt.pc)
    return Finding(Code(halt.trouble), halt.message, _HALT_FIXES[halt.trouble], site)


def race_finding(cluster: Cluster, report: Record) -> Finding:
    rank, offset = divmod(int(report["place"]), 1 << cluster.shared_bits)
    owner = cluster.block_name(rank)
    whose = f"{owner}'s " if cluster.state["blocks"] > 1 else ""
    words = {
        "owner": owner,
        "byte": f"byte {offset - cluster.state['shared_start']:,} of {whose}shared memory",
    }
    sites = {}
    for which in ("first", "second"):
        if (pc := int(report[f"{which}_pc"])) != NONE:
            thread = words[f"{which}_thread"] = cluster.thread_name(int(report[f"{which}_thread"]))
            do = cluster.program.commands[pc].do
            words[which] = (
                f"the {_NOUNS.get(do, 'access')} by {'the warpgroup of ' * (do is Do.WGMMA)}{thread}"
            )
            sites[which] = site_of(cluster.program, pc, thread)
    race = Race(report["race"])
    code, fix = _FIXES.get(race) or _missing_order(cluster, report)
    return Finding(code, _MESSAGES[race].format(**words), fix, sites["second"], sites.get("first"))


def _missing_order(cluster: Cluster, report: Record) -> tuple[Code, str]:
    """An asynchronous operation needs its wait, and other accesses a barrier that covers both threads."""
    threads = report["first_thread"], report["second_thread"]
    block = cluster.state["warps_per_block"] * LANES
    same_warp, same_block = (threads[0] // size == threads[1] // size for size in (LANES, block))
    same_warp &= cluster.program.commands[report["second_pc"]].do is not Do.WGMMA
    barrier = "__syncwarp()" if same_warp else "__syncthreads()" if same_block else _CLUSTER_BARRIER
    if report["race"] == Race.MBARRIER_NOT_READY:
        follows = "" if report["first_pc"] == NONE else f", and then put {barrier} before its first use"
        return Code.MBARRIER_NOT_READY, f"initialise it{follows}"
    first, second = (cluster.program.commands[report[name]] for name in ("first_pc", "second_pc"))
    then = (
        ""
        if threads[0] == threads[1] and second.do is not Do.WGMMA
        else f", and then {barrier} or an mbarrier,"
    )
    if first.do is Do.COPY:
        wait = f"cp.async.wait_group{then}"
    elif first.do is Do.WGMMA:
        wait = f"wgmma.wait_group{then}"
    elif first.do in _BULK and first.flags & Flag.TO_GLOBAL:
        wait = f"cp.async.bulk.wait_group.read in the thread that started it{then}"
    elif first.do in (*_BULK, Do.SEND):
        wait = "a wait for the mbarrier's phase that counts all its bytes"
    elif second.do in (*_BULK, Do.WGMMA) or not same_warp:
        return Code.SHARED_RACE, f"put {barrier}, or an mbarrier's arrival and wait, between the two"
    else:
        return Code.SHARED_RACE, f"put {barrier} between the two"
    return Code.NOT_AWAITED, f"put {wait} between the two"
