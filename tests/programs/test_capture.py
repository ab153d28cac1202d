"""`capture`, and the injected library under it, on the mock GPU."""

import json
import stat
import subprocess

import pytest

import subptx
from subptx.captures.recorder import CLOSED, COLD

STEPS = (
    "divide:times=300",
    "divide:n=3:grid=256:times=300:ex",
    "variables:times=50",
    "chase:times=50",
    "repeat",
)


@pytest.fixture(scope="module")
def captured(on_mock, tmp_path_factory):
    folder = tmp_path_factory.mktemp("captured") / "capture"
    more = "random_sum:times=50", "textured:times=50", "exit=7"
    return folder, on_mock("capture", "--json", "-o", folder, "--", *STEPS, *more)


def test_shares_and_shapes_are_reported_and_the_exit_status_passes(captured):
    _, done = captured
    assert (done.returncode, done.fields["exit_status"], done.fields["gpu"]) == (7, 7, "Mock GPU")
    assert next(iter(done.kernels)) == "divide" and sum(
        x["share"] for x in done.kernels.values()
    ) == pytest.approx(1)
    assert {(each["grid"][0], each["launches"]) for each in done.kernels["divide"]["shapes"]} == {
        (64, 300),
        (256, 300),
    }


def test_hot_launches_are_saved_and_verified_and_the_others_say_why_not(captured):
    kernels = captured[1].kernels
    verdicts = {name: {launch["replayed"] for launch in each["saved"]} for name, each in kernels.items()}
    assert verdicts["divide"] == verdicts["variables"] == verdicts["chase"] == {"verified"}
    assert verdicts["random_sum"] == {"unrepeatable"}
    assert kernels["repeat"]["reason"] == COLD and "textures" in kernels["textured"]["reason"]


def test_stored_pointers_and_variables_are_followed(captured):
    saved = {each.name: each.saved for each in subptx.Capture.open(captured[0]).kernels}
    assert len(saved["chase"][0].regions) == len(saved["divide"][0].regions) + 1
    assert saved["variables"][0].variables.keys() == {"weights", "calls"}
    assert {each.configuration.grid[0] for each in saved["divide"]} == {64, 256}


def test_a_capture_serves_as_a_file_and_as_a_launch(captured, on_mock, mock_gpu_folder):
    folder, build = captured[0], mock_gpu_folder / "kernels.cubin"
    assert set(subptx.load(folder).kernels) == {"divide", "variables", "chase", "random_sum"}
    assert subptx.check(folder, kernels=["divide"], jobs=1).passed
    done = on_mock("run", "--json", folder, folder, build, "-k", "divide", "--seconds", 0)
    assert done.returncode == 0 and done.fields["written"] and done.fields["kernels"][1]["speedup"] == 1
    done = on_mock("run", "--json", folder, folder, build, "-k", "random_sum", "--seconds", 0)
    assert done.returncode == 1 and done.fields["kernels"][1]["differences"][0]["first"] == [0]
    assert "name one with -k" in on_mock("run", folder, build).stderr


def test_only_the_owner_may_read_it(captured):
    assert not any(
        stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (captured[0], *captured[0].rglob("*"))
    )


def test_the_programs_output_is_left_alone(on_mock, tmp_path):
    done = on_mock("capture", "-o", tmp_path, "--", "divide:times=2")
    assert (done.returncode, done.stdout) == (0, "result 11\n") and "1 verified" in done.stderr


def test_a_crash_keeps_what_was_saved(on_mock, tmp_path):
    done = on_mock("capture", "--json", "-o", tmp_path, "--", "divide", "crash")
    assert done.returncode == 128 + 6 and done.kernels["divide"]["saved"]


def test_children_and_graphs_are_seen(on_mock, tmp_path):
    kernels = on_mock(
        "capture", "--json", "-o", tmp_path, "--", "child=divide:times=3", "chase:graph:times=4"
    ).kernels
    assert {name: (x["launches"], x["saved"][0]["replayed"]) for name, x in kernels.items()} == {
        "divide": (3, "verified"),
        "chase": (4, "repeatable"),
    }


def test_a_closed_librarys_kernels_are_only_timed(on_mock, tmp_path):
    library, source = (
        tmp_path / "libcublas.so.13",
        "int load(int (*f)(void*, void*), void* a, void* b) { return f(a, b); }",
    )
    subprocess.run(
        ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=source, text=True, check=True
    )
    done = on_mock(
        "capture", "--json", "-o", tmp_path / "capture", "--", f"closed={library}", "divide:times=5"
    )
    assert (done.kernels["divide"]["launches"], done.kernels["divide"]["reason"]) == (5, CLOSED)
    assert [path.name for path in (tmp_path / "capture").rglob("*") if path.is_file()] == ["capture.json"]


def test_the_size_limit_holds(on_mock, tmp_path):
    done = on_mock("capture", "--json", "--limit", 1e-7, "-o", tmp_path, "--", "divide")
    assert "size limit" in done.kernels["divide"]["reason"] and not any((tmp_path / "memory").iterdir())


def test_under_a_profiler_it_says_so(on_mock, tmp_path):
    done = on_mock("capture", "-o", tmp_path, "--", "divide", MOCK_PROFILER="1")
    assert (done.returncode, done.stdout) == (2, "result 8\n") and "another CUPTI client" in done.stderr


def test_a_folder_of_other_files_is_left_alone(on_mock, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    done = on_mock("capture", "-o", tmp_path, "--", "divide")
    assert (done.returncode, done.stdout) == (2, "") and [path.name for path in tmp_path.iterdir()] == [
        "notes.txt"
    ]


def test_a_missing_program_is_an_error(tmp_path):
    with pytest.raises(subptx.Error, match="no such program"):
        subptx.capture(["./missing"], tmp_path / "capture")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda fields: fields.update(format=2), "format 2"),
        (lambda fields: fields.pop("kernels"), "damaged"),
        (
            lambda fields: fields["kernels"][0].update(cubin="../../secret"),
            "not the name of one of its files",
        ),
        (lambda fields: fields["kernels"][0]["saved"][0]["regions"][0][2].clear(), "does not match"),
    ],
)
def test_a_damaged_capture_is_refused(damage, message, captured, tmp_path):
    fields = json.loads((captured[0] / "capture.json").read_text())
    damage(fields)
    (tmp_path / "capture.json").write_text(json.dumps(fields))
    with pytest.raises(subptx.Error, match=message):
        subptx.Capture.open(tmp_path)
