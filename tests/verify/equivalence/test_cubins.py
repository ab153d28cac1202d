"""The proof on whole files: known wrong pairs, metadata, and random kernels with their mutants."""

from dataclasses import replace

import pytest

import subptx
from subptx import toolkit
from subptx.container.info import INFO, Attribute, pack_attributes, read_attributes
from subptx.module import Cubin
from subptx.module.image import Image
from subptx.verify.equivalence.collectives import collectives_of
from subptx.verify.equivalence.cubins import Comparison
from subptx.verify.equivalence.metadata import FREE_ATTRIBUTES
from subptx.verify.program import Program
from tests.support.forcing import every_plan
from tests.support.mutations import accepted_mutant
from tests.support.paths import TESTS
from tests.support.wide_kernels import wide_kernel

PAIRS = TESTS / "data" / "proof"
REFUSALS = {
    "callee_registers": "register count",
    "collective_rename": "collective region",
    "collective_tail": "collective region",
    "constant_symbols": "the symbol bias",
    "k_callee": "it can reach",
    "k_init": ".nv.global.init",
    "last_use": "no such load",
    "mov_mask": "operands differ",
    "optimize_collective": "collective region",
    "optimize_redux": "collective region",
    "register_count": "a block of 1024 threads",
    "stack_size": "MIN_STACK_SIZE",
    "tma_wait_group": "UTMACMDFLUSH",
    "uniform_divergent": "operands differ",
    "wgmma_fence_a": "WARPGROUP.ARRIVE",
    "wgmma_fence_acc": "WARPGROUP.ARRIVE",
}
SELECTED = {"k_callee": ["rdc"], "k_init": ["k"]}
needs_ptxas = pytest.mark.skipif(not toolkit.locate("ptxas"), reason="needs the compile extra")


@pytest.mark.parametrize("name", sorted(path.name for path in PAIRS.iterdir() if path.is_dir()))
def test_a_known_wrong_pair_is_refused(name):
    new, old = PAIRS / name / "new.cubin", PAIRS / name / "old.cubin"
    result = subptx.check(new, against=old, kernels=SELECTED.get(name, []), jobs=1)
    assert result.exit_status == 1
    assert any(REFUSALS[name] in finding.message for each in result.kernels for finding in each.findings)
    assert subptx.check(old, against=old, jobs=1).passed


def test_a_promised_block_size_allows_more_registers(cli):
    new, old = PAIRS / "register_count" / "new.cubin", PAIRS / "register_count" / "old.cubin"
    assert [subptx.check(new, against=old, block_size=size).passed for size in (256, 288)] == [True, False]
    assert [subptx.check(new, against=old, block_size=(16, y)).passed for y in (16, 18)] == [True, False]
    assert cli("check", new, "--against", old, "--block-size", "16x16").returncode == 0


def _regions(kernel):
    program = Program(kernel)
    return [program.operations[index] for region in collectives_of(program).regions for index in region]


@pytest.mark.parametrize("name", ["optimize_redux", "optimize_collective"])
def test_every_plan_leaves_collective_regions_alone(name):
    cubin = subptx.load(PAIRS / name / "old.cubin").cubin
    original = cubin.kernel(cubin.names[0])
    builds = [each for _, each in every_plan(original, seed=0)]
    assert len(builds) == 5
    for build in builds:
        assert build.body != original.body
        assert _regions(build) == _regions(original) != []
        assert Comparison(cubin.replace(build), cubin).kernel(original.name) == []


def _is_refused(cubin, index, section):
    try:
        comparison = Comparison(Cubin.from_bytes(cubin.elf.with_sections({index: section}).to_bytes()), cubin)
        return any(map(comparison.kernel, cubin.names))
    except subptx.Error:
        return True


@pytest.mark.parametrize("name", ["tma_wait_group", "stack_size"])
def test_a_change_to_any_attribute_is_refused_unless_it_is_listed_as_free(name):
    cubin, tried = subptx.load(PAIRS / name / "old.cubin").cubin, 0
    for index, section in enumerate(cubin.elf.sections):
        attributes = read_attributes(section.data) if section.type == INFO else []
        for row, (form, key, value) in enumerate(attributes):
            if key not in FREE_ATTRIBUTES:
                changed = Attribute(form, key, value[:-2] + bytes([value[-2] ^ 1, value[-1]]))
                data = pack_attributes([*attributes[:row], changed, *attributes[row + 1 :]])
                assert _is_refused(cubin, index, section.holding(data)), hex(key)
                tried += 1
    assert tried > 10


def test_a_change_to_any_section_header_is_refused_unless_only_tools_read_the_section():
    cubin = subptx.load(PAIRS / "constant_symbols" / "old.cubin").cubin
    names = Image(cubin.elf).names
    free = {
        name
        for index, (name, section) in enumerate(zip(names, cubin.elf.sections, strict=True))
        if not _is_refused(cubin, index, section._replace(flags=section.flags ^ 0x10))
    }
    assert all(name.startswith((".debug", ".rela.", ".note.nv.tk")) or name.endswith("tab") for name in free)


def test_a_mark_must_stay_on_its_instruction():
    cubin = subptx.load(PAIRS / "optimize_redux" / "old.cubin").cubin
    kernel = cubin.kernel(cubin.names[0])
    marked = {each.tag for each in kernel.instructions if each.operation.opcode == "REDUX"} - kernel.pinned
    unmarked = tuple(
        item._replace(tag=-1) if getattr(item, "tag", None) in marked else item for item in kernel.body
    )
    findings = Comparison(cubin.replace(replace(kernel, body=unmarked)), cubin).kernel(kernel.name)
    assert {finding.code for finding in findings} == {"different-resources"}


@needs_ptxas
@pytest.mark.parametrize("seed", [1, 2, 3, 6])
def test_a_wide_random_kernel_passes_and_its_plans_are_proved(seed, tmp_path):
    name, ptx, _ = wide_kernel(seed)
    (tmp_path / "wide.ptx").write_text(ptx)
    module = subptx.load(tmp_path / "wide.ptx")
    assert subptx.check(module).passed
    cubin = module.cubin
    for plan, build in every_plan(cubin.kernel(name), seed):
        findings = Comparison(cubin.replace(build), cubin).kernel(name)
        # The plans that assign new scoreboards may drop a wait, and then `optimize` takes another plan.
        assert {each.code for each in findings} <= (
            {"lost-wait"} if plan in ("loosening", "hoisting") else set()
        )


@needs_ptxas
def test_mutations_give_both_verdicts(tmp_path):
    name, ptx, _ = wide_kernel(3)
    (tmp_path / "wide.ptx").write_text(ptx)
    cubin = subptx.load(tmp_path / "wide.ptx").cubin
    mutant, counts = accepted_mutant(cubin, cubin, name, attempts=20, seed=0)
    assert mutant.code(name) != cubin.code(name)
    assert {key.split()[1] for key in counts} == {"accepted", "refused"}
