"""Checking one instruction whose registers are still virtual."""

from collections.abc import Sequence
from functools import lru_cache

from subptx.api.completion import check_encoding, other_bank
from subptx.builder.values import FIRST_VIRTUAL, WORD, Constant, Register, Value
from subptx.errors import Error
from subptx.ir import IMPLICIT, Control, File, Operation, Reg, Space, registers_of, with_registers
from subptx.target import target_for

SPACING = 8
"""Variables start at multiples of this, so that a virtual number is aligned as the real one will be."""


def _stand_in(register: Reg) -> Reg:
    if register.number < FIRST_VIRTUAL:
        return register
    return register._replace(number=register.number % SPACING if register.file in (File.R, File.UR) else 0)


@lru_cache(maxsize=1 << 12)
def _check_form(arch: str, operation: Operation) -> None:
    check_encoding(arch, operation, Control())


def check_operation(arch: str, operation: Operation, values: Sequence[Value]) -> None:
    """Refuse an operation that has no encoding, or that does not cover exactly what it was given."""
    mnemonic = ".".join((operation.opcode, *operation.modifiers))
    effects = target_for(arch).effects(operation)
    accesses = effects.accesses
    has_gaps = any(access.operand == IMPLICIT for access in accesses)
    for access in (access for access in accesses if access.operand >= 0):
        given = values[access.operand]
        for value in given if isinstance(given, list) else [given]:
            if isinstance(value, Register) and value.operand[:2] == access[:2]:
                what = f"operand {access.operand + 1} of {mnemonic}"
                if value.width < access.width or (value.width > access.width and not has_gaps):
                    plural = "s" * (access.width > 1)
                    raise Error(
                        f"{what} covers {access.width} register{plural}, and {value} has {value.width}"
                    )
                if access.number % access.align:
                    raise Error(f"{what}: {value} must start at a multiple of {access.align}")
    words = max((access.width for access in accesses if access.write), default=1)
    for source in values if effects.traits.loads(Space.CONSTANT) else ():
        if isinstance(source, Constant) and words > -(-source.size // WORD):
            raise Error(f"{mnemonic} loads {words} words, and {source.name} has {source.size} bytes")
    if bank := other_bank(operation):
        raise Error(f"a kernel that is built from nothing has no constant bank {bank}")
    operands = tuple(with_registers(x, list(map(_stand_in, registers_of(x)))) for x in operation.operands)
    _check_form(
        arch, operation._replace(operands=operands, guard=operation.guard and _stand_in(operation.guard))
    )
