"""`subptx wrap`, as `--help` lists it. It reads its own options, since typer is slow to import."""

import typer

SETTINGS = {"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []}


def command(context: typer.Context) -> None:
    """Compile as usual with nvcc or ptxas, and check and optimise each cubin on the way."""
    from subptx.wrapper.programs import wrap

    wrap(context.args)
