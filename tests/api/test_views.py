"""`Module.kernel`: the read-only view of a kernel's instructions and blocks."""

import dataclasses

import pytest

import subptx
from tests.support.paths import CUBINS, DATA

LOOP = """.subptx 1
.arch sm_90a
.kernel count
.param out, 8
ULDC.64 UR4, c[0x0][0x208]
LDC.64 R2, c[0x0][out]
MOV R0, 0x8
top:
VIADD R0, R0, -0x1
ISETP.EQ.AND P0, PT, R0, RZ, PT
@!P0 BRA top
STG.E desc[UR4][R2.64], R0
EXIT
"""


@pytest.fixture
def module(tmp_path):
    (tmp_path / "count.sass").write_text(LOOP)
    return subptx.load(tmp_path / "count.sass")


def test_instructions_with_their_registers(module):
    branch, store = module.kernel("count").instructions[5:7]
    assert (branch.offset, branch.opcode, branch.guard, branch.reads) == (0x50, "BRA", "!P0", ("P0",))
    assert (store.text, store.modifiers, store.operands) == (
        "STG.E desc[UR4][R2.64], R0",
        ("E",),
        ("desc[UR4][R2.64]", "R0"),
    )
    assert (store.reads, store.writes) == (("UR4", "UR5", "R2", "R3", "R0"), ())
    assert str(store) in module.to_text()


def test_blocks_hold_every_instruction_and_show_the_loop(module):
    kernel = module.kernel("c*")
    assert tuple(each for block in kernel.blocks for each in block.instructions) == kernel.instructions
    reached = [(block.successors, block.loop_depth) for block in kernel.blocks if block.reachable]
    assert reached == [((1,), 0), ((1, 2), 1), ((), 0)]


def test_it_cannot_be_changed(module):
    with pytest.raises(dataclasses.FrozenInstanceError):
        module.kernel("count").instructions[0].opcode = "NOP"


def test_source_lines():
    kernel = subptx.load(CUBINS / "flow_lineinfo.12.8.cubin").kernel("flow_table")
    assert kernel.instructions[0].source.file.endswith("flow.cu")


@pytest.mark.parametrize(("name", "cause"), [("flow_*", "name one"), ("absent", "absent")])
def test_the_name_must_select_one_kernel(name, cause):
    with pytest.raises(subptx.Error, match=cause):
        subptx.load(CUBINS / "flow.13.5.cubin").kernel(name)


def test_code_whose_effects_are_unknown_is_unsupported():
    kepler = subptx.load(DATA / "maxwell" / "flow.sm_35.cubin")
    with pytest.raises(subptx.Unsupported, match="sm_35"):
        kepler.kernel(kepler.kernels[0])
