"""`check` and `optimize` give the same from the cache as without it, and do not repeat their work."""

import pytest

import subptx
from subptx.api import check as check_module
from tests.support.binaries import small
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
