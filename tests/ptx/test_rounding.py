"""A rewritten kernel is held to the original's choice of fused products and approximations."""

from struct import pack

import pytest

from subptx import toolkit
from subptx.errors import Unsupported
from subptx.module import Cubin
from subptx.ptx.parser import parse
from subptx.ptx.rewrites.constants import ConstantParameters
from subptx.ptx.rounding import Pinned
from subptx.tuner.recipes import Recipe, build
from subptx.tuner.source import Compiler, context_of, prepare

pytestmark = pytest.mark.skipif(not toolkit.locate("ptxas"), reason="needs the compile extra")

SEVEN = ConstantParameters(((8, pack("<i", 7)),))


def kernel(code):
    return f""".version 8.0
.target sm_90
.address_size 64
.visible .entry k(.param .u64 data, .param .u32 n) {{
.reg .u64 p; .reg .u32 i; .reg .f32 a, b, c, d, x, y, z;
ld.param.u64 p, [data]; ld.param.u32 i, [n]; ld.global.v4.f32 {{a, b, c, d}}, [p];
{code}
st.global.f32 [p], z; ret; }}"""


def prepared(code, *options):
    ptxas = toolkit.find("ptxas")
    cubin = Compiler(ptxas, "", "sm_90", options).assemble(kernel(code), "k")
    source = prepare(kernel(code), cubin, "k", ptxas)
    return source, context_of(source, cubin.kernel("k")), cubin


def arithmetic(source):
    code = source.pinned.module.function("k").instructions
    return [".".join((x.opcode, *x.modifiers[:-1])) for x in code if x.opcode in ("mul", "add", "sub", "fma")]


def opcodes(cubin):
    return [each.operation.opcode for each in cubin.kernel("k").instructions]


def test_a_fused_product_is_written_out():
    source, _, _ = prepared("mul.f32 x, a, b; sub.f32 z, c, x;")
    assert arithmetic(source) == ["mul.rn", "fma.rn"]


def test_a_product_that_was_not_fused_cannot_be():
    source, _, _ = prepared("mul.f32 x, a, b; sub.f32 z, c, x;", "--fmad=false")
    assert arithmetic(source) == ["mul.rn", "sub.rn"]


@pytest.mark.parametrize("more", ["", "st.global.v2.f32 [p+16], {x, y};", "st.global.f32 [p+16], x;"])
@pytest.mark.parametrize("opcode", ["add", "sub"])
def test_of_two_products_the_same_one_is_fused(opcode, more):
    source, _, original = prepared(f"mul.f32 x, a, b; mul.f32 y, c, d; {opcode}.f32 z, x, y; {more}")

    def products(cubin):
        code = [each.operation for each in cubin.kernel("k").instructions]
        first = next(each.operands[0].number for each in code if each.opcode == "LDG")
        return [
            sorted(x.number - first for x in each.operands[1:3]) for each in code if each.opcode == "FFMA"
        ]

    assert products(source.compiler.build(source.pinned.module, "k")) == products(original)


def test_an_approximation_of_a_constant_is_still_made_by_the_gpu():
    code = "cvt.rn.f32.u32 x, i; rsqrt.approx.ftz.f32 y, x; mul.rn.f32 z, y, a;"
    source, context, _ = prepared(code)
    unpinned = source._replace(pinned=Pinned(parse(kernel(code)), {}))
    builds = [build(each, context, Recipe().having(parameters=SEVEN)).cubin for each in (unpinned, source)]
    assert ["MUFU" in opcodes(Cubin.from_bytes(each)) for each in builds] == [False, True]


def test_a_build_that_rounds_differently_is_refused():
    code = "mul.f32 x, a, b; add.f32 z, x, c;"
    source, context, _ = prepared(code, "--fmad=false")
    fusing = source._replace(pinned=source.pinned._replace(module=parse(kernel(code))))
    candidate = build(fusing, context, Recipe(compiler=source.compiler._replace(options=())))
    assert not candidate.cubin
    assert "rounds differently at `add.f32 z, x, c;`" in candidate.rejected


def test_code_that_no_ptxas_here_gives_is_not_rewritten():
    ptxas = toolkit.find("ptxas")
    other = Compiler(ptxas, "", "sm_90").assemble(kernel("mul.f32 x, a, c; add.f32 z, x, b;"), "k")
    with pytest.raises(Unsupported, match="its rounding is not known"):
        prepare(kernel("mul.f32 x, a, b; add.f32 z, x, c;"), other, "k", ptxas)
