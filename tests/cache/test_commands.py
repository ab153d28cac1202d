"""`check` and `optimize` give the same from the cache as without it, and do not repeat their work."""

import pytest

import subptx
from subptx.api import check as check_module
from subptx.api.assembler import assemble
from subptx.opt.optimizer import Optimizer
from tests.support.binaries import SMALL, packed, small
from tests.support.paths import TESTS

RACY, SAFE = ((TESTS / "cubins" / f"sts_address_{name}.cubin").read_bytes() for name in ("racy", "safe"))


def forbid(monkeypatch, owner, name):
    monkeypatch.setattr(owner, name, lambda *_, **__: pytest.fail(f"{name} ran again"))


def test_check(cache_folder, tmp_path, monkeypatch):
    first, second = tmp_path / "first.cubin", tmp_path / "second.cubin"
    first.write_bytes(RACY)
    fresh = subptx.check(first)
    first.write_bytes(SAFE)
    assert subptx.check(first).passed and not fresh.passed
    assert subptx.check(first, against=SAFE).passed and not subptx.check(first, against=small()).passed
    forbid(monkeypatch, check_module, "find_hazards")
    second.write_bytes(RACY)
    (kernel,) = subptx.check(second).kernels
    assert (kernel.findings, kernel.file) == (fresh.kernels[0].findings, str(second))


def test_optimize(cache_folder, tmp_path, monkeypatch):
    fresh = subptx.optimize(small(), jobs=1)
    forbid(monkeypatch, Optimizer, "best")
    again = subptx.optimize(small(), jobs=1)
    assert (again.kernels, again.module.to_bytes()) == (fresh.kernels, fresh.module.to_bytes())
    (tmp_path / "a.fatbin").write_bytes(packed(small()))
    (moved,) = subptx.optimize(tmp_path / "a.fatbin", jobs=1).kernels
    assert moved.changed and moved.cubin == f"{tmp_path}/a.fatbin[0:sm_90a]"
    beside_another = assemble(f"{SMALL}\n.kernel other\nEXIT", "two.sass").cubin.to_bytes()
    assert subptx.optimize(beside_another, kernels=["small"], jobs=1).kernels[0].changed
    with pytest.raises(pytest.fail.Exception):
        subptx.optimize(small(), block_size=64, jobs=1)
