"""The cycle model, against times recorded on a GPU and on small kernels that each show one rule."""

import json
from statistics import mean

import pytest

from benchmarks.model.accuracy import on_chip, pairs, picked
from benchmarks.model.loop_times import GROUPS, loops
from subptx import Error
from subptx.analysis.cfg import Program
from subptx.calibration.harness import Probe, kernel_of
from subptx.errors import Unsupported
from subptx.model.loops import Model, Setting
from subptx.model.profile import profile_for, read_profile
from subptx.model.records import CycleCause
from tests.support.paths import RELEASED

SAMPLE = RELEASED / "profile.1.json"
FFMAS = tuple(f"FFMA R{56 + n % 4}, R{28 + n % 2}, 1.5, R{31 - n % 2}" for n in range(24))
REUSING = "FFMA R40, R8.reuse, R10.reuse, R12.reuse"
CHASE = "[B0-----:R-:W0:-:S02] LDG.E R40, desc[UR4][R36.64]"
OWN_DATA = ("[B------:R-:W0:Y:S15] S2R R9, SR_CTAID.X", "IMAD.WIDE.U32 R36, R9, 0x80, R4")
WGMMA = (
    "[B------:R-:W-:-:S06] WARPGROUP.ARRIVE",
    "[B------:R-:W-:-:S04] HGMMA.64x256x16.F32 R64, gdesc[UR8], R64, gsb0",
)


def simulate(*body, repeats=4, threads=128, setup=(), **setting):
    program = Program(kernel_of(Probe(body, repeats, threads, setup), "sm_90a", 1000))
    return Model(program, Setting(threads, blocks=1, **setting)).simulate(0)


def test_there_are_enough_loops_of_every_kind_and_a_third_are_unseen():
    defaults = [loop for loop in loops() if loop.build == "default" and loop.group != "global"]
    unseen = [loop for loop in defaults if loop.unseen]
    assert len(defaults) >= 60 and 3 * len(unseen) >= len(defaults)
    assert {loop.group for loop in unseen} == set(GROUPS) - {"global"}


@pytest.mark.parametrize(("unseen", "mode"), [(True, "full"), (True, "one block"), (False, "full")])
def test_the_mean_error_against_the_gpu_is_under_five_percent(unseen, mode):
    rows = on_chip(unseen, mode)
    error = mean(row.error() for row in rows)
    assert error <= 0.05
    assert 3 * error < min(mean(row.error(other) for row in rows) for other in ("stalls", "instructions"))


def test_it_picks_the_faster_of_two_builds():
    both = list(pairs(loop for loop in loops() if loop.unseen))
    assert len(both) >= 40 and picked(both) >= 0.9 * len(both)


@pytest.mark.parametrize(
    ("cause", "culprit", "body", "more"),
    [
        (CycleCause.READ_PORTS, 0, ["FFMA R40, R8, R10, R12"], {"repeats": 32}),
        (CycleCause.WRITE_PORTS, 0, ["LDS.128 R40, [R2]", *FFMAS, *FFMAS[:12]], {"threads": 256}),
        (CycleCause.UNIT, 0, ["MUFU.EX2 R40, R8"], {"threads": 512}),
        (CycleCause.ARITHMETIC_LATENCY, 1, ["NOP", "[B------:R-:W-:Y:S13] FMUL R40, R8, R9"], {}),
        (CycleCause.UNIT_LATENCY, 0, ["[B0-----:R-:W0:-:S02] MUFU.EX2 R40, R40"], {}),
        (CycleCause.MEMORY_QUEUE, 0, ["LDS R40, [R9]"], {"threads": 512, "setup": ("LEA R9, R3, R2, 0x7",)}),
        (CycleCause.SHARED_LATENCY, 0, ["[B0-----:R-:W0:-:S02] LDS R40, [R2]"], {}),
        (CycleCause.GLOBAL_LATENCY, 0, [CHASE], {"setup": OWN_DATA}),
        (CycleCause.WGMMA, 1, [*WGMMA, "WARPGROUP.DEPBAR.LE gsb0, 0x0"], {}),
        (CycleCause.BARRIER, 0, ["[B------:R-:W-:-:S06] BAR.SYNC.DEFER_BLOCKING 0x0", "NOP"], {}),
        (CycleCause.BRANCH, 0, ["[B------:R-:W-:-:S05] BRA `(a#)", "NOP", "a#:"], {}),
    ],
)
def test_a_lost_cycle_has_its_cause_and_its_instruction(cause, culprit, body, more):
    loop = simulate(*body, **more)
    assert sum(loop.causes.values()) == pytest.approx(loop.cycles)
    assert max(loop.causes.keys() - {CycleCause.ISSUE}, key=loop.causes.get) is cause
    worst = max(loop.blame, key=lambda index: loop.blame[index].get(cause, 0))
    assert (worst - loop.head - 2) % sum(not line.endswith(":") for line in body) == culprit


def test_a_loop_that_outgrows_the_instruction_cache_waits_for_it():
    loop = simulate(*FFMAS, repeats=100)
    assert loop.causes[CycleCause.FETCH] > loop.causes[CycleCause.ISSUE]


def test_another_warp_evicts_reused_registers():
    body = f"[B------:R-:W-:-:S02] {REUSING}", *[REUSING] * 3
    assert simulate(*body, repeats=24).causes.get(CycleCause.READ_PORTS, 0) < 3
    assert simulate(*body, repeats=24, threads=256).causes[CycleCause.READ_PORTS] > 20


def test_warps_hide_the_stated_global_latency():
    alone, eight = (
        simulate(CHASE, setup=OWN_DATA, threads=threads, global_latency=800) for threads in (128, 1024)
    )
    assert alone.cycles == pytest.approx(4 * 800, rel=0.02)
    assert eight.cycles == pytest.approx(alone.cycles / 8, rel=0.05)


def test_threads_that_part_run_both_ways():
    body = "BSSY B0, `(a#)", "@P1 BRA `(c#)", *FFMAS, "BRA `(b#)", "c#:", *FFMAS, "b#:", "BSYNC B0", "a#:"
    together, parted = (
        simulate(*body, repeats=1, setup=(f"ISETP.GT.AND P1, PT, R3, {limit:#x}, PT",)) for limit in (31, 15)
    )
    assert parted.causes[CycleCause.ISSUE] - together.causes[CycleCause.ISSUE] == pytest.approx(
        len(FFMAS) + 1, abs=0.5
    )


def test_a_profile_of_format_1_opens_and_survives_writing():
    profile = read_profile(SAMPLE)
    assert profile.costs["xu"].interval == 8 and profile.to_json() == SAMPLE.read_text()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "has format 2"),
        ({"core": {"taken_branch": 10}}, "core: near_instructions must be a whole number"),
        ({"queues": {"lsu": 99}}, "queues: lsu must be a whole number from 0 to 32"),
        ({"costs": {"xu": {"interval": 1.5}}}, "xu: interval must be a whole number"),
        ({"costs": {"xu": {"speed": 1}}}, "speed is not a field"),
        ({"costs": {f"X{n}": {"pipe": f"p{n}"} for n in range(20)}}, "the most is 16"),
        ({"device": None}, "device must be a string"),
    ],
)
def test_a_damaged_profile_is_refused(tmp_path, change, message):
    path = tmp_path / "bad.json"
    path.write_text(json.dumps(json.loads(SAMPLE.read_text()) | change))
    with pytest.raises(Error, match=f"bad.json: .*{message}"):
        read_profile(path)


def test_only_hopper_claims_to_be_measured():
    assert "H" in profile_for("sm_90a").device
    assert not any(
        profile_for(arch).device for arch in ("sm_75", "sm_80", "sm_86", "sm_89", "sm_100a", "sm_120")
    )
    with pytest.raises(Unsupported):
        profile_for("sm_61")
