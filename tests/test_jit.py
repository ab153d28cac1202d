"""Trouble with numba's cache costs time, and nothing else."""

import sys

import pytest

from tests.support import commands
from tools.corpus import ROOT

MODULE = """from subptx.jit import cached_njit
@cached_njit("i8(i8)")
def twice(x):
    return 2 * x
print(twice(21), len(twice.stats.cache_hits))
"""


@pytest.fixture
def run(tmp_path):
    """Runs a module that has a compiled function. It prints a result, and 1 if the cache was used."""
    (tmp_path / "module.py").write_text(MODULE)
    homes = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(tmp_path))
    return lambda **how: commands.run(tmp_path / "module.py", program=[sys.executable], **homes, **how).stdout


def test_no_folder_can_be_written(run, tmp_path):
    tmp_path.chmod(0o500)
    printed = run()
    tmp_path.chmod(0o700)
    assert printed == "42 0\n" and not list(tmp_path.rglob("*.nb?"))


def test_a_cache_that_cannot_be_saved_or_is_damaged_heals(run, tmp_path):
    assert run(file_bytes=2048) == run() == "42 0\n"
    for suffix in ("nbc", "nbi"):
        (path,) = tmp_path.rglob(f"*.{suffix}")
        path.write_bytes(b"")
        assert run() == "42 0\n"
    assert run() == "42 1\n"


def test_nothing_else_uses_numbas_cache():
    users = [path.name for path in (ROOT / "src").rglob("*.py") if "cache=True" in path.read_text()]
    assert users == ["jit.py"]
