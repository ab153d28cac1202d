"""Reads of registers that no path writes, where the value is sure to be used.

Compilers read such registers on purpose wherever the bits do not matter: to fill half of a pair, or to copy
or spill a variable that is not set yet. So a value counts only if it reaches an address, a guard or a store
to global memory, through arithmetic whose result always depends on it, on every path.
"""

from subptx.ir import (
    GUARD,
    ZERO,
    Access,
    Action,
    Address,
    File,
    Flow,
    Kind,
    NumberType,
    OperandRole,
    Reg,
    Space,
)
from subptx.target import target_for
from subptx.verify.findings import Code, Finding
from subptx.verify.program import ALWAYS, Program
from subptx.verify.register_sets import BASE, bits_of, mask_of, names_of

_FACTORS = (OperandRole.A, OperandRole.B)
_EVERYTHING = -1


def find_uninitialized(program: Program) -> list[Finding]:
    """One finding for each such read. A device function has none: its caller sets its registers."""
    graph = program.graph
    preset = sum(1 << BASE[each.file] + each.number for each in target_for(program.kernel.arch).abi.preset)
    entries = {0: _EVERYTHING ^ preset if program.kernel.entry else 0}
    work = [0]
    while work:
        block = graph.blocks[work.pop()]
        undefined = entries[block.start]
        for index in range(block.start, block.stop) if undefined else ():
            undefined = _after(program, index, undefined)
        for place in graph.following(block):
            known = entries.get(place)
            entries[place] = undefined if known is None else undefined & known
            if entries[place] != known:
                work.append(place)
    findings: dict[int, Finding] = {}
    origins: dict[int, tuple[int, int]] = {}  # by register: the read that its value comes from, and of what
    for start, undefined in sorted(entries.items()):
        for index in range(start, graph.blocks[start].stop):
            if program.reads[index] & undefined:
                if used := _used(program, index, undefined):
                    read, registers = origins.get(next(bits_of(used)), (index, used))
                    findings.setdefault(read, _finding(program, read, registers, index))
                if passed := _passed_on(program, index, undefined):
                    origin = origins.get(next(bits_of(passed)), (index, passed))
                    origins |= dict.fromkeys(bits_of(_first_result(program, index)), origin)
            undefined = _after(program, index, undefined)
    return list(findings.values())


def _finding(program: Program, read: int, registers: int, use: int) -> Finding:
    message = f"{names_of(registers)} is read, but no path writes it"
    if use != read:
        message += f"; the value reaches {program.site(use).text} at {program.offset_of(use):#x}"
    return Finding(Code.UNINITIALIZED, message, "give it a value first", program.site(read))


def _after(program: Program, index: int, undefined: int) -> int:
    """The registers that are sure to hold no defined value after an instruction."""
    if index in program.departures:
        return 0
    kept = undefined & ~program.writes[index]
    if program.reads[index] & undefined and _passed_on(program, index, undefined):
        return kept | _first_result(program, index)
    return kept


def _first_result(program: Program, index: int) -> int:
    return sum(mask_of(a) for a in program.effects[index].accesses if a.write and not a.operand)


def _passed_on(program: Program, index: int, undefined: int) -> int:
    """The undefined sources that an instruction's first result is sure to depend on."""
    operation, effects = program.operations[index], program.effects[index]
    traits = effects.traits
    if not traits.strict or program.guards[index] != ALWAYS or effects.merges:
        return 0
    # A product with zero is how compilers spell a copy, so its other factor does not count.
    factors = (effects.operand(operation, role) for role in _FACTORS)
    is_product = traits.action is Action.MULTIPLY_ADD and traits.type is NumberType.INT
    zeroed = is_product and any(isinstance(x, Reg) and x.number == ZERO for x in factors)
    sources = (a for a in effects.accesses if not a.write and a.operand > 0 and a.file in (File.R, File.UR))
    found = 0
    for access in sources:
        if not (zeroed and effects.role_of(access) in _FACTORS) and _is_undefined(access, undefined):
            found |= mask_of(access)
    return found


def _used(program: Program, index: int, undefined: int) -> int:
    """The undefined registers that decide what an instruction does to memory or to the flow."""
    operation, effects = program.operations[index], program.effects[index]
    never = operation.guard is not None and operation.guard.number == ZERO and operation.guard.invert
    acts = effects.traits.flow is not Flow.NEXT or Address in map(type, operation.operands)
    if never or not acts or effects.traits.kind is Kind.PURE:
        return 0
    stores = effects.traits.accesses(Space.GLOBAL) and bool(effects.traits.writes)
    found = 0
    for access in effects.accesses:
        operand = operation.operands[access.operand] if access.operand >= 0 else None
        decides = access.operand == GUARD or isinstance(operand, Address) or stores
        if decides and not access.write and _is_undefined(access, undefined):
            found |= mask_of(access)
    return found


def _is_undefined(access: Access, undefined: int) -> bool:
    """A wide operand may hold padding, so it counts only if all of it is undefined."""
    return not mask_of(access) & ~undefined
