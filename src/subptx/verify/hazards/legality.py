"""Faults of a single instruction: an illegal control code, or registers that it may not name."""

from collections.abc import Hashable, Iterator

from subptx.codec import codec_for
from subptx.codec.flaws import flaw_of
from subptx.ir import MAX_STALL, RAW, SCOREBOARDS, ZERO, Address, Control, File, Kernel, Reg
from subptx.target.controls import LONGEST_WITHOUT_YIELD
from subptx.text.instructions import format_operation
from subptx.verify.findings import Code, Finding, Site
from subptx.verify.program import Program
from subptx.verify.register_sets import BASE, mask_of, names_of

RESERVED = 2
"""From Volta on, the hardware keeps this many of a thread's registers for itself."""
_ALIGN = "move the value to aligned registers"
_ODD_UNIFORM = sum(1 << place for place in range(BASE[File.UR] + 1, BASE[File.P], 2))


def find_faults(program: Program) -> list[Finding]:
    """Every illegal control code, misaligned operand and register out of bounds."""
    findings: list[Finding] = []
    limits = _limits_at_entry(program)
    pairs = bool(program.timing.dual_issue_apart)
    sound: set[Hashable] = set()
    for start, block in program.graph.blocks.items():
        limit = limits[start]
        first_illegal = _first_illegal(program, limit)
        for index in range(start, block.stop):
            effects, footprint = program.effects[index], program.footprints[index]
            if (key := (program.controls[index], effects[:2], effects.reusable)) not in sound:
                faults = list(_control_faults(program, index))
                findings += faults
                if not faults:
                    sound.add(key)
            if pairs and not program.controls[index].stall and not program.controls[index].yields:
                findings += _dual_issue_faults(program, index)
            if footprint.reads & _ODD_UNIFORM and (fault := _descriptor_fault(program, index)):
                findings.append(fault)
            elif footprint.misaligned or (footprint.reads | footprint.writes) >> first_illegal:
                findings += _register_faults(program, index, limit)
            if index in program.resizes:
                limit = program.resizes[index]
                first_illegal = _first_illegal(program, limit)
    return findings


def find_flaws(kernel: Kernel) -> list[Finding]:
    """The illegal fields that kept words from being decoded. Nothing else can be checked then."""
    findings = []
    for index, (operation, _, tag) in enumerate(kernel.instructions):
        if operation.opcode == RAW and (flaw := flaw_of(kernel.arch, operation.hidden)):
            text = format_operation(flaw.operation)
            site = Site(codec_for(kernel.arch).offset_of(index), text, kernel.lines.get(tag))
            if flaw.control is None:
                findings.append(Finding(Code.MISALIGNED, flaw.reason, _ALIGN, site))
            elif _is_trapped(flaw.control):
                findings.append(_yield_trap(flaw.control, site))
            else:
                findings.append(Finding(Code.ILLEGAL_CONTROL, flaw.reason, "correct the control code", site))
    return findings


def _limits_at_entry(program: Program) -> dict[int, int]:
    """By block, the lowest register count that some path brings to it."""
    limits: dict[int, int] = {}
    work = [(0, program.kernel.registers)]
    while work:
        start, limit = work.pop()
        if start not in limits or limit < limits[start]:
            limits[start] = limit
            block = program.graph.blocks[start]
            for index in range(block.start, block.stop) if program.resizes else ():
                limit = program.resizes.get(index, limit)
            work += [(place, limit) for place in block.successors]
    return limits


def _is_trapped(control: Control) -> bool:
    return control.stall > LONGEST_WITHOUT_YIELD and not control.yields


def _yield_trap(control: Control, site: Site) -> Finding:
    message = f"a stall of {control.stall} without a yield lasts only a cycle or two"
    return Finding(Code.YIELD_TRAP, message, "add the yield", site)


def _control_faults(program: Program, index: int) -> Iterator[Finding]:
    control, tied = program.controls[index], not program.timing.dual_issue_apart
    if tied and _is_trapped(control):
        yield _yield_trap(control, program.site(index))
    if not (1 if tied and not control.yields else 0) <= control.stall <= MAX_STALL:
        message = f"a stall of {control.stall} is not legal here"
        yield Finding(Code.ILLEGAL_CONTROL, message, f"use 1 to {MAX_STALL}", program.site(index))
    elif 0 < control.stall < (least := program.timing.tolerated_stall(program.effects[index])):
        message = f"{program.operations[index].opcode} has a stall of {control.stall}, and needs {least}"
        fix = f"raise it to {least}"
        yield Finding(Code.SHORT_STALL, message, fix, program.site(index), shortfall=least - control.stall)
    if max(control.read or 0, control.write or 0) >= SCOREBOARDS:
        message = f"there are only {SCOREBOARDS} scoreboards"
        yield Finding(Code.ILLEGAL_CONTROL, message, f"use 0 to {SCOREBOARDS - 1}", program.site(index))
    if control.reuse and ((tied and control.yields) or control.reuse & ~program.effects[index].reusable):
        message = "a reuse flag stands beside a yield, or on an operand that takes none"
        yield Finding(Code.ILLEGAL_CONTROL, message, "clear the flag", program.site(index))


def _dual_issue_faults(program: Program, index: int) -> Iterator[Finding]:
    """What is wrong with issuing an instruction in the same cycle as the next."""
    units = [effects.traits.unit for effects in program.effects[index : index + 2]]
    same = len(units) < 2 or (units[0] == units[1] and units[0] in program.timing.dual_issue_apart)
    if same or not program.controls[index + 1].stall:
        message = "a stall of 0 issues it with the next instruction, which must use another unit and stall"
        yield Finding(Code.ILLEGAL_CONTROL, message, "use a stall of 1", program.site(index), shortfall=1)


def _first_illegal(program: Program, limit: int) -> int:
    return BASE[File.R] + max(limit - program.target.machine.reserved_registers, 0)


def _descriptor_fault(program: Program, index: int) -> Finding | None:
    """A memory descriptor is an aligned pair of uniform registers. ptxas 13 can emit one that is not."""
    for operand in program.operations[index].operands:
        match operand:
            case Address("desc", Reg(File.UR, number)) if number != ZERO and number % 2:
                written = any(writes >> BASE[File.UR] + number & 1 for writes in program.writes)
                cause = "is odd" if written else "is odd, and nothing writes it"
                message = f"the descriptor register UR{number} {cause}: the GPU traps on this instruction"
                fix = "if ptxas emitted it for a cp.async, drop the L2::cache_hint, or use another release"
                return Finding(Code.MISALIGNED, message, fix, program.site(index))
    return None


def _register_faults(program: Program, index: int, limit: int) -> Iterator[Finding]:
    for access in program.effects[index].accesses:
        if access.number % access.align:
            message = f"{names_of(mask_of(access))} does not start at a multiple of {access.align}"
            yield Finding(Code.MISALIGNED, message, _ALIGN, program.site(index))
    first_illegal = _first_illegal(program, limit)
    if beyond := (program.reads[index] | program.writes[index]) >> first_illegal << first_illegal:
        reserved = program.target.machine.reserved_registers
        message = f"{names_of(beyond)} is beyond the {limit} registers held here, {reserved} of them reserved"
        fix = f"hold at least {beyond.bit_length() - BASE[File.R] + reserved} registers"
        yield Finding(Code.REGISTER_LIMIT, message, fix, program.site(index))
