"""One instruction's line: what a file adds to an instruction's own text.

    [B------:R-:W-:-:S05] BRX R4 `(.start) ; @00c0 -> .L_00d0, .L_00f0

After the semicolon come the mark, which says where the instruction lay, and an indirect branch's targets.
The control code may be missing or in maxas's notation, and labels and parameters may go by bare names.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from subptx.ir import RAW, Control, Instruction
from subptx.target.syntax import TAKES_LABEL
from subptx.text.instructions import (
    MAX_LINE,
    ParseError,
    format_control,
    parse_control,
    parse_flagged,
    parse_instruction,
)
from subptx.text.listing import suggestion

LABEL = r"[A-Za-z_.$][\w.$]*"
REGISTER = r"(?i:U?R(?:\d+|Z)|U?P(?:\d+|T)|B\d+)"
_TAIL = re.compile(r"(\{[^}]*\})?\s*+(?:@([0-9a-fA-F]{1,8}))?\s*+(?:->(.*))?", re.ASCII)
_AS_PRINTED = re.compile(r"    (\[.{19}\])( [^;]*); +@([0-9a-f]{4,8}) *")
_MAXAS = re.compile(r"\s*(--|[0-3][0-9a-f]):([-1-6]):([-1-6]):([-Y]):([0-9a-f])(?=\s)", re.IGNORECASE)
_LIKE_MAXAS = re.compile(r"\s*[-\w]+:[-\w]:")
_BRANCH = re.compile(rf"\b(?:{'|'.join(sorted(TAKES_LABEL))})\b(?!\.ABS)", re.IGNORECASE)
_BARE_LABEL = re.compile(rf"(?<=[\s,])(?!{REGISTER}\s*$)({LABEL})\s*$", re.ASCII)
_NAMED_CONSTANT = re.compile(r"\bc\[(?:0x)?0\] ?\[(?!0x[0-9a-f]*\])([^\]]*)\]", re.IGNORECASE)
_WORD = re.compile(rf"\b(?!{REGISTER}\b)[A-Za-z_]\w*", re.ASCII)


class Statement(NamedTuple):
    """An instruction with what its line says of it."""

    instruction: Instruction
    scheduled: bool  # whether the line gives a control code
    origin: int | None
    destinations: tuple[str, ...]


def parse_statement(line: str, arch: str, parameters: Mapping[str, int]) -> Statement:
    """Parse a line that has no comment, given each parameter's offset in constant bank 0."""
    if len(line) > MAX_LINE:
        raise ParseError(f"a line has at most {MAX_LINE:,} characters", MAX_LINE)
    if (usual := _AS_PRINTED.fullmatch(line)) and (instruction := _as_printed(usual[1], usual[2], arch)):
        return Statement(instruction, True, int(usual[3], 16), ())
    code, _, rest = line.partition(";")
    tail = _TAIL.fullmatch(rest.strip())
    if not tail:
        column = len(line) - len(rest.lstrip()) + 1
        raise ParseError("a line holds one instruction, then perhaps a mark such as @0040", column)
    note, mark, targets = tail.groups()
    scheduled, shift = code.lstrip().startswith("["), 0
    if not scheduled and _LIKE_MAXAS.match(code):
        translated = _from_maxas(code)
        code, scheduled, shift = translated, True, len(translated) - len(code)
    try:
        instruction = _parse_named(code, f";{note}" if note else "", arch, parameters)
    except ParseError as error:
        raise ParseError(error.reason, max(error.column - shift, 1)) from None
    return Statement(
        instruction,
        scheduled or instruction.operation.opcode == RAW,
        int(mark, 16) if mark else None,
        () if targets is None else tuple(label.strip() for label in targets.split(",")),
    )


def _as_printed(prefix: str, body: str, arch: str) -> Instruction | None:
    """The short way for most lines from `dis`. None if the line needs more care, or has a fault."""
    try:
        operation, reuse, other = parse_flagged(body, arch)
    except ParseError:
        return None
    control = parse_control(prefix, reuse, other)
    if control is None or operation.opcode in TAKES_LABEL or operation.opcode == RAW:
        return None
    return tuple.__new__(Instruction, (operation, control, -1))


def _parse_named(code: str, note: str, arch: str, parameters: Mapping[str, int]) -> Instruction:
    """Most lines have no bare name, so they are looked for only where the plain reading fails."""
    try:
        instruction = parse_instruction(code + note, arch)
        if instruction.operation.opcode not in TAKES_LABEL or "`" in code:
            return instruction
    except ParseError:
        pass
    return parse_instruction(_without_names(code, parameters) + note, arch)


def _from_maxas(code: str) -> str:
    match = _MAXAS.match(code)
    if not match:
        example = (
            "01:-:2:Y:4: a wait mask in hexadecimal, read and write scoreboards 1 to 6, yield, stall 0 to f"
        )
        raise ParseError(f"maxas's control code looks like {example}", len(code) - len(code.lstrip()) + 1)
    read, write = (None if number == "-" else int(number) - 1 for number in (match[2], match[3]))
    wait = 0 if match[1] == "--" else int(match[1], 16)
    return (
        format_control(Control(int(match[5], 16), match[4] != "-", write, read, wait)) + code[match.end() :]
    )


def _without_names(code: str, parameters: Mapping[str, int]) -> str:
    """The line with numbers for parameters, and with nvdisasm's quotes around a bare label."""
    if constant := _NAMED_CONSTANT.search(code):

        def offset(word: re.Match[str]) -> str:
            if word[0] not in parameters:
                column = constant.start(1) + word.start() + 1
                raise ParseError(f"there is no parameter {word[0]}{suggestion(word[0], parameters)}", column)
            return hex(parameters[word[0]])

        return code[: constant.start(1)] + _WORD.sub(offset, constant[1]) + code[constant.end(1) :]
    if "`" not in code and (branch := _BRANCH.search(code)):
        return code[: branch.end()] + _BARE_LABEL.sub(r"`(\1)", code[branch.end() :])
    return code
