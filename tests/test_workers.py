"""Worker processes end when they are no longer wanted, and leave nothing behind."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time

import pytest

from subptx.errors import Error
from subptx.workers import spread
from tests.support import commands
from tests.support.binaries import FLOW

GENEROUS = 120  # seconds


def test_a_deadline_stops_workers_that_are_sending_results():
    script = """import time
from subptx.workers import spread
for _ in range(40):
    list(spread(bytes, [(10_000_000,)] * 200, 2, time.monotonic() + 0.01))"""
    assert commands.run(program=(sys.executable, "-c", script)).returncode == 0


def test_a_worker_that_dies_in_the_middle_of_a_result_is_an_error():
    def die_while_sending():
        def send_half(connection, data):
            os.write(connection.fileno(), (2 * len(data)).to_bytes(4, "big") + data)
            os.kill(os.getpid(), signal.SIGKILL)

        multiprocessing.connection.Connection._send_bytes = send_half

    with pytest.raises(Error, match="a worker process died"):
        list(spread(die_while_sending, [(), ()], 2))
    assert not multiprocessing.active_children()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_ends_the_workers_and_their_temporary_files(tmp_path, number):
    script = """import os, tempfile, time, subptx.api.optimize, subptx.cli
def linger(*_):
    with tempfile.TemporaryDirectory():
        os.write(1, b"working\\n")
        time.sleep(1000)
subptx.api.optimize._attempts = linger
subptx.cli.main()"""
    (tmp_path / "k.cubin").write_bytes(FLOW)
    command = [sys.executable, "-c", script, "optimize", "k.cubin", "-j2"]
    environment = commands.ENVIRONMENT | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE) as process:
        assert [process.stdout.readline() for _ in range(2)] == [b"working\n"] * 2
        process.send_signal(number)
        process.communicate(timeout=GENEROUS)  # until no process holds standard output
    assert process.returncode == -number and list(tmp_path.iterdir()) == [tmp_path / "k.cubin"]


def test_sigterm_during_a_write_leaves_no_draft(tmp_path):
    script = """import pathlib, signal, subptx.cli
pathlib.Path.replace = lambda *_: signal.raise_signal(signal.SIGTERM)
subptx.cli.main()"""
    (tmp_path / "k.cubin").write_bytes(FLOW)
    done = commands.run(
        "dis", tmp_path / "k.cubin", "-o", tmp_path / "out", program=(sys.executable, "-c", script)
    )
    assert done.returncode == -signal.SIGTERM and list(tmp_path.iterdir()) == [tmp_path / "k.cubin"]


def test_a_worker_that_will_not_stop_is_killed():
    def stubborn(seconds):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        time.sleep(seconds)

    results = spread(stubborn, [(1000,), (0.1,)], 2)
    assert next(results) == (1, None)
    results.close()
    assert not multiprocessing.active_children()
