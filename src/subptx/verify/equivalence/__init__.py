"""The proof that NEW computes what OLD does. It takes no witness: it sees only the two kernels.

Definition. Call an instruction an *anchor* unless it is pure arithmetic (Kind.PURE), and call the code
between two labels or fences a *stretch*. NEW is equivalent to OLD when:

1. Flow. Their reachable blocks, but for those of NOPs alone, correspond one to one, with the same edges.
   Either may have a block of arithmetic more, on a way that falls into a branch's target.
2. Order. Corresponding blocks hold the same anchors in the same order, but for the numbers of registers.
   Only loose loads (memory_order.py) may move, between the same stores and fences; a weak one overtakes no
   ordered load. A read-only load may also cross a shared store, and need be made only once. Prefetches count
   as NOPs, and accesses to a private stack slot that NEW has given up count as copies. Cache hints do not
   count. A weak load that keeps no result is no anchor, but OLD must be about to make it (touches.py).
3. Values. On every path, each anchor of NEW receives the values that its counterpart in OLD does (values.py).
   Integer instructions mean what `semantics` says; all others are unknown functions of their operands.
   A pure instruction that may not be speculated runs only in a stretch where OLD runs it, or in later ones
   from which only BARs and wgmma instructions part it. In a kernel that reads a clock, that goes for all but
   integer ones. Every register holds the same at entry. Code outside the section finds every register as OLD
   leaves it. At each fence the warp may switch to lanes that took another branch. So there every uniform
   register holds what it does in OLD, and afterwards only those that OLD goes on to read are known.
   NEW may also have uniform registers of its own, which it sets by integer instructions before any fence.
4. Collectives. NEW has OLD's collective regions, and OLD's values in their registers (collectives.py).
5. Completion. An anchor that OLD has waited for by some later anchor has been waited for by then in NEW,
   unless the hardware keeps the two in order by itself, or no program can tell their order.
   Code outside the section finds no fixed-latency access under way that it does not in OLD (departures.py).
   A wgmma's registers are left alone after its fence, as far as OLD leaves them alone.
6. Hazards. NEW has none, so running it is the same as running its instructions one after another.

By induction over a run, each thread of NEW then takes OLD's branches and makes OLD's memory accesses, with
the same addresses and data, in an order that none can tell from OLD's.
It is assumed that OLD means what its instructions say, that no store races with a weak load, that
subroutines return to their callers, that code outside the section leaves nothing under way, that no thread
reads the registers of an inactive one, that a prefetch cannot fault, that barriers are passed in the end, and
that indices of threads and blocks are within the limits of a launch.
"""

from subptx.errors import Unsupported
from subptx.ir import Kernel
from subptx.verify.equivalence.collectives import compare_collectives
from subptx.verify.equivalence.correspondence import Correspondence, Mismatch
from subptx.verify.equivalence.departures import compare_departures
from subptx.verify.equivalence.edited import with_preheaders
from subptx.verify.equivalence.lost_waits import LostWaits
from subptx.verify.equivalence.prefetches import without_prefetches
from subptx.verify.equivalence.resources import compare_resources
from subptx.verify.equivalence.stack_slots import with_slots_as_registers
from subptx.verify.equivalence.values import prove_values
from subptx.verify.equivalence.wgmma_fence import compare_fences
from subptx.verify.findings import Finding
from subptx.verify.hazards import hazards_in
from subptx.verify.hazards.legality import find_flaws
from subptx.verify.program import UNPATCHED, Patches, Program


def compare(
    new: Kernel,
    old: Kernel,
    new_patches: Patches = UNPATCHED,
    old_patches: Patches = UNPATCHED,
    block_size: int | None = None,
) -> list[Finding]:
    """What stands against the equivalence; empty where it is proved. Raises Unsupported rather than guess.

    A Kernel does not hold its relocations or constant banks; cubins.Comparison brings those in.
    `block_size` promises that no block will have more threads.
    """
    if flaws := find_flaws(new):
        return flaws
    program = Program(new, new_patches)
    try:
        original = Program(old, old_patches)
    except Unsupported as error:
        raise Unsupported(f"in the original, {error}") from error
    findings = compare_resources(program, original, block_size) + hazards_in(program)
    try:
        compare_collectives(program, original)
        correspondence = Correspondence(*_lined_up(program, original))
        prove_values(correspondence)
        compare_fences(correspondence)
    except Mismatch as difference:
        return [difference.finding, *findings]
    return findings + compare_departures(program, original) + LostWaits(correspondence).run()


def _lined_up(new: Program, old: Program) -> tuple[Program, Program]:
    new = without_prefetches(new)
    old = with_slots_as_registers(without_prefetches(old), new)
    busy = new.without_idle_blocks(), old.without_idle_blocks()
    for ours, theirs in (busy, (new, old)):  # a block of NOPs is not idle where one of them waits
        if len(ours.graph.blocks) == len(theirs.graph.blocks):
            return ours, theirs
    return with_preheaders(busy[0]), with_preheaders(busy[1])
