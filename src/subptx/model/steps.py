"""A trace as the simulator takes it: a row of numbers for each instruction."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from subptx.analysis.flow import Program
from subptx.errors import Error
from subptx.ir import Effects, File, Imm, Name, Operation
from subptx.model import records
from subptx.model.accesses import GLOBAL, LOCAL, SHARED
from subptx.model.banks import BANKS, sources_of
from subptx.model.occupancy import WARP
from subptx.model.profile import FP32_PIPES, Cost, Profile
from subptx.model.records import STEP, Records
from subptx.model.trace import Trace

_FAR = ("texture", "tma")  # units whose results come from beyond the SM
_WGMMA_BYTES = 32  # along k, in a row of either matrix
_WGMMA_ROWS = 64
_PATH_BYTES = 128
_WARPGROUP = 4
_WHOLE_BLOCK = 1 << 10


class Steps:
    """The rows for one kernel's instructions, each made when first needed."""

    def __init__(self, program: Program, profile: Profile, global_latency: int | None) -> None:
        self._program, self._profile = program, profile
        self._global_latency = global_latency
        self._rows: dict[tuple[int, bool], tuple[int, ...]] = {}
        self._costs: dict[tuple[str, tuple[str, ...]], Cost] = {}

    @cached_property
    def pipes(self) -> list[str]:
        """The names of the pipes, by number."""
        pipes = list(
            dict.fromkeys([Cost().pipe, *FP32_PIPES, *(c.pipe for c in self._profile.costs.values())])
        )
        if len(pipes) > records.PIPES:
            raise Error(f"the profile names {len(pipes)} pipes, and the most is {records.PIPES}")
        return pipes

    def of(self, trace: Trace) -> tuple[Records, NDArray[np.int32]]:
        """The steps, and for each step and warp twice its passes, plus 1 if it jumps."""
        keys = [(visit.index, visit.cached and self._global_latency is None) for visit in trace.visits]
        for key in set(keys) - self._rows.keys():
            fields = self._fields(*key)
            self._rows[key] = tuple(fields.get(name, 0) for name in STEP.names or ())
        passes = 2 * np.array([visit.passes for visit in trace.visits], np.int32)
        for row, visit in zip(passes, trace.visits, strict=True):
            if visit.taken is not None:
                row += visit.taken
        return np.array([self._rows[key] for key in keys], STEP), passes

    def _cost(self, effects: Effects) -> Cost:
        mnemonic = effects.opcode, effects.modifiers
        if mnemonic not in self._costs:
            self._costs[mnemonic] = self._profile.costs.get(self._profile.key_of(effects), Cost())
        return self._costs[mnemonic]

    def _fields(self, index: int, cached: bool) -> dict[str, int]:
        operation, control, _ = self._program.instructions[index]
        effects = self._program.effects[index]
        cost, unit = self._cost(effects), effects.traits.unit
        addressed = effects.opcode in (*SHARED, *LOCAL, *GLOBAL)
        fields = {
            "stall": max(control.stall, 1 + control.yields, cost.stall),
            "wait": control.wait,
            "read": -1 if control.read is None else control.read,
            "write": -1 if control.write is None else control.write,
            "keep": control.reuse,
            "pipe": self.pipes.index(cost.pipe),
            "spare": self.pipes.index(FP32_PIPES[1] if cost.pipe == FP32_PIPES[0] else cost.pipe),
            "depth": self._profile.queues.get(cost.pipe, 0),
            "interval": cost.interval,
            "serial": effects.opcode == "LDC",
            "slots": cost.slots,
            "path": max(cost.path, addressed),
            "latency": cost.latency,
            "release": cost.release,
            "crowded": records.MEMORY_QUEUE if unit == "lsu" else records.UNIT,
            "awaited": records.SHARED_LATENCY if unit in ("lsu", "constant") else records.UNIT_LATENCY,
        }
        if (effects.opcode in (*GLOBAL, "LDGSTS", "LDGDEPBAR") and not cached) or unit in _FAR:
            latency = self._global_latency or self._profile.core.global_latency
            fields |= {"latency": latency, "awaited": records.GLOBAL_LATENCY}
        fields |= _ports(effects) | _waits(operation)
        return fields | _wgmma(operation, cost) if unit == "wgmma" else fields


def _ports(effects: Effects) -> dict[str, int]:
    registers = [access for access in effects.accesses if access.file is File.R]
    result = next((access for access in registers if access.write), None)
    return {
        "sources": sources_of(effects),
        "late": effects.traits.variable,
        "wide_reads": sum(max(a.width // BANKS - 1, 0) for a in registers if not a.write),
        "result_banks": 0 if result is None else 3 if result.width > 1 else 1 << result.number % BANKS,
        "loaded": result.width if result and effects.traits.variable else 0,
    }


def _waits(operation: Operation) -> dict[str, int]:
    """What a barrier or a counted wait waits for."""
    numbers = [operand.value for operand in operation.operands if isinstance(operand, Imm)]
    names = [operand.text for operand in operation.operands if isinstance(operand, Name)]
    if "DEPBAR" in (operation.opcode, *operation.modifiers) and names and numbers:
        counter = int(names[0].removeprefix("SB")) if operation.opcode == "DEPBAR" else records.GROUPS
        return {"counter": counter, "allowed": min(numbers[0], records.HISTORY - 1)}
    if operation.opcode == "BAR" and "ARV" not in operation.modifiers:
        count = operation.operands[1:2]
        threads = count[0].value if count and isinstance(count[0], Imm) else 0
        return {"counter": -1, "party": threads // WARP or _WHOLE_BLOCK}
    return {"counter": -1}


def _wgmma(operation: Operation, cost: Cost) -> dict[str, int]:
    """A wgmma's time grows with its width. Each of its warps is charged a quarter of its shared reads."""
    shape = next(modifier for modifier in operation.modifiers if modifier.count("x") == 2)
    columns = int(shape.split("x")[1])
    rows = columns + (0 if getattr(operation.operands[1], "file", None) is File.R else _WGMMA_ROWS)
    reading = rows * _WGMMA_BYTES // _PATH_BYTES
    interval = max(columns // 2, reading, cost.interval)
    return {
        "interval": interval,
        "path": reading // _WARPGROUP,
        "latency": interval + cost.latency,
        "write": records.GROUPS if Name("gsb0") in operation.operands else -1,
        "awaited": records.WGMMA,
        "wide_reads": 0,
        "loaded": 0,
    }
