"""Control flow, liveness, pressure and dependences, on small kernels."""

import pytest

from subptx.analysis.cfg import Program
from subptx.analysis.dependences import build_dependences, regions_of
from subptx.analysis.pending import Pending
from subptx.analysis.pressure import registers_in_use
from subptx.analysis.webs import Webs
from subptx.ir import File
from subptx.model.backward_slice import steering_instructions
from tests.support.snippets import scheduled_kernel

COUNTED = """
MOV R2, 0x8
MOV R3, RZ
top:
FADD R3, R3, 1
VIADD R2, R2, -0x1
ISETP.NE.AND P0, PT, R2, RZ, PT
@P0 BRA `(top)
STS [RZ], R3
EXIT
"""


def test_loops_nest_and_a_call_returns_to_its_caller():
    program = Program(
        scheduled_kernel("""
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
    kernel = scheduled_kernel(f"MOV R2, 0x1\nSTS [RZ], R2\n{guard}MOV R2, 0x2\nSTS [RZ], R2\nEXIT")
    assert len(Webs(Program(kernel), File.R).numbers) == webs


def test_a_value_is_live_all_round_the_loop_that_needs_it():
    in_use = dict(registers_in_use(Webs(Program(scheduled_kernel(COUNTED)), File.R)))
    assert [in_use[index] for index in (0, 1, 5, 6)] == [{2}, {2, 3}, {2, 3}, set()]


def test_a_backward_slice_holds_the_counter_and_not_the_data():
    assert steering_instructions(Program(scheduled_kernel(COUNTED))) == {0, 3, 4}


@pytest.mark.parametrize("keep_scoreboards", [True, False])
def test_a_use_depends_on_the_wait_for_its_load_and_loads_are_freed_with_the_scoreboards(keep_scoreboards):
    program = Program(
        scheduled_kernel("LDS R4, [R2]\nLDG.E.CONSTANT R5, desc[UR4][R6.64]\nFADD R8, R4, R4\nEXIT")
    )
    region, pending = next(regions_of(program)), Pending(program)
    build_dependences(region, pending, pending.solve(), keep_scoreboards)
    shared, constant, wait, use = range(4)
    assert region.steps[wait].scoreboard is not None and {(shared, wait), (wait, use)} <= set(region.edges)
    assert ((shared, constant) in region.edges) == keep_scoreboards
