"""Tuning a capture: its hot kernels in turn, with the budget shared out by their GPU time."""

import time
from collections.abc import Callable, Sequence

from subptx.captures.folder import Capture
from subptx.captures.replayer import Replayer
from subptx.errors import Error
from subptx.module.titles import title_of
from subptx.programs.kernel_tuner import KernelTuner, Options
from subptx.programs.results import TunedKernel, TunedProgram
from subptx.programs.winners import Platform, Winner, Winners, driver_release, earlier_winners, save_winners

_LEAST_SECONDS = 1.0  # with less, not even the first round of recipes is built


def tune_capture(
    capture: Capture,
    patterns: Sequence[str],
    budget: float,
    options: Options,
    progress: Callable[[str], None],
) -> TunedProgram:
    """The winners are saved after each kernel, so an interrupt keeps those that have been found."""
    chosen = [kernel for kernel in capture.select(list(patterns)) if kernel.saved]
    deadline, results = time.monotonic() + budget, []
    winners: dict[tuple[str, str], tuple[Winner, ...]] = {}
    with Replayer(capture) as replayer:
        platform = Platform(replayer.gpu_name() if chosen else capture.gpu, driver_release())
        if patterns:  # the other kernels keep what an earlier run found
            winners = earlier_winners(capture, platform)
        for kernel in capture.kernels:
            result = TunedKernel(kernel.name, kernel.share, reason=kernel.reason or "it was not asked for")
            if kernel in chosen:
                rest = chosen[chosen.index(kernel) :]
                seconds = (deadline - time.monotonic()) * kernel.seconds / sum(each.seconds for each in rest)
                progress(
                    f"Tuning {title_of(kernel.name)}, kernel {chosen.index(kernel) + 1} of {len(chosen)}"
                )
                try:
                    result, own = KernelTuner(capture, kernel, replayer, options).tune(
                        max(seconds, _LEAST_SECONDS)
                    )
                except Error as error:
                    result, own = (
                        TunedKernel(kernel.name, kernel.share, reason=f"it could not be tuned: {error}"),
                        (),
                    )
                winners[kernel.name, kernel.image] = own
                save_winners(capture, Winners(platform, {key: each for key, each in winners.items() if each}))
            results.append(result)
    save_winners(capture, Winners(platform, {key: each for key, each in winners.items() if each}))
    return TunedProgram(capture.path, platform.gpu, tuple(results))
