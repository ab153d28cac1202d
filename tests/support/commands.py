"""The command line in a process of its own, for tests that set up its streams, limits or rights."""

import ctypes
import os
import resource
import subprocess
import sys

from tools.corpus import ROOT

SUBPTX = (sys.executable, "-m", "subptx")
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT / "src")}
_DROP_CAPABILITY = 24
_OVERRIDE_PERMISSIONS, _READ_ANYTHING = 1, 2


def run(*arguments, program=SUBPTX, stdout=subprocess.PIPE, file_bytes=None, **environment):
    """Permissions hold even if the tests run as root. `file_bytes` limits the size of files."""

    def restrict():
        for capability in (_OVERRIDE_PERMISSIONS, _READ_ANYTHING) if os.geteuid() == 0 else ():
            assert not ctypes.CDLL(None).prctl(_DROP_CAPABILITY, capability, 0, 0, 0)
        if file_bytes is not None:
            resource.setrlimit(resource.RLIMIT_FSIZE, (file_bytes, file_bytes))

    return subprocess.run(
        [*program, *map(str, arguments)],
        stdout=stdout,
        stderr=subprocess.PIPE,
        text=True,
        env=ENVIRONMENT | environment,
        preexec_fn=restrict,
        timeout=300,
    )
