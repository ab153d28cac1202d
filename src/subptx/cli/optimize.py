"""`subptx optimize`."""

from pathlib import Path
from typing import Annotated

import typer

from subptx.cli.explain import DynamicShared, Launch
from subptx.cli.options import (
    File,
    Jobs,
    Json,
    Kernels,
    Loader,
    Output,
    Profile,
    Unverified,
    extents_of,
    keep_input,
    keep_source,
    with_compiler,
)
from subptx.cli.output import show, show_json, tell, tell_skipped
from subptx.cli.tune_program import ship_winners
from subptx.errors import Error, Unsupported


@with_compiler
def command(
    load: Loader,
    file: File,
    output: Output = None,
    kernels: Kernels = None,
    block_size: Annotated[
        str | None,
        typer.Option(metavar="THREADS", help="Your block, as 256 or 16x16; it may free more registers."),
    ] = None,
    dynamic_shared: DynamicShared = None,
    launch: Launch = None,
    budget: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="About how long to work on each kernel.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Write the best build even if no gain is predicted.")
    ] = False,
    tuned: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Write the winners in this tuned capture that need no guard, and do no more."
        ),
    ] = None,
    unverified: Unverified = False,
    profile: Profile = None,
    jobs: Jobs = None,
    as_json: Json = False,
) -> None:
    """Write faster code that computes the same bits. OUT defaults to NAME.opt.SUFFIX beside FILE."""
    from rich.console import Console

    from subptx.api.module import SOURCE_SUFFIXES
    from subptx.api.optimize import optimize
    from subptx.report.optimize import optimize_fields, optimize_report

    built = file.suffix.lower() in SOURCE_SUFFIXES
    output = output or file.parent / f"{file.stem}.opt{'.cubin' if built else file.suffix}"
    keep_source(file, output)
    for given in filter(None, (profile, launch)):
        keep_input(given, output)
    if tuned:
        if kernels or block_size:
            raise Error("--tuned writes what `tune` found, so it goes with neither -k nor --block-size")
        if launch or force or dynamic_shared is not None or budget is not None:
            raise Error("--tuned searches nothing, so it takes no launch, budget or --force")
        ship_winners(load(file), tuned, output, load.tools["ptxas"], as_json)
        return
    with Console(stderr=True).status("Building") as status:
        result = optimize(
            load(file),
            kernels=kernels or (),
            block_size=extents_of(block_size),
            dynamic_shared=dynamic_shared,
            launch=launch,
            budget=budget,
            force=force,
            unverified=unverified,
            profile=profile,
            jobs=jobs,
            progress=lambda done, total: status.update(f"Optimising: {done} of {total} kernels done"),
        )
    supported = not result.exit_status
    if supported:
        result.module.save(output)
    for warning in dict.fromkeys(warning for kernel in result.kernels for warning in kernel.warnings):
        tell(f"subptx: warning: {warning}")
    tell_skipped(result.skipped)
    if as_json:
        written = str(output) if supported else None
        show_json({"output": written, "kernels": optimize_fields(result.kernels), "skipped": result.skipped})
    else:
        show(optimize_report(result.kernels))
        if supported:
            show(f"Wrote {output}")
    if not supported:
        raise Unsupported(f"{file}: no selected kernel is supported; nothing was written")
