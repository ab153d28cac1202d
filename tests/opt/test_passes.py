"""The optimiser's passes, one at a time, on small kernels. The proof judges each result."""

from dataclasses import replace

import pytest

from subptx.analysis.cfg import Program
from subptx.analysis.dependences import regions_of
from subptx.model.estimate import loop_levels
from subptx.model.speed import speed_for
from subptx.opt.balance_pipes import balance_pipes, on_fma_pipe
from subptx.opt.overlap_wgmma import overlap_wgmma
from subptx.opt.pipeline import Plan, run_plan
from subptx.opt.task import Task
from subptx.schedule.control_codes import assign_controls
from subptx.schedule.stalls import settle_stalls
from subptx.text.instructions import parse_instruction
from subptx.verify.equivalence import compare
from tests.support.snippets import scheduled_kernel

SPEED = speed_for("sm_90a")


def looped(body, results=()):
    """The lines in a loop, after which these registers are stored."""
    stores = "".join(f"STS [RZ+{4 * number:#x}], R{number}\n" for number in results)
    start = "".join(f"MOV R{number}, {number:#x}\n" for number in range(2, 24))
    return scheduled_kernel(
        f"ULDC.64 UR4, c[0x0][0x208]\n{start}top:\n{body.strip()}\n"
        f"ISETP.NE.AND P0, PT, R23, RZ, PT\n@P0 BRA `(top)\n{stores}EXIT"
    )


def task_of(kernel, **fields):
    return Task(SPEED, warps=2, registers=kernel.registers, original=kernel, **fields)


def planned(kernel, plan):
    program = Program(kernel)
    starts = frozenset(region.start for region in regions_of(program) if program.nests[region.block])
    result = run_plan(kernel, task_of(kernel, starts=starts), plan)
    assert compare(result, kernel) == []
    return result


def loop_estimate(kernel):
    return max(loop_levels(Program(kernel), SPEED), key=lambda level: level.weight).estimate


def opcodes(kernel):
    return [instruction.operation.opcode for instruction in kernel.instructions]


def test_renaming_ends_conflicts_that_no_order_can():
    sums = range(2, 12, 2)
    kernel = looped("\n".join(f"FFMA R{n}, R{n + 10}, R{n}, R{n + 10 + 2}" for n in sums), sums)
    assert loop_estimate(planned(kernel, Plan.REORDERING)).conflicts > 0
    renamed = planned(kernel, Plan.RENAMING)
    assert loop_estimate(renamed).conflicts < loop_estimate(kernel).conflicts / 2
    assert renamed.registers == kernel.registers


@pytest.mark.parametrize(("load", "rises"), [("LDG.E.CONSTANT", True), ("LDG.E", False)])
def test_only_a_read_only_load_rises_above_shared_loads(load, rises):
    sums = "FFMA R8, R6, R7, R8\nFFMA R9, R6, R6, R9\n"
    body = f"FADD R8, R8, R10\n{sums * 4}LDS.64 R6, [R8]\n{sums * 4}{load} R10, desc[UR4][R4.64]"
    order = opcodes(planned(looped(body, [8, 9]), Plan.HOISTING))
    assert (order.index("LDG") < order.index("LDS")) == rises


def test_a_load_never_passes_a_store():
    body = "FADD R8, R8, R10\n" * 6 + "STG.E desc[UR4][R2.64], R8\nLDG.E.CONSTANT R10, desc[UR4][R4.64]"
    order = opcodes(planned(looped(body), Plan.HOISTING))
    assert order.index("STG") < order.index("LDG")


def test_nothing_but_arithmetic_comes_closer_to_a_fence():
    original = scheduled_kernel(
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
    old = scheduled_kernel(f"{text}\nSTS [RZ], R2\nEXIT")
    body = [old.instructions[0]._replace(operation=step, tag=9 + n) for n, step in enumerate(steps)]
    new = assign_controls(replace(old, body=(*(body or old.body[:1]), *old.body[1:])))
    assert compare(new, old) == []


def test_a_loop_that_the_alu_holds_up_shares_out_its_sums():
    kernel = looped(
        "SHF.R.W.U32 R4, R2, 0x7, R2\nLOP3.LUT R3, R3, R4, R5, 0x96, !PT\nIADD3 R2, R2, R3, R5\n" * 8, [2]
    )
    loops = [level.blocks for level in loop_levels(Program(kernel), SPEED)]
    shared = planned(balance_pipes(kernel, task_of(kernel, loops=loops)), Plan.REWRITING)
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
    deferred = planned(overlap_wgmma(kernel, task_of(kernel)), Plan.REWRITING)
    assert compare(deferred, kernel) == []
    assert opcodes(deferred).index("HGMMA") < opcodes(deferred).index("FMUL")
