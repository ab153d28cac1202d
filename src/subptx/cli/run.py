"""`subptx run`."""

import warnings
from pathlib import Path
from typing import Annotated

import typer

from subptx.cli.options import Files, Jobs, Json, Load, with_compiler
from subptx.cli.output import show, show_json, tell


@with_compiler
def command(
    load: Load,
    launch: Annotated[
        Path, typer.Argument(metavar="LAUNCH.toml", help="How to launch the kernel, or a capture.")
    ],
    files: Files,
    kernel: Annotated[
        str | None,
        typer.Option("-k", "--kernel", metavar="NAME", help="Run this kernel, not the launch file's."),
    ] = None,
    seconds: Annotated[float, typer.Option(metavar="S", help="How long to keep timing.")] = 0.5,
    timeout: Annotated[float, typer.Option(metavar="S", help="How long one launch may take.")] = 10,
    energy: Annotated[bool, typer.Option("--energy", help="Also measure power, clock and energy.")] = False,
    cpu: Annotated[bool, typer.Option("--cpu", help="Emulate them on the CPU. Nothing is timed.")] = False,
    limit: Annotated[
        int | None, typer.Option(metavar="N", help="With --cpu: warp instructions that a cluster may run.")
    ] = None,
    jobs: Jobs = None,
    as_json: Json = False,
) -> None:
    """Run builds of a kernel side by side on the GPU or the CPU, and compare their times and outputs."""
    from rich.console import Console

    from subptx.api.run import run
    from subptx.captures.folder import is_capture
    from subptx.opencl import RENDERING
    from subptx.report.run import run_fields, run_report
    from subptx.runtime.launch import Launch

    settings = launch if is_capture(launch) else Launch.from_file(launch)
    warnings.filterwarnings("ignore", f".*{RENDERING}")  # what runs is the driver's own code
    with Console(stderr=True).status("Building") as status:
        modules = [load(file) for file in files]
        status.update("Running")
        result = run(
            settings,
            *modules,
            seconds=seconds,
            timeout=timeout,
            energy=energy,
            kernel=kernel,
            cpu=cpu,
            limit=limit,
            jobs=jobs,
            progress=lambda done, total: status.update(f"Ran {done:,} of {total:,} blocks or clusters"),
        )
    for each in result.kernels:
        if each.printed:
            tell(each.printed.removesuffix("\n"))
    if as_json:
        show_json(run_fields(result))
    else:
        show(run_report(result))
    raise typer.Exit(0 if result.identical else 1)
