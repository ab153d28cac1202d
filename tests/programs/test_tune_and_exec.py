"""`tune` on a program, `exec` and `optimize --tuned`. On the mock GPU a kernel's time is its length."""

import json
import shutil

import pytest

import subptx


@pytest.fixture(scope="module")
def tuned(on_mock, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    steps = (f"{name}:times=20" for name in ("divide", "repeat", "variables", "random_sum"))
    done = on_mock("tune", "--json", "--html", folder / "page.html", "-o", folder / "capture", "--", *steps)
    assert done.returncode == 0, done.stderr
    return folder / "capture", done


@pytest.fixture
def run(on_mock, tuned):
    """The length of each kernel that ran under `exec`, and its report."""

    def execute(*steps, **settings):
        done = on_mock("exec", "--json", tuned[0], "--", *steps, MOCK_LOG="1", **settings)
        return [int(line.split()[2]) for line in done.stderr.splitlines() if line.startswith("ran ")], done

    return execute


def test_the_report_gives_the_gain_the_evidence_and_the_change_in_the_source(tuned):
    done, divide = tuned[1], tuned[1].kernels["divide"]
    assert divide["speedup"] > 1.2 and divide["evidence"] == "tested"
    assert "make parameter 3 (= 8) a template argument" in divide["versions"][0]["advice"]
    assert sum(divide["versions"][0]["shares"]) == pytest.approx(1)
    assert "disjoint pointers" in done.kernels["repeat"]["versions"][0]["changes"]
    assert 1 / done.fields["speedup"] == pytest.approx(
        sum(x["share"] / x["speedup"] for x in done.kernels.values())
    )
    assert "a template argument" in (tuned[0].parent / "page.html").read_text()


def test_a_kernel_that_is_not_repeatable_gets_only_proved_builds(tuned):
    kernel = tuned[1].kernels["random_sum"]
    assert kernel["evidence"] == "proved" and "other bits on each run" in kernel["reason"]


@pytest.mark.parametrize(("options", "image"), [(["--proved-only"], "kernels.fatbin"), ([], "kernels.cubin")])
def test_with_proved_only_or_without_ptx_nothing_is_rewritten(options, image, on_mock, tmp_path):
    on_mock("capture", "-o", tmp_path, "--", "divide", image=image)
    kernel = on_mock("tune", "--json", tmp_path, *options).kernels["divide"]
    assert (kernel["speedup"], kernel["evidence"]) == (1, "proved")


def test_launches_past_the_limit_on_distinct_ones_count_too(on_mock, tmp_path):
    kernel = on_mock("tune", "--json", "-o", tmp_path, "--", "repeat:count:times=3000").kernels["repeat"]
    (last,) = (each for each in subptx.Capture.open(tmp_path).kernels[0].usage if each.widest)
    assert (last.launches, last.configuration.word(16), last.widest.word(16)) == (3000 - 1024, 0, 4095)
    assert kernel["versions"][0]["guard"] and kernel["versions"][0]["coverage"] == pytest.approx(1)


def test_winners_run_in_every_kind_of_launch_and_process(run):
    (*tuned, original), done = run(
        "divide:times=2", "divide:ex", "divide:graph", "child=divide", "divide:n=9:block=64"
    )
    assert len(tuned) == 5 and set(tuned) == {min(tuned)} and tuned[0] < original
    assert done.kernels["divide"] | {"name": ""} == {
        "name": "",
        "substituted": 4,
        "missed": 1,
        "nodes_substituted": 1,
        "nodes_missed": 0,
    }
    assert "result 20\n" in done.stderr


def test_overlapping_pointers_run_the_original(run):
    (apart, overlapping, again), _ = run("repeat", "repeat:same", "repeat")
    assert apart == again < overlapping


def test_a_kernel_with_constants_is_substituted_outside_graphs(run):
    (direct, in_a_graph), _ = run("variables", "variables:graph")
    assert direct < in_a_graph


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"image": "changed.fatbin"}, "not the code that was captured"),
        ({"MOCK_GPU": "Other GPU"}, "this GPU is the Other GPU"),
        ({"MOCK_VERSION": "13010"}, "were measured with the driver"),
        ({"MOCK_PROFILER": "1"}, "another CUPTI client"),
        ({"CUDA_INJECTION64_PATH": "libprofiler.so"}, "another CUPTI client"),
        ({"MOCK_DEAF": "1", "XDG_CACHE_HOME": "/dev/null"}, "do not let a launch be changed"),
    ],
)
def test_where_anything_has_changed_the_program_runs_as_it_is(settings, message, run):
    (first, second), done = run("divide", "divide:n=9:block=64", "exit=5", **settings)
    assert first == second and done.returncode == 5 and message in " ".join(done.fields["notes"])


def test_the_summary_leaves_standard_output_to_the_program(on_mock, tuned):
    done = on_mock("exec", tuned[0], "--", "divide", "divide:n=9:block=64:times=2")
    assert done.stdout == "result 14\n" and "divide: 1 launch substituted, 2 missed the guard" in done.stderr


@pytest.mark.parametrize("damage", ["geometry", "guard", "cubin", "winners.json"])
def test_damaged_winners_are_refused_before_the_program_starts(damage, on_mock, tuned, tmp_path):
    folder = shutil.copytree(tuned[0], tmp_path / "capture")
    fields = json.loads((path := folder / "winners.json").read_text())
    winner = fields["kernels"][0]["winners"][0]
    winner["geometry"][2] *= damage != "geometry"
    winner["guard"]["bits"] |= {"-4": [1, 1]} if damage == "guard" else {}
    path.write_text(json.dumps(fields))
    if damage == "cubin":
        (folder / "code" / winner["cubin"]).write_bytes(b"other")
    if damage == "winners.json":
        path.unlink()
    done = on_mock("exec", folder, "--", "divide")
    assert (done.returncode, done.stdout) == (2, "") and str(folder) in done.stderr


def test_only_winners_without_a_guard_are_written_into_a_binary(on_mock, mock_gpu_folder, tmp_path):
    folder, output, original = (
        tmp_path / "capture",
        tmp_path / "shipped.fatbin",
        mock_gpu_folder / "kernels.fatbin",
    )
    on_mock("tune", "-o", folder, "--", "divide:times=9", "hinted:times=9")
    done = on_mock("optimize", "--json", original, "--tuned", folder, "-o", output)
    assert done.kernels["hinted"]["changed"] and "needs `subptx exec`" in done.kernels["divide"]["reason"]
    before, after = (subptx.load(each).cubin for each in (original, output))
    assert [name for name in before.names if before.code(name) != after.code(name)] == ["hinted"]
    done = on_mock(
        "optimize", mock_gpu_folder / "changed.fatbin", "--tuned", folder, "-o", tmp_path / "other"
    )
    assert done.returncode == 3 and not (tmp_path / "other").exists()


@pytest.mark.parametrize(
    "arguments", [["--", "divide"], ["-o", "out", "--budget", "0", "--", "divide"], ["missing"]]
)
def test_wrong_forms_of_tune_start_nothing(arguments, on_mock):
    done = on_mock("tune", *arguments)
    assert (done.returncode, done.stdout) == (2, "")
