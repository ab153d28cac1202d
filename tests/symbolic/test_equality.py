"""The normal form and the solver against plain evaluation, on random integer instructions."""

import random

import numpy as np
import pytest

from subptx.semantics.terms import WORD
from subptx.symbolic.equality import QUICK, Prover
from subptx.symbolic.functions import folded, sampled
from subptx.symbolic.graph import Graph
from subptx.symbolic.linear import ONE, Sums
from subptx.symbolic.patterns import match
from subptx.symbolic.solver import always_equal
from subptx.text.instructions import parse_instruction

SUMS = (
    "IADD3 {d}, {p}, {a}, {b}, RZ",
    "IADD3 {d}, P0, P1, {a}, {b}, {c}",
    "IADD3 {d}, {p}, {a}, -{b}, RZ",
    "IADD3.X {d}, {a}, ~{b}, RZ, P0, P1",
    "IMAD.X {d}, {a}, 0x1, {b}, {p}",
    "IMAD.WIDE R0, {a}, 0x24, R2",
    "IMAD.WIDE.U32 R2, {a}, 0x6e, R0",
    "IMAD {d}, {a}, -0x3, {b}",
    "LEA {d}, {p}, {a}, {b}, 0x2",
    "LEA.HI.X {d}, {a}, {b}, {c}, 0x2, {p}",
    "LEA.HI.SX32 {d}, {a}, {b}, 0x1e",
    "SHF.R.S32.HI {d}, RZ, 0x1f, {a}",
    "SHF.R.U32.HI {d}, RZ, 0x4, {a}",
    "SHF.L.U64.HI {d}, {a}, 0x3, {b}",
    "LOP3.LUT {d}, {a}, 0xff0, RZ, 0xc0, !PT",
    "LOP3.LUT {d}, {a}, 0x80000000, RZ, 0x3c, !PT",
    "PRMT {d}, {a}, 0x5410, {b}",
)
OTHERS = (
    "PRMT {d}, {a}, {b}, {c}",
    "SHF.R.S32.HI {d}, RZ, {a}, {b}",
    "SHF.L.W.U32.HI {d}, {a}, {b}, {c}",
    "ISETP.GE.AND {p}, PT, {a}, {b}, PT",
    "SEL {d}, {a}, {b}, {p}",
    "IDP.4A.S8.S8 {d}, {a}, {b}, {c}",
    "VIMNMX {d}, {a}, {b}, PT",
    "IMAD.HI {d}, {a}, {b}, R0",
)
EDGES = (0, 1, 31, 32, 64, WORD, WORD - 1, 1 << 31, WORD >> 1)


def run(graph, lines):
    """The nodes in the registers after these lines, by name."""
    registers = {}
    for line in lines:
        pattern, reads, writes = match("sm_90", parse_instruction(line).operation)
        sources = [registers.get(x) or graph.unknown(x, x.file == "P") for x in reads]
        registers |= zip(writes, graph.results(pattern, sources), strict=True)
    return {f"{file}{number}": node for (file, number), node in registers.items()}


def random_graph(dice, templates, length):
    def line():
        names = {name: f"R{dice.randrange(4)}" for name in "abcd"}
        return dice.choice(templates).format(p=f"P{dice.randrange(2)}", **names)

    run(graph := Graph("sm_90"), [line() for _ in range(length)])
    return graph


def values_of(graph, dice):
    values = {}
    for node in graph.nodes:
        free = dice.choice([dice.choice(EDGES), dice.getrandbits(32)]) & (1 if node.function.flag else WORD)
        known = free if node.value is None else node.value
        values[node] = folded(node.function, [values[x] for x in node.arguments]) if node.arguments else known
    return values


def test_the_normal_form_has_the_value_and_the_bounds_that_it_claims():
    dice, checked = random.Random(0), 0
    for _ in range(300):
        graph, sums, forms = random_graph(dice, SUMS, 6), Sums(), {}
        for node in graph.nodes:
            forms[node] = (
                sums.applied(node.function, [forms[x] for x in node.arguments])
                if node.arguments
                else sums.atom(node, 0, 1 if node.function.flag else WORD)
            )
        for values in (values_of(graph, dice) for _ in range(8)):
            atoms = {ONE: 1} | {next(iter(forms[x].form)): values[x] for x in graph.nodes if not x.arguments}
            for atom, (form, bits) in sums.quotients.items():
                if form.keys() <= atoms.keys():
                    atoms[atom] = sum(times * atoms[x] for x, times in form.items()) >> bits
            for node, (form, low, high, zeros) in forms.items():
                assert low <= values[node] <= high and not values[node] % (1 << zeros)
                if form.keys() <= atoms.keys():
                    assert sum(times * atoms[x] for x, times in form.items()) == values[node]
                    checked += len(form) > 1
    assert checked > 5000


def test_samples_and_the_solver_compute_what_folding_does():
    dice = random.Random(1)
    for _ in range(60):
        graph = random_graph(dice, SUMS + OTHERS, 3)
        values = values_of(graph, dice)
        for node in [node for node in graph.nodes if node.arguments]:
            words = [np.array([values[x]], np.uint64) for x in node.arguments]
            assert sampled(node.function, words)[0] == values[node]
            node.arguments = tuple(graph.constant(values[x]) for x in node.arguments)
            assert always_equal(node, graph.constant(values[node]), [node], 1000) is True
            assert always_equal(node, graph.constant(values[node] ^ 1), [node], 1000) is False


@pytest.mark.parametrize(
    ("lines", "equal"),
    [
        # One value in 2**32 tells these apart, and no sample has it.
        ("ISETP.EQ.AND P0, PT, R0, 0x1234567, PT; SEL R8, R2, R1, P0; MOV R9, R1", False),
        ("ISETP.NE.AND P0, PT, R0, 0x1234567, PT; SEL R8, R0, 0x1234567, P0; MOV R9, R0", True),
        # The upper word of one address, by way of different carries.
        (
            "IMAD.WIDE.U32 R4, R0, 0x24, R2; IADD3 R6, P0, R4, R1, RZ; IMAD.X R8, RZ, RZ, R5, P0; "
            "IADD3 R4, P0, R2, R1, RZ; IMAD.X R5, RZ, RZ, R3, P0; IMAD.WIDE.U32 R6, R0, 0x24, R4; MOV R9, R7",
            True,
        ),
        ("IMAD R4, R0, R1, RZ; IADD3 R5, P0, R4, 0x1235, RZ; IMAD.X R8, RZ, RZ, R3, P0; MOV R9, R3", False),
        ("FADD R8, R0, -RZ; MOV R9, R0", False),
    ],
)
def test_only_what_always_holds_is_proved(lines, equal):
    registers = run(graph := Graph("sm_90"), lines.split("; "))
    assert Prover(graph).equal(registers["R8"], registers["R9"]) is equal


def test_a_question_that_is_too_hard_is_not_proved():
    """The sum of a & b and a | b is that of a and b, which a multiplier then hides from the solver."""
    lines = (
        "LOP3.LUT R4, R0, R1, RZ, 0xc0, !PT; LOP3.LUT R5, R0, R1, RZ, 0xfc, !PT; IMAD R4, R4, R2, RZ; "
        "IMAD R8, R5, R2, R4; IMAD R6, R0, R2, RZ; IMAD R9, R1, R2, R6"
    )
    registers = run(graph := Graph("sm_90"), lines.split("; "))
    prover = Prover(graph)
    assert prover.key(registers["R8"]) == prover.key(registers["R9"])
    assert not prover.equal(registers["R8"], registers["R9"], QUICK)
