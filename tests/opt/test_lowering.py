"""What lifting and lowering must keep or may drop beside values: the registers that outside code sees, the
waits that order memory, and spills."""

from dataclasses import replace

import pytest

from subptx.analysis.cfg import Program
from subptx.ir import File, Space
from subptx.opt import keep_spills
from subptx.opt.settle import settle
from subptx.schedule.repair import restore_waits
from subptx.semantics.reading import Location
from subptx.ssa import lifting
from subptx.verify.equivalence import compare
from tests.support.simplifying import END, START, builds, task_of
from tests.support.snippets import kernel, scheduled_kernel

CALL, RETURN = "CALL.ABS.NOINC 0x0", "RET.ABS.NODEC R20 0x0"
NEEDLESS = "SHF.R.U32.HI R4, RZ, 0x18, R5; LOP3.LUT R4, R4, 0xffff, RZ, 0xc0, !PT"
FUNCTIONS = {
    # Each has how many instructions can go.
    "a return": (f"{NEEDLESS}; {RETURN}", 1),
    "the same work on both sides of a call": (
        f"IMAD R16, R2, R2, RZ; {CALL}; IMAD R4, R2, R2, RZ; {RETURN}",
        0,
    ),
    "arguments that trade places": (f"MOV R0, R4; MOV R4, R5; MOV R5, R0; {CALL}; {NEEDLESS}; {RETURN}", 1),
    "recursion": (f"top:; {NEEDLESS}; @P0 BRA `(on); CALL.REL.NOINC `(top); back:; on:; {RETURN}", 1),
    "a guarded call": (f"@P0 MOV R4, R6; @!P0 MOV R5, R6; @P0 {CALL}; IADD3 R4, R4, R5, RZ; {RETURN}", 0),
    "a call in a loop": (
        f"top:; IMAD R4, R6, R6, RZ; {CALL}; ISETP.NE.AND P0, PT, R4, RZ, PT; @P0 BRA `(top); {RETURN}",
        0,
    ),
    "a branch around a call": (
        f"{NEEDLESS}; @P0 BRA `(on); MOV R4, R7; {CALL}; on:; FADD R4, R4, R7; {RETURN}",
        1,
    ),
}


def function(body):
    return replace(scheduled_kernel(body.replace("; ", "\n"), 24), entry=False)


def settled(original, **fields):
    return builds(original, **fields)[0]


@pytest.mark.parametrize("spends", [False, True])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_outside_code_finds_every_register_as_before(name, spends):
    body, fewer = FUNCTIONS[name]
    build = settled(original := function(body), spends_registers=spends)
    assert compare(build, original) == [] and build.registers == original.registers
    assert len(build.instructions) == len(original.instructions) - fewer


def test_the_proof_catches_a_register_that_is_not_pinned(monkeypatch):
    monkeypatch.setattr(lifting, "_all_places", lambda _: (Location(File.R, 4),))
    original = function(f"IMAD R0, R4, R5, RZ; {RETURN}")
    assert [each.code for each in compare(settled(original), original)] == ["different-value"]


def test_a_result_must_be_ready_for_outside_code():
    old, new = (kernel(f"ISETP.NE.AND P0, PT, R4, RZ, PT | S{x}; {RETURN} | S5", entry=False) for x in (8, 2))
    assert [each.shortfall for each in compare(new, old)] == [6]
    assert compare(new, new) == compare(old, new) == compare(settle(new, task_of(old)), old) == []


def test_a_wait_before_a_join_is_kept():
    original = kernel(
        "STS [R2], R3 | R0; @P0 BRA `(on); FADD R4, R5, R5 | B0; STS [R6], R4; on:; BAR.SYNC 0x0"
    )
    assert compare(settled(replace(original, barriers=1)), replace(original, barriers=1)) == []


def test_a_store_s_lost_wait_is_restored_with_the_scoreboard_that_it_takes():
    old, new = (
        kernel(f"STS [R2], R3 | {x}; BAR.SYNC 0x0 | {y}", barriers=1) for x, y in (("R0", "B0"), ("", ""))
    )
    mended = restore_waits(new, compare(new, old), read=False)
    assert mended.instructions[0].control.write is None and compare(mended, old) == []


def test_a_block_of_nops_may_lose_its_wait():
    text = "LDS R2, [R3] | W0; @P0 BRA `(on); NOP{}; on:; STS [R3], R2 | B0"
    assert compare(kernel(text.format("")), kernel(text.format(" | B1"))) == []


SPILLS = {
    # What comes before the loop, the loop, and how many local accesses must stay.
    "a reload": ("STL [R1], R3", "LDL R4, [R1]; FADD R0, R0, R4", 0),
    "a sum": ("STL [R1+0x4], RZ", "LDL R4, [R1+0x4]; FADD R0, R4, R2; STL [R1+0x4], R0", 0),
    "a guarded store": ("STL [R1], R3", "@P1 STL [R1], R2; LDL R4, [R1]; FADD R0, R0, R4", 0),
    "words of a vector": (
        "STL.64 [R1+0x8], R2",
        "LDL R4, [R1+0xc]; @P1 LDL R0, [R1+0x8]; FADD R0, R0, R4",
        0,
    ),
    "a word that may not be set": ("@P1 STL [R1], R3", "@P1 LDL R0, [R1]", 2),
    "an array": ("STL [R1], R3", "STL [R2], R0; LDL R0, [R1]", 3),
}


def spilling(before, body):
    start = START.replace("top:", f"{before}\ntop:")
    return scheduled_kernel(f"LDC R1, c[0x0][0x28]\n{start}\n{body}\n{END}".replace("; ", "\n"), 32)


def local_accesses(build):
    return sum(each.traits.accesses(Space.LOCAL) for each in Program(build).effects)


@pytest.mark.parametrize("name", SPILLS)
def test_spills_are_kept_in_registers(name):
    *text, left = SPILLS[name]
    (build,) = builds(original := spilling(*text))
    assert local_accesses(build) == left and compare(build, original) == []


def test_only_the_spills_that_fit_are_kept():
    offsets = range(0, 160, 4)
    before = "; ".join(f"LDS R4, [R3+{x:#x}]; STL [R1+{x:#x}], R4" for x in offsets)
    body = "; ".join(f"LDL R4, [R1+{x:#x}]; FADD R0, R0, R4" for x in offsets)
    (build,) = builds(original := spilling(before, body))
    assert build.registers <= 32 and 10 < local_accesses(build) < 60 and compare(build, original) == []


def test_the_proof_catches_a_spill_that_forgets_its_guard(monkeypatch):
    def unguarded(code, block, access, *rest, copies=keep_spills._copies):
        return copies(code, block, replace(access, guard=None), *rest)

    monkeypatch.setattr(keep_spills, "_copies", unguarded)
    (build,) = builds(original := spilling(*SPILLS["a guarded store"][:2]))
    assert [each.code for each in compare(build, original)] == ["different-value"]
