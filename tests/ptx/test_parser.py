"""PTX survives the parser and the printer, and bad text is refused with its line."""

from pathlib import Path

import pytest

from subptx import Error, toolkit
from subptx.frontends.compilers import Compiler, assemble_ptx, cuda_to_ptx
from subptx.module import Cubin
from subptx.ptx.parser import parse
from subptx.ptx.printer import format_module
from subptx.tuner.source import same_code

FORMS = Path(__file__).parents[1] / "kernels" / "forms.cu"
SMALL = """.version 8.0 // a comment
.target sm_90
.file 1 "a//b.cu"
.visible .entry k(.param .align 8 .b8 s[16]) .maxntid 64, 1, 1 {
\t.reg .b32 %r<2>; /* two
lines */ .loc 1 7 0
{ .reg .pred p; again: setp.eq.u32 p, %r0, 0; @!p bra again; }
{ .reg .pred p; again: @p bra again; }
ld.param.v2.u32 {%r0, %r1}, [s+8]; ret;
}
"""


@pytest.mark.skipif(not toolkit.locate("ptxas"), reason="needs the compile extra")
@pytest.mark.parametrize("options", [(), ("-lineinfo",)])
def test_a_printed_module_compiles_to_the_same_code(options):
    compiler = Compiler("sm_90a")
    text = cuda_to_ptx(FORMS, compiler._replace(options=options))[0]
    old, new = (
        Cubin.from_bytes(assemble_ptx(x, FORMS, compiler)) for x in (text, format_module(parse(text)))
    )
    assert len(old.names) > 10
    assert [name for name in old.names if not same_code(new.kernel(name), old.kernel(name))] == []


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_scopes_get_names_of_their_own_and_lines_are_kept(ending):
    kernel = parse(SMALL.replace("\n", ending)).function("k")
    first, second = (each for each in kernel.instructions if each.opcode == "bra")
    assert first.operands != second.operands
    assert first.guard[1:] != second.guard
    assert kernel.instructions[-2].results == ("%r0", "%r1")
    assert kernel.tuning == {".maxntid": "64, 1, 1"}
    assert set(kernel.lines.values()) == {"a//b.cu:7"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "k.ptx: not PTX"),
        ("int main() {}", "k.ptx:1: a directive was expected"),
        (SMALL.replace("ret;", "42;"), "k.ptx:9: not an instruction"),
        (SMALL[:-8], "k.ptx:9: a statement has no end"),
        (SMALL.replace("%r<2>", "%r<99999999999>"), "more than"),
        (SMALL.replace("ret;", "{" * 5000), "nested"),
    ],
)
def test_bad_text_is_refused(text, message):
    with pytest.raises(Error, match=message):
        parse(text, "k.ptx")
