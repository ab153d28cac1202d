"""A core's rates and latencies, as `subptx calibrate` measures them.

These are estimates of speed. The distances that make code safe are in `target.timing`, and no profile
changes them.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from subptx.errors import Error, Unsupported, within
from subptx.files import read_text
from subptx.ir import Effects

FORMAT = 1
MAX_BYTES = 1 << 20
MAX_CYCLES = 100_000
MAX_QUEUE = 32
FP32_PIPES = ("fp32", "multiplier")
"""An instruction of the first pipe takes the second when the first is busy."""


class Core(NamedTuple):
    """What does not depend on the instruction. Times are in cycles."""

    taken_branch: int  # from a taken branch's issue to that of its target
    barrier: int  # from the last warp's arrival until all may issue
    near_instructions: int  # the longest loop that the sub-core's own instruction cache holds
    near_refill: int  # what a taken branch takes on top in a longer loop
    far_instructions: int  # the longest loop that the SM's instruction cache holds
    far_fetch: int  # cycles for 16 instructions of a longer loop
    write_delay: int  # from issue until an arithmetic result takes its bank's write port
    write_buffer: int  # loaded registers that may wait for a bank's write port without stopping issue
    read_patience: int  # how long the reads of a wide operand wait for spare ports before they stop issue
    global_latency: int  # of a load that misses the L1 cache


class Cost(NamedTuple):
    """One kind of instruction. Times are in cycles."""

    pipe: str = "none"
    interval: int = 1  # for which it keeps its sub-core's pipe busy
    latency: int = 0  # from its start until its write scoreboard lets a warp issue
    release: int = 0  # the same for its read scoreboard
    path: int = 0  # on the data path of shared memory and L1, for a shuffle and the like
    stall: int = 0  # the least that it stalls its warp, whatever its control code says
    slots: int = 1  # issue slots that it takes


@dataclass(frozen=True)
class Profile:
    """One GPU's core."""

    architectures: tuple[str, ...]
    device: str  # the GPU that it was measured on; empty if it was not measured
    core: Core
    queues: Mapping[str, int]  # by pipe: how many instructions can wait for it without holding their warps
    costs: Mapping[str, Cost]  # by "OPCODE.MODIFIER...", or by unit for the opcodes that are not listed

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


@cache
def profile_for(arch: str) -> Profile:
    """The profile that ships for an architecture."""
    for path in sorted(Path(__file__).with_name("profiles").glob("*.json")):
        if arch in (profile := read_profile(path)).architectures:
            return profile
    raise Unsupported(f"there is no cycle model of {arch}")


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
        return Profile(
            tuple(map(str, _field(fields, "architectures", list))),
            _field(fields, "device", str),
            _record(Core, fields, "core"),
            {pipe: _count(f"queues: {pipe}", depth, MAX_QUEUE) for pipe, depth in queues.items()},
            {key: _record(Cost, costs, key) for key in costs},
        )


T = TypeVar("T")
Record = TypeVar("Record", Core, Cost)
_JSON_NAMES = {dict: "an object", list: "a list", str: "a string"}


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
            if field == "pipe":
                _field(values, field, str)
            else:
                _count(field, values.get(field), MAX_CYCLES)
        return kind(**values)
