"""The uses that life ranges cannot show: those of branches, which break the carrier, and of B registers."""

from subptx.ir import File, Operation
from subptx.target.forms import Form, Place
from subptx.target.shapes import kind_of
from tools.derive.architectures import Architecture

_NONE, _ONE, _PAIR = 0, 0b1, 0b11
_READ, _WRITE, _UPDATE = (_ONE, _NONE), (_NONE, _ONE), (_ONE, _ONE)
_ADDRESS = {File.R: (_PAIR, _NONE), File.UR: (_PAIR, _NONE)}
_FLOW_BEFORE_VOLTA = "BRK CAL CONT JCAL LONGJMP PBK PCNT PEXIT PLONGJMP PRET RTT SSY SYNC".split()  # noqa: SIM905
_RULES: dict[str, dict[File, tuple[int, int]]] = {
    **dict.fromkeys(("BRX", "BRXU", "CALL", "JMX", "JMXU", "RET"), _ADDRESS),
    **{opcode: {} for opcode in ("BPT", "BRA", "BSYNC", "EXIT", "JMP", "WARPSYNC")},
    **{opcode: {} for opcode in _FLOW_BEFORE_VOLTA},
    "BREAK": {File.B: _UPDATE},
    "BSSY": {File.B: _WRITE},
    "LEPC": {File.R: (_NONE, _PAIR)},
    "ULEPC": {File.UR: (_NONE, _PAIR)},
}
"""By opcode and file. Any other register operand of these opcodes is one register that is read."""

_ZERO_FILLING = ("LD", "LDG", "LDGSTS")
"""Their last predicate is marked as written too, but it is an input: ptxas reads it next with no wait."""

_UNMARKED: dict[str, set[File]] = {
    **{opcode: {File.P} for opcode in ("P2R", "R2P")},
    **{opcode: {File.UP} for opcode in ("UP2UR", "UR2UP")},
    **{opcode: {File.P} for opcode in _ZERO_FILLING},
    **{opcode: set(File) for opcode in ("CALL", "CAL", "JCAL", "BRX", "JMX")},  # marked as the callee
}
"""By opcode: the files in which nvdisasm's marks are not the instruction's own reads and writes."""


def unmarked(operation: Operation) -> set[File]:
    """The files in which an operation's effects are known to differ from its marks."""
    narrow = operation.opcode == "LDGSTS" and any("R.U32" in kind_of(x) for x in operation.operands)
    return _UNMARKED.get(operation.opcode, set()) | ({File.R} if narrow else set())


def can_be_carried(opcode: str) -> bool:
    """Whether nvdisasm can be asked for the life ranges of any word of this opcode."""
    return opcode not in _RULES and opcode != "BMOV"


def corrected(
    opcode: str, kind: str, file: File, entries: dict[int, tuple[int, int]]
) -> dict[int, tuple[int, int]]:
    """The uses of a register in an operand of this kind, where the marks are known to be off."""
    if (opcode, kind, file) == ("LDGSTS", "[R.U32+UR]", File.R):  # marked as a pair; an H200 reads only one
        return dict.fromkeys(entries, _READ)
    if opcode in _ZERO_FILLING and file is File.P:
        return {value: _READ if use == _UPDATE else use for value, use in entries.items()}
    never_marked = not any(map(any, entries.values()))  # such as one of the two in BAR.SYNC R2, R2
    return dict.fromkeys(entries, _READ) if never_marked else entries


def stated_uses(
    architecture: Architecture, form: Form, files: dict[Place, File]
) -> dict[Place, tuple[int, int]] | None:
    """The use of each register operand, or None if nvdisasm is to be asked."""
    if form.opcode in _RULES and architecture.retired:  # code addresses have 32 bits
        return dict.fromkeys(files, _WRITE if form.opcode == "LEPC" else _READ)
    if form.opcode in _RULES:
        return {place: _RULES[form.opcode].get(file, _READ) for place, file in files.items()}
    if form.opcode == "BMOV" and File.B in files.values():
        sources = {File.B: _UPDATE}  # BMOV.CLEAR changes its source
        if any("[" in slot.kind for slot in form.slots):
            sources |= _ADDRESS
        return {place: sources.get(file, _READ) if place[0] else _WRITE for place, file in files.items()}
    return None
