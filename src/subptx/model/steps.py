"""A trace as the simulator takes it: a row of numbers for each instruction."""

import numpy as np
from numpy.typing import NDArray

from subptx.analysis.cfg import Program
from subptx.ir import Action, Effects, File, Imm, Name, Operation, Space, Traits
from subptx.model import records
from subptx.model.accesses import loads_shared_words, moves_global_data
from subptx.model.banks import BANKS, sources_of
from subptx.model.profile import Cost, Profile
from subptx.model.records import STEP, Records
from subptx.model.speed import wgmma_columns
from subptx.model.trace import Doubt, Trace
from subptx.target.idioms import WGMMA_COUNTER
from subptx.target.machine import WARP

_FAR = ("texture", "tma")  # units whose results come from beyond the SM
_OPERAND_DELAY = 2  # for each register after the first that a late operation reads
_HORIZON = 48  # results further ahead than this are booked earlier
_WGMMA_BYTES = 32  # along k, in a row of either matrix
_WGMMA_ROWS = 64
_WGMMA_FETCH = 10  # cycles that A takes to come from shared memory
_PATH_BYTES = 128
_WARPGROUP = 4
_WHOLE_BLOCK = 1 << 10


class Steps:
    """The rows for one kernel's instructions, each made when first needed."""

    def __init__(self, program: Program, profile: Profile, global_latency: int | None) -> None:
        self._program, self._profile = program, profile
        self._global_latency = global_latency
        self._rows: dict[tuple[int, int], tuple[int, ...]] = {}
        self._costs: dict[tuple[str, tuple[str, ...]], Cost] = {}

    def of(self, trace: Trace) -> tuple[Records, NDArray[np.int32]]:
        """The steps, and for each step and warp twice its passes, plus 1 if it jumps."""
        in_l2 = trace.doubts.get(Doubt.IN_L2, ())
        keys = [(visit.index, self._far(visit.cached, visit.index in in_l2)) for visit in trace.visits]
        for key in set(keys) - self._rows.keys():
            fields = self._fields(*key)
            self._rows[key] = tuple(fields.get(name, 0) for name in STEP.names or ())
        passes = 2 * np.array([visit.passes for visit in trace.visits], np.int32)
        for row, visit in zip(passes, trace.visits, strict=True):
            if visit.taken is not None:
                row += visit.taken
        return np.array([self._rows[key] for key in keys], STEP), passes

    def _far(self, cached: bool, in_l2: bool) -> int:
        """The latency of an access beyond the SM, or 0 for one that hits the L1 cache."""
        core = self._profile.core
        return self._global_latency or (0 if cached else core.l2_latency if in_l2 else core.global_latency)

    def _cost(self, effects: Effects) -> Cost:
        mnemonic = effects.opcode, effects.modifiers
        if mnemonic not in self._costs:
            self._costs[mnemonic] = self._profile.cost_of(effects)
        return self._costs[mnemonic]

    def _fields(self, index: int, far: int) -> dict[str, int]:
        operation, control, _ = self._program.instructions[index]
        effects, pipes = self._program.effects[index], self._profile.pipes
        cost, unit = self._cost(effects), effects.traits.unit
        depth = self._profile.queues.get(cost.pipe, 0)
        further = max(sum(a.width for a in effects.accesses if a.file is File.R and not a.write) - 1, 0)
        delay = _OPERAND_DELAY * further * bool(cost.operand)
        fields = {
            "stall": max(control.stall, 1 + control.yields, cost.stall),
            "yields": control.yields,
            "wait": control.wait | _waits_at_barrier(effects.traits) << records.MEETINGS,
            "read": -1 if control.read is None else control.read,
            "write": -1 if control.write is None else control.write,
            "keep": control.reuse,
            "pipe": pipes.index(cost.pipe),
            "spare": pipes.index(cost.spare or cost.pipe),
            "also": pipes.index(cost.also or Cost().pipe),
            "depth": depth,
            "interval": cost.interval + further * cost.operand,
            "per_pass": cost.interval,
            "slots": max(cost.slots, 1),
            "unit": records.DATA_PATH if cost.data_path else records.SIDE_PATH if cost.side_path else 0,
            "path": cost.data_path or cost.side_path,
            "latency": cost.latency + delay,
            "release": cost.release + delay,
            "crowded": records.MEMORY_QUEUE if unit == "lsu" else records.UNIT,
            "awaited": records.SHARED_LATENCY if unit in ("lsu", "constant") else records.UNIT_LATENCY,
        }
        fields |= _ports(effects, cost, bool(depth)) | _waits(operation, effects.traits)
        leaves_sm = moves_global_data(effects) or effects.traits.action is Action.COMMIT
        if (leaves_sm and far) or unit in _FAR:
            fields |= {"latency": far, "awaited": records.GLOBAL_LATENCY, "loaded": 0}
        return fields | _wgmma(operation, cost) if unit == "wgmma" else fields


def _ports(effects: Effects, cost: Cost, queued: bool) -> dict[str, int]:
    registers = [access for access in effects.accesses if access.file is File.R]
    width, number = next(((a.width, a.number) for a in registers if a.write), (0, 0))
    banks = 0 if not width else 3 if width > 1 else 1 << number % BANKS
    reads = [access for access in registers if not access.write]
    if queued:
        numbers = {access.number + part for access in reads for part in range(access.width)}
        odd = sum(number % BANKS for number in numbers)
        even = len(numbers) - odd
    else:
        even = odd = sum(max(access.width // BANKS - 1, 0) for access in reads)
    return {
        "sources": 0 if queued else sources_of(effects),
        "late": queued,
        "even_reads": even,
        "odd_reads": odd,
        "result_banks": 0 if cost.write_delay else banks,
        "steals": (1 << -(-width // BANKS)) - 1 << min(cost.write_delay, _HORIZON) if cost.write_delay else 0,
        "loaded": width * queued,
        "paired": loads_shared_words(effects),
    }


def _waits_at_barrier(traits: Traits) -> bool:
    """Arithmetic goes on past a barrier that the warp has reached, as far as the first such instruction."""
    return (
        traits.variable
        or traits.unit == "branch"
        or traits.action is Action.NOTHING
        or traits.loads(Space.CONSTANT)
    )


def _waits(operation: Operation, traits: Traits) -> dict[str, int]:
    """What a barrier or a counted wait waits for."""
    numbers = [operand.value for operand in operation.operands if isinstance(operand, Imm)]
    names = [operand.text for operand in operation.operands if isinstance(operand, Name)]
    if traits.is_counted_wait and names and numbers:
        counter = records.GROUPS if traits.warpgroup else int(names[0].removeprefix("SB"))
        return {"counter": counter, "allowed": min(numbers[0], records.HISTORY - 1)}
    if traits.action is Action.BARRIER and "ARV" not in operation.modifiers:
        count = operation.operands[1:2]
        threads = count[0].value if count and isinstance(count[0], Imm) else 0
        return {"counter": -1, "party": threads // WARP or _WHOLE_BLOCK, "awaited": records.BARRIER}
    return {"counter": -1}


def _wgmma(operation: Operation, cost: Cost) -> dict[str, int]:
    """A wgmma's time grows with its width. Each of its warps is charged a quarter of its shared reads."""
    columns = wgmma_columns(operation.modifiers)
    from_registers = getattr(operation.operands[1], "file", None) is File.R
    reading = (columns + (0 if from_registers else _WGMMA_ROWS)) * _WGMMA_BYTES // _PATH_BYTES
    interval = max(columns // 2, reading, cost.interval)
    return {
        "interval": interval,
        "per_pass": 0,
        "path": reading // _WARPGROUP,
        "latency": interval + cost.latency + (0 if from_registers else _WGMMA_FETCH),
        "read": records.UNSTARTED,
        "write": records.GROUPS if WGMMA_COUNTER in operation.operands else -1,
        "awaited": records.WGMMA,
        "sources": 0,
        "even_reads": 2 * from_registers,
        "odd_reads": 2 * from_registers,
        "loaded": 0,
    }
