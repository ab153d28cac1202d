"""A core's rates and latencies, as `subptx calibrate` measures them.

This is the one table of speed: the simulator, the quick estimate and the scheduler all read it. The distances
that make code safe are in `target.timing`, and no profile changes them.
"""

import json
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property, reduce
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from subptx.errors import Error, Unsupported, within
from subptx.files import read_text
from subptx.ir import Effects

FORMAT = 1
MAX_BYTES = 1 << 20
MAX_CYCLES = 100_000
MAX_QUEUE = 32
MAX_PIPES = 16
_FOLDER = Path(__file__).with_name("profiles")


class Core(NamedTuple):
    """What does not depend on the instruction. Times are in cycles."""

    taken_branch: int  # from a taken branch's issue to that of its target
    near_instructions: int  # the longest loop that the sub-core's own instruction cache holds
    near_refill: int  # what a taken branch takes on top in a longer loop
    far_instructions: int  # the longest loop that the SM's instruction cache holds
    far_fetch: int  # cycles for 16 instructions of a longer loop
    write_lead: int  # from a late result's claim on a write port until its scoreboard drops
    write_patience: int  # how long a loaded register waits for a free write port before it stops issue
    write_stop: int  # for how long it then stops
    read_delay: int  # from a late operation's issue until it reads its registers
    l2_latency: int  # of a load that misses the L1 cache
    global_latency: int  # of one that misses the L2 cache too


class Cost(NamedTuple):
    """One kind of instruction. Times are in cycles."""

    pipe: str = "none"
    spare: str = ""  # a pipe that it takes when that one is busy
    also: str = ""  # a pipe that it needs as well
    interval: int = 1  # for which it keeps its sub-core's pipe busy, in each pass
    operand: int = 0  # more of that for each register that it reads after the first
    latency: int = 0  # from its start until its write scoreboard lets a warp issue
    release: int = 0  # the same for its read scoreboard
    data_path: int = 0  # for which each pass takes the SM's path to shared memory and L1
    side_path: int = 0  # or the SM's path for constants, barriers and reductions
    stall: int = 0  # the least that it stalls its warp, whatever its control code says
    slots: int = 1  # for which it holds the whole pipeline; `interval` follows on
    write_delay: int = 0  # how much later than an FFMA's its results take the write ports


@dataclass(frozen=True)
class Profile:
    """One GPU's core."""

    architectures: tuple[str, ...]
    device: str  # the GPU that it was measured on; empty if it was not measured
    core: Core
    queues: Mapping[str, int]  # by pipe: how many instructions can wait for it without holding their warps
    costs: Mapping[str, Cost]  # by "OPCODE.MODIFIER...", or by unit for the opcodes that are not listed

    @cached_property
    def pipes(self) -> list[str]:
        """The names of the pipes, by number."""
        named = (pipe for cost in self.costs.values() for pipe in (cost.pipe, cost.spare, cost.also) if pipe)
        return list(dict.fromkeys([Cost().pipe, *named]))

    def changed(self, changes: Mapping[str, Mapping[str, Any]]) -> "Profile":
        """With other values for fields of "core", of "queues" and of the costs that other keys name."""
        others = {key: fields for key, fields in changes.items() if key not in ("core", "queues")}
        costs = {key: self.costs.get(key, Cost())._replace(**fields) for key, fields in others.items()}
        core, queues = (
            self.core._replace(**changes.get("core", {})),
            {**self.queues, **changes.get("queues", {})},
        )
        return replace(self, core=core, queues=queues, costs={**self.costs, **costs})

    def require(self, arch: str) -> None:
        """Refuse code for another architecture than the profile's."""
        if arch.rstrip("af") not in (each.rstrip("af") for each in self.architectures):
            raise Error(f"it is for {arch}, and the profile for {', '.join(self.architectures)}")

    def cost_of(self, effects: Effects) -> Cost:
        """What an instruction costs."""
        return self.costs.get(self.key_of(effects), Cost())

    def key_of(self, effects: Effects) -> str:
        """The entry for an instruction: of those whose modifiers it has, the one that names most."""
        keys = [key for key in self.costs if key.partition(".")[0] == effects.opcode]
        fitting = (key for key in keys if set(key.split(".")[1:]) <= set(effects.modifiers))
        return max(fitting, key=lambda key: key.count("."), default=effects.traits.unit)

    def to_json(self) -> str:
        """The stored form, with a line for each entry."""

        def block(table: Mapping[str, object]) -> str:
            lines = (f"    {json.dumps(key)}: {json.dumps(value)}" for key, value in table.items())
            return "{\n" + ",\n".join(lines) + "\n  }"

        costs = {
            key: {name: value for name, value in cost._asdict().items() if value != getattr(Cost(), name)}
            for key, cost in sorted(self.costs.items())
        }
        fields = {
            "format": json.dumps(FORMAT),
            "architectures": json.dumps(self.architectures),
            "device": json.dumps(self.device),
            "core": block(self.core._asdict()),
            "queues": block(self.queues),
            "costs": block(costs),
        }
        return "{\n" + ",\n".join(f'  "{key}": {text}' for key, text in fields.items()) + "\n}\n"


def profile_for(arch: str) -> Profile:
    """The profile that ships for an architecture whose core the simulator knows."""
    if not all(group.get("simulated", True) for group in _published(arch)):
        raise Unsupported(f"there is no cycle model of {arch}")
    return rates_for(arch)


@cache
def rates_for(arch: str) -> Profile:
    """The profile that ships for an architecture. All but Hopper's are Hopper's with published changes."""
    hopper = read_profile(_FOLDER / "sm_90.json")
    if arch in hopper.architectures:
        return hopper
    if not (groups := _published(arch)):
        raise Unsupported(f"there is no cycle model of {arch}")
    return reduce(
        Profile.changed,
        (group["changes"] for group in groups),
        replace(hopper, architectures=(arch,), device=""),
    )


@cache
def _published(arch: str) -> list[dict[str, Any]]:
    groups = tomllib.loads((_FOLDER / "published.toml").read_text(encoding="utf-8"))["group"]
    return [group for group in groups if arch.rstrip("af") in group["architectures"]]


def read_profile(path: Path) -> Profile:
    """Read and check a profile."""
    text = read_text(path, MAX_BYTES)
    with within(path):
        try:
            fields = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise Error(f"not a profile: {error}") from error
        if not isinstance(fields, dict) or "format" not in fields:
            raise Error("not a profile: it has no format number")
        if fields["format"] != FORMAT:
            raise Error(f"the profile has format {fields['format']!r}, and this subptx reads {FORMAT}")
        costs, queues = _field(fields, "costs", dict), _field(fields, "queues", dict)
        profile = Profile(
            tuple(map(str, _field(fields, "architectures", list))),
            _field(fields, "device", str),
            _record(Core, fields, "core"),
            {pipe: _count(f"queues: {pipe}", depth, MAX_QUEUE) for pipe, depth in queues.items()},
            {key: _record(Cost, costs, key) for key in costs},
        )
        if len(profile.pipes) > MAX_PIPES:
            raise Error(f"it names {len(profile.pipes)} pipes, and the most is {MAX_PIPES}")
        return profile


T = TypeVar("T")
Record = TypeVar("Record", Core, Cost)
_JSON_NAMES: dict[type, str] = {dict: "an object", list: "a list", str: "a string"}


def _field(fields: Mapping[str, Any], name: str, kind: type[T]) -> T:
    value = fields.get(name)
    if not isinstance(value, kind):
        raise Error(f"{name} must be {_JSON_NAMES[kind]}")
    return value


def _count(name: str, value: object, most: int) -> int:
    if type(value) is not int or not 0 <= value <= most:
        raise Error(f"{name} must be a whole number from 0 to {most:,}, not {value!r}")
    return value


def _record(kind: type[Record], parent: Mapping[str, Any], name: str) -> Record:
    fields = _field(parent, name, dict)
    with within(name):
        if unknown := sorted(fields.keys() - set(kind._fields)):
            raise Error(f"{unknown[0]} is not a field; there are {', '.join(kind._fields)}")
        values: dict[str, Any] = kind._field_defaults | fields
        for field in kind._fields:
            if isinstance(kind._field_defaults.get(field), str):
                _field(values, field, str)
            else:
                _count(field, values.get(field), MAX_CYCLES)
        return kind(**values)
