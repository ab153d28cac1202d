"""The tuner: real compilers and checks, with a scripted GPU."""

import itertools
import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from rich.console import Console

import subptx
from subptx import toolkit
from subptx.errors import Error, Unsupported
from subptx.frontends import Compiler
from subptx.ir import Instruction
from subptx.module import Cubin
from subptx.report.tune import tune_report, write_tune_page
from subptx.tuner import building, variants
from subptx.tuner.building import Built, build_variant, objection
from subptx.tuner.candidates import CandidatePool
from subptx.tuner.record import Record
from subptx.tuner.results import Rejection
from subptx.tuner.search import Search, SearchSetup
from subptx.tuner.subject import Ptx, Subject
from subptx.tuner.trials import DIFFERENT, Trial, run_plan
from subptx.tuner.variants import Variant, compile_variant, installed_ptxas, variants_of
from tests.support.paths import RELEASED, TESTS
from tools.corpus import ROOT

DATA = TESTS / "data" / "tuning"
PTX, LAUNCH = DATA / "add.ptx", DATA / "add.toml"
SCHEDULE = "original, schedule 1"

pytestmark = pytest.mark.skipif(not toolkit.locate("ptxas"), reason="needs the compile extra")


def subject_of(path, name="add"):
    return Subject(subptx.load(path).cubin, name, 256, 0, Ptx(path.read_text(), Compiler("sm_90a")))


def variant(**changes):
    return Variant(toolkit.find("ptxas"), "0", False, None, None)._replace(**changes)


def edited(kernel, change):
    """With a change to its first FADD."""
    body = list(kernel.body)
    at = next(i for i, x in enumerate(body) if isinstance(x, Instruction) and x.operation.opcode == "FADD")
    body[at] = change(body[at])
    return replace(kernel, body=tuple(body))


def delayed(kernel, stall):
    return edited(kernel, lambda x: x._replace(control=x.control._replace(stall=stall, yields=True)))


def negated(kernel):
    def change(instruction):
        *rest, last = instruction.operation.operands
        operands = (*rest, last._replace(negate=True))
        return instruction._replace(operation=instruction.operation._replace(operands=operands))

    return edited(kernel, change)


def offer_schedules(monkeypatch, schedules):
    """Stand in for the optimiser's search."""

    def offering(cubin, name, _):
        return SimpleNamespace(alternatives=partial(schedules, cubin.kernel(name)))

    monkeypatch.setattr(building.Optimizer, "of", offering)


@pytest.fixture(scope="module")
def subject():
    return subject_of(PTX)


@pytest.fixture(autouse=True)
def small_search(monkeypatch):
    """Three variants, each with code of its own, and one other schedule for each parent."""
    stalls = {"ptxas a": 12, "ptxas b": 13, "ptxas c": 14}

    def compiled(subject, variant):
        return subject.cubin.replace(delayed(subject.cubin.kernel("add"), stalls[variant.label]))

    def rescheduled(kernel):
        first, *rest = kernel.body
        yield replace(kernel, body=(first._replace(control=first.control._replace(stall=11)), *rest))

    listed = [variant(release=letter) for letter in "abc"]
    monkeypatch.setattr("subptx.tuner.candidates.variants_of", lambda subject: listed if subject.ptx else [])
    monkeypatch.setattr(building, "compile_variant", compiled)
    offer_schedules(monkeypatch, rescheduled)
    monkeypatch.setattr(building, "build_optimised", unchanged)


def unchanged(subject, parent):
    return [
        Built(building.optimised_label(parent), parent.label).reject(
            Rejection.UNCHANGED, "unchanged: no gain"
        )
    ]


class Gpu:
    """A bench. By label, a build has a speed-up or one for each batch, or "differs" or "faults"."""

    def __init__(self, script, repeatable=True, writes=True):
        self.script, self.repeatable, self.writes = script, repeatable, writes
        self.loaded, self.counter = [], itertools.count()

    def __call__(self, plan):
        return run_plan(self, "Scripted GPU", plan)

    def load(self, build):
        self.loaded.append(build.label)
        return build.label

    def unload(self, label):
        pass

    def run(self, label):
        if self.script.get(label) == "faults":
            raise Error(f"{label}: the kernel faulted")
        self.output = (self.script.get(label) == "differs") if self.repeatable else next(self.counter)

    def written(self):
        return ["y"] * self.writes

    def keep_reference(self):
        self.reference = self.output

    def matches_reference(self):
        return self.output == self.reference

    def time(self, labels, seconds):
        speeds = [self.script.get(label, 1.0) for label in labels]
        return 1e-3 / np.array([[each.pop(0) if isinstance(each, list) else each for each in speeds]] * 5)


def search(subject, gpu, record=None, workers=1, budget=60, progress=None, **setup):
    pool = CandidatePool(subject, Record(record, subject.digest()), workers)
    return Search(pool, SearchSetup(gpu, **{"launch": ""} | setup), progress).run(time.monotonic() + budget)


def fates(result):
    return {candidate.label: candidate.rejected for candidate in result.candidates}


def test_the_fastest_candidate_wins_and_its_gain_is_divided(subject):
    result = search(subject, Gpu({"ptxas a": 0.8, "ptxas b": 1.1, "ptxas b, schedule 1": 1.21}))
    assert (result.winner, result.proved, result.complete) == ("ptxas b, schedule 1", False, True)
    assert (result.speedup, result.compiler_speedup) == pytest.approx((1.21, 1.1))
    assert [each.label for each in result.candidates[:2]] == ["ptxas b, schedule 1", "ptxas b"]
    assert result.module.kernels == ("add",) and result.module.cubin.code("add") != subject.cubin.code("add")


def test_a_proved_candidate_wins_a_tie(subject):
    result = search(subject, Gpu({"ptxas a": 1.101, SCHEDULE: 1.1}))
    assert (result.winner, result.proved, result.compiler_speedup) == (SCHEDULE, True, 1)
    assert subptx.check(result.module, against=PTX).passed


@pytest.mark.parametrize("speeds", [1.001, [1.2, 1.2, 1.0]], ids=["within the noise", "not confirmed"])
def test_the_original_wins_unless_a_fresh_measurement_beats_the_noise(subject, speeds):
    result = search(subject, Gpu({"ptxas a": speeds}))
    assert (result.winner, result.speedup) == ("original", 1)
    assert result.module.to_bytes() == subject.cubin.to_bytes()


def test_candidates_that_differ_or_fault_are_dropped_and_the_search_goes_on(subject):
    result = search(subject, Gpu({"ptxas a": "differs", "ptxas b": "faults", "ptxas c": 1.05}))
    assert result.winner == "ptxas c"
    assert fates(result)["ptxas a"] == DIFFERENT
    assert fates(result)["ptxas b"].startswith("fails to run")


def test_an_original_that_faults_is_an_error(subject):
    with pytest.raises(Error, match="faulted"):
        search(subject, Gpu({str(PTX): "faults"}))


@pytest.mark.parametrize("settings", [{"repeatable": False}, {"writes": False}])
def test_outputs_that_say_nothing_leave_only_proved_changes(subject, settings, tmp_path):
    script = {"ptxas a": 2.0, SCHEDULE: 1.1}
    assert search(subject, Gpu(script), tmp_path / "record").winner == "ptxas a"
    gpu = Gpu(script, **settings)
    result = search(subject, gpu, tmp_path / "record")
    assert (result.winner, result.proved) == (SCHEDULE, True)
    assert "proved changes alone" in result.notes[0]
    assert not any(label.startswith("ptxas") for label in gpu.loaded)


def test_a_schedule_that_fails_the_proof_never_runs(subject, monkeypatch):
    offer_schedules(monkeypatch, lambda kernel: [negated(kernel)])
    gpu = Gpu({SCHEDULE: 2.0})
    assert fates(search(subject, gpu))[SCHEDULE].startswith("fails the check")
    assert SCHEDULE not in gpu.loaded


def test_a_variant_with_a_hazard_is_rejected():
    safe, racy = (TESTS / "cubins" / f"sts_address_{kind}.cubin" for kind in ("safe", "racy"))
    cubin = subptx.load(safe).cubin
    outcome, reason = objection(
        Subject(cubin, cubin.names[0], 256, 0, None), Built("x", cubin=racy.read_bytes()), None
    )
    assert outcome == "finding" and reason.startswith("fails the check: scoreboard-war")


def test_a_kernel_that_cannot_be_checked_is_not_supported(subject):
    image, code = subject.cubin.to_bytes(), subject.cubin.code("add")
    unknown = Cubin.from_bytes(image.replace(code, b"\xff" * 16 + code[16:]))
    with pytest.raises(Unsupported, match="cannot be checked"):
        search(replace(subject, cubin=unknown, ptx=None), Gpu({}))


def test_a_winner_that_does_not_fit_its_file_gives_way(subject):
    def module_with(cubin):
        return subptx.Module(cubin) if cubin is subject.cubin else None

    result = search(subject, Gpu({"ptxas a": 1.5}), module_with=module_with)
    assert result.winner == "original" and fates(result)["ptxas a"] == "does not fit the file"


def test_any_executor_builds_the_candidates(subject):
    class Counting(ThreadPoolExecutor):
        submitted = 0

        def submit(self, *arguments):
            self.submitted += 1
            return super().submit(*arguments)

    with Counting(2) as executor:
        result = search(subject, Gpu({"ptxas c": 1.1}), workers=executor)
        assert executor.submitted == len(result.candidates) and executor.submit(int).result() == 0
    assert result.winner == "ptxas c"


def test_a_spent_budget_still_gives_a_result(subject):
    result = search(subject, Gpu({"ptxas a": 1.5}), budget=0)
    assert (result.winner, result.complete, result.candidates) == ("original", False, ())


def test_an_interrupted_search_resumes(subject, tmp_path, monkeypatch):
    def interrupt(doing):
        if doing.startswith("Optimising"):
            raise KeyboardInterrupt

    record, script = tmp_path / "record", {"ptxas a": "differs", "ptxas b": 1.1}
    with pytest.raises(KeyboardInterrupt):
        search(subject, Gpu(script), record, progress=interrupt)
    record.write_text(record.read_text() + '{"label": "cut sh')
    monkeypatch.setattr(building, "compile_variant", None)
    same, other = Gpu(script), Gpu(script)
    result = search(subject, same, record)
    assert (result.winner, result.complete) == ("ptxas b", True) and "ptxas a" not in same.loaded
    assert search(subject, other, record, launch="another").winner == "ptxas b" and "ptxas a" in other.loaded


def test_a_record_is_not_trusted_with_the_winner(subject, tmp_path):
    forged = subject.cubin.replace(negated(subject.cubin.kernel("add"))).to_bytes()
    Record(tmp_path / "record", subject.digest()).add_entry(Built(SCHEDULE, "original", forged))
    result = search(subject, Gpu({SCHEDULE: 2.0}), tmp_path / "record")
    assert result.winner == "original" and fates(result)[SCHEDULE].startswith("fails the check")


def test_each_candidate_has_a_code_also_when_it_comes_from_the_record(subject, tmp_path):
    for _ in range(2):
        result = search(subject, Gpu({"ptxas a": "differs", "ptxas b": "faults"}), tmp_path / "record")
        outcomes = {each.label: each.outcome for each in result.candidates}
        assert (outcomes["ptxas a"], outcomes["ptxas b"]) == ("different-bits", "fails-to-run")
        assert (outcomes["original, optimised"], outcomes[SCHEDULE]) == ("unchanged", "timed")


def test_a_record_of_format_1_opens_also_after_an_editor(tmp_path):
    text = (RELEASED / "format1.record").read_text()
    (tmp_path / "record").write_text("\ufeff" + text.replace("\n", "\r\n\r\n"))
    record = Record(tmp_path / "record", json.loads(text.splitlines()[0])["subject"])
    assert subptx.load(record.entries["ptxas a"].cubin).kernels == ("add",)
    assert record.trials["Scripted GPU, ", "ptxas a"] == Trial("ptxas a", 1.25)


def test_the_record_of_another_kernel_is_started_again(tmp_path):
    path = shutil.copy(RELEASED / "format1.record", tmp_path / "record")
    with pytest.warns(UserWarning, match="starts again"):
        assert not Record(path, "another").entries


HEADING = '{"kind": "subptx tuning record", "format": 1, "subject": "s"}\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("my notes\n", "not a tuning record"),
        (HEADING.replace("1", "2"), "format 2"),
        (HEADING + "[]\n", ":2: damaged"),
        (HEADING + '{"label": "a", "parent": "", "rejected": "", "cubin": "AAAA"}\n', ":2: damaged"),
        (HEADING + '{"label": "a", "conditions": "", "rejected": "", "speedup": NaN}\n', ":2: damaged"),
    ],
)
def test_a_bad_record_is_refused_and_kept(tmp_path, text, message):
    (tmp_path / "record").write_text(text)
    with pytest.raises(Error, match=message):
        Record(tmp_path / "record", "s")
    assert (tmp_path / "record").read_text() == text


def test_the_cutlass_name_changes_the_code_and_leaves_no_trace(tmp_path):
    from subptx.frontends.compilers import cuda_to_ptx

    path = tmp_path / "sgemm.ptx"
    path.write_text(cuda_to_ptx(ROOT / "examples" / "sgemm.cu", Compiler("sm_90a"))[0])
    sgemm = subject_of(path, "sgemm")
    cubin = compile_variant(sgemm, variant(cutlass=True))
    assert cubin.names == ("sgemm",) and b"cutlass" not in cubin.to_bytes()
    assert cubin.code("sgemm") != sgemm.cubin.code("sgemm")
    assert compile_variant(sgemm, variant(limit=80)).resources("sgemm").registers <= 80
    assert {each.limit for each in variants_of(sgemm)} >= {None, 80, 128}


def test_a_variant_must_leave_the_other_kernels_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(building, "compile_variant", compile_variant)
    text, path = PTX.read_text(), tmp_path / "two.ptx"
    path.write_text(text + text[text.index(".visible") :].replace(".entry add", ".entry add_too"))
    two = subject_of(path)
    (renamed,) = build_variant(two, variant(cutlass=True, limit=64))
    assert sorted(subptx.load(renamed.cubin).kernels) == ["add", "add_too"]
    unoptimised = replace(two, ptx=Ptx(path.read_text(), Compiler("sm_90a", ("-O0",))))
    assert "other kernels" in build_variant(unoptimised, variant())[0].rejected
    broken = replace(two, ptx=Ptx("nonsense", Compiler("sm_90a")))
    assert build_variant(broken, variant())[0].rejected.startswith("does not compile")


def test_each_installed_ptxas_counts_once_and_simple_variants_come_first(subject, tmp_path, monkeypatch):
    for folder, release in [("a", "99.1"), ("b", "99.1"), ("c", "99.10"), ("d", "")]:
        (tool := tmp_path / folder / "ptxas").parent.mkdir()
        tool.write_text(f"#!/bin/sh\necho release {release}\n")
        tool.chmod(0o755)
    monkeypatch.setenv("PATH", ":".join(str(tmp_path / folder) for folder in "abcd"), prepend=":")
    own = toolkit.release(toolkit.find("ptxas"))
    assert list(installed_ptxas(toolkit.find("ptxas")))[:3] == [own, "99.10", "99.1"]
    labels = [each.label for each in variants.variants_of(subject)]
    assert len(set(labels)) == len(labels) and "," not in labels[0] and labels[-1].count(",") == 3


def test_reports_keep_names_as_text(subject, tmp_path):
    result = replace(search(subject, Gpu({"ptxas a": 1.25})), name="<b>[red]")
    console = Console(width=120)
    with console.capture() as printed:
        console.print(tune_report(result))
    assert "<b>[red]" in printed.get() and "tested on these inputs, not proved" in printed.get()
    write_tune_page(tmp_path / "page.html", result)
    page = (tmp_path / "page.html").read_text()
    assert "&lt;b&gt;[red]" in page and "<b>" not in page and "1.250x" in page


def test_the_command_writes_its_output_record_and_page(cli, mock_driver, tmp_path):
    source = shutil.copy(PTX, tmp_path)
    done = cli("tune", LAUNCH, source, "--budget", 2, "--json", "--html", tmp_path / "page.html")
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert (report["format"], report["gpu"], report["kernels"][0]["name"]) == (1, "Mock GPU", "add")
    assert report["kernels"][0]["winner"] == "original"
    assert subptx.load(tmp_path / "add.tuned.cubin").to_bytes() == subptx.load(PTX).to_bytes()
    assert Path(report["record"]).exists() and "Mock GPU" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--budget", "0"], "budget"),
        (["-o", PTX], "would replace the input"),
        (["-o", "/missing/out.cubin"], "no such directory"),
    ],
)
def test_bad_options_are_refused_before_the_search(cli, options, message):
    done = cli("tune", LAUNCH, PTX, *options)
    assert done.returncode == 2 and message in done.stderr


@pytest.mark.gpu
def test_the_winner_of_a_real_search_gives_the_same_bits(cli, tmp_path):
    launch, source = (ROOT / "examples" / f"sgemm.{suffix}" for suffix in ("toml", "cu"))
    done = cli("tune", launch, source, "-o", tmp_path / "out.cubin", "--budget", 5, "--json")
    assert done.returncode == 0, done.stderr
    assert any(each["speedup"] for each in json.loads(done.stdout)["kernels"][0]["candidates"])
    assert subptx.run(launch, source, tmp_path / "out.cubin", seconds=0).identical
