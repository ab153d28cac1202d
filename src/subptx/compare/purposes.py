"""The purpose of each instruction, such as a spill or a bounds check, or else the kernel's own work."""

import struct
from collections.abc import Iterator
from enum import StrEnum

from subptx.analysis.cfg import Program, reach
from subptx.ir import (
    ZERO,
    Action,
    Address,
    Effects,
    File,
    Float,
    Flow,
    Imm,
    NumberType,
    Operation,
    Reg,
    Space,
    Traits,
)
from subptx.model.dataflow import Dataflow, memory_operand
from subptx.model.transfers import transfer_of
from subptx.target.abi import STACK_POINTER

_ORDERS = ("LT", "LE", "GT", "GE")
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
    """The purpose of each instruction."""
    program = flow.program
    purposes = [Purpose.ACCESS if transfer_of(effects) else Purpose.PLAIN for effects in program.effects]
    for index in _bounds_checks(flow):
        purposes[index] = Purpose.BOUNDS
    for index, effects in enumerate(program.effects):
        if effects.traits.synchronizes:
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
        if program.effects[index].traits.accesses(Space.LOCAL):
            places[index] = next(operand for operand in operation.operands if isinstance(operand, Address))
            indexed |= places[index].terms != (STACK_POINTER,)
        else:
            indexed |= STACK_POINTER in operation.operands[1:] and operation.operands[0] != STACK_POINTER
    narrow = {i for i in places if program.effects[i].traits.words < 4}
    reloaded = {places[i] for i in narrow if program.effects[i].traits.action is Action.LOAD}
    kernel = program.kernel
    pressed = kernel.registers == kernel.max_registers or (kernel.max_threads and kernel.registers % 8 == 0)
    for index, place in places.items():
        fixed = place.terms == (STACK_POINTER,)
        spilled = fixed and (not indexed or (pressed and index in narrow and place in reloaded))
        yield index, Purpose.SPILL if spilled else Purpose.LOCAL_ARRAY


def _precision_steps(flow: Dataflow) -> Iterator[int]:
    """The tests and reductions that only an accurate division, root or library function needs."""
    for index, (operation, _, _) in enumerate(flow.program.instructions):
        if _is_precision_step(operation, flow.program.effects[index].traits):
            yield index
            yield from filter(flow.jumps, flow.users[index])


def _on_integers(traits: Traits, *actions: Action) -> bool:
    """Whether each thread does one of these things to integers of its own."""
    return traits.action in actions and traits.type is NumberType.INT and not traits.uniform


def _is_precision_step(operation: Operation, traits: Traits) -> bool:
    action, modifiers, operands = traits.action, operation.modifiers, operation.operands
    if action is Action.CHECK_DIVISION or (action is Action.APPROXIMATE and modifiers[0].endswith("64H")):
        return True
    if action is Action.MULTIPLY_ADD and traits.type is NumberType.F32:
        return "RM" in modifiers
    if action is Action.COMPARE and traits.type is NumberType.F32:
        limits = (number_of(operand) for operand in operands if isinstance(operand, Float))
        return any(n in _RANGE_LIMITS or (n and not _ORDINARY[0] < abs(n) < _ORDINARY[1]) for n in limits)
    if _on_integers(traits, Action.COMPARE, Action.LOGIC, Action.ADD):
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
                if any(_tests_range(program.effects[test]) for test in tests):
                    found |= tests if accesses else tests | {index}
            if accesses:
                found.update(_clamps(flow, index))
    carrying = Action.ADD, Action.SHIFT_ADD, Action.MULTIPLY_ADD
    return {index for index in found if not _on_integers(program.effects[index].traits, *carrying)}


def _tests_range(effects: Effects) -> bool:
    compares = effects.traits.action is Action.COMPARE and effects.traits.type is NumberType.INT
    return compares and effects.modifiers[0] in _ORDERS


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
    return last.traits.action in (Action.TRAP, Action.BREAKPOINT) or last.traits.flow is Flow.CALL


def _clamps(flow: Dataflow, access: int) -> Iterator[int]:
    frontier = flow.address(access)
    for _ in range(_ADDRESS_DEPTH):
        frontier = [index for index in set(frontier) if not transfer_of(flow.program.effects[index])]
        for index in frontier:
            operation = flow.program.instructions[index].operation
            if _on_integers(flow.program.effects[index].traits, Action.MIN_MAX, Action.SELECT):
                tests = [test for test in flow.conditions(index) if _tests_range(flow.program.effects[test])]
                if tests or operation.operands[-1] in (Reg(File.P, ZERO), Reg(File.P, ZERO, invert=True)):
                    yield from (index, *tests)
        frontier = [writer for index in frontier for writer in flow.values(index)]
