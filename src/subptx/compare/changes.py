"""Whether two builds differ by more than the names of their registers, and if so in what."""

import struct
from collections import Counter
from collections.abc import Iterator

from subptx.analysis.cfg import Program
from subptx.analysis.webs import Webs
from subptx.codec import codec_for
from subptx.compare.purposes import number_of
from subptx.compare.results import Note
from subptx.ir import (
    ZERO,
    Action,
    Address,
    Control,
    Effects,
    File,
    Float,
    Imm,
    Kernel,
    NumberType,
    Operand,
    OperandRole,
    Operation,
    Reg,
    registers_of,
    with_registers,
)
from subptx.model.dataflow import Dataflow
from subptx.module import Cubin
from subptx.module.image import Image
from subptx.module.names import short_name

Build = tuple[Cubin, str]
_LISTED = 3
_COMPILERS = 2
_TABLES = {_COMPILERS: ".nv.constant2.{}", 3: ".nv.constant3"}
"""By bank, the sections with the compiler's constants for one kernel, and with the module's __constant__."""
_INITIAL_VALUES = ".nv.global.init"
_ADDRESSES = 4  # the bank through which code finds __device__ variables
_ROUNDING = {
    "FTZ": "flush subnormals to zero",
    "RZ": "round towards zero",
    "RM": "round down",
    "RP": "round up",
    "SAT": "saturate",
}
_FLOATS = (NumberType.F16, NumberType.F32, NumberType.F64)
_SUMS_AND_PRODUCTS = (Action.ADD, Action.MULTIPLY, Action.MULTIPLY_ADD)
_CONTROLS = {
    "stall": "stall counts",
    "yields": "yield flags",
    "wait": "waits",
    "write": "scoreboards",
    "read": "scoreboards",
    "reuse": "reuse flags",
    "other": "other bits",
}


def data_changes(a: Build, b: Build) -> Iterator[Note]:
    """In what the code reads from its file, or is linked to. Nothing is decoded unless that differs."""
    images = [Image(cubin.elf) for cubin, _ in (a, b)]
    for bank, section in (*_TABLES.items(), (_ADDRESSES, _INITIAL_VALUES)):
        old, new = (x.data(section.format(name)) for x, (_, name) in zip(images, (a, b), strict=True))
        if bank == _COMPILERS and len(a[0].code(a[1])) != len(b[0].code(b[1])):
            continue  # it has jump tables, and whatever constants this code had no room for
        if old != new and any(_reads_change(*build, bank, old, new) for build in (a, b)):
            what = (
                "initial values of __device__ variables"
                if bank == _ADDRESSES
                else f"data in constant bank {bank}"
            )
            yield Note("constants", f"constants changed: the {what}")
    old_names, new_names = (
        [short_name(symbol) for symbol in cubin.relocations(name).values() if symbol != name]
        for cubin, name in (a, b)
    )
    if set(old_names) != set(new_names) or (len(old_names) == len(new_names) and old_names != new_names):
        yield Note("symbols", "it refers to other functions or variables")


def _reads_change(cubin: Cubin, name: str, bank: int, old: bytes, new: bytes) -> bool:
    operands = (operand for each in cubin.kernel(name).instructions for operand in each.operation.operands)
    for address in (x for x in operands if isinstance(x, Address) and (x.prefix, x.selector) == ("c", bank)):
        is_indexed = bank == _ADDRESSES or any(term.number != ZERO for term in address.terms)
        if is_indexed or old[address.offset :][:8] != new[address.offset :][:8]:
            return True
    return False


def _unnamed(register: Reg) -> Reg:
    return register if register.number == ZERO else register._replace(number=0)


def _without_names(operation: Operation) -> Operation:
    operands = (with_registers(x, list(map(_unnamed, registers_of(x)))) for x in operation.operands)
    return operation._replace(operands=tuple(operands), guard=operation.guard and _unnamed(operation.guard))


def _without_constants(operation: Operation) -> Operation:
    operands = (Imm(0) if isinstance(x, Imm | Float) else x for x in operation.operands)
    return operation._replace(operands=tuple(operands))


def code_changes(a: Kernel, b: Kernel) -> tuple[bool, list[Note]]:
    """Whether more than register names differ, and notes on what does."""
    ours, theirs = ([_without_names(each.operation) for each in x.instructions] for x in (a, b))
    programs = Program(a), Program(b)
    if list(map(_without_constants, ours)) != list(map(_without_constants, theirs)):
        return True, [*_other_floats(*programs), *_rounding(*programs)]
    notes = list(_other_constants(*programs))
    is_renamed = any(x.operation != y.operation for x, y in zip(a.instructions, b.instructions, strict=True))
    if is_renamed and (rewired := _first_rewired(*programs)) is not None:
        where = _place(programs[1], rewired)
        notes.append(Note("operands", f"the same instructions are wired to other values, from {where} on"))
    controls = _other_controls(*([each.control for each in x.instructions] for x in (a, b)))
    if notes:
        return True, notes + [Note("controls", f"control codes differ too: {controls}")] * bool(controls)
    if controls:
        besides = "registers and " * is_renamed
        return True, [
            Note("control-only", f"the order is the same; only {besides}control codes differ: {controls}")
        ]
    if is_renamed:
        return False, [
            Note("registers-only", "the same instructions compute the same values; only registers differ")
        ]
    return False, [Note("same-code", "the instructions are the same; only what the kernel declares differs")]


def _place(program: Program, index: int) -> str:
    return f"{program.effects[index].opcode} at {codec_for(program.kernel.arch).offset_of(index):#x}"


def _first_rewired(a: Program, b: Program) -> int | None:
    """Registers are only renamed if the live ranges of the two builds pair off, at every operand."""
    firsts, is_free = [], a.kernel.entry and not a.leaves  # code outside knows values by their registers
    for file in File:
        ours, theirs = Webs(a, file), Webs(b, file)
        forward: dict[int, int] = {}
        backward: dict[int, int] = {}

        for index in (index for block in a.reachable for index in range(*a.blocks[block])):
            old, new = (
                [web for access in webs.accesses[index] for web in webs.of(index, access)]
                for webs in (ours, theirs)
            )
            if len(old) != len(new) or not all(
                forward.setdefault(x, y) == y
                and backward.setdefault(y, x) == x
                and (is_free or ours.numbers[x] == theirs.numbers[y])
                for x, y in zip(old, new, strict=True)
            ):
                firsts.append(index)
                break
    return min(firsts, default=None)


def _other_controls(ours: list[Control], theirs: list[Control]) -> str:
    counts = Counter(
        what
        for one, two in zip(ours, theirs, strict=True)
        if one != two
        for what in {what for field, what in _CONTROLS.items() if getattr(one, field) != getattr(two, field)}
    )
    return ", ".join(
        f"{what} of {counts[what]:,}" for what in dict.fromkeys(_CONTROLS.values()) if counts[what]
    ) + (f" instruction{'s' * (max(counts.values()) > 1)}" if counts else "")


def _other_constants(a: Program, b: Program) -> Iterator[Note]:
    """Where the two have the same instructions in the same order."""
    changed = [
        (index, place)
        for index, (one, two) in enumerate(zip(a.instructions, b.instructions, strict=True))
        for place, (old, new) in enumerate(zip(one.operation.operands, two.operation.operands, strict=True))
        if isinstance(old, Imm | Float) and old != new
    ]
    if changed:
        flow, by_change = Dataflow(b), dict[str, int]()
        for index, place in changed:
            old, new = (_value(each, flow, index, place) for each in (a, b))
            if old != new:
                by_change.setdefault(f"{_role(flow, index, place)} went from {old} to {new}", index)
        listed = [f"{change} ({_place(b, index)})" for change, index in by_change.items()]
        yield Note("constants", f"constants changed: {_first_few(listed)}")


def _first_few(items: list[str]) -> str:
    return "; ".join(items[:_LISTED]) + f"; and {len(items) - _LISTED:,} more" * (len(items) > _LISTED)


def _is_load_of_constant(effects: Effects) -> bool:
    """ptxas also loads one as the two halves that an HFMA2 adds to zero."""
    return all(each.write for each in effects.accesses) and any(
        each.file in (File.R, File.UR) for each in effects.accesses
    )


def _value(program: Program, flow: Dataflow, index: int, place: int) -> str:
    """As its user takes it."""
    operands, effects = program.instructions[index].operation.operands, program.effects[index]
    operand, halves = operands[place], [x for x in operands if isinstance(x, Float)]
    if not _is_load_of_constant(effects) or (isinstance(operand, Float) and len(halves) != 2):
        return _spelled(operand)
    word = (
        operand.value
        if isinstance(operand, Imm)
        else int.from_bytes(struct.pack(">2e", *map(number_of, halves)))
    )
    if any(program.effects[user].traits.type is NumberType.F32 for user in flow.users[index]):
        return f"{struct.unpack('<f', struct.pack('<I', word % 2**32))[0]:.9g}"
    return _spelled(Imm(word))


def _spelled(operand: Operand) -> str:
    if isinstance(operand, Imm):
        return str(operand.value) if abs(operand.value) < 1 << 16 else hex(operand.value)
    return f"{number_of(operand):.9g}" if isinstance(operand, Float) else ""


def _role(flow: Dataflow, index: int, place: int) -> str:
    """What a constant is to the instruction that uses it, which may take it from a register."""
    effects = flow.program.effects[index]
    role: OperandRole | None = effects.roles[place]
    if _is_load_of_constant(effects) and flow.users[index]:
        effects = flow.program.effects[user := flow.users[index][0]]
        role = next(effects.role_of(access) for access, writer in flow.sources[user] if writer == index)
    action = effects.traits.alias or effects.traits.action
    if action in (Action.MULTIPLY, Action.MULTIPLY_ADD) and role in (OperandRole.A, OperandRole.B):
        return "a multiplier"
    names = {Action.ADD: "an addend", Action.MULTIPLY_ADD: "an addend", Action.COMPARE: "a bound"}
    return "a shift" if role is OperandRole.SHIFT else names.get(action, "a constant")


def _other_floats(a: Program, b: Program) -> Iterator[Note]:
    """Integers also change with unrolling and addresses, and a float may move into a register as its bits."""

    def floats(program: Program) -> set[float]:
        return {
            abs(number_of(operand))
            for each, effects in zip(program.instructions, program.effects, strict=True)
            for operand in each.operation.operands
            if isinstance(operand, Float) and effects.traits.action in _SUMS_AND_PRODUCTS
            if not _is_load_of_constant(effects)
        }

    gone, new = (sorted(floats(one) - floats(two)) for one, two in ((a, b), (b, a)))
    if gone and new:
        before, after = (", ".join(f"{x:.9g}" for x in each[:_LISTED]) for each in (gone, new))
        yield Note("constants", f"constants changed: only A computes with {before}, and only B with {after}")


def _rounds(effects: Effects) -> bool:
    is_arithmetic = effects.traits.type in _FLOATS and effects.traits.action in _SUMS_AND_PRODUCTS
    return is_arithmetic and not _is_load_of_constant(effects)


def _rounding(a: Program, b: Program) -> Iterator[Note]:
    """Unrolling changes counts, so a kind of rounding must come or go, or the work be the same."""
    ours, theirs = (list(filter(_rounds, each.effects)) for each in (a, b))
    changes = []
    for modifier, meaning in _ROUNDING.items():
        before, after = (sum(modifier in each.modifiers for each in side) for side in (ours, theirs))
        if bool(before) != bool(after) or (before != after and len(ours) == len(theirs)):
            changes.append(f"{before} to {after} operations {meaning}")
    before, after = (sum(x.traits.action is Action.MULTIPLY_ADD for x in side) for side in (ours, theirs))
    steps = len(ours) + before, len(theirs) + after  # a fused one is a product and a sum
    if ours and theirs and before != after and (steps[0] == steps[1] or not (before and after)):
        changes.append(f"{before} to {after} products are fused with a sum")
    if changes:
        yield Note("rounding", f"rounding changed, so results may differ: {'; '.join(changes)}")
