"""Arithmetic that a loop could do without: slow conversions, and values that never change."""

from collections import Counter
from collections.abc import Iterator

from subptx.analysis.cfg import Program, is_guarded
from subptx.ir import Action, Effects, File, Kind
from subptx.model.findings.registers import is_short_of_registers
from subptx.model.findings.scene import Finding, Scene
from subptx.model.survey import indices_of
from subptx.model.what_if import WhatIf, as_arithmetic

_CONVERSIONS = (Action.FLOAT_TO_FLOAT, Action.FLOAT_TO_INT, Action.INT_TO_FLOAT, Action.INT_TO_INT)
_BUSY = 0.5  # of the time, for which their unit must be busy
_FEWEST_INVARIANTS, _LEAST_SHARE = 6, 0.03
_NARROW = frozenset({"U8", "S8", "U16", "S16"})


def is_slow_conversion(effects: Effects) -> bool:
    """Whether it converts on the special-function unit, at a quarter of the ALU's rate or less."""
    return effects.traits.action in _CONVERSIONS and effects.traits.unit == "xu"


def conversion_advice(effects: Effects) -> str:
    """A cheaper way to what a slow conversion gives."""
    modifiers, action = set(effects.modifiers), effects.traits.action
    if action is Action.INT_TO_FLOAT and "F16" in modifiers:
        return (
            "for integers below 1,024, a byte permute or OR against 0x6400 gives the half 1024 + x exactly: "
            "subtract 1024 from that"
        )
    if action is Action.INT_TO_FLOAT and modifiers & _NARROW:
        return "an OR against 0x4B000000 gives the float 2^23 + x exactly, for unsigned x: subtract 2^23"
    if "RP" in modifiers or {"FTZ", "U32", "TRUNC"} <= modifiers:
        return "they come from integer division: make the divisor a constant, or divide outside the loop"
    if "F64" in modifiers and action is Action.FLOAT_TO_FLOAT:
        return "keep to one precision: give literals the f suffix, and call the float functions"
    if action is Action.FLOAT_TO_INT:
        return "where |x| < 2^22, adding 12582912.0f leaves the nearest integer in the low bits"
    return "convert once, outside the loop, or keep the data in the type that the arithmetic needs"


def conversions(scene: Scene) -> Iterator[Finding]:
    """Where they are most of the work of a busy unit."""
    simulation, effects = scene.simulation, scene.program.effects
    on_unit = scene.having(lambda traits: traits.unit == "xu")
    slow = [index for index in on_unit if is_slow_conversion(effects[index])]
    count, total = (sum(simulation.runs[index] for index in each) for each in (slow, on_unit))
    if not slow or 2 * count < total or simulation.loads.get("xu", 0) < _BUSY * simulation.cycles:
        return
    first = effects[max(slow, key=scene.cycles)]
    opcodes = Counter(effects[index].opcode for index in slow)
    listed = " and ".join(f"{number} {opcode}" for opcode, number in opcodes.most_common())
    busy = simulation.loads["xu"] * count / total / simulation.cycles
    yield scene.finding(
        "conversions",
        f"{listed} keep the special-function unit busy for {min(busy, 1):.0%} of the time",
        conversion_advice(first),
        slow,
        WhatIf(fields=dict.fromkeys(slow, as_arithmetic(scene.model.profile, "alu"))),
    )


def invariants(scene: Scene) -> Iterator[Finding]:
    """Instructions of the costliest loop that give the same result on every trip."""
    program, runs = scene.program, scene.simulation.runs
    weights = Counter[int]()
    for block in program.reachable:
        for innermost in program.nests[block][-1:]:
            weights[innermost] += round(sum(runs.get(index, 0) for index in range(*program.blocks[block])))
    loop = (
        scene.simulation.loop
        if scene.simulation.depth
        else max(weights, key=weights.__getitem__, default=None)
    )
    if loop is None:
        return
    body = indices_of(program, program.loops[loop])
    same = [index for index in _unchanging(program, program.loops[loop]) if index in runs]
    if len(same) < max(_FEWEST_INVARIANTS, _LEAST_SHARE * len(runs.keys() & body)):
        return
    message = f"{len(same)} instructions rebuild on every trip what the loop never changes"
    copies = (
        index for index in same if Action.COPY in (scene.traits(index).action, scene.traits(index).alias)
    )
    constants = Counter((scene.text(i).split()[0], scene.number(i)) for i in copies if scene.number(i))
    for (opcode, value), count in constants.most_common(1):
        message += f"; {count} are {opcode} of {value:#x}" * (count > 2)
    if any(scene.traits(index).uniform for index in same):
        accesses = (
            each for index in body for each in program.effects[index].accesses if each.file is File.UR
        )
        used = {each.number + part for each in accesses for part in range(each.width)}
        message += f" (it uses {len(used)} of {program.target.machine.files[File.UR]} uniform registers)"
    advice = (
        "ptxas rebuilds them for want of registers: keep fewer values live, or step one pointer for several"
        if is_short_of_registers(scene, body[0])
        else "compute them before the loop; ptxas also rebuilds constants, unless they come from memory"
    )
    # Warps may fall into another rhythm by luck, so no more is credited than these instructions' own cycles.
    own = max(sum(map(scene.cycles, same)), sum(runs[index] for index in same)) / scene.simulation.cycles
    gain = min(scene.gain(WhatIf(without=same)), scene.gain(WhatIf(time=max(1 - own, _LEAST_SHARE))))
    yield scene.finding("loop-invariants", message, advice, same, gain)


def _unchanging(program: Program, blocks: set[int]) -> list[int]:
    """A value that only starts a sum, or is one of several that a branch chooses from, does not count."""
    body = indices_of(program, blocks)
    writers = Counter(register for index in body for register in _registers(program, index, True))
    found: set[int] = set()
    settled: dict[tuple[File, int], int] = {}  # registers with one writer, and a fixed value
    for block in sorted(blocks):
        holders = dict(settled)
        for index in range(*program.blocks[block]):
            traits, (reads, writes) = (
                program.effects[index].traits,
                (_registers(program, index, x) for x in (False, True)),
            )
            found |= {
                holders[each]
                for each in reads - (writes if traits.is_matrix_product else set())
                if each in holders
            }
            is_fixed = (
                all(each in holders or each not in writers for each in reads) and traits.kind is Kind.PURE
            )
            is_fixed &= not is_guarded(program.instructions[index].operation) and (
                traits.uniform or not traits.convergent
            )
            for register in writes:
                holders.pop(register, None)
                if is_fixed:
                    holders[register] = index
                    settled |= {register: index} if writers[register] == 1 else {}
    return sorted(found)


def _registers(program: Program, index: int, write: bool) -> set[tuple[File, int]]:
    accesses = (each for each in program.effects[index].accesses if each.write == write)
    return {(each.file, each.number + part) for each in accesses for part in range(each.width)}
