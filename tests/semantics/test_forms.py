"""`semantics` against what a GPU computed. tools/semantics/record.py records the answers."""

import json

import numpy as np
import pytest

import subptx
from subptx.semantics.arrays import Formula
from subptx.semantics.rules import meaning_of
from subptx.text.instructions import parse_operation
from tests.support.paths import DATA
from tools.semantics import forms, probes, wgmma

ANSWERS = json.loads((DATA / "semantics" / "forms.json").read_text())
FORMS = list(ANSWERS["digests"])
SHARES = 16


@pytest.mark.parametrize("share", [0, *(pytest.param(x, marks=pytest.mark.corpus) for x in range(1, SHARES))])
def test_every_form_gives_the_gpus_bits(share):
    assert ANSWERS["cases"] == probes.CASES >= 10_000
    digests = {text: probes.digest(probes.emulated(parse_operation(text))) for text in FORMS[share::SHARES]}
    assert [text for text, digest in digests.items() if digest != ANSWERS["digests"][text]] == []


@pytest.mark.parametrize(
    "case",
    [pytest.param(x, marks=[pytest.mark.corpus] * bool(at % 14)) for at, x in enumerate(wgmma.cases())],
    ids=str,
)
def test_every_wgmma_gives_the_gpus_bits(case):
    if not subptx.toolkit.locate("ptxas"):
        pytest.skip("needs the compile extra")
    (run,) = subptx.run(wgmma.launch(case), wgmma.image(case), cpu=True, outputs=True).kernels
    assert probes.digest_of_arrays(run.outputs) == ANSWERS["wgmma"][str(case)]


@pytest.mark.parametrize(
    "text", ["HADD2.BF16_V2.FTZ R8, R16, R24", "HMMA.1684.F32 R8, R16, R24, R32", *ANSWERS["traps"]]
)
def test_a_form_that_a_gpu_traps_on_is_refused(text):
    with pytest.raises(subptx.Unsupported):
        probes.emulated(parse_operation(text))


def test_numpy_evaluates_integer_terms_as_compiled_code_does():
    tried = 0
    for operation in map(parse_operation, FORMS[::7]):
        effects = forms.TARGET.effects(operation)
        if effects.traits.is_matrix_product or probes.threads_for(operation) != probes.CASES:
            continue
        writes = dict(meaning_of(operation, effects).writes)
        if (formula := Formula(list(writes.values()))).is_integer:
            given = probes.inputs_for(operation)
            inputs = {x: given.get(x, np.zeros(probes.CASES)).astype(np.int64) for x in formula.inputs}
            results = dict(zip(writes, formula(inputs, probes.CASES), strict=True))
            rows = np.array([results[x] for x in probes.locations(effects, write=True)]).astype(np.uint32)
            assert np.array_equal(rows, probes.emulated(operation)), operation
            tried += 1
    assert tried > 50
