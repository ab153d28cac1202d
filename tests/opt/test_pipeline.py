"""The pipeline as a list, and printing the code after each pass."""

import re

import pytest

import subptx
from subptx.opt.optimizer import Optimizer
from subptx.opt.pipeline import Plan
from subptx.opt.printing import VARIABLE
from subptx.text.instructions import format_instruction
from tests.support.binaries import small


def build(plan):
    return Optimizer(subptx.load(small()).cubin.kernel("small")).build(plan)


def printed_passes(capsys):
    return re.findall(r"// small after (\w+) \((\w+)\)", capsys.readouterr().err)


def test_a_plan_runs_the_preparation_and_then_its_own_passes(monkeypatch, capsys):
    monkeypatch.setenv(VARIABLE, "all")
    build(Plan.RENAMING)
    assert printed_passes(capsys) == [
        ("balance_pipes", "preparation"),
        ("overlap_wgmma", "preparation"),
        ("balance_banks", "renaming"),
        ("refine_order", "renaming"),
        ("settle", "renaming"),
    ]


def test_one_pass_can_be_printed_and_it_is_the_code_that_was_made(monkeypatch, capsys):
    monkeypatch.setenv(VARIABLE, "settle")
    kernel = build(Plan.REORDERING)
    lines = [line.strip() for line in capsys.readouterr().err.splitlines() if line.startswith(" ")]
    assert lines == [format_instruction(each) for each in kernel.instructions]


def test_nothing_is_printed_unasked(capsys):
    build(Plan.REORDERING)
    assert printed_passes(capsys) == []


def test_an_unknown_pass_is_an_error_that_lists_the_others(monkeypatch):
    monkeypatch.setenv(VARIABLE, "reorder,recorder")
    with pytest.raises(subptx.Error, match=r"no pass recorder.*balance_pipes"):
        build(Plan.REORDERING)
