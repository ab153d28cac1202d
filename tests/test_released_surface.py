"""Whatever was released keeps working. Things may be added; nothing here may go, move or change its meaning.

The files in data/released were written by the released code, and are never regenerated with later code.
"""

import json
import shutil
import zlib

import subptx
from subptx.api.problems import saved_problem
from subptx.blas import kernels
from subptx.programs.winners import load_winners
from subptx.runtime.launch import arrays_of
from subptx.triton import winners
from subptx.tuner.record import Record
from tests.support import surface
from tests.support.paths import DATA, RELEASED

PROMISED = json.loads((RELEASED / "surface.json").read_text())
CUBIN = DATA / "proof" / "k_callee" / "old.cubin"


def missing(part, present):
    return sorted(set(PROMISED[part]) - set(present))


def test_names_signatures_fields_and_codes():
    assert missing("python", surface.python_surface()) == []


def test_no_released_function_needs_a_new_argument():
    released = (
        line for line in surface.required_parameters() if line.partition("(")[0] in PROMISED["python"]
    )
    assert sorted(set(released) - set(PROMISED["required"])) == []


def test_commands_and_their_options():
    assert missing("commands", surface.command_surface()) == []


def test_json_fields(tmp_path):
    assert missing("json", surface.json_surface(tmp_path)) == []


def test_json_fields_of_the_commands_that_need_a_gpu(compiled, mock_driver, tmp_path):
    assert missing("gpu_json", surface.gpu_json_surface(tmp_path)) == []


def test_a_listing():
    assert subptx.load(RELEASED / "listing.1.sass").to_bytes() == CUBIN.read_bytes()


def test_a_launch_file_and_its_random_contents():
    launch = subptx.Launch.from_file(RELEASED / "launch.1.toml")
    assert (launch.grid, launch.block, launch.cluster, launch.shared_bytes) == (
        (4, 2, 1),
        (128, 1, 1),
        (2, 1, 1),
        1024,
    )
    assert (len(launch.arguments), list(launch.constants)) == (7, ["taps"])
    assert {array.name: zlib.crc32(array.to_numpy().tobytes()) for array in arrays_of(launch)} == {
        "random": 135931607,
        "filled": 1858763547,
        "normal": 2899049906,
        "tiles": 2814518920,
    }


def test_a_profile():
    kernel = subptx.explain(CUBIN, profile=RELEASED / "profile.1.json").kernels[0]
    assert kernel.calibrated_on == json.loads((RELEASED / "profile.1.json").read_text())["device"]


def test_a_tuning_record(tmp_path):
    path = shutil.copy(RELEASED / "format1.record", tmp_path / "record")
    record = Record(path, json.loads(path.read_text().splitlines()[0])["subject"])
    assert subptx.load(record.entries["ptxas a"].cubin).kernels == ("add",)
    assert record.trials["Scripted GPU, ", "ptxas a"].speedup == 1.25


def test_a_triton_winner(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    shutil.copy(RELEASED / "format1.winner", winners.place("key", ".winner"))
    assert subptx.load(winners.find("key")).kernels == ("add",)


def test_a_cached_sgemm_kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    kernels.cubin_of(None)
    (path,) = tmp_path.rglob("*.bin")
    shutil.copy(RELEASED / "sgemm_sum.1.bin", path)
    monkeypatch.setattr(kernels, "generate", None)
    assert subptx.load(kernels.cubin_of(None)).kernels == ("sgemm_sum",)


def test_a_capture_and_its_winners():
    capture = subptx.Capture.open(RELEASED / "capture.1")
    (kernel,) = capture.kernels
    problem = saved_problem(capture, kernel, kernel.saved[0], capture.cubin(kernel))
    assert all(sum(map(len, each.contents())) == each.size for each in problem.allocations)
    assert (kernel.name, problem.block, len(problem.allocations)) == ("repeat", (128, 1, 1), 4)
    ((winner, *_),) = load_winners(capture).kernels.values()
    assert winner.guard and "repeat" in subptx.load(capture.code(winner.cubin)).kernels


def test_a_baseline():
    racy = DATA / "hazards" / "wgmma_reload_racy.cubin"
    assert not subptx.check(racy).passed
    assert subptx.check(racy, baseline=RELEASED / "baseline.1.json").passed
