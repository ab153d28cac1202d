"""On any supported GPU: code that subptx schedules must give the bits that the compiler's does."""

import re

import numpy as np
import pytest

import subptx
from subptx.api.assembler import assemble
from tests.support.paths import TESTS
from tests.support.portable import CONTROL, built
from tools.corpus import OTHERS

pytestmark = pytest.mark.gpu("sm_90", *(arch.rstrip("a") for arch in OTHERS))


def flow_launch(name):
    numbers = np.random.default_rng(0).integers(0, 1 << 30, 256, dtype=np.int32)
    return subptx.Launch(name, grid=1, block=64, arguments=[numbers, np.zeros(64, np.int32)])


def rescheduled(module):
    return subptx.Module(assemble(CONTROL.sub("", module.to_text()), "stripped.sass").cubin)


def outputs_of(launch, *modules, array="arg1"):
    runs = subptx.run(launch, *modules, seconds=0, outputs=True).kernels
    return [run.outputs[array].tobytes() for run in runs]


def test_rescheduled_and_optimised_kernels_give_the_same_bits(gpu_arch):
    module = subptx.load(TESTS / "kernels" / "flow.cu", arch=gpu_arch)
    builds = [module, rescheduled(module), subptx.optimize(module, unverified=True, jobs=1).module]
    for name in ("flow_switch", "flow_call", "flow_slow_paths"):
        assert len(set(outputs_of(flow_launch(name), *builds))) == 1, name


def test_the_gpu_runs_the_edit_and_not_the_old_code(gpu_arch):
    module = subptx.load(TESTS / "data" / "architectures" / "sum.ptx", arch=gpu_arch)
    edited = subptx.Module(assemble(re.sub(r"(FFMA R\d+, )", r"\1-", module.to_text()), "negated.sass").cubin)
    arguments = [np.ones(64, np.float32), np.zeros(32, np.float32), 2]
    sums = outputs_of(subptx.Launch("sum", grid=1, block=32, arguments=arguments), module, edited)
    assert sums == [np.full(32, total, np.float32).tobytes() for total in (2, -2)]


def test_a_kernel_from_the_builder(gpu_arch):
    data = np.arange(1, 33, dtype=np.float32)
    launch = subptx.Launch("negate", grid=1, block=32, arguments=[data])
    assert outputs_of(launch, built(gpu_arch), array="arg0") == [(-data).tobytes()]
