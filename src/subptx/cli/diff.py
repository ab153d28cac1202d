"""`subptx diff`."""

import math
import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from subptx.cli.explain import BlocksPerSm, DynamicShared, GlobalLatency, Html, Launch
from subptx.cli.options import BlockSize, Jobs, Json, Loader, Profile, extents_of, keep_input, with_compiler
from subptx.cli.output import show, show_json
from subptx.errors import Error, Unsupported


def _own(metavar: str, help: str) -> Any:  # noqa: ANN401
    return typer.Option(metavar=metavar, help=help, rich_help_panel="Building each side in its own way")


_Ptxas = Annotated[str | None, _own("PATH", "This side's ptxas.")]
_Nvcc = Annotated[str | None, _own("PATH", "This side's nvcc.")]
_Options = Annotated[list[str] | None, _own("OPTIONS", "More compiler options for this side.")]
_Name = Annotated[str | None, _own("NAME", "Build this side's kernels under this name; {} is the old one.")]


def _side(load: Loader, options: list[str] | None, **own: str | None) -> Callable[[Path], dict[str, Any]]:
    try:
        words = [word for text in options or () for word in shlex.split(text)]
    except ValueError as error:
        raise Error(f"{' '.join(options or ())}: {error}") from error
    tools = load.tools | {key: value for key, value in own.items() if value is not None}
    return Loader(load.macros, load.words + words, tools).settings


@with_compiler
def command(
    load: Loader,
    a: Annotated[
        Path, typer.Argument(metavar="A", help="A file of any kind, or a directory.", show_default=False)
    ],
    b: Annotated[Path | None, typer.Argument(metavar="[B]", help="Another; without it, A again.")] = None,
    kernels: Annotated[
        list[str] | None,
        typer.Option("-k", "--kernel", metavar="NAME", help="Only this kernel: a name, a glob, or OLD=NEW."),
    ] = None,
    fail_slower: Annotated[
        float | None,
        typer.Option(metavar="PERCENT", help="Exit 1 if a kernel of B is more than this slower."),
    ] = None,
    fail_changed: Annotated[
        bool, typer.Option("--fail-changed", help="Exit 1 if any code differs by more than names.")
    ] = False,
    launch: Launch = None,
    html: Html = None,
    as_json: Json = False,
    block_size: BlockSize = None,
    dynamic_shared: DynamicShared = None,
    blocks_per_sm: BlocksPerSm = None,
    global_latency: GlobalLatency = None,
    profile: Profile = None,
    jobs: Jobs = None,
    ptxas_a: _Ptxas = None,
    ptxas_b: _Ptxas = None,
    nvcc_a: _Nvcc = None,
    nvcc_b: _Nvcc = None,
    options_a: _Options = None,
    options_b: _Options = None,
    name_a: _Name = None,
    name_b: _Name = None,
) -> None:
    """Say why one build is slower than another. Needs no GPU."""
    from rich.console import Console

    from subptx.api.diff import diff_builds
    from subptx.api.explain import setting_of
    from subptx.api.module import SOURCE_SUFFIXES
    from subptx.report.diff import diff_fields, diff_report, write_diff_page

    own = [(a, ptxas_a, nvcc_a, options_a, name_a), (b or a, ptxas_b, nvcc_b, options_b, name_b)]
    if b is None and own[0] == own[1] and not any("=" in pattern for pattern in kernels or ()):
        raise Error("give a second build, or another way to build this one, such as --name-b 'cutlass_{}'")
    if fail_slower is not None and not 0 <= fail_slower < math.inf:
        raise Error(f"--fail-slower takes a percentage of 0 or more, not {fail_slower}")
    for path, *ways in own:
        if any(ways) and os.path.isfile(path) and path.suffix.lower() not in SOURCE_SUFFIXES:
            raise Error(f"{path}: it is compiled already; only .cu, .cl and .ptx can be built in another way")
        if html:
            keep_input(path, html)
    for path in filter(None, (profile, launch)):
        if html:
            keep_input(path, html)
    sides = [
        (path, _side(load, options, ptxas=ptxas, nvcc=nvcc, rename=name))
        for path, ptxas, nvcc, options, name in own
    ]
    setting = setting_of(extents_of(block_size), dynamic_shared, blocks_per_sm, global_latency, profile)
    with Console(stderr=True).status("Comparing"):
        result = diff_builds(sides, kernels or (), setting, jobs, launch)
        if html:
            write_diff_page(html, result)
    slower = [] if fail_slower is None else result.slower_than(fail_slower)
    failed = [kernel.name for kernel in (*slower, *(result.changed() if fail_changed else ()))]
    failed += [*result.only_a, *result.only_b] * fail_changed
    if as_json:
        show_json({**diff_fields(result), "failed": list(dict.fromkeys(failed))})
    else:
        show(diff_report(result, fail_slower, fail_changed))
        if html:
            show(f"Wrote {html}")
    if failed:
        raise typer.Exit(1)
    untimed = [kernel for kernel in result.kernels if kernel.ratio is None and kernel.fits]
    is_gate = fail_slower is not None or fail_changed
    open_ones = (
        untimed if fail_slower is not None or not is_gate else [x for x in untimed if x.changed is None]
    )
    unknown = [f"{kernel.name} ({kernel.a.arch})" for kernel in open_ones]
    unknown += [note.message for note in result.notes if note.code == "skipped"]
    if unknown and (is_gate or len(untimed) == len(result.kernels)):
        raise Unsupported(f"could not be compared: {', '.join(unknown[:5])}")
