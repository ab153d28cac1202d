"""The Triton hook. Most of it needs no GPU, and CI runs it with the newest Triton too."""

import os
import subprocess
import sys
import warnings
from collections import defaultdict
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

import subptx
from subptx import toolkit
from subptx.triton import mode, postprocess, winners
from tests.support.paths import DATA

triton = pytest.importorskip("triton")

from subptx.triton import hooks, inductor  # noqa: E402
from subptx.triton.subjects import subject_of  # noqa: E402
from subptx.tuner.record import Record  # noqa: E402
from subptx.tuner.variants import compile_variant, variants_of  # noqa: E402
from tests.support import triton_kernels as kernels  # noqa: E402
from tests.support.editing import with_nops  # noqa: E402

POINTER = triton.runtime.jit.MockTensor(triton.language.float32)
RACY = (DATA / "hazards" / "triton_doubled_matmul_racy.cubin").read_bytes()


@pytest.fixture(autouse=True)
def fresh(tmp_path, monkeypatch):
    """Empty caches, and no warning given yet. An unexpected one fails the test."""
    for name in ("TRITON_CACHE_DIR", "XDG_CACHE_HOME", "TORCHINDUCTOR_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setattr(mode, "_given", set())
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "subptx")
        yield
    subptx.triton.disable()


def outcome(kernel):
    return getattr(kernel.metadata, "subptx", {}).get("outcome")


def test_a_kernel_is_optimised_cached_and_never_leaks(monkeypatch):
    plain = kernels.compile_product()
    subptx.triton.enable()
    faster = kernels.compile_product()
    assert outcome(faster) == "optimized" and faster.kernel == faster.asm["cubin"] != plain.kernel
    assert subptx.check(faster.kernel, against=plain.kernel).passed
    monkeypatch.setattr(postprocess, "postprocess", None)
    assert kernels.compile_product().kernel == faster.kernel
    subptx.triton.disable()
    assert kernels.compile_product().kernel == plain.kernel


def test_a_process_without_subptx_has_the_same_cache_keys_as_a_disabled_one():
    subptx.triton.enable()
    enabled = kernels.compile_scale()
    subptx.triton.disable()
    script = "from tests.support.triton_kernels import compile_scale; print(compile_scale().hash)"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    key = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).strip()
    assert kernels.compile_scale().hash == key != enabled.hash


def test_a_kernel_that_waits_for_memory_is_checked_but_not_searched(monkeypatch):
    monkeypatch.setattr("subptx.opt.start.prepare", None)
    subptx.triton.enable()
    assert outcome(kernels.compile_scale()) == "unchanged"


@pytest.fixture
def launched(monkeypatch):
    """For each launch on a stand-in for the GPU, whether the kernel went through subptx."""
    launched = []
    utilities = SimpleNamespace(
        get_device_properties=lambda device: {"max_shared_mem": 1 << 16},
        load_binary=lambda *_: (None, object(), 32, 0, 1024),
    )
    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: kernels.HOPPER,
        launcher_cls=lambda source, metadata: lambda *_: launched.append(hasattr(metadata, "subptx")),
        utils=utilities,
    )
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setattr(kernels.scale, "device_caches", defaultdict(kernels.scale.create_binder))
    return launched


def test_launches_follow_the_mode_and_leave_anothers_hook_alone(launched, monkeypatch):
    stages = []
    hook = lambda *arguments: stages.extend(arguments[1:2]) or ("", "")  # noqa: E731
    monkeypatch.setattr(triton.knobs.runtime, "add_stages_inspection_hook", hook)
    for switch in (subptx.triton.disable, subptx.triton.enable, subptx.triton.enable, subptx.triton.disable):
        switch()
        kernels.scale[(1,)](POINTER, 128)
    assert launched == [False, True, True, False] and len(stages) == 2


def test_only_the_configuration_that_an_autotuner_picks_is_optimised(launched):
    configurations = [triton.Config({}, num_warps=warps) for warps in (1, 2)]
    autotune = triton.autotune(configurations, ["N"], do_bench=lambda launch, quantiles: [launch() or 1.0])
    subptx.triton.enable()
    autotune(kernels.scale)[(1,)](POINTER, 128)
    assert launched == [False, False, True]


def test_a_failure_leaves_the_original_and_one_warning(monkeypatch):
    plain = kernels.compile_scale()
    monkeypatch.setattr(postprocess, "optimize", lambda *_, **__: 1 / 0)
    subptx.triton.enable()
    with pytest.warns(RuntimeWarning, match="scale runs as Triton built it.*ZeroDivisionError") as caught:
        built = [kernels.compile_scale(), kernels.compile_scale(), kernels.compile_scale(num_warps=2)]
    assert len(caught) == 1 and built[0].kernel == plain.kernel and outcome(built[0]) == "failed"


def test_a_hazard_is_warned_of_from_the_cache_too(monkeypatch):
    plain = kernels.compile_doubled()
    if subptx.check(plain.kernel).passed:
        pytest.skip("this Triton builds the kernel safely")
    subptx.triton.enable()
    for _ in range(2):
        monkeypatch.setattr(mode, "_given", set())
        with pytest.warns(RuntimeWarning, match=r"hazard \(wgmma-operand, at .*triton_kernels.py:\d+"):
            assert kernels.compile_doubled().kernel == plain.kernel
    subptx.triton.enable(repair=True)
    with pytest.warns(RuntimeWarning, match="It was repaired"):
        assert subptx.check(kernels.compile_doubled().kernel).passed


def test_a_hazard_that_cannot_be_repaired_is_left_and_said(monkeypatch):
    monkeypatch.setattr(postprocess, "check", lambda *_, **__: SimpleNamespace(module=None))
    result = postprocess.postprocess(RACY, "triton_doubled_matmul", repair=True)
    assert (result.cubin, result.outcome) == (RACY, "hazard") and "could not be repaired" in result.warning


def test_a_winner_is_used_only_when_enabled_and_only_while_it_is_kept():
    plain = kernels.compile_scale()
    key = winners.key_of(plain.asm["ptx"], plain.metadata._asdict())
    subptx.triton.enable()
    kernels.compile_scale()
    path = winners.save(key, b"winner")
    assert (kernels.compile_scale().kernel, outcome(kernels.compile_scale())) == (b"winner", "tuned")
    assert outcome(kernels.compile_scale(num_warps=2)) == "unchanged"
    subptx.triton.disable()
    assert kernels.compile_scale().kernel == plain.kernel
    subptx.triton.enable()
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.warns(RuntimeWarning, match="damaged"):
        assert kernels.compile_scale().kernel == plain.kernel
    path.unlink()
    assert kernels.compile_scale().kernel == plain.kernel


def test_a_winner_is_kept_for_each_driver_and_never_given_to_one_that_is_too_old(monkeypatch, sample):
    old, new = sample("flow.12.8").to_bytes(), sample("flow.13.5").to_bytes()

    def under(cuda, function, *arguments):
        monkeypatch.setattr(toolkit, "driver_cuda", lambda: cuda)
        return function("key", *arguments)

    under(None, winners.save, new)  # as an earlier release named it
    with pytest.warns(RuntimeWarning, match="not used: .*needs driver 580"):
        assert under(12, winners.find) is None
    under(13, winners.save, new)
    under(12, winners.save, old)
    assert [under(cuda, winners.find) for cuda in (12, 13, 14)] == [old, new, new]


def test_a_ptxas_that_is_too_new_for_the_driver_is_not_tried(monkeypatch):
    subject = subject_of(kernels.compile_scale())
    monkeypatch.setattr("subptx.tuner.variants.installed_ptxas", lambda _: {"12.8": Path(), "13.0": Path()})
    monkeypatch.setattr(toolkit, "driver_cuda", lambda: 12)
    with pytest.warns(UserWarning, match="ptxas 13.0 is left out"):
        assert {variant.release for variant in variants_of(subject)} == {"12.8"}


def test_a_winner_that_the_driver_refuses_gives_way(launched, monkeypatch):
    def load_binary(name, cubin, *_):
        if cubin == b"winner":
            raise RuntimeError("device kernel image is invalid")
        return None, object(), 32, 0, 1024

    monkeypatch.setattr(triton.runtime.driver.active.utils, "load_binary", load_binary)
    subptx.triton.enable()
    own = kernels.scale[(1,)](POINTER, 128)
    winners.save(own.metadata.subptx["key"], b"winner")
    with pytest.warns(RuntimeWarning, match="a tuned kernel is not used: scale .*image is invalid"):
        used = kernels.scale[(1,)](POINTER, 128)
    assert (used.kernel, outcome(used), launched) == (own.kernel, "unchanged", [True, True])


def test_no_winner_is_used_or_made_while_ptxas_is_told_not_to_optimise(monkeypatch):
    monkeypatch.setenv("DISABLE_PTXAS_OPT", "1")
    subptx.triton.enable()
    with warnings.catch_warnings(action="ignore"):
        winners.save(kernels.compile_scale().metadata.subptx["key"], b"winner")
        kernel = kernels.compile_scale()
    assert kernel.kernel != b"winner"
    with pytest.raises(subptx.Error, match="unset DISABLE_PTXAS_OPT"):
        subject_of(kernel)


def test_tuning_gives_ptxas_the_options_that_triton_does(monkeypatch):
    """The second time round, Triton is one that passes --regAllocOptLevel, as releases from 3.7 on do."""
    commands, run = [], subprocess.run
    monkeypatch.setattr(subprocess, "run", lambda words, **how: commands.append(words) or run(words, **how))
    kernel = kernels.compile_scale(enable_fp_fusion=False)
    (command,) = (words for words in commands if "-lineinfo" in words)
    theirs = {word for word in command if word.startswith("-") and not word.startswith(("-v", "-o", "--gpu"))}
    assert set(subject_of(kernel).ptx.compiler.options) == theirs
    monkeypatch.setattr(hooks.CUDABackend, "make_cubin", lambda: ["--regAllocOptLevel=2"])
    assert "--regAllocOptLevel=2" in subject_of(kernel).ptx.compiler.options


@pytest.mark.parametrize(
    ("owner", "name"), [(hooks.Autotuner, "_bench"), (triton.runtime.jit, "compute_cache_key")]
)
def test_a_triton_that_lacks_a_name_is_not_supported_and_is_left_alone(monkeypatch, owner, name):
    monkeypatch.setattr(hooks, "install", hooks.install.__wrapped__)
    monkeypatch.delattr(owner, name)
    before = hooks.CUDABackend.hash
    with pytest.raises(subptx.Error, match=f"Triton is not supported: .*{name}") as caught:
        subptx.triton.enable()
    assert (caught.value.exit_status, hooks.CUDABackend.hash, mode.current) == (3, before, None)


def test_a_candidate_that_hangs_ends_the_search_and_is_left_out_of_the_next(monkeypatch, tmp_path):
    torch = pytest.importorskip("torch")
    from subptx.triton import bench, tuning

    compiled, running = kernels.compile_scale(), []
    stream = SimpleNamespace(query=lambda: running[-1] == compiled.kernel)
    gpu = {"is_available": lambda: True, "get_device_name": str, "current_stream": lambda: stream}
    for name, stand_in in (
        gpu | {"synchronize": lambda: not running or pytest.fail("it would hang")}
    ).items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(
        type(compiled), "__getitem__", lambda own, _: lambda x: running.append(own.kernel) or x.add_(1)
    )
    monkeypatch.setattr(bench.TritonBench, "_timer", lambda *_: lambda: 1e-3)
    monkeypatch.setattr(bench, "TIMEOUT", 0.01)
    monkeypatch.setattr(tuning, "_launch_plainly", lambda *given: (compiled, {"X": given[3][0]}))
    monkeypatch.setattr("subptx.tuner.candidates.variants_of", lambda subject: variants_of(subject)[:1])
    other = subptx.load(compiled.kernel).cubin
    other = other.replace(with_nops(other.kernel("scale"), 1))
    monkeypatch.setattr("subptx.tuner.building.compile_variant", lambda *_: other)
    with pytest.raises(subptx.Error, match=r"the candidate \(ptxas [\d.]+\) hung"):
        subptx.triton.tune(kernels.scale, (1,), torch.zeros(8), record=tmp_path / "record", jobs=1)
    (entry,) = Record(tmp_path / "record", subject_of(compiled).digest()).entries.values()
    assert entry.rejected == "fails to run: it hung"


def test_an_export_that_may_rebuild_kernels_from_ptx_gets_a_warning():
    pytest.importorskip("torch")
    subptx.triton.enable(repair=True)
    from torch._inductor import codecache, config

    arguments = ("key", {"mangled_name": "k"}, b"cubin", "cubin", "ptx", "ptx")
    codecache.CudaKernelParamCache.set(*arguments)
    with (
        config.patch({"aot_inductor.emit_multi_arch_kernel": True}),
        pytest.warns(RuntimeWarning, match="emit_multi_arch_kernel, .*without subptx's repairs"),
    ):
        codecache.CudaKernelParamCache.set(*arguments)


def test_a_winners_key_ignores_where_the_source_is():
    ptx = kernels.compile_scale().asm["ptx"]
    moved = ptx.replace("triton_kernels.py", "other.py").replace(".loc\t1 ", ".loc\t1 1")
    assert moved != ptx and winners.key_of(moved, {}) == winners.key_of(ptx, {})
    assert winners.key_of(ptx.replace("setp.lt", "setp.le"), {}) != winners.key_of(ptx, {})
    assert winners.key_of(ptx, {"enable_fp_fusion": True}) != winners.key_of(ptx, {})


@pytest.mark.parametrize("fusion", [True, False])
def test_the_plainest_variant_is_tritons_own_build(fusion):
    subject = subject_of(kernels.compile_scale(enable_fp_fusion=fusion))
    assert ("--fmad=false" in subject.ptx.compiler.options) != fusion
    assert compile_variant(subject, variants_of(subject)[0]).code("scale") == subject.cubin.code("scale")


def test_inductors_graph_cache_has_other_keys_when_enabled():
    pytest.importorskip("torch")
    subptx.triton.enable()
    import torch.fx
    from torch._inductor.codecache import compiled_fx_graph_hash

    graph = torch.fx.symbolic_trace(lambda x: x + 1)
    keys = []
    for switch in (subptx.triton.disable, subptx.triton.enable, subptx.triton.disable):
        switch()
        keys.append(compiled_fx_graph_hash(graph, [torch.ones(1)], {}, [])[0])
    assert keys[0] == keys[2] != keys[1]


def test_inductors_workers_follow_the_mode_and_hand_their_warnings_back():
    pytest.importorskip("torch")
    from torch._inductor import async_compile
    from torch._inductor.compile_worker.subproc_pool import SubprocPool

    def compiled():
        return pool.submit(async_compile._worker_compile_triton, kernels.Autotuner, {}, {}).result()[0].note

    pool = SubprocPool(1)
    try:
        assert compiled() is None
        subptx.triton.enable()
        with pytest.warns(RuntimeWarning, match="every kernel for sm_80 runs as Triton built it"):
            assert compiled()["outcome"] == "failed"
        subptx.triton.disable()
        assert compiled() is None
    finally:
        pool.shutdown()


def test_an_inductor_that_is_not_understood_turns_subptx_off(monkeypatch):
    monkeypatch.setattr(inductor, "understood", True)
    subptx.triton.enable()
    with pytest.warns(RuntimeWarning, match="PyTorch is not supported"):
        inductor._join(ModuleType("torch._inductor.codecache"))
    subptx.triton.enable()
    assert outcome(kernels.compile_scale()) is None


def test_tuning_needs_a_kernel():
    pytest.importorskip("torch")
    with pytest.raises(subptx.Error, match=r"@triton\.jit"):
        subptx.triton.tune(print, (1,))


@pytest.mark.gpu
def test_tuning_restores_the_arguments_and_later_launches_get_the_winner(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr("subptx.tuner.candidates.variants_of", lambda subject: variants_of(subject)[:8])
    monkeypatch.setattr("subptx.opt.optimizer.Optimizer.alternatives", lambda _: [])
    whole = torch.randn(2 << 20, device="cuda")
    x, before = whole[1 << 20 :], whole.clone()
    configurations = [triton.Config({"FACTOR": 2}, num_warps=warps) for warps in (1, 4)]
    kernel = triton.autotune(configurations, ["N"], restore_value=["X"])(kernels.scale)

    def grid(meta):
        return (meta["N"] // 128,)

    result = subptx.triton.tune(kernel, grid, x, N=len(x), jobs=1)
    assert torch.equal(whole, before) and result.complete and result.seconds > 0
    assert outcome(kernel[grid](x, N=len(x))) is None
    subptx.triton.enable()
    used = kernel[grid](x, N=len(x))
    assert (outcome(used), used.kernel) == ("tuned", result.module.to_bytes())
    assert torch.equal(x, 4 * before[1 << 20 :])


@pytest.mark.gpu
def test_a_repaired_kernel_gives_the_right_answer():
    torch = pytest.importorskip("torch")
    a, b = (torch.randint(-4, 5, (1024, 1024), device="cuda").half() for _ in range(2))
    c = torch.zeros(1024, 1024, device="cuda")
    subptx.triton.enable(repair=True)
    with warnings.catch_warnings(action="ignore"):
        kernels.product[(8, 8)](a, b, c, 1024, 1024, 128, True, num_warps=8, num_stages=3)
    assert torch.equal(c.cpu(), 2 * a.float().cpu() @ b.float().cpu())


class HostTensor:
    """As much of a PyTorch tensor, and of its storage, as the search for races uses."""

    dtype = triton.language.float32

    def __init__(self, size):
        self.array = np.ones(size, np.float32)

    def data_ptr(self):
        return self.array.ctypes.data

    def nbytes(self):
        return self.array.nbytes

    def cpu(self):
        return self

    untyped_storage = cpu


def test_races_emulates_the_first_launch_alone(launched):
    subptx.triton.enable(races=True)
    with pytest.warns(
        RuntimeWarning, match=r"scale has a fault \(out-of-bounds.*byte 400 of X, which has 400"
    ):
        kernels.scale[(1,)](HostTensor(100), 127)
    kernels.scale[(2,)](HostTensor(50), 127)
    kernels.scale[(1,)](HostTensor(128), 128)
    with pytest.warns(RuntimeWarning, match="not checked for races: X is not a PyTorch tensor"):
        kernels.scale[(1,)](POINTER, 128, 3)
    assert launched == [True] * 4


@pytest.mark.gpu
def test_races_passes_a_product_with_tensor_descriptors_and_sees_an_overrun():
    torch = pytest.importorskip("torch")
    from triton.tools.tensor_descriptor import TensorDescriptor

    subptx.triton.enable(races=True)
    a, b = torch.randn(2, 128, 256, device="cuda").half()
    c = torch.empty(128, 128, device="cuda")
    kernels.tiles[(2,)](
        TensorDescriptor.from_tensor(a, [64, 64]), TensorDescriptor.from_tensor(b, [128, 64]), c, 256
    )
    torch.testing.assert_close(c, a.float() @ b.float().T, atol=1e-2, rtol=1e-2)
    with pytest.warns(RuntimeWarning, match="out-of-bounds"):
        kernels.scale[(1,)](torch.ones(100, device="cuda"), 101, 5)
