"""Printing and parsing one instruction: `[B--2---:R-:W3:Y:S04] @!P0 FFMA R0, R1.reuse, R2, R0 ;`.

What nvdisasm's spelling would lose follows in a note, which only such instructions have:
`{hidden=0x10 nan=0xfffffe0000000 other=0x1}` gives Operation.hidden, the fraction of each NaN as a double,
and Control.other; `reuse=0x8` is a reuse flag that no operand shows, and `desc=UR6` such a descriptor.
A word that cannot be decoded is `.raw 0x...`, with its control code inside.
"""

import re
from functools import cache, lru_cache

from subptx.errors import Error
from subptx.ir import RAW, SCOREBOARDS, Control, File, Float, Instruction, Operand, Operation, Reg
from subptx.target import target_for
from subptx.target.fields import FRACTION
from subptx.target.forms import USUAL_DESCRIPTOR
from subptx.target.syntax import BASE_AND_OFFSET, FLOATING, HALF_OUTSIDE_BARS
from subptx.text.operands import QUIET, format_operand, is_nan, parse_operand

DEFAULT_ARCH = "sm_90a"
MAX_LINE = 20_000
"""Characters in one instruction. Labels can hold long mangled names."""

_FLAGS = re.ASCII | re.IGNORECASE
_CONTROL = re.compile(r"\[B([-0][-1][-2][-3][-4][-5]):R([-0-5]):W([-0-5]):([-Y]):S(0\d|1[0-5])\]", _FLAGS)
_HEAD = re.compile(r"\s*(?:@(\S*)\s+)?([A-Z]\w*)((?:\.\w+)*)(?:\s+|$)", _FLAGS)
_RAW = re.compile(r"\s*\.raw\s+0x([0-9a-f]{1,32})\s*", _FLAGS)
_NOTE = re.compile(r"(hidden|nan|other|reuse)=(0x[0-9a-f]{1,32}(?:,0x[0-9a-f]{1,32})*)", _FLAGS)
_DESCRIPTOR = re.compile(r"(?<=[{\s])desc=(UR(?:\d{1,3}|Z))(?=[\s}])", _FLAGS)
_COMMA = re.compile(r",(?![\d,]{0,20}\})")
_BASE = re.compile(r"\b(U?R(?:\d+|Z))\s(?=\s*[-`\w])", _FLAGS)
_REUSE = re.compile(r"\.reuse\b", _FLAGS)
_LOWER_CASE = re.compile(r"(?<=[\d.])X(?=\d)|DP\d+BIT(?:_[A-Z]+\d+)*|\.(?:7|9|10)B\b")
"""What nvdisasm prints small in a modifier: 64x8x16, x32, 9b, 16dp32bit_t0_t15."""


class ParseError(Error):
    """Text that is not an instruction. `column` counts from 1 in the text that was given."""

    def __init__(self, reason: str, column: int) -> None:
        super().__init__(reason, column)
        self.reason = reason
        self.column = column

    def __str__(self) -> str:
        return f"column {self.column}: {self.reason}"


def format_operation(operation: Operation) -> str:
    """An operation as nvdisasm prints it, without the semicolon."""
    return _format_text(operation, ()).rstrip() + _format_note(operation)


def format_instruction(instruction: Instruction, arch: str = DEFAULT_ARCH) -> str:
    """An instruction with its control code. The architecture tells which operands the reuse flags mark."""
    operation, control, _ = instruction
    body = _format_body(operation, control.reuse, control.other, arch)
    return body if operation.opcode == RAW else f"{format_control(control)} {body}"


def format_source(operand: Operand, reuse: bool, older: bool, suffix_outside: bool) -> str:
    """An operand. Some opcodes print a register's suffix outside its bars, as `|R0|.H1`."""
    if suffix_outside and isinstance(operand, Reg) and operand.file is File.R:
        return format_operand(operand._replace(suffix=""), reuse) + operand.suffix
    return format_operand(operand, reuse, older)


@cache
def format_control(control: Control) -> str:
    """The prefix of an instruction."""
    wait = "".join(str(n) if control.wait >> n & 1 else "-" for n in range(SCOREBOARDS))
    read, write = ("-" if n is None else n for n in (control.read, control.write))
    return f"[B{wait}:R{read}:W{write}:{'Y' if control.yields else '-'}:S{control.stall:02}]"


def parse_operation(text: str) -> Operation:
    """The inverse of format_operation. Only the encoder knows whether the operation exists."""
    operation, reused, flags = _parse_body(text)
    if reused or any(flags):
        raise ParseError(
            "reuse flags belong to an instruction, not to an operation", max(reused.values(), default=1)
        )
    return operation


def parse_instruction(text: str, arch: str = DEFAULT_ARCH) -> Instruction:
    """The inverse of format_instruction. Without a prefix the control code is Control()."""
    start = len(text) - len(text.lstrip())
    end = text.find("]") + 1 if text.startswith("[", start) else start
    try:
        operation, reuse, other = parse_flagged(text[end:], arch) if end or text[:1] != "[" else (None, 0, 0)
    except ParseError as error:
        raise ParseError(error.reason, error.column + end) from None
    control = parse_control(text[start:end], reuse, other)
    if operation is None or control is None:
        example = "[B0-2---:R-:W3:Y:S04]: waits, read and write scoreboards 0 to 5, yield, stall 00 to 15"
        raise ParseError(f"a control code looks like {example}", start + 1)
    if operation.opcode == RAW and end > start:
        raise ParseError("a raw word holds its own control code", start + 1)
    return Instruction(operation, control)


@lru_cache(maxsize=1 << 17)
def _format_body(operation: Operation, reuse: int, other: int, arch: str) -> str:
    if not (
        reuse or other or operation.hidden or operation.opcode == RAW or Float in map(type, operation[2])
    ):
        return (
            f"{_format_text(operation, (), target_for(arch).tables.older_spelling).rstrip()} ;"  # as most are
        )
    operands = target_for(arch).reuse_operands(operation).items() if reuse else ()
    reused, tables = tuple([index for bit, index in operands if reuse >> bit & 1]), target_for(arch).tables
    if operation.opcode == RAW:
        return f"{RAW} 0x{operation.hidden:0{tables.layout.digits}x} ;"
    text = _format_text(operation, reused, tables.older_spelling)
    unshown = reuse & ~sum([1 << bit for bit, _ in operands])
    note = _format_note(operation, other, unshown)
    if (
        operation.hidden
        and (field := target_for(arch).descriptor_field(operation))
        and operation.hidden & field.mask
    ):
        named = format_operand(Reg(File.UR, field.get(operation.hidden ^ (field.put(USUAL_DESCRIPTOR) or 0))))
        rest = _format_note(operation._replace(hidden=operation.hidden & ~field.mask), other, unshown)
        note = f" {{desc={named}{rest.replace('{', '') or '}'}"
    return f"{text.rstrip()} ;{note}"


def _format_text(operation: Operation, reused: tuple[int, ...], older: bool = False) -> str:
    opcode, modifiers, operands, guard, hidden = operation
    if opcode == RAW:
        return f"{RAW} {hidden:#034x}"
    texts = (
        [format_operand(x, False, True) for x in operands] if older else list(map(format_operand, operands))
    )
    for index in reused:
        texts[index] = format_operand(operands[index], True, older)
    for index, x in enumerate(operands) if opcode in HALF_OUTSIDE_BARS else ():
        texts[index] = format_source(x, index in reused, older, suffix_outside=True)
    if opcode in BASE_AND_OFFSET and len(operands) > 1:
        base = operands[-2]
        if isinstance(base, Reg) and base.file in (File.R, File.UR):
            texts[-2:] = [" ".join(texts[-2:])]
    head = f"@{format_operand(guard)} {opcode}" if guard else opcode
    return f"{'.'.join((head, *modifiers))} {', '.join(texts)}"


def _format_note(operation: Operation, other: int = 0, reuse: int = 0) -> str:
    notes = []
    if operation.hidden and operation.opcode != RAW:
        notes.append(f"hidden={operation.hidden:#x}")
    fractions = [x.bits & FRACTION for x in operation.operands if type(x) is Float and is_nan(x)]
    if fractions and set(fractions) != {QUIET}:
        notes.append(f"nan={','.join(map(hex, fractions))}")
    if other:
        notes.append(f"other={other:#x}")
    if reuse:
        notes.append(f"reuse={reuse:#x}")
    return f" {{{' '.join(notes)}}}" if notes else ""


@lru_cache(maxsize=1 << 14)
def parse_control(text: str, reuse: int, other: int) -> Control | None:
    """A control prefix with these flags, or None if it is not one."""
    if not text:
        return Control(reuse=reuse, other=other)
    match = _CONTROL.fullmatch(text)
    if not match:
        return None
    read, write = (None if n == "-" else int(n) for n in (match[2], match[3]))
    wait = sum(1 << int(n) for n in match[1] if n != "-")
    return Control(int(match[5]), match[4] != "-", write, read, wait, reuse, other)


@lru_cache(maxsize=1 << 17)
def parse_flagged(text: str, arch: str) -> tuple[Operation, int, int]:
    """An instruction without its prefix: the operation, Control.reuse and Control.other."""
    if "=" in text and (named := _DESCRIPTOR.search(text)):
        rest = re.sub(r"\{\s*\}", "", text.replace(named[0], " " * len(named[0]), 1))
        operation, reuse, other = parse_flagged(rest, arch)
        return _with_descriptor(operation, named, arch), reuse, other
    operation, reused, (other, reuse) = _parse_body(text)
    if reused:
        try:
            bits = {index: bit for bit, index in target_for(arch).reuse_operands(operation).items()}
        except Error as error:
            raise ParseError(str(error), len(text) - len(text.lstrip()) + 1) from None
        for index, column in reused.items():
            if index not in bits:
                raise ParseError(f"operand {index + 1} of {operation.opcode} cannot take .reuse", column)
            reuse |= 1 << bits[index]
    return operation, reuse, other


def _with_descriptor(operation: Operation, named: re.Match[str], arch: str) -> Operation:
    try:
        field, register = target_for(arch).descriptor_field(operation), parse_operand(named[1])
    except Error as error:
        raise ParseError(str(error), named.start() + 1) from None
    bits = field.put(register.number) if field and isinstance(register, Reg) else None
    if not field or bits is None:
        raise ParseError(f"this {operation.opcode} cannot take {named[0]}", named.start() + 1)
    return operation._replace(hidden=operation.hidden ^ bits ^ (field.put(USUAL_DESCRIPTOR) or 0))


def _parse_body(text: str) -> tuple[Operation, dict[int, int], tuple[int, int]]:
    """The operation, by index the column of each operand that is marked for reuse, and the note's flags."""
    if len(text) > MAX_LINE:
        raise ParseError(f"an instruction has at most {MAX_LINE:,} characters", MAX_LINE)
    note = text.rfind("{") if "=" in text else -1
    code = (text if note < 0 else text[:note]).rstrip().removesuffix(";")
    head = _HEAD.match(code)
    if not head:
        if note < 0 and (raw := _RAW.fullmatch(code)):
            return Operation(RAW, hidden=int(raw[1], 16)), {}, (0, 0)
        column = len(code) - len(code.lstrip()) + 1
        raise ParseError("expected an instruction, such as @!P0 FADD.FTZ R0, R1, R2", column)
    opcode, modifiers, floating = parse_mnemonic(head[2], head[3])
    guard = None if head[1] is None else _parse_guard(head[1], head.start(1) + 1)
    operands, reused = _parse_operands(code, head.end(), opcode, floating)
    operation = Operation(opcode, modifiers, operands, guard)
    if note < 0:
        return operation, reused, (0, 0)
    operation, flags = _apply_note(operation, text[note:], note + 1)
    return operation, reused, flags


@lru_cache(maxsize=1 << 12)
def parse_mnemonic(opcode: str, modifiers: str) -> tuple[str, tuple[str, ...], bool]:
    """An opcode and its dotted modifiers as the tables spell them, and whether its immediates are floats."""
    names = _LOWER_CASE.sub(lambda small: small[0].lower(), modifiers.upper()).split(".")[1:]
    return opcode.upper(), tuple(names), bool(FLOATING.match(opcode.upper()))


def _parse_guard(text: str, column: int) -> Reg | None:
    try:
        guard = parse_operand(text)
    except Error:
        guard = None
    if not isinstance(guard, Reg) or guard.file not in (File.P, File.UP):
        raise ParseError(f"a guard is a predicate, such as @P0 or @!UP1, not @{text}", column)
    return guard if guard.number >= 0 or any(guard[2:]) else None


def _parse_operands(
    code: str, at: int, opcode: str, floating: bool
) -> tuple[tuple[Operand, ...], dict[int, int]]:
    operands: list[Operand] = []
    reused: dict[int, int] = {}
    rest = _BASE.sub(r"\1,", code[at:]) if opcode in BASE_AND_OFFSET else code[at:]
    for piece in _COMMA.split(rest) if rest else ():
        try:
            operand, reuse = _parse_piece(piece, floating)
        except Error as error:
            raise ParseError(str(error), at + len(piece) - len(piece.lstrip()) + 1) from None
        if reuse:
            reused[len(operands)] = at + len(piece) - len(piece.lstrip()) + 1
        operands.append(operand)
        at += len(piece) + 1
    return tuple(operands), reused


@lru_cache(maxsize=1 << 16)
def _parse_piece(piece: str, floating: bool) -> tuple[Operand, bool]:
    text, flags = (piece, 0) if "`" in piece else _REUSE.subn("", piece)
    return parse_operand(text.strip(), floating), flags > 0


def _apply_note(operation: Operation, note: str, column: int) -> tuple[Operation, tuple[int, int]]:
    inner = note.rstrip().removesuffix(";").rstrip()
    matches = [_NOTE.fullmatch(item) for item in inner[1:-1].split()]
    values = {m[1].lower(): [int(n, 16) for n in m[2].split(",")] for m in matches if m}
    hidden, other, reuse = (values.get(key, [0]) for key in ("hidden", "other", "reuse"))
    fractions = values.get("nan", [])
    if not inner.endswith("}") or len(values) != len(matches) or len(hidden + other + reuse) != 3:
        raise ParseError("a note looks like {hidden=0x10 nan=0xfffffe0000000 other=0x1}", column)
    operands = list(operation.operands)
    nans = [(index, x) for index, x in enumerate(operands) if isinstance(x, Float) and is_nan(x)]
    if fractions and len(fractions) != len(nans):
        raise ParseError(f"the note has {len(fractions)} NaN fractions for {len(nans)} NaNs", column)
    for (index, nan), fraction in zip(nans, fractions, strict=False):
        if not 0 < fraction <= FRACTION or (fraction ^ nan.bits) & QUIET:
            raise ParseError(f"{fraction:#x} is not the fraction of {format_operand(nan).strip()}", column)
        operands[index] = nan._replace(bits=nan.bits & ~FRACTION | fraction)
    return operation._replace(operands=tuple(operands), hidden=hidden[0]), (other[0], reuse[0])
