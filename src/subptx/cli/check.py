"""`subptx check`."""

import os
from pathlib import Path
from typing import Annotated, cast

import typer

from subptx.cli.options import (
    Jobs,
    Json,
    Kernels,
    Load,
    Loader,
    Output,
    Unverified,
    extents_of,
    keep_input,
    keep_source,
    with_compiler,
)
from subptx.cli.output import show, show_json, tell
from subptx.errors import Error, Unsupported

_FILES = "Files as for the other commands, or directories to search for compiled code."
_LAUNCH = "Also emulate this launch file or capture, and report races and bad accesses."
_AGAINST = "Also prove that FILE computes what this does."


@with_compiler
def command(
    load: Loader,
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help=_FILES, show_default=False, readable=False)
    ],
    against: Annotated[Path | None, typer.Option(metavar="ORIGINAL", help=_AGAINST)] = None,
    block_size: Annotated[
        str | None, typer.Option(metavar="THREADS", help="With --against: no block will have more threads.")
    ] = None,
    fix: Annotated[
        bool, typer.Option("--fix", help="Add the missing stalls and waits, and write OUT.")
    ] = False,
    output: Output = None,
    unverified: Unverified = False,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 on a warning too.")] = False,
    launch: Annotated[Path | None, typer.Option("--launch", metavar="LAUNCH", help=_LAUNCH)] = None,
    limit: Annotated[
        int | None, typer.Option(metavar="N", help="With --launch: warp instructions that a cluster may run.")
    ] = None,
    baseline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Accept the findings and warnings that this lists.")
    ] = None,
    write_baseline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Accept all that is found now, and list it here.")
    ] = None,
    sarif: Annotated[Path | None, typer.Option(metavar="OUT", help="Also write the result as SARIF.")] = None,
    kernels: Kernels = None,
    jobs: Jobs = None,
    as_json: Json = False,
) -> None:
    """Find registers that are used too early or overwritten too soon, and races. Needs no GPU."""
    from rich.console import Console

    from subptx.api.baseline import Baseline
    from subptx.api.block_sizes import threads_of
    from subptx.api.check import Checker, accepting, require_gate
    from subptx.report.check import check_fields, check_lines

    if fix != (output is not None):
        raise Error("--fix and -o OUT go together")
    if limit is not None and not launch:
        raise Error("--limit goes with --launch")
    if output:
        keep_source(files[0], output)
    if baseline or write_baseline:
        require_gate(bool(fix or against or launch))
    for report in filter(None, (sarif, write_baseline)):
        for file in filter(None, (*files, against, launch, output)):
            keep_input(file, report)
    if sarif:
        for file in filter(None, (baseline, write_baseline)):
            keep_input(file, sarif)
        load = load._replace(lines=not fix and not against)
    listed = Baseline.read(baseline) if baseline else None
    if write_baseline and os.path.isfile(write_baseline) and write_baseline.stat().st_size:
        Baseline.read(write_baseline)  # another kind of file is there by mistake, and must not be lost
    with Console(stderr=True).status("Checking") as status:
        checker = Checker(
            cast("Load", load),
            kernels or (),
            jobs,
            lambda done, total: status.update(f"Checked {done} of {total}"),
            threads_of(extents_of(block_size)),
            strict,
        )
        if launch:
            result = checker.run_launch(files, launch, limit, load.settings, fix or against is not None)
        else:
            result = checker.run(files, against, fix, unverified)
    if write_baseline and all(isinstance(error, Unsupported) for error in result.errors):
        listed = Baseline.of((each.name, each.arch, each.findings + each.warnings) for each in result.kernels)
        listed.save(write_baseline)
        tell(f"subptx: wrote {write_baseline}")
    elif write_baseline:
        tell(f"subptx: {write_baseline} is not written, since a file could not be read")
    if listed:
        result = accepting(result, listed)
    if sarif:
        from subptx.report.sarif import write_sarif

        write_sarif(sarif, result)
    written = None
    if output and result.module:
        result.module.save(output)
        written = str(output)
    for error in result.errors:
        tell(f"subptx: {error}")
    if as_json:
        show_json({"output": written} | check_fields(result))
    else:
        show(*check_lines(result, proof=against is not None), soft_wrap=True)
        if fix:
            show(f"Wrote {written}" if written else "It could not be repaired; nothing was written.")
    raise typer.Exit(result.exit_status)
