"""`subptx tune`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from subptx.cli.failures import INTERRUPTED
from subptx.cli.options import File, Jobs, Json, Loader, Output, keep_input, with_compiler
from subptx.cli.output import harmless, show, show_json, tell
from subptx.errors import Error


@with_compiler
def command(
    load: Loader,
    launch: Annotated[Path, typer.Argument(metavar="LAUNCH.toml", help="How to launch the kernel.")],
    file: File,
    output: Output = None,
    kernel: Annotated[
        str | None,
        typer.Option("-k", "--kernel", metavar="NAME", help="Tune this kernel, not the launch file's."),
    ] = None,
    budget: Annotated[float, typer.Option(metavar="S", help="How many seconds to search.")] = 60,
    record: Annotated[
        Path | None, typer.Option(metavar="PATH", help="The record to resume from; OUT.record by default.")
    ] = None,
    timeout: Annotated[float, typer.Option(metavar="S", help="How long one launch may take.")] = 10,
    jobs: Jobs = None,
    html: Annotated[Path | None, typer.Option(metavar="OUT", help="Also write the report as a page.")] = None,
    as_json: Json = False,
) -> None:
    """Search compiler variants and schedules on the GPU. OUT defaults to NAME.tuned.cubin beside FILE."""
    from rich.console import Console
    from rich.text import Text

    from subptx.report.tune import tune_fields, tune_report, write_tune_page
    from subptx.runtime.launch import Launch
    from subptx.tuner.launches import tune

    suffix = ".cubin" if file.suffix.lower() in (".cu", ".ptx", ".sass") else file.suffix
    output = output or file.parent / f"{file.stem}.tuned{suffix}"
    record = record or output.parent / f"{output.name}.record"
    _check_outputs([launch, file], [output, record, *([html] if html else [])])
    settings = Launch.from_file(launch)
    settings.kernel = kernel or settings.kernel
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
