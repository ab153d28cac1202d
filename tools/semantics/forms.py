"""The forms to hold against the GPU: one of each kind in the corpus, and those of forms.txt."""

import re
from collections.abc import Iterable, Iterator
from itertools import product
from pathlib import Path

import subptx
from subptx.codec import codec_for
from subptx.ir import ZERO, Action, Address, File, Float, Imm, Instruction, LabelRef, Operand, Operation, Reg
from subptx.semantics.rules import rule_for
from subptx.target import target_for
from subptx.text.instructions import format_operation, parse_operation

TARGET = target_for("sm_90a")
_SAMPLES = 3
"""Instructions of one kind that differ only in their immediates."""
_SPACING = {File.R: 8, File.UR: 4, File.P: 1, File.UP: 1}
_READ_THE_MACHINE = (Action.READ_SPECIAL, Action.READ_CLOCK, Action.LOAD)


def listed() -> Iterator[Operation]:
    for line in Path(__file__).with_name("forms.txt").read_text().splitlines():
        pieces = [each.split("|") for each in re.split(r"\{(.*?)\}", line)]
        for chosen in product(*pieces) if not line.startswith("#") else ():
            yield parse_operation("".join(chosen).replace("!R0!", "|R0|"))


def in_files(paths: Iterable[Path]) -> set[Operation]:
    cubins = (subptx.load(path).cubin for path in paths)
    return {x.operation for each in cubins for name in each.names for x in each.kernel(name).instructions}


def forms(operations: Iterable[Operation]) -> list[str]:
    """The text of those that compute on registers, with registers renamed so that none overlap."""
    kinds: dict[object, set[str]] = {}
    for operation in {_renamed(each) for each in operations}:
        if _computes(operation):
            shape = tuple(None if isinstance(x, Imm | Float) else x for x in operation.operands)
            kinds.setdefault((operation.opcode, operation.modifiers, shape), set()).add(
                format_operation(operation)
            )
    return sorted(text for each in kinds.values() for text in sorted(each)[:: -(-len(each) // _SAMPLES)])


def _computes(operation: Operation) -> bool:
    try:
        effects = TARGET.effects(operation)
        codec_for(TARGET.arch).encode([Instruction(operation)])
    except subptx.Error:
        return False
    machine = effects.traits.action in _READ_THE_MACHINE or any(
        isinstance(x, LabelRef | Address) or (isinstance(x, Reg) and x.file is File.B)
        for x in operation.operands
    )
    return not machine and bool(rule_for(effects) or effects.traits.action is Action.MATRIX_PRODUCT)


def _renamed(operation: Operation) -> Operation:
    """A constant or a uniform register that an ordinary instruction reads becomes a register."""
    used = dict.fromkeys(_SPACING, 0)
    operands: list[Operand] = []
    uniform = operation.opcode.startswith("U")
    for index, operand in enumerate(operation.operands):
        if isinstance(operand, Address) and operand.prefix == "c":
            operand = Reg(File.R, 0, operand.negate, operand.absolute, operand.invert, operand.suffix)
        if isinstance(operand, Reg) and operand.file in _SPACING:
            is_source = index > 1 or (index == 1 and getattr(operands[0], "file", None) in (File.R, File.UR))
            file = File.R if operand.file is File.UR and not uniform and is_source else operand.file
            keeps_zero = operand.number == ZERO and (operand.negate or file in (File.P, File.UP))
            if not keeps_zero:
                used[file] += 1
                operand = operand._replace(
                    file=file, number=(used[file] - (file in (File.P, File.UP))) * _SPACING[file]
                )
        operands.append(operand)
    modifiers = operation.modifiers
    if operation.opcode == "IMAD" and {"MOV", "SHL", "IADD"}.intersection(modifiers):
        return operation._replace(
            guard=None, operands=(Reg(File.R, 8), *_kept_apart(operation.operands[1:], operands[1:]))
        )
    return Operation(operation.opcode, modifiers, tuple(operands))


def _kept_apart(old: Iterable[Operand], new: Iterable[Operand]) -> Iterator[Operand]:
    """Some spellings hold only where a source is RZ."""
    return (x if getattr(x, "number", None) == ZERO else y for x, y in zip(old, new, strict=True))
