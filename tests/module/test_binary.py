"""Fatbins, objects, archives, libraries and programs; and work that is shared among processes."""

import json
import os
import pickle
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import subptx
from subptx import toolkit
from subptx.container import fatbin
from subptx.errors import Error, Unsupported
from subptx.frontends import Compiler
from subptx.module.fitting import fit
from subptx.tuner.candidates import CandidatePool
from subptx.tuner.record import Record
from subptx.tuner.subject import Ptx, Subject
from subptx.workers import spread
from tests.support.binaries import FATBINS, FLOW, OUTER, needs_nvcc, packed, small
from tests.support.editing import with_nops
from tests.support.paths import TESTS


@pytest.mark.parametrize("name", ["plain", "zstd", "lz4"])
def test_each_compression_holds_the_same_cubins(name):
    module = subptx.load(FATBINS / f"{name}.fatbin")
    assert (module.arch, module.kernels) == ("sm_80,sm_90a", ("outer_product",))
    assert module.to_bytes() == (FATBINS / f"{name}.fatbin").read_bytes()
    assert module.cubin.arch == "sm_90a"
    assert module.cubin.code("outer_product") == subptx.load(FATBINS / "plain.fatbin").cubin.code(
        "outer_product"
    )
    assert subptx.load(module, arch="sm_80").cubin.arch == "sm_80"
    assert pickle.loads(pickle.dumps(module)).to_bytes() == module.to_bytes()


@pytest.mark.parametrize("name", ["plain", "zstd", "lz4"])
def test_a_replaced_cubin_moves_nothing_else(name):
    old = subptx.load(FATBINS / f"{name}.fatbin").bundle
    number, cubin, _ = old.one()
    kernel = cubin.kernel("outer_product")
    longer = cubin.replace(with_nops(kernel, 1, share=0.3 if name == "plain" else 0.004))
    assert longer.to_bytes() != cubin.to_bytes()
    data = old.replace(number, longer).to_bytes()
    new = subptx.load(data).bundle
    assert len(data) == len(old.to_bytes())
    assert new.cubin(number).code("outer_product") == longer.code("outer_product")
    assert new.cubin(1 - number).to_bytes() == old.cubin(1 - number).to_bytes()


def test_as_many_kernels_as_fit_are_kept():
    bundle = subptx.load(packed(FLOW, spare=300)).bundle
    cubin = bundle.cubin(0)
    written, kept = fit(bundle, 0, cubin, [with_nops(cubin.kernel(name), 2) for name in cubin.names])
    assert 0 < len(kept) < len(cubin.names)
    new = subptx.load(written.to_bytes()).cubin
    assert [name for name in cubin.names if new.code(name) != cubin.code(name)] == kept


def test_a_kernel_that_does_not_fit_is_left_as_it_was():
    data = packed(small(), spare=0)
    result = subptx.optimize(data)
    assert "does not fit" in result.kernels[0].reason
    assert result.module.to_bytes() == data


def test_selecting_among_cubins(cli, tmp_path):
    path = tmp_path / "app.fatbin"
    path.write_bytes(packed(OUTER, FLOW) + packed(OUTER))
    bundle = subptx.load(path).bundle
    assert [part.number for part in bundle.select(["outer*"])] == [0, 2]
    assert bundle.one(["outer*"]).number == 0
    with pytest.raises(Error, match=r"(?s)lie in 2 cubins.*app.fatbin\[1:sm_90a\]"):
        bundle.one()
    with pytest.raises(Error, match="no kernel matches 'flow_tabel'; it has flow_table"):
        bundle.select(["flow_tabel"])
    assert cli("dis", path, "-k", "flow_table", "-o", tmp_path / "one.sass").returncode == 0
    assert subptx.load(tmp_path / "one.sass").to_bytes() == FLOW
    everything = subptx.load(path).to_text()
    assert everything.count(".kernel outer_product") == everything.count(".kernel flow_table") == 1


@pytest.mark.parametrize(
    ("data", "error", "cause"),
    [
        (packed(OUTER)[:-9], Error, "impossible size"),
        (packed(), Unsupported, "no machine code"),
        (b"!<thin>\n", Unsupported, "thin archive"),
        (b"!<arch>\n", Error, "holds no fatbin"),
        (b"!<arch>\nshort", Error, "truncated"),
    ],
    ids=["cut", "empty", "thin", "empty archive", "cut archive"],
)
def test_what_is_refused(data, error, cause):
    with pytest.raises(error, match=cause):
        subptx.load(data)


@settings(max_examples=150)
@given(st.sampled_from(["plain", "zstd", "lz4"]), st.randoms(use_true_random=True))
def test_a_damaged_fatbin_gives_cubins_or_an_error(name, generator):
    data = bytearray((FATBINS / f"{name}.fatbin").read_bytes())
    start = generator.choice([0, *next(fatbin.fatbins(bytes(data), 0, len(data))).entries])
    for _ in range(2):
        data[start + generator.randrange(generator.choice((80, 900)))] = generator.randrange(256)
    with suppress(Error):
        module = subptx.load(bytes(data))
        assert all(part.names for part in module.bundle.select())
        assert module.to_bytes() == data


@needs_nvcc
def test_a_program_is_optimised_and_still_runs(cli, tmp_path):
    def nvcc(*arguments):
        toolkit.call(toolkit.find("nvcc"), ["-arch=sm_90a", "-Xcompiler=-fPIC", *arguments], "test")

    source, built = tmp_path / "outer.cu", tmp_path / "outer.o"
    source.write_text((TESTS / "kernels" / "outer_product.cu").read_text().replace("unroll 8", "unroll 1"))
    nvcc("-c", source, "-o", built)
    (tmp_path / "main.cpp").write_text('#include <cstdio>\nint main() { puts("started"); }\n')
    link = ["g++", built, "-Wl,--unresolved-symbols=ignore-all", "-o"]
    subprocess.run([*link, tmp_path / "libouter.so", "-shared"], check=True)
    subprocess.run(["ar", "rc", tmp_path / "libouter.a", tmp_path / "main.cpp", built], check=True)
    for name in ("outer.o", "libouter.so", "libouter.a"):
        assert subptx.load(tmp_path / name).kernels == ("outer_product",)

    nvcc(tmp_path / "main.cpp", built, "-cudadevrt=none", "-o", tmp_path / "app")
    report = json.loads(cli("optimize", tmp_path / "app", "-o", tmp_path / "app.fast", "--json").stdout)
    assert [(kernel["name"], kernel["changed"]) for kernel in report["kernels"]] == [("outer_product", True)]
    assert subprocess.run([tmp_path / "app.fast"], capture_output=True).stdout == b"started\n"
    assert subptx.check(tmp_path / "app.fast", against=tmp_path / "app").passed


@pytest.fixture(scope="module")
def alone():
    """Two kernels, and what one process makes of them."""
    data = packed(small(), FLOW)
    return data, subptx.optimize(data, kernels=["small", "flow_table"], jobs=1)


def check_workers(alone, **workers):
    data, expected = alone
    result = subptx.optimize(data, kernels=["small", "flow_table"], **workers)
    assert result.kernels == expected.kernels
    assert result.module.to_bytes() == expected.module.to_bytes() != data
    assert subptx.check(result.module, **workers) == subptx.check(result.module, jobs=1)


def built_for_tuning(workers):
    path = TESTS / "data" / "tuning" / "add.ptx"
    subject = Subject(subptx.load(path).cubin, "add", 256, 0, Ptx(path.read_text(), Compiler("sm_90a")))
    pool = CandidatePool(subject, Record(None, ""), workers)
    return [(entry.label, entry.rejected) for entry in pool.build(pool.compilations()[:3], None)]


def test_processes_give_what_one_does(alone):
    check_workers(alone, jobs=2)


def test_a_dask_cluster_gives_what_one_process_does(alone):
    distributed = pytest.importorskip("distributed")
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=1, dashboard_address=None) as cluster,
        distributed.Client(cluster) as client,
    ):
        check_workers(alone, executor=client.get_executor())
        if toolkit.locate("ptxas"):
            assert built_for_tuning(client.get_executor()) == built_for_tuning(1)


def test_the_callers_executor_stays_usable_after_an_error(alone):
    with ThreadPoolExecutor(2) as executor:
        with pytest.raises(Error, match="threads in a block, not 5000"):
            subptx.optimize(alone[0], block_size=5000, executor=executor)
        assert executor.submit(int).result() == 0


def test_a_worker_that_dies_is_an_error():
    with pytest.raises(Error, match="a worker process died"):
        list(spread(os._exit, [(1,), (1,)], 2))
