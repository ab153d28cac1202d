"""Python wheels as input and output."""

import io
import json
import pickle
import subprocess
import sys
import warnings
import zipfile

import pytest

import subptx
from subptx.container import wheel
from subptx.errors import Error, Unsupported
from tests.support.binaries import FLOW, library, packed, small
from tests.support.paths import TESTS
from tests.support.wheels import NAME, RECORD, record_is_true, wheel_of

RACY = (TESTS / "cubins" / "sts_address_racy.cubin").read_bytes()
HOST_ONLY = library(b"").replace(b".nv_fatbin", b".something")


def saved(folder, files, name=NAME):
    folder.mkdir(exist_ok=True)
    (folder / name).write_bytes(wheel_of(files))
    return folder / name


def test_check_names_the_file_in_the_wheel(cli, tmp_path):
    files = {"demo/a.so": library(packed(small(), RACY)), "demo/b.so": HOST_ONLY, "demo/k.bin": small()}
    path = saved(tmp_path, files)
    done = cli("check", path, "--json")
    verdicts = [(each["file"], bool(each["findings"])) for each in json.loads(done.stdout)["kernels"]]
    assert done.returncode == 1
    assert verdicts == [
        (f"{path}/demo/a.so[0:sm_90a]", False),
        (f"{path}/demo/a.so[1:sm_90a]", True),
        (f"{path}/demo/k.bin", False),
    ]


def test_an_optimised_wheel_has_a_true_record_and_installs(cli, tmp_path):
    files = {"demo/a,b.so": library(packed(small())), "demo/data.txt": b"kept"}
    path, written = saved(tmp_path, files), tmp_path / NAME.replace(".whl", ".opt.whl")
    assert cli("optimize", path).returncode == 0
    assert record_is_true(written) and subptx.check(written, against=path).passed
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(written) as new:
        old_look, new_look = (
            [(x.filename, x.date_time, x.external_attr, x.compress_type) for x in each.infolist()]
            for each in (old, new)
        )
        assert old_look == new_look
        assert [name for name in old.namelist() if old.read(name) != new.read(name)] == [
            "demo/a,b.so",
            RECORD,
        ]
        library_bytes = new.read("demo/a,b.so")
    pip = ["pip", "install", "--no-index", "--no-deps", "--no-compile", "--platform=linux_x86_64"]
    subprocess.run([sys.executable, "-m", *pip, "--target", tmp_path / "site", written], check=True)
    assert (tmp_path / "site/demo/a,b.so").read_bytes() == library_bytes
    assert subptx.diff(path, written).kernels[0].ratio < 1


def test_an_unedited_wheel_comes_back_byte_for_byte(monkeypatch):
    monkeypatch.setattr(wheel, "_LARGEST_IN_MEMORY", 100)
    data = wheel_of({"demo/a.so": library(packed(FLOW))})
    module = pickle.loads(pickle.dumps(subptx.load(data)))
    assert module.to_bytes() == data and module.kernels == subptx.load(FLOW).kernels


def test_a_directory_is_searched_for_wheels_that_hold_code(tmp_path):
    saved(tmp_path, {"demo/a.so": library(packed(RACY))})
    saved(tmp_path, {"demo/b.so": HOST_ONLY}, "pure-1.0-py3-none-any.whl")
    result = subptx.check(tmp_path, jobs=1)
    assert (result.exit_status, result.errors, len(result.kernels)) == (1, (), 1)


def test_a_file_that_cannot_be_read_is_never_a_pass(tmp_path):
    only_ptx = library(packed(b".version", kind=1))
    result = subptx.check(saved(tmp_path, {"demo/a.cubin": small(), "demo/ptx.so": only_ptx}))
    assert result.exit_status == 3 and "demo/ptx.so: the fatbin at byte" in str(result.errors[0])
    with pytest.raises(Unsupported, match="only PTX"):
        subptx.check(saved(tmp_path, {"demo/ptx.so": only_ptx}))


@pytest.mark.parametrize(
    "name", ["libcublasLt-1a2b3c4d.so.12", "libnvjpeg.36e11081.so.13", "libcudnn_ops.so.9"]
)
def test_nvidias_libraries_are_named_and_left_unread(name):
    data = wheel_of({"demo/libcublas_shim.so": library(packed(small())), f"demo.libs/{name}": RACY})
    with pytest.warns(UserWarning, match=f"NVIDIA's own libraries are not read: demo.libs/{name}$"):
        assert subptx.load(data).kernels == ("small",)


def zipped(*files):
    output = io.BytesIO()
    with (
        zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED) as archive,
        warnings.catch_warnings(action="ignore"),
    ):
        for name, data in files:
            archive.writestr(name, data)
    return output.getvalue()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: wheel_of({}), "holds no compiled GPU code"),
        (lambda: wheel_of({"demo/a.cubin": FLOW})[:-40], "truncated or damaged"),
        (lambda: wheel_of({"demo/a.cubin": FLOW[:999]}), "demo/a.cubin: "),
        (lambda: wheel_of({"demo/a.so": library(packed(FLOW))[:-9]}), "demo/a.so: "),
        (lambda: zipped(("a.cubin", FLOW)), "not a wheel"),
        (lambda: zipped((RECORD, ""), ("a.cubin", FLOW), ("a.cubin", RACY)), "two files of the same name"),
        (lambda: zipped((RECORD, ""), ("a", bytes(2 << 20))), "over the limit"),
    ],
)
def test_bad_wheels_are_refused(tmp_path, monkeypatch, make, message):
    monkeypatch.setattr(wheel, "_FREE_BYTES", 1 << 20)
    (tmp_path / NAME).write_bytes(make())
    with pytest.raises(Error, match=f"{NAME}.*{message}"):
        subptx.check(tmp_path / NAME)


def test_damage_anywhere_is_an_error_and_nothing_else():
    data = wheel_of({"demo/a.cubin": small()})
    for at in range(4, len(data), 7):
        try:
            assert subptx.load(data[:at] + bytes([data[at] ^ 0x55]) + data[at + 1 :]).kernels == ("small",)
        except Error:
            continue


def test_a_signed_wheel_is_checked_but_not_edited():
    bundle = subptx.load(wheel_of({"demo/a.cubin": small(), f"{RECORD}.jws": b"{}"})).bundle
    assert subptx.check(subptx.Module(bundle)).passed
    with pytest.raises(Error, match="signature"):
        bundle.replace(0, bundle.cubin(0))
