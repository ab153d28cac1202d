"""`subptx explain`."""

from pathlib import Path
from typing import Annotated

import typer

from subptx.cli.options import (
    BlockSize,
    File,
    Json,
    Kernels,
    Loader,
    Profile,
    extents_of,
    keep_input,
    with_compiler,
)
from subptx.cli.output import show, show_json, tell_skipped
from subptx.errors import Unsupported

DynamicShared = Annotated[
    int | None, typer.Option(metavar="BYTES", help="The dynamic shared memory of a block.")
]
BlocksPerSm = Annotated[
    int | None, typer.Option(metavar="N", help="If the grid is too small to fill the GPU.")
]
GlobalLatency = Annotated[
    int | None, typer.Option(metavar="CYCLES", help="How long every global access takes.")
]
Launch = Annotated[
    Path | None,
    typer.Option("--launch", metavar="LAUNCH", help="Use the real launch: a launch file, or a capture."),
]
Html = Annotated[Path | None, typer.Option(metavar="OUT", help="Write a self-contained page.")]


@with_compiler
def command(
    load: Loader,
    file: File,
    kernels: Kernels = None,
    launch: Launch = None,
    block_size: BlockSize = None,
    dynamic_shared: DynamicShared = None,
    blocks_per_sm: BlocksPerSm = None,
    global_latency: GlobalLatency = None,
    profile: Profile = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Also show every loop, lesser findings, and all assumptions.")
    ] = False,
    html: Html = None,
    as_json: Json = False,
) -> None:
    """Say what bounds each kernel, on which lines, and what to try. Needs no GPU."""
    from rich.console import Console

    from subptx.api.explain import explain
    from subptx.report.explain import explain_fields, explain_report

    for path in filter(None, (file, profile, launch)):
        if html:
            keep_input(path, html)
    with Console(stderr=True).status("Loading") as status:
        result = explain(
            file,
            kernels=kernels or (),
            launch=launch,
            block_size=extents_of(block_size),
            dynamic_shared=dynamic_shared,
            blocks_per_sm=blocks_per_sm,
            global_latency=global_latency,
            profile=profile,
            **load.settings(file),
            progress=lambda done, total: status.update(f"Simulating kernel {done + 1} of {total}"),
        )
        if html:
            from subptx.report.explain_page import write_explain_page

            write_explain_page(html, result)
    tell_skipped(result.skipped)
    if as_json:
        show_json(explain_fields(result))
    else:
        show(explain_report(result, everything))
        if html:
            show(f"Wrote {html}")
    if all(kernel.unsupported for kernel in result.kernels):
        raise Unsupported(f"{file}: the cycle model supports no selected kernel")
    if launch and not any(kernel.launch for kernel in result.kernels):
        raise Unsupported(f"{launch}: no launch could be emulated")
