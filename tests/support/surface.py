"""The public surface of whichever subptx is imported: one line for each thing that is promised.

To record a release, with its source first on PYTHONPATH and the mock driver on LD_LIBRARY_PATH:

    python -m tests.support.surface > tests/data/released/surface.json
"""

import dataclasses
import inspect
import json
import subprocess
import sys
import tempfile
import typing
from functools import cached_property
from pathlib import Path

import typer

import subptx
from subptx.cli import app
from tests.support.paths import CUBINS, DATA
from tools.corpus import ROOT

_PRIVATE = "This is not public."
_UNNAMED = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def python_surface():
    """Every public name with its parameters, members and fields, and those of the records that it holds."""
    for module in (subptx, subptx.blas, subptx.triton):
        for name in module.__all__:
            yield from _described(f"{module.__name__}.{name}", getattr(module, name))


def _described(path, thing):
    yield path
    if inspect.isfunction(thing):
        yield from _parameters(path, thing)
    elif _fields(thing):
        yield from _record(path, thing)
    elif inspect.isclass(thing):
        yield from _members(path, thing)
        if not issubclass(thing, Exception):
            yield from _parameters(path, thing.__init__)


def _parameters(path, function):
    """A parameter keeps its name and default, and its position if it can be given by one."""
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind in _UNNAMED:
            yield f"{path}({each.kind.description})"
            continue
        if each.kind is not each.POSITIONAL_ONLY:
            yield f"{path}({each.name}=)"
        if each.kind is not each.KEYWORD_ONLY:
            yield f"{path}({each.name} at {position})"
        if each.default is not each.empty:
            yield f"{path}({each.name} defaults to {each.default!r})"


def required_parameters():
    """Of all public functions, methods and constructors. These may become fewer, but not more."""
    lines = list(python_surface())
    optional = {line.partition(" defaults to ")[0] for line in lines}
    return [line for line in lines if line.endswith("=)") and line.removesuffix("=)") not in optional]


def _members(path, kind):
    for name, member in vars(kind).items():
        if not name.startswith("_") and _PRIVATE not in (getattr(member, "__doc__", None) or ""):
            if isinstance(member, property | cached_property | int):
                yield f"{path}.{name}"
            elif inspect.isfunction(function := getattr(member, "__func__", member)):
                yield from _described(f"{path}.{name}", function)


def _fields(kind):
    if not inspect.isclass(kind):
        return []
    names = [each.name for each in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    return [name for name in getattr(kind, "_fields", names) if not name.startswith("_")]


def _record(path, kind):
    yield from (line for line in _members(path, kind) if line.rpartition(".")[2] not in _fields(kind))
    hints = typing.get_type_hints(kind)
    for position, name in enumerate(_fields(kind)):
        yield f"{path}.{name} at {position}"
        for inner in _types_in(hints[name]):
            if _fields(inner):
                yield from _record(f"{path}.{name}", inner)
            elif inspect.isclass(inner) and issubclass(inner, str) and inner is not str:
                yield from (f"{path}.{name} may be {code}" for code in inner)


def _types_in(hint):
    yield hint
    for each in typing.get_args(hint):
        yield from _types_in(each)


def command_surface():
    """Every command with its options, and each number of arguments that it takes, up to three."""
    program = typer.main.get_command(app)
    for name, command in {"": program, **program.commands}.items():
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        least = sum(each.required for each in arguments)
        most = 3 if any(each.nargs < 0 for each in arguments) else len(arguments)
        yield from (f"subptx {name}: {count} arguments" for count in range(least, most + 1))
        for option in (each for each in command.params if each not in arguments):
            for flag in (*option.opts, *option.secondary_opts):
                yield f"subptx {name} {flag}{'' if option.is_flag else ' VALUE'}"
                yield from [f"subptx {name} {flag} may repeat"] * option.multiple


def _keys(path, value):
    if isinstance(value, list | tuple):
        for each in value:
            yield from _keys(f"{path}[]", each)
    elif isinstance(value, dict):
        for key, each in value.items():
            yield f"{path}.{key}"
            if key not in ("causes", "resources") or not isinstance(
                each, dict
            ):  # whose keys depend on the code
                yield from _keys(f"{path}.{key}", each)


def _json_of(*arguments):
    command = [sys.executable, "-m", "subptx", *map(str, arguments), "--json"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, cwd=ROOT)
    return _keys(f"{arguments[0]} --json: ", json.loads(done.stdout))


def json_surface(folder):
    """The fields that the commands which need no GPU print."""
    from subptx.calibration.fitting import fit
    from subptx.calibration.probes import experiments
    from subptx.model.profile import profile_for
    from subptx.report.calibrate import calibrate_fields

    racy, out = CUBINS / "sts_address_racy.cubin", folder / "out.cubin"
    yield from _json_of("check", racy)
    yield from _json_of("check", DATA / "hazards" / "triton_doubled_matmul_racy.cubin")
    yield from _json_of("check", racy, "--fix", "-o", out)
    yield from _json_of("optimize", racy, "-o", out)
    yield from _json_of("optimize", CUBINS / "flow.13.5.cubin", "-k", "flow_table", "-o", out)
    yield from _json_of("explain", CUBINS / "flow_lineinfo.12.8.cubin")
    pair = (DATA / "diff" / f"{name}.sm_100a.cubin" for name in ("attention", "cutlass_attention"))
    yield from _json_of("diff", *pair, "--fail-slower", 1)
    probe = experiments()[0]
    calibration = fit(profile_for("sm_90a"), "sm_90a", [probe], dict.fromkeys(probe.probes, "not run"))
    yield from _keys("calibrate --json: ", calibrate_fields(calibration))


def gpu_json_surface(folder):
    """The fields that `run` and `tune` print. The mock driver will do."""
    launch, source = DATA / "tuning" / "add.toml", folder / "add.ptx"
    source.write_bytes((DATA / "tuning" / "add.ptx").read_bytes())
    yield from _json_of("run", launch, source, source, "--seconds", 0)
    yield from _json_of("tune", launch, source, "--budget", 5, "-j", 1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        parts = {
            "python": python_surface(),
            "required": required_parameters(),
            "commands": command_surface(),
            "json": json_surface(Path(scratch)),
            "gpu_json": gpu_json_surface(Path(scratch)),
        }
        print(json.dumps({name: sorted(set(lines)) for name, lines in parts.items()}, indent=1))
