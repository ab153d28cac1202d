"""`explain` and `diff` with a launch: what the emulator's counts tell that the code does not."""

import json
from functools import cache

import numpy as np
import pytest

import subptx
from subptx.captures.contents import CapturedKernel, Region, SavedLaunch, Usage
from subptx.captures.folder import MEMORY, Capture, make_folder, store_code
from subptx.ptx.guard import Configuration
from subptx.report.answer import leading
from tests.support.paths import DATA

pytestmark = pytest.mark.corpus  # they compile the emulator, which is too slow for the quick tests
SOURCE = DATA / "reports/accesses.cu"
MB = 1 << 20


@pytest.fixture(scope="module")
def built(compiled):
    return cache(lambda pad=0: subptx.load(SOURCE, options=[f"-DPAD={pad}", "-lineinfo"]))


def floats(count):
    return np.zeros(count, np.float32)


def launch(kernel, grid, *arguments, block=256):
    numbers = (np.int32(each) if isinstance(each, int) else each for each in arguments)
    return subptx.Launch(kernel, grid=grid, block=block, arguments=list(numbers))


def explained(module, *words, **more):
    return subptx.explain(module, launch=launch(*words, **more)).kernels[0]


def test_trips_and_the_grid_decide_the_time(built):
    short, long, wide = (
        explained(built(), "chain", x, floats(256 * x), n) for x, n in ((4, 2000), (4, 8000), (128, 8000))
    )
    assert (short.main.trips, long.main.trips) == (2000, 8000) and long.main.share > 0.95
    assert long.launch.seconds == pytest.approx(4 * short.launch.seconds, rel=0.15)
    assert wide.launch.seconds == pytest.approx(long.launch.seconds, rel=0.01)  # the SMs were idle
    assert long.bound == long.findings[0].code == "small-grid" and long.findings[0].gain > 10


def test_a_stride_that_is_a_parameter_decides_the_traffic(built):
    count = 4 * MB
    dense, sparse = (
        explained(built(), "gather", count // 256, floats(count * x), floats(count), x) for x in (1, 8)
    )
    assert dense.launch.l2_bytes == pytest.approx(8 * count, rel=0.01)
    assert sparse.launch.dram_bytes == pytest.approx(36 * count, rel=0.05) and sparse.bound == "dram"
    assert [each.code for each in leading(sparse)][:1] == ["uncoalesced"]
    assert all(each.code != "uncoalesced" for each in dense.findings)


def test_atomics_on_one_address_take_turns(built):
    one, many = (explained(built(), "tally", 50_000, np.zeros(50_000 * 32, np.int32), x) for x in (0, 32))
    assert one.bound == one.findings[0].code == "atomics" and one.launch.seconds > 3 * many.launch.seconds


def test_diff_takes_its_ratio_from_the_launch(built):
    few, many = (
        subptx.diff(
            built(1), built(0), launch=launch("columns", 2000, floats(1024), floats(256 * 2000), n)
        ).kernels
        for n in (0, 300)
    )
    assert [each.name for each in many] == ["columns"] and many[0].causes[0].code == "narrow-access"
    assert few[0].ratio < 1.1 and many[0].ratio == many[0].b.seconds / many[0].a.seconds > 4


def test_a_launch_that_faults_or_is_contradicted_is_refused(built):
    with pytest.raises(subptx.Error, match=r"gather: thread .* accesses 4 bytes at byte"):
        explained(built(), "gather", 4, floats(16), floats(1024), 1)
    with pytest.raises(subptx.Error, match="leave those options out"):
        subptx.explain(built(), launch=launch("chain", 1, floats(256), 1), block_size=128)


def test_a_captures_kernels_are_ranked_by_what_could_be_saved(built, cli, tmp_path):
    make_folder(folder := tmp_path / "app")
    (folder / MEMORY / (digest := "0" * 32)).write_bytes(bytes(4 * MB))
    start, code = 0x7F00 << 32, store_code(folder, built().to_bytes(), ".cubin")

    def kernel(name, share, *parameters):
        packed = b"".join(x.to_bytes(8 if x == start else 4, "little") for x in parameters)
        configuration = Configuration((4000, 1, 1), (256, 1, 1), parameters=packed)
        saved = SavedLaunch(configuration, (Region(start, 4 * MB, (digest,)),), {}, seconds=1e-4)
        return CapturedKernel(name, (Usage(configuration, 1, share),), share, cubin=code, saved=(saved,))

    kernels = kernel("chain", 0.55, start, 500), kernel("columns", 0.45, start, start, 200)
    Capture(folder, ("app",), "NVIDIA H200", 0, kernels).save()
    first, second = json.loads(cli("explain", folder, "--json").stdout)["kernels"]
    assert (first["name"], first["findings"][0]["code"], first["launch"]["gpu"]) == (
        "columns",
        "bank-conflicts",
        "H200",
    )
    assert first["share"] > first["saving"] > second["saving"] and first["launch"]["measured_seconds"] == 1e-4
    assert "Could save" in cli("explain", folder).stdout.splitlines()[0]


def test_a_long_loop_inside_one_that_runs_once_is_the_main_loop(built):
    kernel = explained(built(), "nested", 2000, floats(256), 1, 20_000)
    assert (kernel.main.depth, kernel.main.trips) == (2, 20_000) and kernel.main.share > 0.99
    assert kernel.findings[0].code == "divergent-constants" and "32 addresses" in kernel.findings[0].message


def test_blocks_without_work_and_queues_of_work(built):
    def items(grid, count, is_queue):
        return explained(built(), "items", grid, floats(32), np.zeros(1, np.int32), count, is_queue, block=32)

    exact, oversized, queue = items(100, 100, 0), items(4000, 100, 0), items(100, 20, 1)
    assert oversized.launch.seconds == pytest.approx(exact.launch.seconds, rel=0.02)
    assert queue.launch is None and "common queue" in queue.not_emulated and queue.main
