"""Measuring the first visible GPU's core."""

from collections.abc import Callable
from dataclasses import replace

from subptx.calibration.fitting import Calibration, fit
from subptx.calibration.probes import experiments
from subptx.calibration.timing import describe_device, time_probes
from subptx.errors import Unsupported
from subptx.model.profile import profile_for
from subptx.runtime.sandbox import Sandbox


def calibrate(progress: Callable[[str], None]) -> Calibration:
    """Run every probe, and fit a profile to their times. `progress` is told what is being done."""
    wanted = experiments()
    with Sandbox() as sandbox:
        ((device, base),) = sandbox.stream(describe_device)
        start = profile_for(base)
        architectures = tuple(arch for arch in start.architectures if arch.rstrip("af") == base)
        arch = max(architectures, key=len)  # with the suffix, which allows every instruction
        progress(f"Timing probes on the {device}")
        times = dict(time_probes(sandbox, [probe for each in wanted for probe in each.probes], arch))
    if all(isinstance(cycles, str) for cycles in times.values()):
        raise Unsupported(f"no probe runs on the {device}: {next(iter(times.values()))}")
    progress("Fitting the model")
    return fit(replace(start, architectures=architectures, device=device), arch, wanted, times)
