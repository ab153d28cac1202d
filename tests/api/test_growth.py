"""Small inputs of an awkward shape take little work, or are refused at once."""

import random
import re
import struct
import tracemalloc
from itertools import combinations

import pytest

import subptx
from subptx.analysis.cfg import Program
from subptx.api.assembler import assemble
from subptx.container import fatbin
from subptx.model.loops import TALLEST
from subptx.model.trace import Tracer
from subptx.schedule import scoreboards
from tests.support.binaries import OUTER, packed

HEAD = """.subptx 1\n.arch sm_90a\n.kernel k\n.param x, 8\n.param n, 4
S2R R0, SR_TID.X\nULDC.64 UR4, c[0x0][0x208]\nLDC.64 R2, c[0x0][x]\nLDC R1, c[0x0][n]
IMAD.WIDE R2, R0, 0x4, R2\nLDG.E R4, desc[UR4][R2.64]\nLDG.E R5, desc[UR4][R2.64+0x4]\n"""


def built(body):
    return subptx.Module(assemble(f"{HEAD}{body}EXIT\n", "k.sass").cubin)


def state_machine(states):
    """Each state reads a number, and on that goes to one of two others or to the next."""
    generator = random.Random(states)
    lines = (
        f"""s{n}:\nIADD3 R1, R1, -0x1, RZ\nISETP.LE.AND P0, PT, R1, RZ, PT\n@P0 BRA end
        LDG.E R4, desc[UR4][R2.64+{4 * n:#x}]
        ISETP.EQ.AND P0, PT, R4, {n:#x}, PT\n@P0 BRA s{generator.randrange(states)}
        ISETP.GT.AND P0, PT, R4, 0x9, PT\n@P0 BRA s{generator.randrange(states)}\n"""
        for n in range(states)
    )
    return built(f"{''.join(lines)}BRA s0\nend:\n")


def nest(depth):
    heads = "".join(f"l{n}:\nFADD R4, R4, R5\n" for n in range(depth))
    tail = "IADD3 R1, R1, -0x1, RZ\nISETP.GT.AND P0, PT, R1, RZ, PT\n@P0 BRA l{}\n"
    return built(heads + "".join(map(tail.format, reversed(range(depth)))))


def stores(numbers):
    """Stores that nothing waits for, each behind a branch."""
    text = "FSETP.GT.AND P1, PT, R4, RZ, PT\n@P1 BRA s{0}\nSTG.E desc[UR4][R2.64+{1:#x}], R5\ns{0}:\n"
    return "".join(text.format(n, 4 * n) for n in numbers)


@pytest.fixture
def traced(monkeypatch):
    """Grows by an item for each block that the model follows threads through."""
    blocks, visit = [], Tracer._visit
    monkeypatch.setattr(Tracer, "_visit", lambda *given: blocks.append(given[1]) or visit(*given))
    return blocks


@pytest.mark.parametrize("states", [6, 60])
def test_loops_with_several_entries_nest_and_are_listed_once(states, traced):
    module = state_machine(states)
    program = Program(module.cubin.kernel("k"))
    assert len(program.loops) > 1 and not any(0 in loop for loop in program.loops)
    assert all(inner < outer or not inner & outer for outer, inner in combinations(program.loops, 2))
    starts = [loop.start for loop in subptx.explain(module).kernels[0].loops]
    assert len(set(starts)) == len(starts) > 1
    assert len(traced) < 100 * len(program.blocks)


def test_a_deep_nest_is_explained_from_the_inside_and_the_rest_is_named(traced):
    (kernel,) = subptx.explain(nest(300)).kernels
    assert [loop.depth for loop in kernel.loops] == list(range(301 - TALLEST, 301))
    assert any(f"{300 - TALLEST} loops are left out" in note for note in kernel.assumptions)
    assert len(traced) < 10_000
    (pair,) = subptx.diff(nest(300), nest(299)).kernels
    assert pair.ratio is None and f"nest over {TALLEST} deep" in pair.notes[0].message


def test_each_wait_weighs_few_of_many_pending_stores_and_chooses_as_if_it_weighed_all(monkeypatch):
    body = f"top:\n{stores(range(300))}LDG.E R4, desc[UR4][R2.64]\n{stores(range(300, 600))}@P1 BRA top\n"
    weighed, contenders = [], scoreboards._contenders
    monkeypatch.setattr(scoreboards, "_contenders", lambda *a: weighed.append(contenders(*a)) or weighed[-1])
    quick = built(body).to_bytes()
    built(stores(range(1000)))
    assert 0 < max(map(len, weighed)) < 800
    monkeypatch.setattr(scoreboards, "_contenders", lambda busy, *_: list(scoreboards.bits(busy)))
    assert built(body).to_bytes() == quick


@pytest.mark.parametrize("order", ["F", "T"])
def test_a_comparison_that_is_constant_is_explained(order):
    module = built(f"ISETP.{order}.AND P0, PT, R0, 0x1, PT\n@P0 EXIT\n" + "MUFU.RCP R4, R4\n" * 20)
    assert ("xu" in subptx.explain(module).kernels[0].whole.resources) == (order == "F")


def refused_in_little_memory(call, message):
    tracemalloc.start()
    try:
        with pytest.raises(subptx.Error, match=message):
            call()
        return tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("entries", "size"), [(1, 1 << 30), (32, 32 << 20)])
def test_a_fatbin_that_would_expand_enormously_is_refused(entries, size):
    data = bytearray(packed(OUTER, spare=0))
    struct.pack_into("<Q", data, 16 + fatbin.ENTRY.size - 8, size)
    assert refused_in_little_memory(
        lambda: subptx.check(bytes(data) * entries), "would unpack to .* over the limit"
    )


@pytest.mark.parametrize(
    ("field", "message"), [("size", "more code than is listed"), ("offset", "leave .* bytes unused")]
)
def test_text_that_claims_a_huge_section_is_refused(field, message):
    text = re.sub(rf"{field}=\w+(.*// \.text)", rf"{field}=0x10000000\1", built("").to_text())
    assert refused_in_little_memory(lambda: assemble(text, "k.sass"), f"1 error in k.sass\n.*{message}")
