"""Whatever a command could not read or compare is named, and is never a pass."""

import struct

import pytest

import subptx
from subptx import toolkit
from subptx.container import fatbin
from subptx.report.explain import explain_fields
from tests.support import commands
from tests.support.binaries import FATBINS, OUTER, library, needs_nvcc, packed, small
from tests.support.editing import with_nops
from tests.support.paths import DATA

RACY = (DATA / "hazards" / "wgmma_reload_racy.cubin").read_bytes()
CONCATENATED = (FATBINS / "concat_racy.fatbin").read_bytes()
"""From `nvcc --concat`: a racy kernel for sm_90a, and a sound one for sm_80."""
TWO_ARCHITECTURES = ["-gencode=arch=compute_80,code=sm_80", "-gencode=arch=compute_90,code=sm_90"]


def nvcc(*arguments):
    toolkit.call(toolkit.find("nvcc"), arguments, "test")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "build").mkdir()
    (tmp_path / "build" / "sound.cubin").write_bytes(small())
    return tmp_path / "build"


def test_a_truncated_library_in_a_folder_is_an_error(folder):
    (folder / "libracy.so").write_bytes(library(packed(RACY)))
    assert subptx.check(folder, jobs=1).exit_status == 1
    for kept in (-100, 10):
        (folder / "libracy.so").write_bytes(library(packed(RACY))[:kept])
        result = subptx.check(folder, jobs=1)
        assert result.exit_status == 2 and "libracy.so: truncated" in str(result.errors[0])
        with pytest.raises(subptx.Error, match=r"libracy\.so: truncated"):
            subptx.diff(folder, folder)


@pytest.mark.parametrize("closed", ["lib/libracy.so", "lib"])
def test_an_unreadable_library_or_folder_is_an_error(folder, closed):
    (folder / "lib").mkdir()
    (folder / "lib" / "libracy.so").write_bytes(library(packed(RACY)))
    (folder / closed).chmod(0)
    outcomes = [commands.run("check", folder), commands.run("diff", folder, folder)]
    (folder / closed).chmod(0o700)
    for done in outcomes:
        assert done.returncode == 2 and f"{closed}: Permission denied" in done.stderr
        assert "Static proof" not in done.stdout


def test_a_search_follows_links_and_knows_a_cubin_by_its_contents(folder):
    (folder.parent / "elsewhere").mkdir()
    (folder.parent / "elsewhere" / "kernel.bin").write_bytes(RACY)
    for name, target in {"out": "../elsewhere", "again": ".", "gone.so": "nothing"}.items():
        (folder / name).symlink_to(target)
    (folder / "lib32.so").write_bytes(b"\x7fELF\1" + library(b"")[5:])
    result = subptx.check(folder, jobs=1)
    assert [kernel.passed for kernel in result.kernels] == [True, False] and not result.errors


def test_concatenated_entries_are_checked():
    result = subptx.check(packed(small()) + CONCATENATED, jobs=1)
    verdicts = [(kernel.name, kernel.arch, kernel.passed) for kernel in result.kernels]
    assert verdicts[1:] == [("wgmma_reload", "sm_90a", False), ("other", "sm_80", True)]
    assert result.exit_status == 1


def test_a_cubin_in_a_concatenated_entry_is_replaced():
    old = subptx.load(CONCATENATED).bundle
    shorter = subptx.load(small()).cubin
    longer = old.cubin(1).replace(with_nops(old.cubin(1).kernel("other"), 1, share=0.9))
    data = old.replace(0, shorter).replace(1, longer).to_bytes()
    new = subptx.load(data).bundle
    assert len(data) == len(CONCATENATED) and new.cubin(0).code("small") == shorter.code("small")
    assert new.cubin(1).code("other") == longer.code("other")


@needs_nvcc
@pytest.mark.parametrize("padding", [0, 1])
def test_concatenated_entries_with_names_and_options(tmp_path, padding):
    if "--concat" not in toolkit.call(toolkit.find("nvcc"), ["--help"], "test").stdout:
        pytest.skip("needs an nvcc with --concat")
    source = tmp_path / f"{'k' * (8 + padding - len(f'{tmp_path}/.cu') % 8)}.cu"
    source.write_text("__global__ void k() {}")
    targets = [f"-gencode=arch=compute_{n},code=[sm_{n},compute_{n}]" for n in (80, 90)]
    nvcc("--concat", "-fatbin", "-lineinfo", *targets, source, "-o", tmp_path / "k.fatbin")
    result = subptx.check(tmp_path / "k.fatbin", jobs=1)
    assert result.passed and [kernel.arch for kernel in result.kernels] == ["sm_80", "sm_90"]


@pytest.mark.parametrize(
    ("unread", "reason"),
    [
        (packed(RACY, kind=512), "unknown kind 512"),
        (CONCATENATED[:80] + b"\7" + CONCATENATED[81:], "unknown kind 256"),
        (packed(b".version 8.0", kind=1), "no machine code, only PTX"),
        (b"?" + packed(RACY)[1:], "is not a fatbin"),
    ],
    ids=["unknown kind", "unknown table", "only PTX", "damaged magic"],
)
def test_a_part_that_cannot_be_read_is_named_and_never_passes(unread, reason):
    data = packed(small()) + unread
    for how in ({}, {"against": packed(small())}, {"fix": True}, {"arch": "sm_90"}):
        result = subptx.check(data, jobs=1, **how)
        assert result.exit_status == 3 and reason in str(result.errors[0])
    assert subptx.check(packed(small()), against=data, jobs=1).exit_status == 3
    assert [reason in note.message for note in subptx.diff(data, data).notes] == [True]


def test_every_command_names_what_it_skipped(cli, tmp_path):
    path = tmp_path / "k.fatbin"
    path.write_bytes(packed(small()) + packed(OUTER, kind=512, number=100))
    outcomes = {name: cli(name, path) for name in ("check", "dis")}
    outcomes["diff"] = cli("diff", path, path, "--fail-slower", 5)
    assert all("unknown kind 512" in done.stderr for done in outcomes.values())
    assert [done.returncode for done in outcomes.values()] == [3, 0, 3]
    assert subptx.check(path, arch="sm_90").passed
    assert "unknown kind 512" in subptx.optimize(path, jobs=1).skipped[0]
    (skipped,) = explain_fields(subptx.explain(FATBINS / "plain.fatbin"))["skipped"]
    assert "its code for sm_80 is left out" in skipped


@needs_nvcc
def test_the_gate_compares_every_architecture(cli, tmp_path):
    builds = [tmp_path / "good.fatbin", tmp_path / "bad.fatbin"]
    for bug, path in enumerate(builds):
        nvcc(
            "-fatbin", *TWO_ARCHITECTURES, f"-DBUG={bug}", DATA / "faults/narrow_before_hopper.cu", "-o", path
        )
    done = cli("diff", *builds, "--fail-slower", 5, "-j1")
    assert done.returncode == 1 and "Over 5% slower: triple (sm_80)" in done.stdout
    assert "triple (sm_90): no change" in done.stdout
    hopper, ampere = sorted(subptx.diff(*builds, dynamic_shared=200_000).kernels, key=lambda k: not k.ratio)
    assert (hopper.ratio, ampere.ratio, ampere.notes[0].code) == (1, None, "unsupported")


def test_an_architecture_on_one_side_only_does_not_pass_the_gate(cli, tmp_path):
    both = FATBINS / "plain.fatbin"
    subptx.load(subptx.load(both).cubin.to_bytes()).save(tmp_path / "hopper.cubin")
    done = cli("diff", both, tmp_path / "hopper.cubin", "--fail-slower", 5)
    assert done.returncode == 3 and "only A has sm_80 code for outer_product" in done.stderr
    assert not subptx.diff(both, tmp_path / "hopper.cubin", arch="sm_90").notes


def test_an_edit_that_link_time_optimisation_would_undo_gets_a_warning():
    def beside_lto_ir(cubin):
        entries = packed(cubin)[16:] + packed(b"IR" * 4, kind=8)[16:]
        return fatbin.MAGIC + struct.pack("<HHQ", 1, 16, len(entries)) + entries

    with pytest.warns(UserWarning, match="the repair may be lost: .*-dlto"):
        assert subptx.check(beside_lto_ir(RACY), fix=True, jobs=1).passed
    (kernel,) = subptx.optimize(beside_lto_ir(small()), jobs=1).kernels
    assert kernel.changed and "-dlto" in kernel.warnings[0]
