"""The few instructions and operands that subptx writes or looks for on every architecture that has them."""

from subptx.ir import Imm, Name, Operand, Operation, Reg

NOP = Operation("NOP")
WGMMA_COUNTER = Name("gsb0")
"""The count of wgmma groups. A wgmma that names it closes a group."""


_HINTS = frozenset({"EF", "EL", "NA", "LTC64B", "LTC128B", "LTC256B"})


def without_hints(operation: Operation) -> Operation:
    """A weak global load or store, without its advice on what the caches fetch and keep."""
    if operation.opcode not in ("LDG", "STG") or {"STRONG", "MMIO"}.intersection(operation.modifiers):
        return operation
    return operation._replace(modifiers=tuple(each for each in operation.modifiers if each not in _HINTS))


def copy(destination: Reg, source: Operand) -> Operation:
    """Write one register."""
    return Operation("MOV", (), (destination, source))


def copied_register(operation: Operation) -> Reg | None:
    """The source of an unguarded copy, which ptxas also writes as an IMAD.MOV of RZ, RZ and that source."""
    if operation.guard or "MOV" not in (operation.opcode, *operation.modifiers):
        return None
    source = operation.operands[1 if operation.opcode == "MOV" else -1]
    return source if isinstance(source, Reg) else None


def branch(destination: Operand) -> Operation:
    """Jump, whatever the predicates are."""
    return Operation("BRA", (), (destination,))


def wait_for_wgmma(groups: int) -> Operation:
    """Wait until no more than so many groups of wgmma operations are in flight."""
    return Operation("WARPGROUP", ("DEPBAR", "LE"), (WGMMA_COUNTER, Imm(groups)))
