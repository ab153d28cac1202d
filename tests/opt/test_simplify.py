"""The passes in SSA form, and the allocator that lowers it. The proof judges each result, and catches a bug
that is planted in each pass."""

import pytest

import subptx
from subptx import toolkit
from subptx.analysis.cfg import Program
from subptx.opt import (
    drop_guards,
    hoist_constants,
    hoist_invariants,
    number_values,
    share_addresses,
    sink_wgmma_waits,
)
from subptx.opt.settle import settle
from subptx.regalloc.copies import Variables
from subptx.ssa.code import Code, Statement
from subptx.ssa.lifting import lift
from subptx.ssa.printing import lines_of
from subptx.symbolic.equality import Prover
from subptx.symbolic.patterns import match
from subptx.text.instructions import format_operation, parse_instruction
from subptx.verify.equivalence import compare
from tests.support.forcing import simplified_builds
from tests.support.integer_kernels import integer_kernel
from tests.support.simplifying import END, START, builds, task_of
from tests.support.snippets import scheduled_kernel

LOAD = "LDG.E.CONSTANT R{}, desc[UR4][R{}.64]"
LOOPS = {
    # Each has what is left of it, without the END.
    "saturation": (
        "LOP3.LUT R4, R2, 0x3f3f3f3f, RZ, 0xc0, !PT; LOP3.LUT R5, R4, 0x80808080, RZ, 0xfc, !PT; "
        "VIADD R5, R5, 0xdfdfdfe0; LOP3.LUT R6, R4, 0x20202020, R5, 0x18, !PT; PRMT R6, R6, 0xba98, RZ; "
        "LOP3.LUT R0, R6, 0x80808080, R5, 0x6, !PT",
        ["LOP3", "VIADD", "LOP3"],
    ),
    "needless mask": ("SHF.R.U32.HI R4, RZ, 0x18, R2; LOP3.LUT R0, R4, 0xffff, RZ, 0xc0, !PT", ["SHF"]),
    "bits not demanded": ("LOP3.LUT R4, R2, 0xffff, RZ, 0xc0, !PT; IMAD.U32 R0, R4, 0x10000, RZ", ["IMAD"]),
    "bytes": (
        "LOP3.LUT R4, R2, 0xff, RZ, 0xc0, !PT; IMAD.SHL.U32 R5, R0, 0x100, RZ; "
        "LOP3.LUT R0, R4, R5, RZ, 0xfc, !PT",
        None,
    ),
    "signed load": ("LDS.U8 R4, [R2]; PRMT R0, R4, 0x8880, RZ", ["LDS"]),
    "copies": ("MOV R4, R2; MOV R5, R4; FADD R6, R5, R0; MOV R0, R6", ["FADD"]),
    "repeated under guards": (
        "@P1 SHF.R.U32.HI R4, RZ, R3, R2; @P1 FADD R0, R0, R4; @!P1 SHF.R.U32.HI R5, RZ, R3, R2; "
        "@!P1 FMUL R0, R0, R5",
        ["SHF", "FADD", "FMUL"],
    ),
    "loaded under both guards": (
        f"@P1 {LOAD.format(4, 10)}; @P1 FADD R0, R0, R4; @!P1 {LOAD.format(5, 10)}; @!P1 FMUL R0, R0, R5",
        ["LDG", "FADD", "FMUL"],
    ),
    "invariant": ("IMAD R4, R3, R3, RZ; FADD R0, R0, R4", ["FADD"]),
    "addresses": (
        f"LOP3.LUT R4, R2, 0xf, RZ, 0xc0, !PT; IMAD.WIDE R6, R4, 0x4, R10; {LOAD.format(8, 6)}; "
        f"VIADD R5, R4, 0x2; IMAD.WIDE R12, R5, 0x4, R10; {LOAD.format(9, 12)}; FADD R0, R8, R9",
        ["LOP3", "IMAD", "LDG", "LDG", "FADD"],
    ),
    "address that may wrap": (
        f"IMAD.WIDE R6, R2, 0x4, R10; {LOAD.format(8, 6)}; VIADD R5, R2, 0x2; IMAD.WIDE R12, R5, 0x4, R10; "
        f"{LOAD.format(9, 12)}; FADD R0, R8, R9",
        ["IMAD", "LDG", "VIADD", "IMAD", "LDG", "FADD"],
    ),
    "address with a row's offset": (
        f"IADD3 R4, P2, R2, R3, RZ; IMAD.X R5, RZ, RZ, RZ, P2; IMAD.WIDE.U32 R6, R4, 0x24, R10; "
        f"IMAD R7, R5, 0x24, R7; {LOAD.format(0, 6)}",
        ["IMAD", "LDG"],
    ),
    "old value needed": ("@P1 IADD3 R0, R2, R3, R0", ["IADD3"]),
    "values that trade places": ("MOV R4, R0; MOV R0, R3; MOV R3, R4", ["MOV"] * 3),
    "rare case": (
        "ISETP.EQ.AND P2, PT, R2, 0x1234567, PT; SEL R4, R3, R2, P2; LOP3.LUT R0, R4, R0, RZ, 0x3c, !PT",
        ["ISETP", "SEL", "LOP3"],
    ),
}


def looped(body, registers=32):
    return scheduled_kernel(f"{START}\n{body.replace('; ', chr(10))}\n{END}", registers)


def loop_of(kernel):
    program = Program(kernel)
    (block,) = program.loops[0]
    return [each.operation for each in program.instructions[slice(*program.blocks[block])]]


@pytest.mark.parametrize("name", LOOPS)
def test_what_is_left_of_a_loop(name):
    body, left = LOOPS[name]
    (build,) = builds(original := looped(body))
    assert compare(build, original) == []
    opcodes = sorted(each.opcode for each in loop_of(build))
    assert opcodes == sorted([*left, "STS", "LDS", "ISETP", "BRA"]) if left else len(opcodes) == 5


def _bugs(patch):
    """By name, a loop that shows the bug, and what plants it."""
    real_address = share_addresses.global_address

    def off_by_four(*given):
        return (found := real_address(*given)) and found._replace(offset=found.offset + 4)

    def one_for_zero(code, block, statements, append=Code.append):
        if statements:
            statements[0].pattern = match("sm_90a", parse_instruction("MOV R0, 0x1").operation).pattern
        append(code, block, statements)

    def any_source(_, statement, *__):
        return statement.sources[0] if statement.pattern.operation.opcode == "SHF" else None

    def is_all_invariant(statement, _):
        return statement.pattern.operation.opcode == "FADD"

    def is_unneeded(statement):
        return statement.pattern.operation.opcode == "STS"

    return {
        "drop_guards": ("old value needed", lambda: patch(drop_guards, "_needed", lambda _: {})),
        "number_values": ("needless mask", lambda: patch(number_values._Numbering, "_holder", any_source)),
        "shorten_sequences": (
            "rare case",
            lambda: patch(Prover, "equal", lambda self, a, b, *_: self.key(a) == self.key(b)),
        ),
        "share_addresses": ("addresses", lambda: patch(share_addresses, "global_address", off_by_four)),
        "split_addresses": ("address with a row's offset", lambda: patch(Code, "append", one_for_zero)),
        "hoist_invariants": ("copies", lambda: patch(hoist_invariants, "_is_invariant", is_all_invariant)),
        "remove_dead_code": ("copies", lambda: patch(Statement, "is_free", property(is_unneeded))),
        "lowering": ("values that trade places", lambda: patch(Variables, "_interfere", lambda *_: None)),
    }


@pytest.mark.parametrize("name", _bugs(None))
def test_the_proof_catches_a_planted_bug(name, monkeypatch):
    with monkeypatch.context() as patches:
        loop, plant = _bugs(patches.setattr)[name]
        original = looped(LOOPS[loop][0])
        plant()
        (build,) = builds(original)
    assert [finding for finding in compare(build, original) if finding.code.startswith("different-")]


def test_registers_are_lowered_to_the_next_step_of_occupancy():
    original = looped("IMAD R37, R2, R2, RZ; FADD R0, R0, R37", registers=40)
    within, lower = builds(original)
    assert (within.registers, lower.registers <= 32) == (40, True)
    assert compare(lower, original) == []


RELOADED = "LDC R4, c[0x0][0x218]; IMAD R0, R4, R0, R2; ISETP.LT.AND P2, PT, R0, R4, PT; SEL R0, R0, R3, P2"


def test_with_no_register_to_spare_a_constant_goes_into_a_uniform_one():
    (build,) = builds(original := looped(RELOADED), spends_registers=False)
    assert "LDC" not in [each.opcode for each in loop_of(build)] and compare(build, original) == []
    assert sum("UR6" in format_operation(each) for each in loop_of(build)) == 2


def test_the_proof_catches_a_constant_in_a_uniform_register_that_is_in_use(monkeypatch):
    monkeypatch.setattr(hoist_constants, "count", lambda _: iter([4]))
    (build,) = builds(original := looped(RELOADED), spends_registers=False)
    assert "different-value" in [each.code for each in compare(build, original)]


def test_a_uniform_register_of_its_own_is_set_only_while_the_warp_is_together():
    late = (
        RELOADED.replace("LDC R4", "ULDC UR6")
        .replace("R4, R0, R2", "R0, UR6, R2")
        .replace("R4, PT", "UR6, PT")
    )
    assert "different-value" in [each.code for each in compare(looped(late), looped(RELOADED))]


def test_the_reciprocal_of_an_invariant_divisor_is_computed_once():
    reciprocal = (
        "I2F.U32.RP R4, R3; MUFU.RCP R4, R4; IADD3 R4, R4, 0xffffffe, RZ; F2I.FTZ.U32.TRUNC.NTZ R5, R4; "
        "IMAD R6, R5, R3, RZ; IADD3 R6, -R6, RZ, RZ; MOV R4, RZ; IMAD.HI.U32 R5, R5, R6, R4"
    )
    (build,) = builds(original := looped(f"{reciprocal}; IMAD.HI.U32 R0, R5, R2, RZ"))
    assert compare(build, original) == [] and len(loop_of(build)) == 5


def test_nothing_is_hoisted_into_registers_that_the_kernel_does_not_have():
    body = "; ".join(f"IMAD R4, R3, {n + 3:#x}, R3; FADD R0, R0, R4" for n in range(40))
    (build,) = builds(original := looped(body))
    assert build.registers <= 32 and 5 < sum(each.opcode == "IMAD" for each in loop_of(build)) < 35
    assert compare(build, original) == []


def test_a_load_that_strides_through_its_block_s_data_is_prefetched():
    start = "ULDC.64 UR4, c[0x0][0x208]\nS2R R2, SR_CTAID.X\nLDC.64 R4, c[0x0][0x210]\nMOV R0, RZ\n"
    body = (
        f"{LOAD.format(8, 10)}\nFADD R0, R0, R8\nIADD3 R10, P1, R10, 0x200, RZ\nIMAD.X R11, RZ, RZ, R11, P1"
    )
    original = scheduled_kernel(f"{start}IMAD.WIDE R10, R2, 0x1000, R4\nMOV R3, RZ\ntop:\n{body}\n{END}", 32)
    (build,) = builds(original, prefetched_trips=2)
    assert any(
        text.startswith("CCTL.E.PF2") and "+0x400]" in text for text in map(format_operation, loop_of(build))
    )
    assert compare(build, original) == []


@pytest.mark.parametrize("planted", [False, True])
def test_a_wgmma_s_wait_sinks_to_its_first_use(planted, monkeypatch):
    product = (
        "WARPGROUP.ARRIVE; HGMMA.64x8x16.F32 R24, gdesc[UR8], RZ, !UPT, gsb0; WARPGROUP.DEPBAR.LE gsb0, 0x0"
    )
    original = looped(f"{product}; FADD R4, R24, R25; FMUL R5, R2, R2; FADD R0, R4, R5")
    if planted:
        monkeypatch.setattr(sink_wgmma_waits, "overlap", lambda *_: False)
    task = task_of(original)
    build = settle(sink_wgmma_waits.sink_wgmma_waits(original, task), task)
    assert [each.opcode for each in loop_of(build)][2] == ("FADD" if planted else "FMUL")
    assert bool(compare(build, original)) is planted


def test_the_form_prints_its_phis_and_old_values():
    text = "\n".join(lines_of(lift(Program(looped(LOOPS["old value needed"][0])))))
    assert " = phi(R" in text and " else R" in text


@pytest.mark.parametrize("seed", [1, *(pytest.param(x, marks=pytest.mark.corpus) for x in (2, 3, 5))])
@pytest.mark.skipif(not toolkit.locate("ptxas"), reason="needs the compile extra")
def test_a_random_kernel_gives_the_same_bits_in_the_emulator(seed, tmp_path):
    name, ptx, launch = integer_kernel(seed)
    (tmp_path / "random.ptx").write_text(ptx)
    cubin = subptx.load(tmp_path / "random.ptx").cubin
    (_, build), *_ = simplified_builds(original := cubin.kernel(name), seed)
    assert len(build.instructions) < len(original.instructions) or seed % 4 == 3
    assert subptx.run(launch, cubin.to_bytes(), cubin.replace(build).to_bytes(), cpu=True, jobs=1).identical
