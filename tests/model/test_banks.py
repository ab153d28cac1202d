"""The bank and reuse rule, against what benchmarks/model/banks.py measured."""

import json

import pytest

from benchmarks.model.bank_patterns import line, patterns
from subptx.model.banks import advance, sources_of
from subptx.target import target_for
from subptx.text.instructions import parse_instruction
from tools.corpus import ROOT

MEASURED = json.loads((ROOT / "benchmarks/results/banks.json").read_text())
LAPS = 12


def predicted(pattern):
    """The cycles for one pass through a pattern, in the steady state."""
    instructions = [parse_instruction(line(text)) for text in pattern]
    ports = cache = cycles = 0
    for lap in range(2 * LAPS):
        for operation, control, _ in instructions:
            sources = sources_of(target_for("sm_90a").effects(operation))
            lost, _, ports, cache = advance(ports, cache, sources, control.reuse, False)
            cycles += (1 + lost) * (lap >= LAPS)
    return cycles / LAPS


def test_the_rule_predicts_plain_arithmetic():
    rows = zip((p for family in patterns().values() for p in family), MEASURED["cycles"], strict=True)
    plain = [row for row in rows if all(text[:4] in ("FFMA", "FMUL", "FADD") for text in row[0])]
    right = sum(predicted(pattern) == pytest.approx(cycles[-1], rel=0.03) for pattern, cycles in plain)
    assert len(plain) > 700
    assert right >= 0.98 * len(plain)
