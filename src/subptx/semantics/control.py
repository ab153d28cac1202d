"""The command of any instruction. Those of branches, barriers and fences are made here."""

import re
from collections.abc import Callable

from subptx.ir import Action, Address, Effects, File, Imm, Name, Operation, Reg, Relative
from subptx.ir import OperandRole as Role
from subptx.semantics import memory
from subptx.semantics.collectives import ACTIVE, ballot
from subptx.semantics.commands import BARRIER_RESULT, CLOCK, LIVE, Command, Do, Flag
from subptx.semantics.reading import Location, Reading, read
from subptx.semantics.rules import meaning_of, rule_for, writes_of
from subptx.semantics.terms import WORD, Term, term
from subptx.target.effects import is_indexed

INSTRUCTION_BYTES = 16
_TIMERS = ("SR_CLOCKLO", "SR_CLOCK", "SR_GLOBALTIMERLO")
_CHANGE_NOTHING = (
    *("CCTL", "CCTLL", "CCTLT", "UTMACCTL", "UTMAPF", "UBLKPF", "ERRBAR", "CGAERRBAR", "PMTRIG"),
    *("ACQBULK", "PREEXIT"),  # one launch has no other to wait for
)


def command_of(operation: Operation, effects: Effects, address: int) -> Command:
    """Of the instruction at a code address. Raises Unsupported, with its name, for one that is not known."""
    reading, traits = Reading(operation, effects), effects.traits
    is_fixed = not any(isinstance(x, Address) and (is_indexed(x) or x.offset % 4) for x in operation.operands)
    if (special := reading.operand(Role.SPECIAL)) and getattr(special, "text", "") in _TIMERS:
        return Command(
            Do.CLOCK, (), writes_of(reading, {Role.RESULT: read(CLOCK)}), inexact="it reads a clock"
        )
    if rule_for(effects) and is_fixed:
        writes, inexact = meaning_of(operation, effects)
        return Command(Do.MEET if traits.convergent else Do.COMPUTE, (), writes, inexact=inexact)
    if traits.is_plain_prefetch and reading.has("E"):
        return memory.prefetch(reading)
    if operation.opcode in _CHANGE_NOTHING:
        return Command(Do.COMPUTE)
    if traits.is_matrix_product:
        return _wgmma(reading) if traits.action is Action.WGMMA else Command(Do.MATRIX)
    if operation.opcode in _JUMPS:
        command = _JUMPS[operation.opcode](reading, address)
    else:
        command = (_COMMANDS.get(operation.opcode) or reading.refuse())(reading)
    reading.finish()
    return command


def depends_on_place(operation: Operation) -> bool:
    """Whether its command changes with its address."""
    return operation.opcode in _JUMPS


def _guard(reading: Reading) -> Term:
    guard = reading.operation.guard
    taken = read(Location(guard.file, guard.number)) ^ guard.invert if guard else term(1)
    return taken & reading.flag(Role.CONDITION, 1) & reading.flag(Role.CONDITION2, 1)


def _target(reading: Reading, address: int) -> int:
    last = reading.operation.operands[-1]
    if isinstance(last, Relative):
        return address + INSTRUCTION_BYTES + last.distance
    return last.value if isinstance(last, Imm) else reading.refuse("a target of this kind")


def _branch(reading: Reading, address: int) -> Command:
    taken = _guard(reading)
    match reading.take("U", "DIV", "CONV"):
        case "U":
            taken = ballot(taken).equals(0) ^ 1 if reading.has("ANY") else ballot(taken).equals(ACTIVE)
        case "DIV" | "CONV" as wanted:
            mask = reading.integer(Role.OTHER) if reading.operand(Role.OTHER) else term(WORD)
            # A lane whose guard is false counts as absent, and goes the way of the others.
            taken = (mask & read(LIVE) & ~ballot(taken)).equals(0) ^ (wanted == "DIV")
    return Command(Do.BRANCH, (taken,), target=_target(reading, address), guarded=False)


def _jump(reading: Reading, address: int) -> Command:
    """Calls and returns too: the code keeps return addresses in registers."""
    reading.take("REL", "ABS"), reading.take("NOINC", "NODEC")
    operands = reading.operation.operands
    register = next((x for x in operands if isinstance(x, Reg) and x.file in (File.R, File.UR)), None)
    base = 0 if operands[-1] == register else _target(reading, address)
    if register is None:
        return Command(Do.BRANCH, (_guard(reading),), target=base, guarded=False)
    low, high = (read(Location(register.file, register.number + at)) for at in range(2))
    return Command(Do.JUMP, (_guard(reading), (low | high << 32) + base), guarded=False)


def _own_address(reading: Reading, address: int) -> Command:
    value = _target(reading, address) if len(reading.operation.operands) > 1 else address
    return Command(Do.COMPUTE, (), writes_of(reading, {Role.RESULT: term(value)}))


def _sync_warp(reading: Reading, address: int) -> Command:
    mask = term(WORD) if reading.has("ALL") else reading.integer(Role.MASK)
    flags = Flag.EXCLUSIVE * reading.has("EXCLUSIVE")
    if reading.has("COLLECTIVE"):
        return Command(Do.COLLECTIVE, (mask,), target=_target(reading, address))
    return Command(Do.SYNC_WARP, (mask,), flags=flags)


def _convergence_barrier(reading: Reading) -> Location:
    barrier = reading.operand(Role.BARRIER)
    assert isinstance(barrier, Reg)
    return Location(barrier.file, barrier.number)


def _converge(reading: Reading) -> Command:
    barrier, opcode = _convergence_barrier(reading), reading.operation.opcode
    if opcode == "BREAK":
        return Command(Do.LEAVE, (read(barrier), reading.flag(Role.CONDITION, 1)))
    if reading.operand(Role.CONDITION):
        reading.refuse("a condition")
    return (
        Command(Do.COMPUTE, (), [(barrier, ACTIVE)])
        if opcode == "BSSY"
        else Command(Do.CONVERGE, (read(barrier),))
    )


def _barrier(reading: Reading) -> Command:
    """One register can hold both the number and, in its upper half, the count."""
    number, count = reading.bits(Role.BARRIER), reading.bits(Role.COUNT)
    if isinstance(reading.operand(Role.COUNT), Reg) and isinstance(reading.operand(Role.BARRIER), Reg):
        count >>= 16
    flags = reading.choose({"SYNC": 0, "ARV": Flag.GOES_ON, "RED": 0})
    flags |= reading.choose({"POPC": 0, "AND": Flag.ALL, "OR": Flag.ANY}, 0)
    reading.take("DEFER_BLOCKING")
    return Command(Do.BARRIER, (number & 15, count & 0xFFF, reading.flag(Role.CONDITION)), flags=flags)


def _barrier_result(reading: Reading) -> Command:
    reading.take("RESULT")
    result = read(BARRIER_RESULT)
    return Command(
        Do.COMPUTE, (), writes_of(reading, {Role.RESULT: result, Role.PREDICATE: result.equals(0) ^ 1})
    )


def _wait_for_groups(reading: Reading) -> Command:
    names = [each.text for each in reading.operation.operands if isinstance(each, Name)]
    cleared = sum(1 << int(x) for name in names if name.startswith("{") for x in re.findall(r"\d", name))
    counted = 1 << int(names[0][-1]) if reading.has("LE") else 0
    return Command(Do.WAIT_FOR_GROUPS, (term(cleared), term(counted), reading.bits(Role.COUNT)))


def _warpgroup(reading: Reading) -> Command:
    if reading.has("ARRIVE"):
        return Command(Do.COMPUTE)
    reading.take("DEPBAR"), reading.take("LE")
    return Command(Do.WAIT_FOR_WGMMA, (reading.bits(Role.COUNT),))


def _wgmma(reading: Reading) -> Command:
    """Four uniform registers hold the descriptors of A and B."""
    operand, suffix = reading.operand(Role.DESCRIPTOR), reading.suffix(Role.DESCRIPTOR)
    assert isinstance(operand, Address)
    first = (operand.selector if isinstance(operand.selector, Reg) else operand.terms[0]).number
    words = [read(Location(File.UR, first + at)) for at in range(4)]
    arguments = words[0] | words[1] << 32, words[2] | words[3] << 32, reading.flag(Role.CONDITION, 1)
    flags = Flag.TRANSPOSED_A * ("tnspA" in suffix) | Flag.TRANSPOSED_B * ("tnspB" in suffix)
    return Command(Do.WGMMA, arguments, flags=flags | Flag.COMMITS * (Role.COUNTER in reading.effects.roles))


def _simply(do: Do, flags: int = 0) -> Callable[[Reading], Command]:
    """A command that no modifier or operand changes."""

    def command(reading: Reading) -> Command:
        reading.left.clear()
        return Command(do, flags=flags)

    return command


def _resize_registers(reading: Reading) -> Command:
    reading.left.clear()
    return Command(Do.COMPUTE, (), writes_of(reading, {Role.PREDICATE: term(1)}))


def _move_return_address(reading: Reading) -> Command:
    """ptxas uses the two words of the return address only to keep a value for a while."""
    reading.take("32")
    to, origin = (
        Location(x.file, x.number) if isinstance(x, Reg) else Location(File.B, 16 + str(x).count(".HI"))
        for x in reading.operation.operands
    )
    return Command(Do.COMPUTE, (), [(to, read(origin))])


_JUMPS: dict[str, Callable[[Reading, int], Command]] = {
    "BRA": _branch,
    **dict.fromkeys(("BRX", "BRXU", "JMP", "JMX", "JMXU", "CALL", "RET"), _jump),
    **dict.fromkeys(("LEPC", "ULEPC"), _own_address),
    "WARPSYNC": _sync_warp,
}
_COMMANDS: dict[str, Callable[[Reading], Command]] = memory.COMMANDS | {
    "EXIT": lambda reading: Command(Do.EXIT, (_guard(reading),), guarded=False),
    **dict.fromkeys(("BSSY", "BSYNC", "BREAK"), _converge),
    "ENDCOLLECTIVE": _simply(Do.END_COLLECTIVE),
    "BAR": _barrier,
    "B2R": _barrier_result,
    "UCGABAR_ARV": _simply(Do.CLUSTER_ARRIVE),
    "UCGABAR_WAIT": _simply(Do.CLUSTER_WAIT),
    "NOP": _simply(Do.ORDER_WARP),
    **dict.fromkeys(("YIELD", "NANOSLEEP"), _simply(Do.YIELD)),
    "LDGDEPBAR": _simply(Do.COMMIT),
    "UTMACMDFLUSH": _simply(Do.COMMIT, Flag.BULK),
    "DEPBAR": _wait_for_groups,
    "WARPGROUP": _warpgroup,
    "MEMBAR": _simply(Do.FENCE),
    "FENCE": _simply(Do.PROXY_FENCE),
    "USETMAXREG": _resize_registers,
    "RPCMOV": _move_return_address,
    "BPT": _simply(Do.TRAP),
}
RETURN_FROM_OUTSIDE = Operation("RET", ("ABS", "NODEC"), (Reg(File.R, 20), Imm(0)))
"""How a function of the driver's, such as vprintf, returns."""
