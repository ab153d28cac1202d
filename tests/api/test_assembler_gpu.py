"""Assembled and edited kernels, on a GPU."""

import re

import numpy as np
import pytest

import subptx
from subptx.api.assembler import assemble
from subptx.runtime.builds import Build
from subptx.runtime.screening import Case, RunOutcome, screen
from tests.support.editing import with_nops
from tests.support.paths import TESTS
from tools.corpus import ROOT

pytestmark = pytest.mark.gpu

FLOW = ["switch", "table", "call", "pointer", "chosen", "recursion", "slow_paths", "printf", "divergent"]
REVERSE = """.subptx 1
.arch sm_90a
.kernel reverse        // x[t] = 3 * x[63 - t], by way of shared memory, a subroutine and local memory
.param x, 8
.shared 256
.local 8
.required_threads 64
    LDC R1, c[0x0][0x28]
    IADD3 R1, R1, -0x8, RZ
    ULDC.64 UR4, c[0x0][0x208]
    S2R R0, SR_TID.X
    LDC.64 R2, c[0x0][x]
    IMAD.WIDE R2, R0, 0x4, R2
    LDG.E R4, desc[UR4][R2.64]
    SHF.L.U32 R0, R0, 0x2, RZ
    STS [R0+0x400], R4
    BAR.SYNC.DEFER_BLOCKING 0x0
    IADD3 R0, -R0, 0xfc, RZ
    LDS R4, [R0+0x400]
    STL [R1], R4
    MOV R6, `(back)
    MOV R7, RZ
    CALL.REL.NOINC triple
back:
    STG.E desc[UR4][R2.64], R5
    EXIT
triple:
    LDL R5, [R1]
    IMAD R5, R5, 0x3, RZ
    RET.REL.NODEC R6 `(.start)
"""


def from_text(text):
    return subptx.Module(assemble(text, "edited.sass").cubin)


def output_of(module, kernel, arguments, array, **shape):
    launch = subptx.Launch(kernel, arguments=arguments, **shape)
    return subptx.run(launch, module, seconds=0, outputs=True).kernels[0].outputs[array]


def test_the_example_adds_vectors():
    a, b = np.random.default_rng(0).random((2, 1000), np.float32)
    module = subptx.load(ROOT / "examples" / "vector_add.sass")
    c = output_of(module, "vector_add", [a, b, np.zeros(1024, np.float32), 1000], "arg2", grid=4, block=256)
    assert np.array_equal(c, np.pad(a + b, (0, 24)))


def test_resources_of_a_kernel_from_nothing():
    x = np.random.default_rng(0).integers(0, 1000, 64, np.int32)
    assert np.array_equal(
        output_of(from_text(REVERSE), "reverse", [x], "arg0", grid=1, block=64), 3 * x[::-1]
    )


def edits_of(module):
    """NOPs at random places, put in through the IR and through the text, and control codes assigned anew."""
    cubin, text = module.cubin, module.to_text()
    edits = {
        f"seed {n}": cubin.replace(*(with_nops(cubin.kernel(x), n) for x in cubin.names)) for n in range(3)
    }
    edits["typed"] = from_text(re.sub(r"(?m)^(?!.*reuse) +\[B.*0[48c]0\b.*\n", r"\g<0>    NOP ;\n", text))
    edits["assigned"] = from_text(re.sub(r"\[B[-\d]{6}:[^\]]*\]", "", text))
    return {label: edit.to_bytes() for label, edit in edits.items()}


@pytest.mark.parametrize("stem", ["flow.13.5", "flow_lineinfo.12.8"])
def test_edited_kernels_give_the_same_bits(stem):
    module = subptx.load(TESTS / "cubins" / f"{stem}.cubin")
    data = np.random.default_rng(1).integers(0, 1 << 30, 256, np.int32)
    data[3] = 4  # so that flow_printf prints
    launch = subptx.Launch(grid=1, block=64, arguments=[data, np.zeros(64, np.int32)])
    edits, cases = edits_of(module), []
    for original in (Build.of(module.cubin, f"flow_{topic}") for topic in FLOW):
        variants = [original.variant(f"{original.name}: {label}", edit) for label, edit in edits.items()]
        cases.append(Case(launch, original, variants))
    verdicts = list(screen(cases, repeats=3, workers=1))
    assert [verdict for verdict in verdicts if verdict.outcome is not RunOutcome.IDENTICAL] == []
    assert len(verdicts) == len(FLOW) * len(edits)
