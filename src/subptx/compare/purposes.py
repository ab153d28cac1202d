"""What each instruction is there for, where that is something other than the kernel's own work."""

import struct
from collections.abc import Iterator
from enum import StrEnum

from subptx.analysis.cfg import Program, reach
from subptx.compare.dataflow import Dataflow, memory_operand
from subptx.compare.transfers import transfer_of
from subptx.ir import ZERO, Address, File, Float, Flow, Imm, Operation, Reg
from subptx.model.accesses import LOCAL

STACK_POINTER = Reg(File.R, 1)
_WAITS = (
    "BAR", "MEMBAR", "DEPBAR", "WARPGROUP", "WARPSYNC", "SYNCS", "ERRBAR", "CGAERRBAR", "CCTL", "FENCE",
    "NANOSLEEP", "UCGABAR_WAIT",
)  # fmt: skip
_ORDERS = ("LT", "LE", "GT", "GE")
_CLAMPS = ("IMNMX", "VIMNMX", "VIMNMX3", "VIADDMNMX", "SEL")
_ADDRESS_DEPTH = 4
_SKIPPED_BLOCKS = 3
_ORDINARY = (1e-30, 1e30)
"""A comparison with a number outside these is a test for the format's limits."""
_RANGE_LIMITS = (-126.0, 105615.0)  # where exp2 goes subnormal, and where sine's quick reduction ends
_EXPONENT_BITS = (0x7F800000, 0x727FFFFF, 0x3F2AAAAB, 0x3F3504F3, 0x3F400000, 0xFF800000, 0x800000)
"""Accurate functions take a float apart with these: its exponent, and bounds on its fraction."""


class Purpose(StrEnum):
    """Most are the code of a cause."""

    SPILL = "spill"
    LOCAL_ARRAY = "local-array"
    FP64 = "fp64"
    PRECISE = "precise-math"
    BOUNDS = "bounds-check"
    WAIT = "extra-wait"
    ACCESS = "narrow-access"
    PLAIN = "instruction-count"


def number_of(operand: Float) -> float:
    """The value of an immediate."""
    return float(struct.unpack("<d", struct.pack("<Q", operand.bits))[0])


def purposes_of(flow: Dataflow) -> list[Purpose]:
    """By instruction."""
    program = flow.program
    purposes = [Purpose.ACCESS if transfer_of(effects) else Purpose.PLAIN for effects in program.effects]
    for index in _bounds_checks(flow):
        purposes[index] = Purpose.BOUNDS
    for index, effects in enumerate(program.effects):
        if effects.opcode in _WAITS:
            purposes[index] = Purpose.WAIT
        elif effects.traits.unit == "fp64" or (effects.traits.unit == "xu" and "F64" in effects.modifiers):
            purposes[index] = Purpose.FP64
    for index in _precision_steps(flow):
        purposes[index] = Purpose.PRECISE
    for index, purpose in _local_accesses(program):
        purposes[index] = purpose
    return purposes


def _local_accesses(program: Program) -> Iterator[tuple[int, Purpose]]:
    """An array is indexed, or its address is taken. A spill has a fixed slot, for want of registers."""
    places: dict[int, Address] = {}
    indexed = False
    for index, (operation, _, _) in enumerate(program.instructions):
        if operation.opcode in LOCAL:
            places[index] = next(operand for operand in operation.operands if isinstance(operand, Address))
            indexed |= places[index].terms != (STACK_POINTER,)
        else:
            indexed |= STACK_POINTER in operation.operands[1:] and operation.operands[0] != STACK_POINTER
    narrow = {i for i in places if "128" not in program.effects[i].modifiers}
    reloaded = {places[i] for i in narrow if program.effects[i].opcode == "LDL"}
    kernel = program.kernel
    pressed = kernel.registers == kernel.max_registers or (kernel.max_threads and kernel.registers % 8 == 0)
    for index, place in places.items():
        fixed = place.terms == (STACK_POINTER,)
        spilled = fixed and (not indexed or (pressed and index in narrow and place in reloaded))
        yield index, Purpose.SPILL if spilled else Purpose.LOCAL_ARRAY


def _precision_steps(flow: Dataflow) -> Iterator[int]:
    """The tests and reductions that only an accurate division, root or library function needs."""
    for index, (operation, _, _) in enumerate(flow.program.instructions):
        if _is_precision_step(operation):
            yield index
            yield from filter(flow.jumps, flow.users[index])


def _is_precision_step(operation: Operation) -> bool:
    opcode, modifiers, operands = operation.opcode, operation.modifiers, operation.operands
    if opcode == "FCHK" or (opcode == "MUFU" and modifiers[0].endswith("64H")):
        return True
    if opcode == "FFMA":
        return "RM" in modifiers
    if opcode == "FSETP":
        limits = (number_of(operand) for operand in operands if isinstance(operand, Float))
        return any(n in _RANGE_LIMITS or (n and not _ORDINARY[0] < abs(n) < _ORDINARY[1]) for n in limits)
    if opcode in ("ISETP", "LOP3", "IADD3", "VIADD"):
        return any(isinstance(operand, Imm) and abs(operand.value) in _EXPONENT_BITS for operand in operands)
    return False


def _bounds_checks(flow: Dataflow) -> set[int]:
    """Comparisons of integers that decide whether memory is touched, their branches, and clamps."""
    program, found = flow.program, set()
    for block in program.reachable:
        for index in range(*program.blocks[block]):
            accesses = transfer_of(program.effects[index]) is not None
            if accesses or (flow.jumps(index) and _skips_access(program, block)):
                tests = reach(flow.conditions(index), flow.conditions)
                if any(_tests_range(program.instructions[test].operation) for test in tests):
                    found |= tests if accesses else tests | {index}
            if accesses:
                found.update(_clamps(flow, index))
    return {index for index in found if program.effects[index].opcode not in ("IADD3", "LEA", "IMAD")}


def _tests_range(operation: Operation) -> bool:
    return operation.opcode in ("ISETP", "UISETP") and operation.modifiers[0] in _ORDERS


def _skips_access(program: Program, block: int) -> bool:
    """Whether a block ends in a choice, with an access just behind it, that is not a loop's own."""
    successors, nest = program.successors[block], program.nests[block]
    if any(after <= block or len(program.nests[after]) > len(nest) for after in successors):
        return False
    leaving = [after for after in successors if program.nests[after] != nest]
    if any(len(program.predecessors[after]) > 1 and not _fails(program, after) for after in leaving):
        return False
    end = program.blocks[min(block + _SKIPPED_BLOCKS, len(program.blocks) - 1)].end
    operations = (program.instructions[index].operation for index in range(program.blocks[block].end, end))
    return any(memory_operand(operation) is not None for operation in operations)


def _fails(program: Program, block: int) -> bool:
    last = program.effects[program.blocks[block].end - 1]
    return last.opcode == "BPT" or last.traits.flow is Flow.CALL


def _clamps(flow: Dataflow, access: int) -> Iterator[int]:
    frontier = flow.address(access)
    for _ in range(_ADDRESS_DEPTH):
        frontier = [index for index in set(frontier) if not transfer_of(flow.program.effects[index])]
        for index in frontier:
            operation = flow.program.instructions[index].operation
            if operation.opcode in _CLAMPS:
                tests = [
                    test
                    for test in flow.conditions(index)
                    if _tests_range(flow.program.instructions[test].operation)
                ]
                if tests or operation.operands[-1] in (Reg(File.P, ZERO), Reg(File.P, ZERO, invert=True)):
                    yield from (index, *tests)
        frontier = [writer for index in frontier for writer in flow.values(index)]
