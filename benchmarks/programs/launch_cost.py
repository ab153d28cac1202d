"""What `exec` adds to the host's time for a launch: python -m benchmarks.programs.launch_cost -o results.json

The tuned kernel's guard tests its parameters, its block size and its pointers. Runs with and without `exec`
alternate.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import subptx
from tests.programs.forcing import force

RUNS = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        app, tuned = Path(folder, "app"), Path(folder, "tuned")
        subprocess.run(
            ["nvcc", "-O2", "-arch=sm_90", Path(__file__).with_name("launches.cu"), "-o", app], check=True
        )
        capture = subptx.capture([app], tuned, kernels=["tuned"])
        force(capture, "constant parameters", "constant block size", "disjoint pointers")
        commands = [app], [sys.executable, "-m", "subptx", "exec", tuned, "--", app]
        times = [[subprocess.check_output(each).split() for each in commands] for _ in range(RUNS)]
    plain, substituted = np.median(np.array(times, float), axis=0).tolist()
    results = {"format": 1, "gpu": capture.gpu}
    for name, before, after in zip(("with_a_winner", "without"), plain, substituted, strict=True):
        results[name] = {"nanoseconds": before, "added": after - before}
    print(text := json.dumps(results, indent=1))
    if options.output:
        options.output.write_text(text + "\n")


if __name__ == "__main__":
    main()
