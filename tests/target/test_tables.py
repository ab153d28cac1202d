"""The tables against nvdisasm, and the tool that derives them."""

from collections import Counter

import pytest

from subptx import toolkit
from subptx.target import target_for
from tools.corpus import DROPPED, HOPPER, OTHERS, cubins
from tools.derive import agreement
from tools.derive.agreement import AGREES, NO_EFFECTS, UNMARKABLE, WRONG
from tools.derive.architectures import ARCHITECTURES
from tools.derive.lifetimes import Lifetimes
from tools.derive.oracle import Disassembler
from tools.derive.seeds import cubin_words

pytestmark = pytest.mark.corpus
ARCHES = [HOPPER, *OTHERS]
RANDOM = 1_000
ODDITIES = 3
"""So many may differ: docs/architectures.md lists the kinds, which no compiler emits."""


def disassembler(arch):
    if not toolkit.locate("nvdisasm"):
        pytest.skip("needs nvdisasm")
    architecture = ARCHITECTURES[target_for(arch).tables.name]
    if architecture.target in DROPPED:
        pytest.importorskip("triton")
    return Disassembler(architecture.tool("nvdisasm"), architecture)


def corpus_of(arch):
    return cubins(arch) or pytest.skip(f"needs python -m tools.corpus --arch {arch}")


@pytest.mark.parametrize("arch", ARCHES)
def test_the_corpus_decodes_to_nvdisasms_text_and_encodes_to_the_same_words(arch):
    disassemble = disassembler(arch)
    tally = agreement.compare_words(
        disassemble, Counter(cubin_words(disassemble.architecture, corpus_of(arch)))
    )
    assert set(tally.counts) == {AGREES}, str(tally)


@pytest.mark.parametrize("arch", ARCHES)
def test_the_effects_of_the_corpus_are_nvdisasms_life_ranges(arch):
    disassemble = disassembler(arch)
    release = toolkit.release(toolkit.find("ptxas"))
    paths = [path for path in corpus_of(arch) if path.name.endswith(f"{release}.cubin")]
    paths = [
        path for path in paths if path.parent.name == "triton" or path.name.startswith(("forms.", "memory."))
    ]
    tally = agreement.compare_effects(disassemble.program, disassemble.architecture, paths)
    assert set(tally.counts) - {UNMARKABLE} == {AGREES}, str(tally)


@pytest.mark.parametrize("arch", ARCHES)
def test_random_instructions_agree_in_text_and_effects(arch):
    disassemble = disassembler(arch)
    words = agreement.random_words(disassemble.architecture, RANDOM, seed=1)
    texts = agreement.compare_words(disassemble, words)
    assert texts.counts[WRONG] <= ODDITIES and texts.counts[AGREES] > 0.98 * RANDOM, str(texts)
    lifetimes = Lifetimes(
        disassemble.program, disassemble.architecture.tool("ptxas"), disassemble.architecture
    )
    effects = agreement.compare_effects_of_words(lifetimes, disassemble, list(words))
    assert (
        effects.counts[WRONG] <= ODDITIES * (arch != HOPPER) and effects.counts[NO_EFFECTS] < 0.03 * RANDOM
    ), str(effects)
