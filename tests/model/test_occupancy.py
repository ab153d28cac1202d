"""Occupancy, against the driver's recorded answers and the toolkit's calculator."""

import json
import random
import shutil
import subprocess
from pathlib import Path

import pytest

from benchmarks.model.occupancy import ask_driver, predict
from subptx import toolkit
from subptx.ir import Kernel
from subptx.model.occupancy import occupancy_of
from subptx.runtime import driver
from subptx.target import target_for
from tools.corpus import ROOT

CAPABILITIES = (30, 32, 35, 37, 50, 52, 53, 60, 61, 62, 70, 75, 80, 86, 87, 89, 90, 100, 110, 120, 121)
CALCULATOR = """
#include <cstdio>
#include "cuda_occupancy.h"
int main() {
  cudaOccDeviceProp d;
  cudaOccFuncAttributes f;
  cudaOccDeviceState state;
  cudaOccResult result;
  int threads;
  while (scanf("%d %d %d %d %d %zu %zu %zu %d %zu %d %d", &d.computeMajor, &d.computeMinor,
               &d.maxThreadsPerMultiprocessor, &d.regsPerBlock, &d.regsPerMultiprocessor,
               &d.sharedMemPerMultiprocessor, &d.sharedMemPerBlock, &d.reservedSharedMemPerBlock,
               &f.numRegs, &f.sharedSizeBytes, &f.numBlockBarriers, &threads) > 0) {
    d.warpSize = 32, d.numSms = 1, d.sharedMemPerBlockOptin = d.sharedMemPerBlock;
    d.maxThreadsPerBlock = f.maxThreadsPerBlock = 1024;
    int failed = cudaOccMaxActiveBlocksPerMultiprocessor(&result, &d, &f, &state, threads, 0);
    printf("%d\\n", failed ? -1 : result.activeBlocksPerMultiprocessor);
  }
}
"""


def test_it_agrees_with_the_drivers_recorded_answers():
    rows = json.loads((ROOT / "benchmarks/results/occupancy.json").read_text())["rows"]
    assert sum(row[0] for row in rows) > 600
    assert [row for row in rows if predict(*row[1:4]) != row[4]] == []


@pytest.mark.gpu
def test_it_agrees_with_the_driver():
    with driver.using(0):
        rows = list(ask_driver(ROOT / "tests/cubins/forms.13.5.cubin"))
    assert rows and all(predict(*resources) == list(blocks) for *resources, blocks in rows)


def test_the_next_step_is_the_fewest_registers_that_gain_a_block():
    occupancy = occupancy_of(Kernel("k", "sm_90a", (), 70), 256)
    assert occupancy == (3, 24, 64, ("registers",), 6, 32)
    occupancy = occupancy_of(Kernel("k", "sm_90a", (), 70), 256, 100_000)
    assert (occupancy.blocks, occupancy.limiters, occupancy.registers_to_drop) == (
        2,
        ("shared memory",),
        None,
    )


def test_every_generation_agrees_with_the_toolkits_calculator(tmp_path):
    nvcc = toolkit.locate("nvcc")
    folder = nvcc and Path(nvcc).parent.parent / "include"
    if not (shutil.which("g++") and folder and (folder / "cuda_occupancy.h").exists()):
        pytest.skip("needs g++ and cuda_occupancy.h")
    program = tmp_path / "calculator"
    subprocess.run(
        ["g++", "-I", folder, "-xc++", "-", "-o", program], input=CALCULATOR, text=True, check=True
    )
    rng, lines, ours = random.Random(0), [], []
    for capability in CAPABILITIES * 150:
        sm = target_for(f"sm_{capability}").machine
        registers, threads = (
            rng.randint(8, min(sm.files["R"], rng.choice((40, 255)))),
            rng.randint(1, rng.choice((64, 1024))),
        )
        shared, barriers = (
            rng.randint(0, rng.choice((0, 4096, sm.block_shared_bytes))),
            rng.choice((0, 1, 1, 5)),
        )
        device = 32 * sm.max_warps, sm.block_registers, 32 * sm.lane_registers * sm.sub_cores, sm.shared_bytes
        numbers = *divmod(capability, 10), *device, sm.block_shared_bytes, sm.shared_overhead
        lines.append(" ".join(map(str, (*numbers, registers, shared, barriers, threads))))
        kernel = Kernel("k", f"sm_{capability}", (), registers, shared_bytes=shared, barriers=barriers)
        ours.append(str(occupancy_of(kernel, threads).blocks))
    theirs = subprocess.run([program], input="\n".join(lines), text=True, capture_output=True).stdout.split()
    assert [case for case in zip(lines, ours, theirs, strict=True) if case[1] != case[2]] == []
