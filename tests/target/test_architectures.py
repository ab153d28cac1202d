"""The support table in docs/architectures.md, and what is particular to each one from Volta on."""

import re
import subprocess
import sys
from dataclasses import replace
from functools import cache

import pytest

import subptx
from subptx import toolkit
from subptx.api.assembler import assemble
from subptx.errors import Error, Unsupported
from subptx.ir import RAW, Instruction
from subptx.target import target_for
from subptx.target.tables import DATA
from subptx.verify.hazards import find_hazards
from tests.support.portable import CONTROL, built
from tools.corpus import OTHERS, ROOT, cubins
from tools.latency.fit import SET_ASIDE

SAMPLES = ROOT / "tests" / "data"
OLD_SAMPLES = {"sm_35": "flow.sm_35.cubin", "sm_52": "flow.sm_52.cubin", "sm_61": "forms.sm_61.cubin"}
VOLTA_SAMPLE = SAMPLES / "architectures" / "sum.sm_70.cubin"
"""sum.ptx through ptxas 12.8, since CUDA 13 has dropped Volta."""


def support():
    """By architecture, the mark for each command."""
    lines = (ROOT / "docs" / "architectures.md").read_text().split("\n\n")[2].splitlines()
    head, _, *rows = ([cell.strip() for cell in line.split("|")[2:-1]] for line in lines)
    commands = [cell.split("`")[1] for cell in head[1:]]
    return {arch: dict(zip(commands, row[1:], strict=True)) for row in rows for arch in row[0].split(", ")}


@cache
def sample(arch):
    if arch in OLD_SAMPLES:
        return subptx.load(SAMPLES / "maxwell" / OLD_SAMPLES[arch])
    if arch == "sm_70":
        return subptx.load(VOLTA_SAMPLE)
    if not toolkit.locate("ptxas"):
        pytest.skip("needs the compile extra")
    return subptx.load(SAMPLES / "architectures" / "sum.ptx", arch=arch)


def works(command, arch):
    module = sample(arch)
    one = {"kernels": module.cubin.names[:1]}
    pair = "=".join(module.cubin.names[:2])
    actions = {
        "dis": lambda: "EXIT" in module.to_text() or RAW in module.to_text(),
        "asm": lambda: assemble(module.to_text(), "k.sass").cubin.to_bytes() == module.to_bytes(),
        "Builder": lambda: subptx.check(built(arch)).exit_status == 0,
        "check": lambda: subptx.check(module, **one).exit_status == 0,
        "explain": lambda: not subptx.explain(module, **one).kernels[0].unsupported,
        "diff": lambda: subptx.diff(module, module, kernels=[pair]).kernels[0].ratio is not None,
        "optimize": lambda: subptx.optimize(module, unverified=True, **one).kernels[0].supported,
    }
    try:
        return actions[command]()
    except Error:
        return False


def test_the_table_lists_every_architecture():
    assert {target_for(arch).tables.name for arch in support()} == {path.name for path in DATA.glob("sm_*/")}


@pytest.mark.parametrize(
    "arch", [arch for arch in support() if arch >= "sm_7" or len(arch) > 5] + [*OLD_SAMPLES]
)
def test_the_table_is_true(arch):
    marks = support()[arch]
    assert {command: works(command, arch) for command in marks} == {
        x: mark != "no" for x, mark in marks.items()
    }
    assert (RAW in sample(arch).to_text()) == (marks["dis"] == "raw")
    if marks["check"] != "no":
        assert {mark == "hardware" for mark in marks.values()} == {bool(target_for(arch).timing.measured_on)}
    if marks["optimize"] == "unverified":
        text = re.sub(r"\[B[-\d]{6}", "[B------", sample(arch).to_text())
        hasty = subptx.Module(assemble(text, "k.sass", allow_hazards=True).cubin)
        with pytest.raises(Unsupported, match="--unverified"):
            subptx.check(hasty, fix=True)
        assert subptx.check(hasty, fix=True, unverified=True).module
        assert "--unverified" in subptx.optimize(sample(arch)).kernels[0].reason


@pytest.mark.parametrize("arch", [arch for arch in OTHERS if support()[arch]["Builder"] != "no"])
def test_control_codes_can_be_assigned_afresh(arch):
    module = sample(arch)
    again = assemble(CONTROL.sub("", module.to_text()), "k.sass")
    assert subptx.check(subptx.Module(again.cubin), against=module).exit_status == 0
    assert any(".nv.capmerc" in warning for warning in again.warnings) == arch.startswith("sm_1")


@pytest.mark.parametrize("arch", [arch for arch in support() if arch.endswith("f")])
def test_code_for_a_family_reads_as_that_of_its_first_member(arch):
    assert sample(arch).arch == built(arch).arch == arch.removesuffix("f")
    assert subptx.load(sample(arch).to_bytes(), arch=arch).kernels == sample(arch).kernels


def test_capmerc_survives_an_edit():
    def capmerc(cubin):
        return [section.data for section in cubin.elf.sections if section.type == 0x70000016]

    module = sample("sm_100a")
    assert not assemble(module.to_text(), "k.sass").warnings
    edited = assemble(CONTROL.sub("", module.to_text()), "k.sass").cubin
    assert capmerc(edited) == capmerc(module.cubin) != []


def test_an_unknown_architecture_is_refused():
    with pytest.raises(Error, match="sm_72 is not supported"):
        subptx.Builder("k", arch="sm_72")


def test_only_the_tables_in_use_are_read():
    script = """
import sys
sys.addaudithook(lambda event, arguments: event == "open" and print(arguments[0]))
from subptx.codec import codec_for
from subptx.text.instructions import parse_instruction
codec_for("sm_86").encode([parse_instruction("EXIT", "sm_86")])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=ROOT / "src")
    assert re.findall(r"\w+\.json", done.stdout) == ["index.json", "EXIT.json"]


def corpus_of(arch):
    paths = [path for path in cubins(arch) if subptx.load(path).cubin.names]  # some lose every kernel
    return paths or pytest.skip(f"needs python -m tools.corpus --arch {arch}")


@pytest.mark.corpus
@pytest.mark.parametrize("arch", OTHERS)
def test_the_corpus_comes_back_from_text(arch):
    modules = [subptx.load(path) for path in corpus_of(arch)]
    assert sum(len(module.cubin.names) for module in modules) >= 100
    for module in modules:
        text = module.to_text()
        assert RAW not in text and assemble(text, "k.sass").cubin.to_bytes() == module.to_bytes()


@pytest.mark.corpus
@pytest.mark.parametrize("arch", OTHERS)
def test_the_corpus_raises_no_false_alarm(arch):
    assert [each for each in subptx.check(corpus_of(arch), jobs=1).kernels if not each.passed] == []


def without_a_wait(kernel):
    """The kernel without the wait for its first global load."""
    code = kernel.instructions
    load = next((x for x in code if x.operation.opcode == "LDG" and x.control.write is not None), None)
    if load is None:
        return None
    bit, later = 1 << load.control.write, code[load.tag + 1 :]
    cleared = {x.tag: x._replace(control=x.control._replace(wait=x.control.wait & ~bit)) for x in later}
    return replace(
        kernel, body=tuple(cleared.get(x.tag, x) if type(x) is Instruction else x for x in kernel.body)
    )


@pytest.mark.corpus
@pytest.mark.parametrize("arch", OTHERS)
def test_removed_waits_are_reported_in_code_that_was_set_aside(arch):
    paths = [path for path in corpus_of(arch) if path.parent.name in SET_ASIDE] or pytest.skip(
        "not in --quick"
    )
    kernels = [
        cubin.kernel(name) for cubin in (subptx.load(x).cubin for x in paths) for name in cubin.names[:8]
    ]
    mutants = list(filter(None, map(without_a_wait, kernels)))
    assert mutants and all(find_hazards(mutant) for mutant in mutants)


@pytest.mark.corpus
def test_diff_shows_what_cutlass_in_the_name_does_to_fp8_attention(cli):
    sources = [
        path.parent / "attention_fp8.ptx" for path in corpus_of("sm_100a") if "attention_fp8" in path.name
    ]
    source = sources[0] if sources else pytest.skip("not in --quick")
    done = cli("diff", source, "--arch", "sm_100a", "--name-b", "cutlass_{}")
    assert "attention -> cutlass_attention" in done.stdout and "reordered" in done.stdout
