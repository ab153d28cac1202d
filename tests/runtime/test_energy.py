"""Power and energy from NVML's counter."""

import json

import pytest
from rich.console import Console

import subptx
from subptx.report.run import run_fields, run_report
from subptx.runtime.energy import Energy, Sample, energy_of
from tools.corpus import ROOT


def samples(seconds):
    """Every 7 ms, from a counter that moves every 100 ms. The board draws 100 W for 0.4 s, and then 600 W."""
    for time in (number * 0.007 for number in range(int(seconds / 0.007))):
        moved = time // 0.1 * 0.1
        yield Sample(time, 100 * moved + 500 * max(moved - 0.4, 0), 1755 if time > 0.4 else 1980)


def test_power_leaves_out_the_ramp_and_stale_readings():
    energy = energy_of(list(samples(2.09)), 0.002)
    assert energy == pytest.approx((600, 1755, 0.002, 1.2), rel=0.005)


def test_too_short_a_run_is_an_error():
    with pytest.raises(subptx.Error, match="did not move often enough"):
        energy_of(list(samples(0.15)), 0.002)


def test_the_report_shows_it():
    kernel = subptx.KernelRun("a.cubin", "k", 0.002, 1.0, (), {}, energy=Energy(600.0, 1755.0, 0.002, 1.2))
    run, console = subptx.Run("H100", (kernel,), 0.001, True, ("out",)), Console(record=True, width=100)
    console.print(run_report(run))
    assert "600 W  1755 MHz  1,200.00 mJ" in console.export_text()
    assert run_fields(run)["kernels"][0]["energy"]["joules"] == 1.2


@pytest.mark.gpu
def test_run_measures_energy(cli):
    pytest.importorskip("pynvml")
    example = ROOT / "examples" / "tutorial"
    done = cli("run", f"{example}.toml", f"{example}.cu", "--seconds", 0.05, "--energy", "--json")
    (kernel,) = json.loads(done.stdout)["kernels"]
    energy = kernel["energy"]
    assert 100 < energy["watts"] < 1000 and 500 < energy["megahertz"] < 2500
    assert energy["seconds"] == pytest.approx(kernel["seconds"], rel=0.3)
