"""Run a program until its capture stops growing: python cut_short.py CAPTURE QUIET LONGEST COMMAND...

Benchmarks repeat one launch thousands of times, and then check it on the host, which tells a capture nothing
new. The program is ended once memory has been saved and nothing more for QUIET seconds, or after LONGEST
seconds.
"""

import subprocess
import sys
import time
from pathlib import Path

CUT = 124


def main(capture: str, quiet: str, longest: str, *command: str) -> int:
    memory, program, start = Path(capture, "memory"), subprocess.Popen(command), time.time()
    while program.poll() is None:
        time.sleep(0.1)
        settled = any(memory.iterdir()) and time.time() > memory.stat().st_mtime + float(quiet)
        if settled or time.time() > start + float(longest):
            program.kill()
            program.wait()
            return CUT
    return program.returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
