"""A quick round of benchmarks/optimizer/fuzz.py."""

import pytest

from benchmarks.optimizer import fuzz
from subptx import toolkit
from tests.support import mutations

pytestmark = pytest.mark.skipif(not toolkit.locate("ptxas"), reason="needs the compile extra")


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(x, marks=pytest.mark.corpus) for x in range(2, 12))])
def test_what_the_proof_accepts_gives_the_same_bits_in_the_emulator(seed):
    trial = fuzz.trial(seed)
    if trial.untested.endswith("different-collective"):
        pytest.skip("ptxas compiles this kernel's barrier.red wrongly, so it has no bits to keep")
    assert trial.agreed and not trial.differed and not trial.untested


def test_small_kernels_agree_and_some_lose_their_spills():
    results = fuzz.summary([fuzz.trial(seed, kind="small") for seed in range(4, 8)], "small")
    assert results["agreed"] >= 3 and results["agreed_with_fewer_spills"] and not results["failures"]


def test_a_proof_that_accepts_everything_is_found_out(monkeypatch):
    monkeypatch.setattr(mutations.Comparison, "kernel", lambda *_: [])
    assert fuzz.trial(0).differed == ["mutant"]
