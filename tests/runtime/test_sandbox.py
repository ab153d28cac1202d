"""The child process, comparison and screening, against a driver that runs on the host."""

import json
import os

import numpy as np
import pytest

from subptx.errors import Error
from subptx.ir.kernels import Parameter
from subptx.runtime.builds import Build
from subptx.runtime.comparison import compare, noise, speedup
from subptx.runtime.differences import Difference, difference
from subptx.runtime.driver import Fault, Hang
from subptx.runtime.launch import Launch
from subptx.runtime.sandbox import Sandbox
from subptx.runtime.screening import Case, screen

LAUNCH = Launch(grid=1, block=32, arguments=[{"name": "x", "value": np.array([[10, 20, 30]], np.int32)}])


def build(text):
    return Build(text, text.encode() + b"\0", "k", (Parameter(0, 8),))


def measure(*texts, launch=LAUNCH):
    with Sandbox() as sandbox:
        (result,) = sandbox.stream(compare, launch, [build(text) for text in texts], 0.1, 0.0, True)
    return result


def test_a_sandbox_keeps_its_child_between_jobs_and_replaces_a_dead_one():
    with Sandbox() as sandbox:
        assert list(sandbox.stream(range, 3)) == [0, 1, 2]
        (first,) = sandbox.stream(map, os.readlink, ["/proc/self"])
        assert list(sandbox.stream(map, os.readlink, ["/proc/self"])) == [first]
        with pytest.raises(Fault, match="died"):
            list(sandbox.stream(os._exit, 7))
        assert list(sandbox.stream(map, print, ["not a reply"])) == [None]


def test_builds_start_from_the_same_arrays_and_are_compared_with_the_first(mock_driver):
    result = measure("add 2", "add 2", "add 4")
    assert [kernel.outputs["x"].tolist() for kernel in result.kernels] == [[[12, 20, 30]]] * 2 + [
        [[14, 20, 30]]
    ]
    assert [kernel.differences for kernel in result.kernels] == [(), (), (Difference("x", 1, (0, 0)),)]
    assert [kernel.speedup for kernel in result.kernels] == [1, 1, 0.5]
    assert result.kernels[0].seconds == pytest.approx(2e-3)
    assert (result.gpu, result.noise, result.written) == ("Mock GPU", 0, ("x",))
    assert result.repeatable and not result.identical


def test_a_kernel_that_differs_from_itself_is_not_called_identical(mock_driver):
    result = measure("random")
    assert not result.repeatable and not result.identical


@pytest.mark.parametrize(
    ("text", "kind", "message"),
    [
        ("fault", Fault, "fault: k: the kernel faulted.*ILLEGAL_ADDRESS"),
        ("hang", Hang, "hang: k: the kernel hung.* 0.1 s"),
        ("invalid", Error, "invalid: k: cannot be loaded on the Mock GPU"),
    ],
)
def test_a_failure_names_its_build(mock_driver, text, kind, message):
    with pytest.raises(kind, match=message):
        measure("add 1", text)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"shared_bytes": 232448}, "room for 231,424"),
        ({"block": 1024}, "at most 512 threads"),
        ({"constants": {"missing": np.int32(1)}}, "constant missing: .*no such variable"),
        ({"constants": {"taps": np.zeros(1000)}}, "8,000 bytes, and the variable holds 4,096"),
    ],
)
def test_what_the_device_cannot_take_is_refused_before_it_runs(mock_driver, settings, message):
    with pytest.raises(Error, match=message):
        measure("crash", launch=Launch(**{"grid": 1, "block": 32, "arguments": [np.zeros(1)]} | settings))


def test_a_tensor_map_and_a_cluster_reach_the_driver(mock_driver):
    tiles = {"name": "x", "type": "int32", "shape": [4, 8], "fill": 5, "box": [2, 4]}
    launch = Launch(grid=2, block=32, cluster=2, arguments=[tiles])
    with Sandbox() as sandbox:
        builds = [build("add 1")._replace(parameters=(Parameter(0, 128),))]
        (result,) = sandbox.stream(compare, launch, builds, 1.0, 0.0, True)
    assert result.kernels[0].outputs["x"][0, :2].tolist() == [6, 5]


def test_screening_goes_on_after_faults_and_hangs(mock_driver):
    texts = ["add 1", "fault", "add 2", "hang", "crash", "invalid", *["add 1"] * 40]
    cases = [Case(LAUNCH, build("add 1"), [build(text) for text in texts])]
    cases += [Case(LAUNCH, build(text), [build(text)]) for text in ("random", "idle")]
    verdicts = list(screen(cases, timeout=0.05, workers=2))
    assert [verdict.label for verdict in verdicts] == [*texts, "random", "idle"]
    assert [verdict.outcome for verdict in verdicts] == [
        *["identical", "fault", "different", "hang", "fault", "refused"],
        *["identical"] * 40,
        *["untested"] * 2,
    ]


def test_arrays_are_compared_by_their_bits():
    old = np.array([np.nan, 0.0, 1.0, 2.0], np.float32)
    (x,) = Launch(grid=1, block=1, arguments=[{"name": "x", "value": old}]).arguments
    assert difference(x, old.copy(), old) is None
    assert difference(x, np.array([np.nan, -0.0, 1.0, 3.0], np.float32), old) == ("x", 2, (1,), 1 << 22)


@pytest.mark.parametrize("element", ["float16", "float32", "float64"])
def test_ulps_count_the_numbers_between_two_outputs(element):
    tiny, most = np.finfo(element).smallest_subnormal, np.finfo(element).max

    def ulps(new, old):
        (x,) = Launch(grid=1, block=1, arguments=[np.array(old, element)]).arguments
        return difference(x, np.array(new, element), np.array(old, element)).ulps

    assert ulps([1 + 3 * np.finfo(element).eps, -0.0], [1, 0]) == 3
    assert ulps([tiny], [-tiny]) == 2
    assert ulps([np.inf, -np.nan], [most, np.nan]) == 1
    assert ulps([np.nan], [1]) is None


def test_drift_and_outliers_leave_a_speedup_alone_and_scatter_shows_as_noise():
    baseline = np.linspace(1, 2, 101)
    times = baseline / 1.1
    times[7] = 50
    assert speedup(times, baseline) == pytest.approx(1.1)
    assert noise(baseline, baseline) == 0
    assert 0.001 < noise(baseline * np.linspace(0.98, 1.02, 101), baseline) < 0.01


@pytest.fixture
def saxpy_files(compiled, tmp_path):
    launch, cubin = tmp_path / "launch.toml", tmp_path / "[red]a.cubin"
    compiled("launches").save(cubin)
    launch.write_text("""format = 1
        kernel = "saxpy"
        grid = 1
        block = 8
        arguments = [
          { name = "y", type = "float32", shape = 8 }, { name = "x", type = "float32", shape = 8 },
          { type = "float32", value = 2 }, { type = "int32", value = 8 },
        ]""")
    return launch, cubin, cubin


def test_the_command_reports_as_text_and_as_json(cli, mock_driver, saxpy_files):
    text = cli("run", *saxpy_files, "--seconds", 0, COLUMNS="200")
    assert text.returncode == 0
    assert all(part in text.stdout for part in ("Mock GPU", "[red]a.cubin", "1.000x", "bit-identical"))
    report = json.loads(cli("run", *saxpy_files, "--seconds", 0, "--json").stdout)
    assert (report["format"], report["identical"], report["written"]) == (1, True, ["y"])
    assert [kernel["name"] for kernel in report["kernels"]] == ["saxpy"] * 2


def test_the_command_says_when_there_is_no_gpu(cli, saxpy_files):
    done = cli("run", *saxpy_files, CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 2 and "running a kernel needs" in done.stderr
