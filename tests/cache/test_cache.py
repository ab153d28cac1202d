"""The cache never gives a stale or partial result, keeps its size, and is never needed."""

import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

import subptx
from subptx.cache import records, remembered
from subptx.cache.spreading import spread_remembered
from subptx.errors import Error
from tests.support import commands
from tests.support.binaries import FLOW
from tools.corpus import ROOT

CALLS = []


def scaled(number, factor=1):
    CALLS.append(number)
    return number * factor


def entries(folder):
    return [path for path in folder.glob("*/*") if path.name != "tally"]


def test_kernels_come_back_equal():
    cubin = subptx.load(FLOW).cubin
    kernels = [cubin.kernel(name) for name in cubin.names]
    assert records.loads(records.dumps(kernels)) == kernels


def test_values_that_python_calls_equal_have_different_keys():
    values = [1, 1.0, True, "1", b"1", (1,), [1], {1}, {1: 1}, (1, 1), ((1,), 1), None, 0.0, -0.0]
    assert len(set(map(records.dumps, values))) == len(values)


@pytest.mark.parametrize(
    "entry",
    ['["os:getcwd"]', '["subptx.files:Path","x"]', '["subptx.files:cache_folder","x"]', "[]", "[{}]", "["],
)
def test_an_entry_builds_only_records(entry):
    with pytest.raises(records.NotPlain):
        records.loads(entry.encode())


def test_only_unknown_tasks_are_done(cache_folder):
    def run(function, *numbers):
        CALLS.clear()
        return dict(spread_remembered(function, [(number,) for number in numbers], 1)), CALLS[:]

    assert run(scaled, 1, 2) == ({0: 1, 1: 2}, [1, 2])
    assert run(scaled, 3, 2, 1) == ({0: 3, 1: 2, 2: 1}, [3])
    assert run(partial(scaled, factor=5), 1) == ({0: 5}, [1])
    for factor in (2, 3):  # what a closure holds cannot be seen, so it is never remembered
        assert run(lambda number, factor=factor: number * factor, 1)[0] == {0: factor}


def test_a_failure_is_not_remembered(cache_folder):
    with pytest.raises(ZeroDivisionError):
        remembered("key", lambda: 1 // 0)
    assert remembered("key", lambda: 1) == remembered("key", lambda: 2) == 1


@pytest.mark.parametrize("damage", ["empty", "cut", "flipped", "another", "folder"])
def test_a_damaged_entry_is_computed_again(cache_folder, damage):
    remembered("other", lambda: "wrong")
    (other,) = entries(cache_folder)
    remembered("key", lambda: "old")
    (path,) = set(entries(cache_folder)) - {other}
    data = path.read_bytes()
    path.unlink()
    kinds = {"empty": b"", "cut": data[:-1], "flipped": data[:-6] + b"?" + data[-5:]}
    path.mkdir() if damage == "folder" else path.write_bytes(kinds.get(damage, other.read_bytes()))
    assert remembered("key", lambda: "new") == "new"


def test_the_entries_that_were_used_longest_ago_make_room(cache_folder, monkeypatch):
    monkeypatch.setenv("SUBPTX_CACHE_SIZE", "100K")
    for number in range(30):
        assert remembered("in use", lambda number=number: number) == 0
        remembered(number, lambda: os.urandom(9000))
        assert sum(path.stat().st_size for path in cache_folder.glob("*/*")) <= 100 << 10
    assert remembered(0, lambda: "again") == "again" != remembered(29, lambda: "again")
    assert len(remembered("large", lambda: os.urandom(200_000))) == 200_000
    assert remembered("in use", lambda: "again") == 0


def test_writers_and_trimming_at_once(cache_folder, monkeypatch):
    monkeypatch.setenv("SUBPTX_CACHE_SIZE", "20K")
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda n: remembered(n % 7, lambda: [n % 7] * 999), range(60))
        assert list(results) == [[n % 7] * 999 for n in range(60)]


def test_the_size_is_validated_and_zero_switches_it_off(cache_folder, monkeypatch):
    monkeypatch.setenv("SUBPTX_CACHE_SIZE", "0")
    assert (remembered("key", lambda: 1), remembered("key", lambda: 2), cache_folder.exists()) == (
        1,
        2,
        False,
    )
    monkeypatch.setenv("SUBPTX_CACHE_SIZE", "plenty")
    with pytest.raises(Error, match="SUBPTX_CACHE_SIZE: 'plenty' is not a size"):
        remembered("key", lambda: 1)


def ask(value, before="", **environment):
    script = f"from subptx.cache import remembered\n{before}\nprint(remembered('key', lambda: {value}))"
    done = commands.run("-c", script, program=[sys.executable], SUBPTX_CACHE_SIZE="", **environment)
    assert not done.stderr
    return int(done.stdout)


def test_it_works_without_a_writable_home(tmp_path):
    (tmp_path / "home").mkdir(0o500)
    places = {
        "HOME": f"{tmp_path}/home",
        "TMPDIR": str(tmp_path),
        "XDG_CACHE_HOME": "",
        "SUBPTX_CACHE_DIR": "",
    }
    assert [ask(1, **places), ask(2, **places)] == [1, 1]
    (tmp_path / f"subptx-{os.getuid()}").chmod(0o777)  # others could now put machine code there
    assert ask(3, **places) == 3
    assert ask(4, **places | {"SUBPTX_CACHE_DIR": f"{tmp_path}/home/cache"}) == 4


def test_a_release_is_known_by_its_contents(tmp_path, cache_folder):
    shutil.copytree(ROOT / "src", tmp_path / "src", ignore=shutil.ignore_patterns("__pycache__"))
    here = {"SUBPTX_CACHE_DIR": str(cache_folder)}
    elsewhere = here | {"PYTHONPATH": f"{tmp_path}/src"}
    table = tmp_path / "src/subptx/target/data/sm_90.timing.toml"
    assert [ask(1, **here), ask(2, **elsewhere)] == [1, 1]
    edit = f"import time\ntime.sleep(0.02)\nwith open({str(table)!r}, 'a') as file: file.write('#')"
    assert ask(3, edit, **elsewhere) == 3
    assert [ask(4, **elsewhere), ask(5, **elsewhere)] == [4, 4]  # the process that saw an edit stored nothing
