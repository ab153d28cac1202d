"""The proof accepts every exact change that an optimiser makes, and refuses whatever else it might do."""

import random
from dataclasses import replace

import pytest

import subptx
from subptx.ir import File, Instruction, Kind, Reg
from subptx.module import Cubin
from subptx.module.image import Image
from subptx.verify.equivalence import compare
from subptx.verify.program import Program
from tests.support.editing import with_nops
from tests.support.snippets import kernel

OUT = "STS [R9], R0 | R5"
LOAD_A, LOAD_B = "LDG.E R1, desc[UR4][R10.64] | W1", "LDG.E R2, desc[UR4][R12.64] | W2"
CONSTANT = "LDG.E.CONSTANT R2, desc[UR4][R12.64] | W2"
FLAG, DATA = "LDS R1, [R8] | W1", "LDS R2, [R8+0x4] | W2"
USE = f"FADD R0, R1, R2 | B12; {OUT}"
BARRIER = "BAR.SYNC.DEFER_BLOCKING 0x0"
CALL = "start:; MOV R20, `(back); CALL.REL.NOINC `(sub); back:"
STACK, SPILL = "LDC R1, c[0x0][0x28] | W0; NOP | B0", "STL [R1+0x4], R2 | R1; MOV R2, RZ | B1"
RELOAD = f"LDL R0, [R1+0x4] | W2; {OUT} B2"
SUM = "top:; {}; FADD R0, R0, R3; @P0 BRA `(top); " + OUT
POINTER = "IADD3 R12, P1, R10, 0x20, RZ; IMAD.X R13, RZ, RZ, R11, P1"
RETURN = "RET.REL.NODEC R20 `(start)"


def _collective(label, code):
    return f"WARPSYNC.COLLECTIVE R8, `({label}); {code}; ENDCOLLECTIVE; {label}:"


EXACT = {
    "renamed": (
        f"FMUL R3, R1, R2; FADD R0, R3, R3; {OUT}",
        "FMUL R7, R1, R2; FADD R6, R7, R7; STS [R9], R6 | R5",
    ),
    "reordered": (
        f"FMUL R3, R1, R2; MOV R4, 0x1; FADD R0, R3, R4; {OUT}",
        f"MOV R4, 0x1; FMUL R3, R1, R2; FADD R0, R3, R4; {OUT}",
    ),
    "commuted": (f"FFMA R0, -R1, R2, R3; {OUT}", f"FFMA R0, R2, -R1, R3; {OUT}"),
    "copied": (f"FADD R0, R1, R2; {OUT}", f"IMAD.MOV.U32 R5, RZ, RZ, R1; FADD R0, R5, R2; {OUT}"),
    "constant": (f"MOV R0, 0x5; {OUT}", f"IMAD.MOV.U32 R0, RZ, RZ, 0x5; {OUT}"),
    "shifted": (f"SHF.L.U32 R0, R1, 0x3, RZ; {OUT}", f"IMAD.SHL.U32 R0, R1, 0x8, RZ; {OUT}"),
    "scaled": (f"LEA R0, R1, R2, 0x4; {OUT}", f"IMAD R0, R1, 0x10, R2; {OUT}"),
    "split sum": (
        f"IADD3 R0, R1, -R2, R3; {OUT}",
        f"IMAD.IADD R0, R3, 0x1, -R2; IMAD.IADD R0, R0, 0x1, R1; {OUT}",
    ),
    "guarded sum": (
        f"@P0 IADD3 R0, R1, 0x7, R3; {OUT}",
        f"@P0 IMAD.IADD R0, R1, 0x1, R3; @P0 VIADD R0, R0, 0x7; {OUT}",
    ),
    "renamed around a loop": (
        f"MOV R0, RZ; top:; FADD R0, R0, R1; @P0 BRA `(top); {OUT}",
        "MOV R4, RZ; top:; FADD R4, R4, R1; @P0 BRA `(top); STS [R9], R4 | R5",
    ),
    "renamed across a call": (
        f"FMUL R0, R1, R2; {CALL}; {OUT}; EXIT; sub:; MOV R3, RZ; {RETURN}",
        f"FMUL R6, R1, R2; {CALL}; STS [R9], R6 | R5; EXIT; sub:; MOV R0, RZ; {RETURN}",
    ),
    "other scoreboards": (
        f"{LOAD_A}; {LOAD_B}; {USE}",
        f"{LOAD_A} W0; {LOAD_B} W0; FADD R0, R1, R2 | B0; {OUT}",
    ),
    "loads swapped": (f"{LOAD_A}; {LOAD_B}; {USE}", f"{LOAD_B}; {LOAD_A}; {USE}"),
    "read-only load raised": (f"{FLAG}; {CONSTANT}; {USE}", f"{CONSTANT}; {FLAG}; {USE}"),
    "load sunk": (f"{LOAD_B}; {FLAG}; {USE}", f"{FLAG}; {LOAD_B}; {USE}"),
    "hoisted from a loop": (SUM.format("FMUL R3, R1, R2"), "FMUL R3, R1, R2; " + SUM.format("MOV R4, R4")),
    "hoisted behind a branch": (
        "@P1 EXIT; " + SUM.format("FMUL R3, R1, R2"),
        "@P1 EXIT; FMUL R3, R1, R2; " + SUM.format("MOV R4, R4"),
    ),
    "hoisted with a uniform source": (
        "ULDC UR6, c[0x0][0x210]; @P1 EXIT; " + SUM.format("FMUL R3, R1, UR6"),
        "ULDC UR6, c[0x0][0x210]; FMUL R3, R1, UR6; @P1 EXIT; " + SUM.format("MOV R4, R4"),
    ),
    "logic fused": (
        f"LOP3.LUT R0, R1, R2, RZ, 0xc0, !PT; LOP3.LUT R0, R0, R3, RZ, 0x3c, !PT; {OUT}",
        f"LOP3.LUT R0, R1, R2, R3, 0x6a, !PT; {OUT}",
    ),
    "predicate renamed": (
        f"ISETP.NE.AND P1, PT, R1, R2, PT; @P1 {OUT}",
        f"ISETP.NE.AND P3, PT, R1, R2, PT; @P3 {OUT}",
    ),
    "guard of a temporary dropped": (
        f"@P0 FMUL R3, R1, R2; @P0 FADD R0, R3, R1; {OUT}",
        f"FMUL R4, R1, R2; @P0 FADD R0, R4, R1; {OUT}",
    ),
    "spill kept in a register": (f"{STACK}; {SPILL}; {RELOAD}", f"{STACK}; MOV R0, R2; {OUT}"),
    "read-only load above a shared store": (f"{OUT}; {CONSTANT}", f"{CONSTANT}; {OUT}"),
    "read-only load made once": (
        f"{CONSTANT}; {CONSTANT.replace('R2,', 'R1,')}; {USE}",
        f"{CONSTANT}; FADD R0, R2, R2 | B2; {OUT}",
    ),
    "sign extended by the load": (
        f"LDS.U8 R1, [R8] | W1; PRMT R0, R1, 0x8880, RZ | B1; {OUT}",
        f"LDS.S8 R0, [R8] | W1; {OUT} B1",
    ),
    "offset folded": (f"{POINTER}; {LOAD_B}", LOAD_B.replace("R12.64", "R10.64+0x20")),
    "index known to be small": (
        f"S2R R1, SR_TID.X | W1; LOP3.LUT R0, R1, 0x3ff, RZ, 0xc0, !PT | B1; {OUT}",
        f"S2R R0, SR_TID.X | W1; {OUT} B1",
    ),
    "prefetch added": (LOAD_A, f"CCTL.E.PF2 [R10+0x400]; {LOAD_A}"),
    "sunk past a barrier": (f"FMUL R0, R1, R2; {BARRIER}; {OUT}", f"{BARRIER}; FMUL R0, R1, R2; {OUT}"),
}

# The code of the first finding, the original, and the wrong kernel. None of them has a hazard.
WRONG = {
    "other register": ("different-value", f"FADD R0, R1, R2; {OUT}", f"FADD R0, R1, R3; {OUT}"),
    "hoisted though it varies": (
        "different-value",
        SUM.format("FMUL R3, R1, R0"),
        "FMUL R3, R1, R0; " + SUM.format("MOV R4, R4"),
    ),
    "wrong on the fourth trip": (
        "different-value",
        f"MOV R1, RZ; MOV R2, RZ; MOV R3, RZ; {SUM.format('MOV R3, R2; MOV R2, R1; MOV R1, R7')}",
        f"MOV R1, RZ; MOV R2, RZ; MOV R3, RZ; {SUM.format('MOV R3, R2; MOV R2, R1; MOV R1, R6')}",
    ),
    "value of the last trip's load": (
        "different-value",
        f"MOV R2, RZ; top:; {CONSTANT}; MOV R0, R2 | B2; {OUT}; @P0 BRA `(top) | B5",
        f"MOV R2, RZ; top:; MOV R0, R2; {CONSTANT}; {OUT} B2; @P0 BRA `(top) | B5",
    ),
    "differs for one value": (
        "different-value",
        f"ISETP.EQ.AND P0, PT, R1, 0x1234567, PT; SEL R0, R2, R3, P0; {OUT}",
        f"MOV R0, R3; {OUT}",
    ),
    "index taken for smaller": (
        "different-value",
        f"S2R R1, SR_TID.X | W1; LOP3.LUT R0, R1, 0x1ff, RZ, 0xc0, !PT | B1; {OUT}",
        f"S2R R0, SR_TID.X | W1; {OUT} B1",
    ),
    "other extension": (
        "different-value",
        f"LDS.U8 R0, [R8] | W1; {OUT} B1",
        f"LDS.S8 R0, [R8] | W1; {OUT} B1",
    ),
    "offset folded without its carry": (
        "different-value",
        f"IADD3 R12, R10, 0x20, RZ; MOV R13, R11; {LOAD_B}",
        LOAD_B.replace("R12.64", "R10.64+0x20"),
    ),
    "spill that a pointer may reach": (
        "different-order",
        f"{STACK}; {SPILL}; STL [R7], R3; {RELOAD}",
        f"{STACK}; STL [R7], R3; MOV R0, R2; {OUT}",
    ),
    "spill lost": ("different-value", f"{STACK}; {SPILL}; {RELOAD}", f"{STACK}; MOV R0, RZ; {OUT}"),
    "plain load above a shared store": ("different-value", f"{OUT}; {LOAD_B}", f"{LOAD_B}; {OUT}"),
    "plain load made once": (
        "different-order",
        f"{LOAD_B}; {LOAD_B.replace('R2,', 'R1,')}; {USE}",
        f"{LOAD_B}; FADD R0, R2, R2 | B2; {OUT}",
    ),
    "read-only load by more threads": ("different-value", f"@P0 {CONSTANT}", CONSTANT),
    "read-only load by fewer threads": ("different-order", CONSTANT, f"@P0 {CONSTANT}"),
    "guard dropped before a shuffle": (
        "different-value",
        f"@P0 FMUL R3, R1, R2; @P0 SHFL.IDX PT, R0, R3, RZ, 0x1f | W1; {OUT} B1",
        f"FMUL R3, R1, R2; @P0 SHFL.IDX PT, R0, R3, RZ, 0x1f | W1; {OUT} B1",
    ),
    "matrix product hoisted": (
        "different-value",
        f"@P0 BRA `(on); HMMA.16816.F32 R12, R16, R20, RZ; {OUT}; on:",
        f"HMMA.16816.F32 R12, R16, R20, RZ; @P0 BRA `(on); {OUT}; on:",
    ),
    "other rounding": ("different-value", f"FADD R0, R1, R2; {OUT}", f"FADD.RZ R0, R1, R2; {OUT}"),
    "other immediate": ("different-value", f"MOV R0, 0x1; {OUT}", f"MOV R0, 0x2; {OUT}"),
    "other constant": (
        "different-value",
        f"IADD3 R0, R1, c[0x0][0x0], RZ; {OUT}",
        f"IADD3 R0, R1, c[0x0][0x4], RZ; {OUT}",
    ),
    "other offset": ("different-value", OUT, "STS [R9+0x4], R0 | R5"),
    "other guard": ("different-value", f"@P0 MOV R0, R1; {OUT}", f"@!P0 MOV R0, R1; {OUT}"),
    "guard dropped": ("different-value", f"@P0 FADD R0, R1, R2; {OUT}", f"FADD R0, R1, R2; {OUT}"),
    "guarded write renamed": (
        "different-value",
        f"@P0 FADD R0, R1, R2; {OUT}",
        "@P0 FADD R4, R1, R2; STS [R9], R4 | R5",
    ),
    "half a guarded sum": (
        "different-value",
        f"@P0 IADD3 R0, R1, R2, R3; {OUT}",
        f"@P1 IMAD.IADD R4, R1, 0x1, R2; @P0 IMAD.IADD R0, R4, 0x1, R3; {OUT}",
    ),
    "sign lost": ("different-value", f"IADD3 R0, R1, -R2, RZ; {OUT}", f"IADD3 R0, R2, -R1, RZ; {OUT}"),
    "addend swapped": ("different-value", f"FFMA R0, R1, R2, R3; {OUT}", f"FFMA R0, R1, R3, R2; {OUT}"),
    "floats reassociated": (
        "different-value",
        f"FADD R0, R1, R2; FADD R0, R0, R3; {OUT}",
        f"FADD R0, R1, R3; FADD R0, R0, R2; {OUT}",
    ),
    "doubles commuted": ("different-value", f"DADD R0, R2, R4; {OUT}", f"DADD R0, R4, R2; {OUT}"),
    "carry dropped": (
        "different-value",
        f"IADD3 R3, P0, R1, R2, RZ; @P0 {OUT}",
        f"IMAD.IADD R3, R1, 0x1, R2; @P0 {OUT}",
    ),
    "right shift": (
        "different-value",
        f"SHF.R.U32 R0, R1, 0x3, RZ; {OUT}",
        f"IMAD.SHL.U32 R0, R1, 0x8, RZ; {OUT}",
    ),
    "live value clobbered": ("different-value", f"FMUL R3, R1, R2; {OUT}", f"FMUL R0, R1, R2; {OUT}"),
    "under a wide write": (
        "different-value",
        "DADD R2, R4, R6; STS [R9], R1 | R5",
        "DADD R0, R4, R6; STS [R9], R1 | R5",
    ),
    "wrong on the second trip": (
        "different-value",
        f"MOV R0, RZ; top:; {OUT}; FADD R0, R0, R1 | B5; @P0 BRA `(top)",
        f"MOV R0, RZ; top:; {OUT}; FADD R4, R0, R1 | B5; @P0 BRA `(top)",
    ),
    "wrong on one path": (
        "different-value",
        f"@P0 BRA `(on); FADD R0, R1, R2; on:; {OUT}",
        "@P0 BRA `(on); FADD R4, R1, R2; on:; STS [R9], R4 | R5",
    ),
    "clobbered by a call": (
        "different-value",
        f"FMUL R0, R1, R2; {CALL}; {OUT}; EXIT; sub:; MOV R3, RZ; {RETURN}",
        f"FMUL R3, R1, R2; {CALL}; STS [R9], R3 | R5; EXIT; sub:; MOV R3, RZ; {RETURN}",
    ),
    "branch inverted": ("different-value", f"@P0 BRA `(on); {OUT}; on:", f"@!P0 BRA `(on); {OUT}; on:"),
    "branch elsewhere": (
        "different-flow",
        "top:; @P0 BRA `(on); NOP; on:; @P1 BRA `(top)",
        "top:; @P0 BRA `(top); NOP; on:; @P1 BRA `(on)",
    ),
    "store dropped": ("different-order", OUT, "NOP"),
    "store repeated": ("different-order", OUT, f"{OUT}; {OUT}"),
    "barrier dropped": ("different-order", f"{OUT}; {BARRIER}", OUT),
    "store past a barrier": ("different-order", f"{OUT}; {BARRIER}", f"{BARRIER}; {OUT}"),
    "stores swapped": ("different-value", f"{OUT}; STS [R8], R1", f"STS [R8], R1; {OUT}"),
    "load past a store": (
        "different-value",
        f"STG.E desc[UR4][R14.64], R3; {LOAD_A}",
        f"{LOAD_A}; STG.E desc[UR4][R14.64], R3",
    ),
    "load dropped": ("different-order", LOAD_A, "NOP"),
    "shared loads swapped": ("different-value", f"{FLAG}; {DATA}; {USE}", f"{DATA}; {FLAG}; {USE}"),
    "load overtakes a flag": ("different-order", f"{FLAG}; {LOAD_B}; {USE}", f"{LOAD_B}; {FLAG}; {USE}"),
    "older load of the same word": (
        "different-value",
        f"{LOAD_A}; LDS R3, [R8] | W3; LDG.E R0, desc[UR4][R10.64] | W2; {OUT} B123",
        f"{LOAD_A}; LDS R3, [R8] | W3; LDG.E R0, desc[UR4][R10.64] | W2; STS [R9], R1 | R5 B123",
    ),
    "arithmetic past a clock": (
        "different-value",
        f"FMUL R0, R1, R2; CS2R R4, SR_CLOCKLO; {OUT}",
        f"CS2R R4, SR_CLOCKLO; FMUL R0, R1, R2; {OUT}",
    ),
    "load in flight at a barrier": ("lost-wait", f"{LOAD_A}; {BARRIER} | B1", f"{LOAD_A}; {BARRIER}"),
    "flag not waited for": ("lost-wait", f"{FLAG}; {LOAD_B} B1; {USE}", f"{FLAG}; {LOAD_B}; {USE}"),
    "copy not committed": (
        "different-value",
        f"LDGDEPBAR | W0; DEPBAR.LE SB0, 0x0; {FLAG}",
        f"LDGDEPBAR | W3; DEPBAR.LE SB0, 0x0; {FLAG}",
    ),
    "guarded wait for another scoreboard": (
        "lost-wait",
        f"{FLAG} W0; {DATA} W0; @P0 DEPBAR.LE SB0, 0x1; {BARRIER}",
        f"{FLAG} W3; {DATA} W3; @P0 DEPBAR.LE SB0, 0x1; {BARRIER}",
    ),
    "uniform register read behind a branch": (
        "different-value",
        f"UMOV UR6, 0x1; MOV R0, UR6; @P0 BRA `(on); {OUT}; on:",
        f"UMOV UR6, 0x1; @P0 BRA `(on); MOV R0, UR6; {OUT}; on:",
    ),
    "uniform register written behind a barrier": (
        "different-value",
        f"UMOV UR6, 0x1; {BARRIER}; MOV R0, UR6; {OUT}",
        f"{BARRIER}; UMOV UR6, 0x1; MOV R0, UR6; {OUT}",
    ),
    "uniform result in flight at a branch": (
        "lost-wait",
        "S2UR UR6, SR_CTAID.X | W0; @P0 BRA `(on) | B0; NOP | B0; on:; NOP | B0",
        "S2UR UR6, SR_CTAID.X | W0; @P0 BRA `(on); NOP | B0; on:; NOP | B0",
    ),
    "value kept in the register of another collective": (
        "different-value",
        f"FMUL R0, R1, R2; {_collective('a', 'NOP')}; {OUT}; NOP | B5; "
        f"{_collective('b', 'VOTE.ANY R5, PT, P0')}",
        f"FMUL R5, R1, R2; {_collective('a', 'NOP')}; STS [R9], R5 | R5; NOP | B5; "
        f"{_collective('b', 'VOTE.ANY R5, PT, P0')}",
    ),
    "barrier result renamed in a collective": (
        "different-collective",
        _collective("a", "BAR.RED.POPC.DEFER_BLOCKING 0x0, P0; B2R.RESULT R3, PT | W0; NOP | B0"),
        _collective("a", "BAR.RED.POPC.DEFER_BLOCKING 0x0, P0; B2R.RESULT R4, PT | W0; NOP | B0"),
    ),
    "copy wait loosened": (
        "different-value",
        "LDGDEPBAR | W0; DEPBAR.LE SB0, 0x0",
        "LDGDEPBAR | W0; DEPBAR.LE SB0, 0x1",
    ),
}


@pytest.mark.parametrize("name", EXACT)
def test_an_exact_change_is_proved(name):
    old, new = map(kernel, EXACT[name])
    assert compare(new, old) == []


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_change_is_refused(name):
    code, old, new = WRONG[name]
    assert compare(kernel(old), kernel(old)) == []
    assert [finding.code for finding in compare(kernel(new), kernel(old))] == [code]


@pytest.mark.parametrize("fields", [{"shared_bytes": 64}, {"max_threads": 64}, {"barriers": 2}])
def test_resources_must_agree(fields):
    assert [finding.code for finding in compare(kernel(OUT, **fields), kernel(OUT))] == [
        "different-resources"
    ]


def test_more_registers_are_refused_only_if_the_kernel_could_not_be_launched():
    old = kernel(OUT, registers=32, required_threads=1024)
    assert [bool(compare(replace(old, registers=count), old)) for count in (64, 65)] == [False, True]


def test_a_device_function_must_leave_every_register_as_the_original_does():
    old, new = (kernel(f"MOV {name}, RZ; RET.ABS.NODEC R20 0x0", entry=False) for name in ("R4", "R5"))
    assert [finding.code for finding in compare(new, old)] == ["different-value"]


def test_a_long_chain_of_split_sums_is_proved():
    old = "; ".join(f"LOP3.LUT R1, R1, {n:#x}, RZ, 0x3c, !PT; IADD3 R0, R0, R1, R2" for n in range(1, 400))
    new = old.replace("IADD3 R0, R0, R1, R2", "IMAD.IADD R0, R0, 0x1, R1; IMAD.IADD R0, R0, 0x1, R2")
    assert compare(kernel(f"{new}; {OUT}"), kernel(f"{old}; {OUT}")) == []


def test_every_sample_is_proved_against_itself_with_nops_added(sample_path):
    cubin = subptx.load(sample_path).cubin
    movable = [each for each in map(cubin.kernel, cubin.names) if not each.obstacles]
    moved = cubin.replace(*(with_nops(each, seed=1) for each in movable))
    result = subptx.check(moved.to_bytes(), against=sample_path, jobs=1)
    codes = {finding.code for each in result.kernels for finding in each.findings}
    assert codes == ({"scoreboard-war"} if "racy" in sample_path.name else set())
    # Its return addresses skip the NOPs behind its calls, which is refused.
    assert {each.name for each in result.kernels if each.unsupported} <= {"flow_recursion"}


def test_changed_data_is_refused(sample):
    cubin = sample("forms.13.5")
    data = bytearray(cubin.to_bytes())
    data[cubin.elf.sections[Image(cubin.elf).names.index(".nv.global.init")].offset] ^= 1
    result = subptx.check(bytes(data), against=cubin.to_bytes(), jobs=1)
    assert {finding.code for each in result.kernels for finding in each.findings} == {"different-resources"}


def _wrong_register(code, program, index):
    operation = code[index].operation
    read = [a for a in program.effects[index].accesses if a.file is File.R and a.slot >= 0 and a.width == 1]
    if operation.opcode in ("FFMA", "FADD", "FMUL") and read:
        operands = list(operation.operands)
        operands[read[0].operand] = operands[read[0].operand]._replace(number=read[0].number ^ 1)
        return {index: code[index]._replace(operation=operation._replace(operands=tuple(operands)))}


def _dependent_swapped(code, program, index):
    pure = all(each.traits.kind is Kind.PURE for each in program.effects[index : index + 2])
    if pure and program.writes[index] & program.reads[index + 1] and index + 1 not in program.graph.blocks:
        return {index: code[index + 1], index + 1: code[index]}


def _wait_dropped(code, program, index):
    """The first wait on a load, which the instruction itself needs."""
    control = code[index].control
    for earlier in range(index - 1, 0, -1):
        if code[earlier].control.wait & control.wait or program.effects[earlier].traits.kind is Kind.FENCE:
            return None
        held = code[earlier].control.write
        if held is not None and control.wait >> held & 1 and program.writes[earlier] & program.reads[index]:
            return {index: code[index]._replace(control=control._replace(wait=0))}


def _stall_shortened(code, program, index):
    control = code[index].control
    timed = not program.effects[index].traits.variable
    if timed and control.stall > 3 and program.writes[index] & program.reads[index + 1]:
        return {index: code[index]._replace(control=control._replace(stall=1))}


def _reuse_stale(code, program, index):
    """A flag on a source that the instruction overwrites, and that the next reads through the same slot."""
    first = code[index].operation
    if program.target.effects(first).reusable & 1 and not program.effects[index + 1].traits.variable:
        slots = [
            [a.number for a in each.accesses if a.slot == 0] for each in program.effects[index : index + 2]
        ]
        result = first.operands[0]
        if isinstance(result, Reg) and result.file is File.R and slots == [[result.number]] * 2:
            control = code[index].control
            flagged = control._replace(reuse=1, yields=False, stall=min(control.stall, 11))
            return {index: code[index]._replace(control=flagged)}


@pytest.mark.parametrize(
    "plant", [_wrong_register, _dependent_swapped, _wait_dropped, _stall_shortened, _reuse_stale]
)
def test_faults_planted_in_compiled_code_are_all_caught(sample, plant):
    planted = []
    for cubin in map(sample, ("flow.13.5", "forms.12.8")):
        for original in map(cubin.kernel, cubin.names):
            program, code = Program(original), original.instructions
            edits = (plant(code, program, index) for _, index in program.reachable() if index + 1 < len(code))
            planted += [(cubin, original, edit) for edit in edits if edit]
    assert len(planted) >= 12
    for cubin, original, edit in random.Random(0).sample(planted, 12):
        body = (edit.get(item.tag, item) if isinstance(item, Instruction) else item for item in original.body)
        written = cubin.replace(replace(original, body=tuple(body))).to_bytes()
        assert Cubin.from_bytes(written).code(original.name) != cubin.code(original.name)
        result = subptx.check(written, against=cubin.to_bytes(), kernels=[original.name])
        assert result.exit_status == 1, (original.name, edit)
