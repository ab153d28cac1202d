"""`subptx tune`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from subptx.cli.capture import LIMIT, Limit
from subptx.cli.failures import INTERRUPTED
from subptx.cli.options import Jobs, Json, Loader, Output, keep_input, with_compiler
from subptx.cli.output import harmless, show, show_json, tell
from subptx.cli.tune_program import tune_program
from subptx.errors import Error

_ARGUMENTS = "A capture; or a program to capture into -o DIR first; or a launch file and the kernel's file."


@with_compiler
def command(
    load: Loader,
    arguments: Annotated[
        list[str],
        typer.Argument(metavar="DIR | -- COMMAND... | LAUNCH.toml FILE", help=_ARGUMENTS, show_default=False),
    ],
    output: Output = None,
    kernels: Annotated[
        list[str] | None,
        typer.Option(
            "-k", "--kernel", metavar="NAME", help="Only this kernel: a name or glob, mangled or not."
        ),
    ] = None,
    proved_only: Annotated[
        bool, typer.Option("--proved-only", help="Of a capture: keep to builds that the proof covers.")
    ] = False,
    limit: Limit = LIMIT,
    budget: Annotated[float, typer.Option(metavar="S", help="How many seconds to search.")] = 60,
    record: Annotated[
        Path | None, typer.Option(metavar="PATH", help="The record to resume from; OUT.record by default.")
    ] = None,
    timeout: Annotated[float, typer.Option(metavar="S", help="How long one launch may take.")] = 10,
    jobs: Jobs = None,
    html: Annotated[Path | None, typer.Option(metavar="OUT", help="Also write the report as a page.")] = None,
    as_json: Json = False,
) -> None:
    """Search on the GPU for faster builds with the same bits: of a program's kernels, or of one kernel."""
    # Behind `--` stands a program, unless it is a file that cannot be run, as a launch file is.
    runs = (
        "--" in sys.argv
        and (os.access(arguments[0], os.X_OK) or not os.path.exists(arguments[0]))
        and not os.path.isdir(arguments[0])
    )
    if runs or len(arguments) == 1:
        if runs != (output is not None) or record:
            raise Error(
                "a program is tuned by `subptx tune -o DIR -- COMMAND...`, and a capture by `subptx tune "
                "DIR`; a launch file needs a FILE too"
            )
        if html:
            _check_outputs([], [html])
        tune_program(
            arguments,
            output,
            kernels or [],
            limit,
            html,
            as_json,
            budget=budget,
            jobs=jobs,
            proved_only=proved_only,
            **load.settings(Path()),
        )
        return
    if len(arguments) > 2 or proved_only:
        raise Error(
            "give LAUNCH.toml and FILE, or else a capture; "
            "a program's command stands behind `--`, and --proved-only goes with those"
        )
    launch, file = map(Path, arguments)
    from rich.console import Console
    from rich.text import Text

    from subptx.report.tune import tune_fields, tune_report, write_tune_page
    from subptx.runtime.launch import Launch
    from subptx.tuner.launches import tune

    suffix = ".cubin" if file.suffix.lower() in (".cu", ".hip", ".ptx", ".sass") else file.suffix
    output = output or file.parent / f"{file.stem}.tuned{suffix}"
    record = record or output.parent / f"{output.name}.record"
    _check_outputs([launch, file], [output, record, *([html] if html else [])])
    settings = Launch.from_file(launch)
    settings.kernel = kernels[-1] if kernels else settings.kernel
    try:
        with Console(stderr=True).status("Building") as status:
            result = tune(
                settings,
                file,
                budget=budget,
                record=record,
                timeout=timeout,
                jobs=jobs,
                progress=lambda doing: status.update(Text(harmless(doing))),
                **load.settings(file),
            )
    except KeyboardInterrupt:
        tell(f"Interrupted. The same command resumes from {record}")
        raise typer.Exit(INTERRUPTED) from None
    result.module.save(output)
    if html:
        write_tune_page(html, result)
    if as_json:
        show_json({"output": str(output), "record": str(record), **tune_fields(result)})
    else:
        show(tune_report(result), f"Wrote {output}")


def _check_outputs(inputs: list[Path], outputs: list[Path]) -> None:
    """Before the search, so that its time is not wasted."""
    if len({os.path.realpath(path) for path in outputs}) < len(outputs):
        raise Error("the output, the record and the page must be different files")
    for path in outputs:
        if os.path.isdir(path):
            raise Error(f"{path}: cannot write: it is a directory")
        if not os.path.isdir(path.parent):
            raise Error(f"{path}: cannot write: no such directory")
        for each in inputs:
            keep_input(each, path)
