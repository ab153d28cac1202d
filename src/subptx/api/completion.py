"""What the assembler does for a kernel that someone has written or edited: check it, and fill it in."""

from dataclasses import replace

from subptx.codec import EncodeError, codec_for
from subptx.errors import Error, Unsupported
from subptx.ir import (
    RAW,
    Action,
    Address,
    Control,
    File,
    Imm,
    Instruction,
    Kernel,
    LabelRef,
    Operation,
    Reg,
    Relative,
)
from subptx.module.returns import keep_returns
from subptx.target import target_for
from subptx.target.code_addresses import ENDINGS, INDIRECT, LOADS_ADDRESS
from subptx.target.descriptions import description_of
from subptx.target.effects import tests_carry
from subptx.target.idioms import NOP
from subptx.text.listing import KernelText, Place, Problems
from subptx.verify.findings import Site
from subptx.verify.hazards import find_hazards

_ALLOW = "write `.allow hazards` in the kernel or give --allow-hazards"
_MAX_LOCAL_BYTES = 512 << 10


def check_lines(written: KernelText, problems: Problems, from_nothing: bool) -> None:
    """Find what is wrong with each instruction by itself."""
    kernel, warned = written.kernel, set()
    if from_nothing and not kernel.entry:
        problems.add(written.place, "a new file holds kernels only; put a subroutine behind a kernel's code")
    for operation, control, tag in kernel.instructions:
        try:
            check_encoding(kernel.arch, operation, Control() if tag in written.unscheduled else control)
            if operation.opcode in INDIRECT and tag not in kernel.destinations and not kernel.obstacles:
                raise Error(
                    f"list where this {operation.opcode} can go behind its semicolon, as in `; -> one, two`"
                )
            if from_nothing and (bank := other_bank(operation)):
                raise Error(f"a kernel that is built from nothing has no constant bank {bank}")
        except Error as error:
            operand, reason = (
                (error.operand, error.reason) if isinstance(error, EncodeError) else (None, str(error))
            )
            problems.add(written.place_of(tag, operand), reason)
            continue
        if (
            operation.opcode != RAW
            and operation[:2] not in warned
            and not target_for(kernel.arch).is_confirmed(operation)
        ):
            warned.add(operation[:2])
            guess = "so the bits that its text omits are a guess"
            problems.warn(
                written.place_of(tag), f"no compiler has been seen to emit this {operation.opcode}, {guess}"
            )


def check_encoding(arch: str, operation: Operation, control: Control) -> None:
    """Encode one instruction, with any address for its labels."""
    if LabelRef in map(type, operation.operands):
        address = Imm(0) if operation.opcode in LOADS_ADDRESS else Relative(0)
        operands = tuple(
            address if isinstance(operand, LabelRef) else operand for operand in operation.operands
        )
        operation = operation._replace(operands=operands)
    codec_for(arch).encode_words([Instruction(operation, control)])


def other_bank(operation: Operation) -> int:
    """The constant bank that an operation reads; 0 if none."""
    banks = (x.selector for x in operation.operands if isinstance(x, Address) and x.prefix == "c")
    return next((bank for bank in banks if isinstance(bank, int)), 0)


def complete(written: KernelText, problems: Problems) -> Kernel:
    """The kernel with control codes throughout, and with the registers and barriers that its code needs."""
    kernel = keep_returns(written.kernel, written.origins)
    _check_ending(kernel)
    operations = {instruction.operation: instruction.tag for instruction in kernel.instructions}
    kernel = replace(
        kernel,
        registers=_registers(written, operations, problems),
        barriers=max(kernel.barriers, *(_barriers(kernel.arch, operation) for operation in operations)),
    )
    _check_limits(kernel)
    if not written.unscheduled:
        return kernel
    from subptx.schedule.control_codes import assign_controls

    return assign_controls(kernel, frozenset(range(len(written.lines))) - written.unscheduled)


def _check_ending(kernel: Kernel) -> None:
    code = [x for x in kernel.body if not isinstance(x, Instruction) or x.operation.opcode != NOP.opcode]
    if not code or not isinstance(code[-1], Instruction) or not _stops(code[-1].operation):
        raise Error(f"{kernel.name} can run past its end; finish it with an EXIT that has no condition")


def _stops(operation: Operation) -> bool:
    tested = any(isinstance(x, Reg) and x.file in (File.P, File.UP) for x in operation.operands)
    return operation.opcode in (*ENDINGS, RAW) and not (operation.guard or tested or tests_carry(operation))


def _registers(written: KernelText, operations: dict[Operation, int], problems: Problems) -> int:
    """The declared count is a minimum, unless the kernel changes its count as it runs."""
    kernel, machine = written.kernel, target_for(written.kernel.arch).machine
    if any(description_of(operation).action is Action.RESIZE_REGISTERS for operation in operations):
        if not kernel.registers:
            raise Error("a kernel with USETMAXREG must say with `.registers` how many it starts with")
        return kernel.registers
    needed, usable = 1, machine.files[File.R] - machine.reserved_registers
    for operation, tag in operations.items():
        try:
            accesses = target_for(kernel.arch).effects(operation).accesses
        except Unsupported as error:
            if not kernel.registers:
                problems.add(written.place_of(tag), f"{error}, so the kernel must give its `.registers`")
            continue
        highest = max(
            (access.number + access.width for access in accesses if access.file is File.R), default=0
        )
        if highest > usable:
            problems.add(
                written.place_of(tag), f"R{highest - 1} is reserved; the last register is R{usable - 1}"
            )
        needed = max(needed, min(highest, usable))
    return max(kernel.registers, needed + machine.reserved_registers)


def _barriers(arch: str, operation: Operation) -> int:
    if description_of(operation).action is not Action.BARRIER or not operation.operands:
        return 0
    number = operation.operands[0]
    return number.value + 1 if isinstance(number, Imm) else target_for(arch).abi.max_barriers


def _check_limits(kernel: Kernel) -> None:
    machine, abi = target_for(kernel.arch).machine, target_for(kernel.arch).abi
    threads = kernel.required_threads or kernel.max_threads or 1
    limits = {
        "threads": (max(threads, kernel.max_threads or 0), machine.max_threads),
        "registers": (max(kernel.registers, kernel.max_registers or 0), machine.files[File.R]),
        f"registers for each of {threads} threads": (kernel.registers, machine.registers_for(threads)),
        "bytes of shared memory": (kernel.shared_bytes, abi.max_static_shared),
        "bytes of local memory": (kernel.local_bytes, _MAX_LOCAL_BYTES),
        "barriers": (kernel.barriers, abi.max_barriers),
    }
    for what, (asked, limit) in limits.items():
        if asked > limit:
            raise Error(f"{kernel.name} needs {asked:,} {what}; the limit is {limit:,}")
    end = 0
    for index, (offset, size) in enumerate(kernel.parameters):
        if offset < end or not size:
            raise Error(f"parameter {index} of {kernel.name} is empty or overlaps the one before it")
        end = offset + size


def check_hazards(written: KernelText, kernel: Kernel, problems: Problems) -> None:
    """Report each hazard of the completed kernel at the line of the instruction that suffers from it."""
    try:
        findings = find_hazards(kernel)
    except Unsupported as error:
        raise Unsupported(f"it cannot be checked for hazards: {error}; to go on, {_ALLOW}") from error
    instructions, index_of = kernel.instructions, codec_for(kernel.arch).index_of

    def place_of(site: Site | None) -> Place:
        return written.place_of(instructions[index_of(site.offset)].tag if site else -1)

    if findings:
        problems.advice = f"To keep a hazard, {_ALLOW}."
    for finding in findings:
        origin = f" (from line {place_of(finding.origin).line})" if finding.origin else ""
        problems.add(place_of(finding.site), f"{finding.code}: {finding.message}{origin}; {finding.fix}")
