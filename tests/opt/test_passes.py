"""The analyses and passes, one at a time, on small kernels. The proof judges each result."""

from dataclasses import replace

import pytest

from subptx.analysis.cfg import Program
from subptx.analysis.dependences import regions_of
from subptx.analysis.webs import Webs
from subptx.ir import File, Kernel, Label
from subptx.model.estimate import loop_levels
from subptx.opt import pipeline
from subptx.opt.balance_pipes import balance_pipes, on_fma_pipe
from subptx.schedule.control_codes import assign_controls
from subptx.schedule.stalls import settle_stalls
from subptx.text.instructions import parse_instruction
from subptx.verify.equivalence import compare


def kernel_of(text, registers=48):
    """Control codes are assigned, as by a compiler."""
    lines = [line.strip() for line in text.strip().splitlines()]
    body = [
        Label(line[:-1]) if line.endswith(":") else parse_instruction(line)._replace(tag=tag)
        for tag, line in enumerate(lines)
    ]
    return assign_controls(Kernel("k", "sm_90a", tuple(body), registers, barriers=1))


def looped(body, results=()):
    """The lines in a loop, after which these registers are stored."""
    stores = "".join(f"STS [RZ+{4 * number:#x}], R{number}\n" for number in results)
    start = "".join(f"MOV R{number}, {number:#x}\n" for number in range(2, 24))
    return kernel_of(
        f"ULDC.64 UR4, c[0x0][0x208]\n{start}top:\n{body.strip()}\n"
        f"ISETP.NE.AND P0, PT, R23, RZ, PT\n@P0 BRA `(top)\n{stores}EXIT"
    )


def planned(kernel, plan):
    program = Program(kernel)
    starts = frozenset(region.start for region in regions_of(program) if program.nests[region.block])
    result = pipeline.run_plan(kernel, pipeline.Task(starts, 2, kernel.registers), plan, kernel)
    assert compare(result, kernel) == []
    return result


def loop_estimate(kernel):
    return max(loop_levels(Program(kernel)), key=lambda level: level.weight).estimate


def opcodes(kernel):
    return [instruction.operation.opcode for instruction in kernel.instructions]


def test_loops_nest_and_a_call_returns_to_its_caller():
    program = Program(
        kernel_of("""
        outer:
        MOV R4, `(back)
        CALL.REL.NOINC `(routine)
        back:
        @P0 BRA `(back)
        @P1 BRA `(outer)
        EXIT
        routine:
        RET.REL.NODEC R4 `(outer)
        """)
    )
    assert program.loops == [{0, 1, 2}, {1}]
    assert program.successors[0] == [4]
    assert program.successors[4] == [1]


@pytest.mark.parametrize(("guard", "webs"), [("", 2), ("@P0 ", 1)])
def test_a_guarded_write_continues_the_live_range(guard, webs):
    kernel = kernel_of(f"MOV R2, 0x1\nSTS [RZ], R2\n{guard}MOV R2, 0x2\nSTS [RZ], R2\nEXIT")
    assert len(Webs(Program(kernel), File.R).numbers) == webs


def test_renaming_ends_conflicts_that_no_order_can():
    sums = range(2, 12, 2)
    kernel = looped("\n".join(f"FFMA R{n}, R{n + 10}, R{n}, R{n + 10 + 2}" for n in sums), sums)
    assert loop_estimate(planned(kernel, pipeline.REORDERING)).conflicts > 0
    renamed = planned(kernel, pipeline.RENAMING)
    assert loop_estimate(renamed).conflicts < loop_estimate(kernel).conflicts / 2
    assert renamed.registers == kernel.registers


@pytest.mark.parametrize(("load", "rises"), [("LDG.E.CONSTANT", True), ("LDG.E", False)])
def test_only_a_read_only_load_rises_above_shared_loads(load, rises):
    sums = "FFMA R8, R6, R7, R8\nFFMA R9, R6, R6, R9\n"
    body = f"FADD R8, R8, R10\n{sums * 4}LDS.64 R6, [R8]\n{sums * 4}{load} R10, desc[UR4][R4.64]"
    order = opcodes(planned(looped(body, [8, 9]), pipeline.HOISTING))
    assert (order.index("LDG") < order.index("LDS")) == rises


def test_a_load_never_passes_a_store():
    body = "FADD R8, R8, R10\n" * 6 + "STG.E desc[UR4][R2.64], R8\nLDG.E.CONSTANT R10, desc[UR4][R4.64]"
    order = opcodes(planned(looped(body), pipeline.HOISTING))
    assert order.index("STG") < order.index("LDG")


def test_nothing_but_arithmetic_comes_closer_to_a_fence():
    original = kernel_of(
        "MEMBAR.SC.CTA\nFADD R2, R2, R2\nFADD R2, R2, R2\nFADD R2, R2, R2\nLDS R3, [RZ]\nEXIT"
    )
    fence, *sums, load, end = original.instructions
    moved = replace(original, body=(fence, load, *sums, end))
    before = sum(each.control.stall for each in (fence, *sums))
    assert settle_stalls(moved).instructions[0].control.stall < min(before, 12)
    assert settle_stalls(moved, original=original).instructions[0].control.stall == min(before, 12)


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("IADD3 R2, R3, R4, R5", 2),
        ("IADD3 R2, R3, R4, R2", 2),
        ("IADD3 R2, R3, -0x5, -R4", 2),
        ("IADD3 R2, R3, UR4, RZ", 1),
        ("LEA R2, R3, R2, 0x4", 1),
        ("MOV R2, R3", 1),
        ("IADD3 R2, R2, R2, R2", 0),
        ("IADD3 R2, -R2, R3, R4", 0),
        ("IADD3 R2, P0, R3, R4, RZ", 0),
    ],
)
def test_sums_move_to_the_fma_pipe_only_where_that_is_exact(text, count):
    steps = on_fma_pipe(parse_instruction(text).operation)
    assert len(steps) == count
    old = kernel_of(f"{text}\nSTS [RZ], R2\nEXIT")
    body = [old.instructions[0]._replace(operation=step, tag=9 + n) for n, step in enumerate(steps)]
    new = assign_controls(replace(old, body=(*(body or old.body[:1]), *old.body[1:])))
    assert compare(new, old) == []


def test_a_loop_that_the_alu_holds_up_shares_out_its_sums():
    kernel = looped(
        "SHF.R.W.U32 R4, R2, 0x7, R2\nLOP3.LUT R3, R3, R4, R5, 0x96, !PT\nIADD3 R2, R2, R3, R5\n" * 8, [2]
    )
    program = Program(kernel)
    shared = planned(balance_pipes(program, loop_levels(program)), [])
    assert compare(shared, kernel) == []
    assert max(loop_estimate(shared).units.values()) < 0.8 * loop_estimate(kernel).units["alu"]


def test_a_product_starts_before_the_wait_for_a_load_that_it_does_not_need():
    kernel = looped(
        """
        LDG.E R24, desc[UR4][R2.64]
        FMUL R6, R24, R7
        WARPGROUP.ARRIVE
        HGMMA.64x8x16.F32 R24, gdesc[UR8], RZ, !UPT, gsb0
        WARPGROUP.DEPBAR.LE gsb0, 0x0
        FFMA R8, R24, R6, R8
        """,
        [8],
    )
    deferred = planned(pipeline.overlap_products(kernel, kernel.registers), [])
    assert compare(deferred, kernel) == []
    assert opcodes(deferred).index("HGMMA") < opcodes(deferred).index("FMUL")
