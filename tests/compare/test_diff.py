"""`subptx.diff` and `subptx diff`."""

import json
import shutil
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest

import subptx
from benchmarks.diff.accuracy import KNOWN
from subptx.cli import app
from subptx.compare.alignment import moved
from subptx.compare.work import STEP, ratio_of
from subptx.ir import RAW, File, Instruction, registers_of, with_registers
from subptx.module import Cubin
from tests.support.paths import TESTS
from tools.corpus import ROOT

UNROLLED = TESTS / "data/diff/unrolled.cu"


@pytest.fixture(scope="module")
def builds(compiled, tmp_path_factory):
    """The fast and the slow cubin, each with all the kernels whose cause is known."""
    folder = tmp_path_factory.mktemp("pairs")
    texts = (f'#line 1 "{name}.cu"\n' + (TESTS / f"kernels/{name}.cu").read_text() for name in KNOWN)
    nvrtc_too = "#ifndef __CUDACC_RTC__\n#include <cstdio>\n#endif\n"
    (folder / "all.cu").write_text(nvrtc_too + "".join(texts).replace("#include <cstdio>", ""))
    for name, flag in ("fast", 0), ("slow", 1):
        subptx.load(folder / "all.cu", options=[f"-DSLOW={flag}", "-lineinfo"]).save(folder / f"{name}.cubin")
    return folder / "fast.cubin", folder / "slow.cubin"


@pytest.fixture(scope="module")
def known(builds):
    return {kernel.name: kernel for kernel in subptx.diff(*builds, jobs=1).kernels}


@pytest.fixture(scope="module")
def horner(compiled):
    return cache(lambda *options: subptx.load(UNROLLED, options=options))


def notes(kernel):
    return [note.code for note in kernel.notes]


def rebuilt(path, old, edit=lambda instruction: instruction, **fields):
    kernel = subptx.load(path).cubin.kernel(old)
    body = tuple(edit(item) if isinstance(item, Instruction) else item for item in kernel.body)
    return subptx.Module(Cubin.from_kernels([replace(kernel, body=body, **fields)]))


@pytest.mark.parametrize("name", KNOWN)
def test_the_first_cause_is_the_known_one(known, name):
    kernel = known[name]
    cause = kernel.causes[0]
    assert (cause.code, cause.side, kernel.slower) == (KNOWN[name], "b", "b")
    assert cause.cost > 0.1 and cause.evidence and cause.advice
    assert Path(cause.lines[0].file).name == f"{name}.cu"
    assert ("bandwidth" in notes(kernel)) == (name in ("quad_axpy", "row_dot"))


def test_the_evidence_counts_what_changed(known):
    assert "global loads: 2 of 128 bits to 8 of 32 bits" in known["quad_axpy"].causes[0].evidence
    assert "waits for 4 wgmmas: 1 to 4" in known["tile_gemm"].causes[0].evidence
    assert "blocks of 256 threads on an SM: 8 to 5" in known["chase_links"].causes[0].evidence
    spill = known["outer_sum"]
    marked = {spill.listings[1][offset][0].split()[1].partition(".")[0] for offset in spill.causes[0].offsets}
    assert marked == {"LDL", "STL"}


def test_the_other_way_round_blames_a(builds, known):
    (kernel,) = subptx.diff(*builds[::-1], kernels=["damped_spring"]).kernels
    assert (kernel.causes[0].code, kernel.causes[0].side, kernel.slower) == ("fp64", "a", "a")
    assert kernel.ratio == pytest.approx(1 / known["damped_spring"].ratio, rel=0.02)


def test_a_file_against_itself_gives_no_cause(sample_path):
    kernels = subptx.diff(sample_path, sample_path).kernels
    assert kernels and all((k.ratio, k.causes, notes(k)) == (1, (), ["identical"]) for k in kernels)


@pytest.mark.parametrize(
    ("first", "second", "work"),
    [
        (["-DUNROLL=2"], ["-DUNROLL=8"], 4),  # each has a loop for the remainder, too
        (["-DUNROLL=2", "-DCOUNT=16"], ["-DUNROLL=16", "-DCOUNT=16"], 1),
        (["-DUNROLL=2"], ["-DUNROLL=16", "-DCOUNT=16"], 1),
    ],
)
def test_unrolling_is_no_change_in_the_work(horner, first, second, work):
    (kernel,) = subptx.diff(horner(*first), horner(*second)).kernels
    assert 0.85 < kernel.ratio < 1.02
    main = max(kernel.loops, key=lambda loop: loop.share)
    assert main.work == work
    products = [row for row in main.rows if row.b is not None and "FFMA" in kernel.listings[1][row.b][0]]
    assert sum(row.a is not None for row in products) >= 0.9 * len(products) > 0


def test_work_goes_by_the_measures_that_agree():
    first = {STEP: 1, "global load": 8, "multiply": 4}
    assert ratio_of(first, {STEP: 4, "global load": 32, "multiply": 44}).value == 4
    assert ratio_of(first, {STEP: 1, "global load": 16, "multiply": 4}).value == 1
    assert ratio_of({}, {}) == (1, 0)
    assert moved([(0, 3), (1, 0), (2, 1), (3, 2)]) == 0.25


def test_other_registers_alone_are_said_to_be_that(builds):
    def shifted(instruction):
        def renamed(operand):
            own = registers_of(operand)
            return with_registers(
                operand, [r._replace(number=r.number + 4 * (r.file is File.R and r.number > 1)) for r in own]
            )

        operation = instruction.operation
        return instruction._replace(
            operation=operation._replace(operands=tuple(map(renamed, operation.operands)))
        )

    (kernel,) = subptx.diff(
        *(rebuilt(builds[0], "ratio_sum", e, registers=32) for e in (lambda i: i, shifted))
    ).kernels
    assert notes(kernel)[0] == "registers-only" and not kernel.causes
    assert all(row.a == row.b for loop in kernel.loops for row in loop.rows)


@pytest.mark.parametrize(("control", "code"), [({"reuse": 0}, "register-banks"), ({"stall": 11}, "schedule")])
def test_control_codes_alone_can_be_the_cause(control, code):
    path = TESTS / "cubins/outer_product.13.5.cubin"

    def edit(instruction):
        products = instruction.operation.opcode == "FFMA"
        return (
            instruction._replace(control=instruction.control._replace(**control)) if products else instruction
        )

    edited = rebuilt(path, "outer_product", edit)
    (kernel,) = subptx.diff(path, edited, block_size=128, blocks_per_sm=2).kernels
    assert (kernel.causes[0].code, kernel.slower, notes(kernel)[0]) == (code, "b", "control-only")
    assert (
        kernel.changed
        and ("stall counts" if "stall" in control else "reuse flags") in kernel.notes[0].message
    )
    assert "order" not in kernel.causes[0].message


def test_renamed_kernels_are_paired_by_their_code(builds, tmp_path):
    names = {"ratio_sum": "zebra", "damped_spring": "cutlass_damped_spring", "row_dot": "aardvark"}
    cubin = subptx.load(builds[0]).cubin
    chosen = [replace(cubin.kernel(name), name=new) for name, new in names.items()]
    result = subptx.diff(builds[0], subptx.Module(Cubin.from_kernels(chosen)))
    assert {kernel.a.name: kernel.b.name for kernel in result.kernels} == names
    assert all(notes(kernel) == ["name-only"] for kernel in result.kernels)
    assert set(result.only_a) == KNOWN.keys() - names.keys() and not result.only_b
    (forced,) = subptx.diff(builds[0], builds[0], kernels=["ratio_sum=row_dot"]).kernels
    assert (forced.a.name, forced.b.name) == ("ratio_sum", "row_dot") and "cannot-tell" in notes(forced)


def test_the_gate_on_two_directories(builds, cli, tmp_path):
    for name, cubin in zip("ab", builds, strict=True):
        (tmp_path / name / "objects").mkdir(parents=True)
        shutil.copy(cubin, tmp_path / name / "objects" / f"{name}.cubin")
        shutil.copy(shutil.which("true"), tmp_path / name)  # a program with no GPU code
        (tmp_path / name / "broken.cu").write_text("no source is built where there are compiled files")
    done = cli("diff", tmp_path / "a", tmp_path / "b", "-k", "r*", "--fail-slower", "10", "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["format"], sorted(report["failed"])) == (1, 1, ["ratio_sum", "row_dot"])
    assert {kernel["causes"][0]["code"] for kernel in report["kernels"]} == {"precise-math", "bounds-check"}
    backwards = subptx.diff(tmp_path / "b", tmp_path / "a", kernels=["ratio_sum"])
    assert backwards.kernels[0].slower == "a" and not backwards.slower_than(0)


def test_what_cannot_be_compared_never_passes_the_gate(builds, cli, tmp_path):
    data = bytearray(builds[0].read_bytes())
    cubin = subptx.load(builds[0]).cubin
    start = data.index(cubin.code("row_dot"))
    data[start + 16 : start + 18] = b"\xff\x7f"
    (tmp_path / "odd.cubin").write_bytes(data)
    assert subptx.load(tmp_path / "odd.cubin").cubin.kernel("row_dot").instructions[1].operation.opcode == RAW
    done = cli("diff", builds[0], tmp_path / "odd.cubin", "--fail-slower", "5")
    assert done.returncode == 3 and "cannot tell" in done.stdout and "row_dot" in done.stderr


def test_one_source_is_built_in_two_ways(compiled, cli):
    source = TESTS / "kernels/ratio_sum.cu"
    done = cli("diff", source, "--options-b", "-DSLOW=1", "--name-b", "cutlass_{}")
    assert done.returncode == 0
    assert "ratio_sum -> cutlass_ratio_sum: B is slower" in done.stdout
    assert "1. precise-math" in done.stdout and "ratio_sum.cu:8" in done.stdout


def test_what_cutlass_changes_in_fp8_attention_on_blackwell():
    """Triton 3.6 built the kernel of benchmarks/triton/kernels.py, with its ptxas 12.9."""
    files = (TESTS / f"data/diff/{name}.sm_100a.cubin" for name in ("attention", "cutlass_attention"))
    (kernel,) = subptx.diff(*files, dynamic_shared=131_616).kernels
    assert (kernel.a.registers, kernel.b.registers, kernel.b.name) == (182, 234, "cutlass_attention")
    loop = max(kernel.loops, key=lambda loop: loop.share)
    assert loop.b.instructions == pytest.approx(loop.a.instructions, rel=0.02) and loop.moved > 0.1
    assert "uncalibrated" in notes(kernel)


def test_opencl_is_said_to_be_a_rendering(compiled):
    result = subptx.diff(TESTS / "data/opencl/nbody.ptx", ROOT / "benchmarks/opencl/kernels/nbody.cu")
    assert result.kernels[0].causes[0][:2] == ("precise-math", "b")
    assert [note.code for note in result.notes] == ["rendering"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "give a second build"),
        (["--name-b", "cutlass"], "it is compiled already"),
        (["{b}", "-k", "nonesuch"], "no kernel matches 'nonesuch'"),
        (["{b}", "--fail-slower", "-1"], "a percentage of 0 or more"),
        (["{b}", "--html", "{b}"], "would replace the input"),
        (["{empty}"], "it holds no kernel"),
    ],
)
def test_bad_input(builds, tmp_path, arguments, message):
    with pytest.raises(subptx.Error, match=message) as caught:
        app(["diff", str(builds[0]), *(word.format(b=builds[1], empty=tmp_path) for word in arguments)])
    assert caught.value.exit_status == 2


def test_a_name_that_ptx_cannot_hold_is_refused(compiled):
    with pytest.raises(subptx.Error, match="cannot name a kernel"):
        subptx.load(UNROLLED, rename="a(b")
