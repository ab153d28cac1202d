"""Code asks the Target what an instruction does. Only a few places may name an opcode."""

import ast
import re

import pytest

from subptx.target.tables import DATA
from tools.corpus import ROOT

SOURCE = ROOT / "src" / "subptx"
OPCODES = {path.stem for path in DATA.glob("sm_*/[A-Z]*.json")}
MAY_NAME_OPCODES = (
    "target/",
    "semantics/",
    "ptx/",  # its instructions are PTX, not SASS
    # These write particular instructions.
    "calibration/harness.py",
    "calibration/probes.py",
    "model/launches/timing.py",
    "opt/balance_pipes.py",
    "opt/prefetch.py",
    "opt/sequences.py",
    "opt/split_addresses.py",
    "regalloc/lowering.py",
)


def opcodes_named(text):
    """The strings that are lists of opcodes or patterns of them, and the tests of an opcode's spelling."""
    tree = ast.parse(text)
    docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    found = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
            words = re.findall(r"[A-Za-z]\w*", re.sub(r"\.\w+", "", node.value))
            found += [node.value] * (bool(words) and OPCODES.issuperset(words))
        elif isinstance(node, ast.Attribute | ast.Subscript):
            owner = getattr(node.value, "attr", getattr(node.value, "id", None))
            picks = isinstance(node, ast.Subscript) or node.attr in ("startswith", "endswith", "lstrip")
            found += [ast.unparse(node)] * (owner == "opcode" and picks)
    return found


@pytest.mark.parametrize(
    "text",
    [
        'LOADS = ("LDG", "LDS")',
        'LOADS = "LDG.E LDS".split()',
        'LOADS = re.compile("LDG|LDS")',
        'product = effects.opcode.endswith("MMA")',
        'floating = opcode[0] in "FDH"',
    ],
)
def test_each_way_of_keeping_a_list_is_seen(text):
    assert opcodes_named(text)


def test_no_other_file_names_an_opcode():
    files = {path.relative_to(SOURCE).as_posix(): path for path in SOURCE.rglob("*.py")}
    named = {name: opcodes_named(path.read_text()) for name, path in files.items()}
    assert {
        name: found for name, found in named.items() if found and not name.startswith(MAY_NAME_OPCODES)
    } == {}
