"""In the search for one kernel, rewrites are candidates, and no winner may round differently."""

import pytest

from subptx import toolkit
from subptx.frontends.compilers import Compiler, assemble_ptx, cuda_to_ptx
from subptx.module import Cubin
from subptx.tuner.candidates import CandidatePool
from subptx.tuner.record import Record
from subptx.tuner.rewritings import rewritings_of
from subptx.tuner.subject import Ptx, Subject
from subptx.tuner.variant_rounding import rounding_objection
from subptx.tuner.variants import Variant, compile_variant

pytestmark = pytest.mark.skipif(not toolkit.locate("ptxas"), reason="needs the compile extra")

SOURCE = """
extern "C" __global__ void other(float* x) { *x = x[1] * x[2] - x[3]; }
extern "C" __global__ void sums(float* out, const float* in, int n) {
  float a = 0;
#pragma unroll 1
  for (int k = 0; k < n; k++) a = a * in[blockIdx.x * n + k] - 3;
  out[blockIdx.x] = a;
}
"""


@pytest.fixture(scope="module")
def subject(tmp_path_factory):
    (path := tmp_path_factory.mktemp("source") / "sums.cu").write_text(SOURCE)
    text, compiler = cuda_to_ptx(path, Compiler("sm_90a", ("--fmad=false",)))
    ptx = Ptx(text.replace(".rn.f32", ".f32"), compiler._replace(options=()))  # ptxas decides what to fuse
    cubin = Cubin.from_bytes(assemble_ptx(ptx.text, path, ptx.compiler), str(path))
    return Subject(cubin, "sums", 32, 0, ptx, (100_000, 1, 1))


def test_each_rewrite_without_a_guard_gives_a_candidate(subject):
    pool = CandidatePool(subject, Record(None, subject.digest()), 1)
    labels = {each.label for each in rewritings_of(subject)}
    built = list(pool.build([x for x in pool.compilations() if x.arguments[0].label in labels], None))
    kinds = {each.label.partition(" (")[0] for each in built if not each.rejected}
    assert kinds == {
        "cache hints",
        "loads moved across trips",
        "prefetch for a later block",
        "prefetch for a later trip",
        "unrolling",
    }
    for each in pool.usable():
        cubin = Cubin.from_bytes(each.cubin)
        assert cubin.code("other") == subject.cubin.code("other") and not pool.rounding_objection(each)
        assert any(x.operation.opcode == "FFMA" for x in cubin.kernel("sums").instructions)


@pytest.mark.parametrize(("option", "objects"), [("", False), ("--fmad=false", True)])
def test_a_variant_that_fuses_other_products_is_refused(option, objects, subject, tmp_path):
    (ptxas := tmp_path / "ptxas").write_text(f'#!/bin/sh\nexec {toolkit.find("ptxas", None)} {option} "$@"\n')
    ptxas.chmod(0o755)
    variant = Variant(ptxas, "13.0", cutlass=True, usage=10, limit=32)
    reason = rounding_objection(subject, variant, compile_variant(subject, variant))
    assert "may round differently" in reason if objects else not reason
