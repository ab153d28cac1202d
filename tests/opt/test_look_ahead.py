"""Touches, prefetches and cache hints: when a launch leads to them, and what the proof makes of them."""

import numpy as np
import pytest

import subptx
from benchmarks.optimizer import fuzz
from subptx import toolkit
from subptx.analysis.cfg import Program
from subptx.api.problems import launch_problem
from subptx.ir import Action
from subptx.model.prefetches import Array, LaterBlock, Lookahead, Prefetches, Stream
from subptx.opt import touch
from subptx.opt.cache_hints import HINTS, with_hint
from subptx.opt.look_ahead import look_ahead
from subptx.opt.start import _rounds
from subptx.programs import passes
from subptx.tuner.recipes import Candidate, Recipe
from subptx.verify.equivalence import compare
from tests.support.paths import DATA
from tests.support.simplifying import task_of
from tests.support.snippets import kernel, scheduled_kernel

START = """ULDC.64 UR4, c[0x0][0x208]; LDC.64 R10, c[0x0][0x210]; LDC R3, c[0x0][0x218]; S2R R2, SR_CTAID.X
MOV R0, RZ; UMOV UR6, URZ; top:; IMAD.WIDE R6, R2, 0x4, R10"""
LOAD, READ_ONLY = (f"LDG.E{each} R4, desc[UR4][R6.64]" for each in ("", ".CONSTANT"))
STORE, STEP = "STG.E desc[UR4][R10.64], R0", "IADD3 R2, R2, 0x20, RZ; ISETP.LT.AND P0, PT, R2, R3, PT"
ON_DATA = "ISETP.EQ.AND P1, PT, R4, RZ, PT"
FLAG = "LDG.E.STRONG.GPU R5, desc[UR4][R10.64]; FADD R0, R0, R5"
TOUCHED = {
    "across a store": f"{LOAD}; {STORE}; {STEP}",
    "read-only across a barrier": f"{READ_ONLY}; BAR.SYNC.DEFER_BLOCKING 0x0; {STEP}",
    "under a guard": f"ISETP.GT.AND P1, PT, R2, 0x63, PT; @!P1 {LOAD}; {STEP}",
    "behind a branch": f"ISETP.GT.AND P1, PT, R2, 0x63, PT; @P1 BRA `(on); {LOAD}; on:; {STEP}",
    "with an early exit": f"ISETP.GT.AND P1, PT, R2, 0x63, PT; @P1 EXIT; {LOAD}; {STEP}",
    "with a uniform counter": (
        f"{LOAD}; IADD3 R2, R2, 0x20, RZ; UIADD3 UR6, UR6, 0x1, URZ; ISETP.NE.AND P0, PT, R3, UR6, PT"
    ),
}
UNTOUCHED = {
    "weak across a barrier": f"{LOAD}; BAR.SYNC.DEFER_BLOCKING 0x0; {STEP}",
    "weak across a flag": f"{FLAG}; {LOAD}; {STEP}",
    "across a wait for the last grid": f"{READ_ONLY}; ACQBULK; {STEP}",
    "with an exit that the data decide": f"{LOAD}; {ON_DATA}; @P1 EXIT; {STEP}",
    "along a list": f"{LOAD}; MOV R2, R4; ISETP.LT.AND P0, PT, R2, R3, PT",
}
needs_ptxas = pytest.mark.skipif(not toolkit.locate("ptxas"), reason="needs the compile extra")


def looped(body):
    text = f"{START}; {body}; FADD R0, R0, R4; @P0 BRA `(top); {STORE}; EXIT"
    return scheduled_kernel(text.replace("; ", "\n").replace("MOV R0, RZ", "CS2R R4, SRZ\nMOV R0, RZ"))


def load_of(original):
    return next(
        x.tag
        for x in original.instructions
        if x.operation.opcode == "LDG" and x.operation.operands[0].number == 4
    )


def touched(original):
    return look_ahead(original, task_of(original), Lookahead(frozenset({load_of(original)})))


def counts(code):
    """Of touches and of prefetches."""
    effects = Program(code).effects
    return sum(each.is_touch for each in effects), sum(each.traits.is_plain_prefetch for each in effects)


def is_refused(build, original):
    return any("not sure to load" in each.message for each in compare(build, original))


@pytest.mark.parametrize("name", TOUCHED)
def test_a_load_starts_a_trip_early(name):
    build = touched(original := looped(TOUCHED[name]))
    assert counts(build) == (1, 0) and compare(build, original) == [] == compare(original, build)
    assert compare(build, build) == []


@pytest.mark.parametrize("name", UNTOUCHED)
def test_a_load_that_may_not_come_or_may_see_a_new_store_stays(name):
    assert touched(looped(UNTOUCHED[name])) is None


@pytest.mark.parametrize("name", list(UNTOUCHED)[:3])
def test_the_proof_catches_a_touch_that_crosses_a_synchronisation(name, monkeypatch):
    monkeypatch.setattr(touch, "_can_cross", lambda *_: True)
    assert is_refused(touched(original := looped(UNTOUCHED[name])), original)


@pytest.mark.parametrize("name", list(TOUCHED)[2:5])
@pytest.mark.parametrize("forgotten", [0, 1])
def test_the_proof_catches_a_touch_that_forgets_a_condition(name, forgotten, monkeypatch):
    needs = touch._Loop._needs
    monkeypatch.setattr(touch._Loop, "_needs", lambda *given: [list(needs(*given))[1 - forgotten]])
    assert is_refused(touched(original := looped(TOUCHED[name])), original)


def test_the_proof_catches_a_touch_of_another_address_and_one_in_the_last_trip():
    def with_touch(line):
        return looped(f"{LOAD}; {STEP}; {line} RZ, desc[UR4][R6.64+0x84]")

    original = looped(f"{LOAD}; {STEP}")
    assert is_refused(with_touch("@P0 LDG.E"), original)
    for line in ("LDG.E", "@!P0 LDG.E", "@P0 LDG.E.64", "@P0 LDG.E.CONSTANT"):
        ahead = f"{LOAD}; {STEP}; IMAD.WIDE R8, R2, 0x4, R10; {{}} RZ, desc[UR4][R8.64]"
        assert is_refused(looped(ahead.format(line)), original)
    assert compare(looped(ahead.format("@P0 LDG.E")), original) == []


@pytest.mark.parametrize(
    ("stream", "more"),
    [
        (Stream(-512), {}),
        (Stream(512, Array(0x210, 1 << 20)), {"least": {0x218: 1 << 18}}),
        (Stream(1 << 28), {"later_block": LaterBlock(0, 792)}),
    ],
)
def test_a_prefetch_and_its_guards_are_proved(stream, more):
    original = looped(TOUCHED["under a guard"])
    plan = Prefetches({load_of(original): stream}, **more)
    build = look_ahead(original, task_of(original), Lookahead(prefetches=plan))
    assert counts(build) == (0, 1) and compare(build, original) == []


def test_a_hint_is_proved_for_weak_accesses_alone():
    original = looped(f"{FLAG}; {LOAD}; {STEP}")
    for action, hint in HINTS:
        build = with_hint(original, action, hint)
        assert [hint in each.operation.modifiers for each in build.instructions].count(True) == 1
        assert compare(build, original) == [] and with_hint(build, action, hint) is None
    last_use = looped(f"{FLAG}; {LOAD.replace('.E', '.E.LU')}; {STEP}")
    assert compare(last_use, original) and with_hint(kernel(FLAG), Action.LOAD, "EF") is None


def test_loads_that_wait_for_each_other_are_counted():
    first, second, use = f"{LOAD} | W0", f"{LOAD.replace('R4,', 'R5,')} | W1", "FADD R0, R0, R4 | B0"
    together, in_turn = (Program(kernel("; ".join(x))) for x in ([first, second, use], [first, use, second]))
    assert (list(_rounds(together)), list(_rounds(in_turn))) == ([1], [2])


@needs_ptxas
@pytest.mark.corpus
def test_random_loops_load_nothing_outside_their_arrays():
    results = fuzz.summary([fuzz.trial(seed, kind="streaming") for seed in range(12)], "streaming")
    assert results["agreeing_builds"]["touching"] >= 4 and results["agreeing_builds"]["mutant"] >= 4
    assert not results["failures"] and not results["refused_builds"]


def launch(name, words, blocks=None):
    arrays = [
        {"type": "int32" if name == "sum" else "float32", "shape": [size]}
        for size in (words, max(words, 1 << 16))
    ]
    return subptx.Launch(name, grid=blocks or words // 256, block=256, arguments=[*arrays, np.int32(words)])


LAUNCHES = [
    ("scale", 16 << 20, None, (0, 1)),
    ("sum", 16 << 20, 132, (1, 1)),
    ("accumulate", 1 << 18, 4, (1, 0)),
]


@needs_ptxas
@pytest.mark.corpus
@pytest.mark.parametrize(("name", "words", "blocks", "expected"), LAUNCHES)
def test_a_launch_decides_how_loads_start_sooner(name, words, blocks, expected):
    module, large = subptx.load(DATA / "streams.cu"), launch(name, words, blocks)
    result = subptx.optimize(module, launch=large)
    assert counts(result.module.cubin.kernel(name)) == expected and result.kernels[0].predicted_speedup > 1.1
    ratio = subptx.diff(module, result.module, launch=large).kernels[0].ratio
    assert ratio == pytest.approx(1 / result.kernels[0].predicted_speedup)
    assert subptx.check(result.module, against=module).passed
    assert subptx.run(launch(name, 4096, blocks), module, result.module, cpu=True, jobs=1).identical


@needs_ptxas
@pytest.mark.corpus
def test_what_the_cache_holds_is_not_prefetched():
    result = subptx.optimize(DATA / "streams.cu", launch=launch("scale", 1 << 20))
    assert counts(result.module.cubin.kernel("scale")) == (0, 0)


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "words", "blocks"), [each[:3] for each in LAUNCHES])
def test_loads_that_start_sooner_leave_the_same_bits_on_the_gpu(name, words, blocks):
    module = subptx.load(DATA / "streams.cu")
    result = subptx.optimize(module, launch=launch(name, words, blocks))
    assert result.kernels[0].changed
    for size in (words, 4096):
        assert subptx.run(launch(name, size, blocks), module, result.module, seconds=0.01).identical


@needs_ptxas
@pytest.mark.corpus
def test_tune_gets_these_builds_for_a_kernel_with_no_ptx():
    cubin = subptx.load(DATA / "streams.cu").cubin
    _, problem = launch_problem(launch("sum", 16 << 20, 132), cubin)
    builds = passes.for_memory(Candidate(Recipe(), cubin.to_bytes()), "sum", problem, "H100")
    found = [counts(subptx.load(each.cubin).cubin.kernel("sum")) for each in builds]
    assert found == [*[(0, 0)] * len(HINTS), (1, 1), (0, 1)]
