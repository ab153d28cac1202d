"""The pass that loads a constant once, into a uniform register, where a loop would load it on every trip.

It serves loops that have no register to spare for an invariant. The load goes to the kernel's very start,
where the warp is still together, and into a uniform register that nothing else uses.
"""

from collections import defaultdict
from itertools import count

from subptx.ir import GUARD, ZERO, Address, File, OperandRole, Operation, Reg, Space
from subptx.opt.task import Task
from subptx.opt.usable import usable
from subptx.opt.writing import Writer
from subptx.ssa.code import Code, Statement, Value
from subptx.symbolic.patterns import Pattern


def hoist_constants(code: Code, _: Task) -> None:
    program = code.program
    if code.departures or program.predecessors[0]:
        return
    accesses = [x for effects in program.effects for x in effects.accesses if x.file is File.UR]
    free = count(max((each.number + each.width for each in accesses), default=0))
    users, writer, made = defaultdict(list), Writer(code, 0), dict[Address, Value]()
    for _block, statement in code.walk():
        for value in set(statement.inputs()):
            users[value].append(statement)
    joined = {value for phis in code.phis.values() for phi in phis for value in phi.sources}
    for block, load in list(code.walk()):
        if not (program.nests[block] and (word := _constant_word(load))) or load.results[0] in joined:
            continue
        (value,) = load.results
        forms = [_with_uniform(program.kernel.arch, each, value) for each in users[value]]
        if not all(forms):
            continue
        if word not in made:
            if (number := next(free)) >= program.target.machine.files[File.UR]:
                break
            first = writer.add(Operation(program.target.abi.uniform_load, (), (Reg(File.UR, 0), word)))
            made[word], first.held = first.results[0], True
            made[word].home, made[word].fixed = number, True
        for user, (pattern, sources) in zip(users[value], filter(None, forms), strict=True):
            user.pattern, user.sources = pattern, [made[word] if x is value else x for x in sources]
    code.statements[0][:0] = writer.taken()


def _constant_word(statement: Statement) -> Address | None:
    """What it loads, if that is one word at a fixed place."""
    operation, effects = statement.pattern.operation, statement.pattern.effects
    if not (statement.is_integer and effects.traits.loads(Space.CONSTANT)) or statement.inputs():
        return None
    address = effects.operand(operation, OperandRole.ADDRESS)
    is_word = len(statement.results) == 1 and not operation.modifiers
    return address._replace(terms=()) if is_word and isinstance(address, Address) else None


def _with_uniform(arch: str, user: Statement, value: Value) -> tuple[Pattern, list[Value]] | None:
    """Its pattern with a uniform register in place of a value, and its sources in their new order."""
    operation, effects = user.pattern.example(), user.pattern.effects
    if not user.is_integer or user.inputs().count(value) != 1 or value not in user.sources or effects.merges:
        return None
    owners = [
        x.operand for x in effects.accesses if not x.write and x.operand != GUARD for _ in range(x.width)
    ]
    own = owners[user.sources.index(value)]
    register = operation.operands[own]
    if owners.count(own) > 1 or not isinstance(register, Reg) or register.number == ZERO:
        return None
    swappable = [at for at, role in enumerate(effects.roles) if role in effects.traits.commutative]
    for place in (own, *(each for each in swappable if own in swappable and each != own)):
        operands, moved = list(operation.operands), {own: place, place: own}
        operands[own], operands[place] = operands[place], register._replace(file=File.UR)
        found = usable(arch, operation._replace(operands=tuple(operands)))
        if found and len(found.reads) == len(user.sources):
            order = sorted(range(len(owners)), key=lambda at: moved.get(owners[at], owners[at]))
            return found.pattern, [user.sources[at] for at in order]
    return None
