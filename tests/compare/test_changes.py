"""What `diff` calls a change, and what only other names."""

import pytest

import subptx

HEAD = ".subptx 1\n.arch sm_90a\n.kernel k\n.registers 16\n"
FORMULA = """S2R R0, SR_TID.X
LDS R2, [R0]
LDS R3, [R0+0x4]
LDS R4, [R0+0x8]
FMUL R5, R2, R3
FADD R5, R5, R4
FMUL R5, R5, 0.5
STS [R0], R5
EXIT
"""


@pytest.fixture
def against(tmp_path):
    def compare(*edits):
        text = FORMULA
        for old, new in edits:
            assert old in text
            text = text.replace(old, new)
        for name, code in ("a", FORMULA), ("b", text):
            (tmp_path / f"{name}.sass").write_text(HEAD + code)
        (kernel,) = subptx.diff(tmp_path / "a.sass", tmp_path / "b.sass", jobs=1).kernels
        return kernel.changed, {note.code: note.message for note in kernel.notes}

    return compare


def test_other_names_for_registers_are_no_change(against):
    changed, notes = against(("R5", "R9"), ("R3", "R7"))
    assert changed is False and "registers-only" in notes


@pytest.mark.parametrize(
    "edits",
    [
        [("R5, R2, R3", "R5, R2, R4"), ("R5, R5, R4", "R5, R5, R3")],  # a * c + b
        [("R5, R2, R3", "R5, R2, R2")],
        [("R5, R5, R4", "R5, R5, RZ")],
    ],
)
def test_another_formula_from_the_same_opcodes_is_one(against, edits):
    changed, notes = against(*edits)
    assert changed and "registers-only" not in notes


@pytest.mark.parametrize(
    ("edit", "code", "words"),
    [
        (("0.5", "0.25"), "constants", "a multiplier went from 0.5 to 0.25"),
        (("FADD", "FADD.FTZ"), "rounding", "0 to 1 operations flush subnormals"),
        (("FADD", "FADD.RZ"), "rounding", "round towards zero"),
        (
            ("FMUL R5, R2, R3\nFADD R5, R5, R4", "FFMA R5, R2, R3, R4"),
            "rounding",
            "0 to 1 products are fused",
        ),
    ],
)
def test_constants_and_rounding_are_named(against, edit, code, words):
    changed, notes = against(edit)
    assert changed and words in notes[code]


def test_a_changed_table_is_a_change_though_the_code_is_the_same(compiled, tmp_path):
    source = tmp_path / "table.cu"
    source.write_text(
        "__constant__ int table[4] = {1, 2, 3, LAST};\n"
        'extern "C" __global__ void reads(int* v) { *v = table[*v]; }\n'
        'extern "C" __global__ void other(int* v) { *v = table[0]; }\n'
    )
    result = subptx.diff(*(subptx.load(source, options=[f"-DLAST={last}"]) for last in (4, 5)))
    assert [kernel.name for kernel in result.changed()] == ["reads"]
