"""Printing and parsing one operand."""

import math
import re
from functools import lru_cache

from subptx.errors import Error
from subptx.ir import ZERO, Address, File, Float, Imm, LabelRef, Name, Operand, Reg, Relative
from subptx.target.fields import EXPONENT, FRACTION, double_bits, double_value

QUIET = 1 << 51
_SPECIAL_FRACTIONS = {"INF": 0, "QNAN": QUIET, "SNAN": QUIET >> 1}
_ZEROS = {File.R: "RZ", File.UR: "URZ", File.P: "PT", File.UP: "UPT"}
_SUFFIXES_INSIDE_BARS = (".H1",)
_PREDICATES = (File.P, File.UP)

_INTEGER = r"[-+]?(?:0x[0-9a-f]{1,32}|\d{1,20})"
_SUFFIX = r"(?:\.\w+)*"
_FLAGS = re.ASCII | re.IGNORECASE
_REGISTER = r"(?P<file>U?[RP]|B)(?P<number>\d{1,9}|(?<=R)Z|(?<=P)T)"
_BRACKETS = r"(?P<prefix>[a-z]*)(?:\[(?P<first>[^][]*)\] ?)?\[(?P<last>[^][]*)\]"
_DRESSED = re.compile(
    rf"(?P<sign>[-~!]?)(?P<bar>\|)?(?:{_REGISTER}|{_BRACKETS})"
    rf"(?(bar)(?P<inner>{_SUFFIX})\|)(?P<outer>{_SUFFIX})",
    _FLAGS,
)
_WHOLE_NUMBER = re.compile(_INTEGER, _FLAGS)
_DECIMAL = re.compile(r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?", _FLAGS)
_SPECIAL = re.compile(r"([-+]?)(INF|QNAN|SNAN)", _FLAGS)
_LABEL = re.compile(rf"`\(([^\s()+-]*)((?=[-+]){_INTEGER})?\)", _FLAGS)
_SUFFIXED = re.compile(r"([-+\d][^\s]{0,40}?) ?((?:\.(?:NEG|ABS|INV)){1,2})", _FLAGS)
_NAME = re.compile(r"[a-z_][\w.]*|\d[a-z]\w*|\{[\d,]*\}", _FLAGS)


@lru_cache(maxsize=1 << 16)
def format_operand(operand: Operand, reuse: bool = False, older: bool = False) -> str:
    """The text of an operand, without a NaN's payload. Before Volta, `older`, suffixes cling to registers."""
    if isinstance(operand, Reg | Address):
        return _format_dressed(operand, reuse, older)
    if isinstance(operand, Imm):
        return hex(operand.value) + operand.suffix
    if isinstance(operand, Float):
        return _format_float(operand.bits) + operand.suffix
    if isinstance(operand, LabelRef):
        return f"`({operand.label}{operand.addend:+#x})" if operand.addend else f"`({operand.label})"
    return operand.text if isinstance(operand, Name) else f"`({operand.distance:+#x})"


@lru_cache(maxsize=1 << 16)
def parse_operand(text: str, floating: bool = False) -> Operand:
    """The operand that the text spells. `floating` says that a plain decimal number is a Float."""
    if dressed := _DRESSED.fullmatch(text):
        return _parse_dressed(dressed)
    if _WHOLE_NUMBER.fullmatch(text) and (not floating or "x" in text.lower()):
        return Imm(_integer(text))
    if _DECIMAL.fullmatch(text):
        if math.isinf(float(text)):
            raise Error(f"{text} is too large for any floating-point type")
        return Float(double_bits(float(text)))
    if special := _SPECIAL.fullmatch(text):
        return Float((special[1] == "-") << 63 | EXPONENT | _SPECIAL_FRACTIONS[special[2].upper()])
    if label := _LABEL.fullmatch(text):
        addend = _integer(label[2] or "0")
        return LabelRef(label[1], addend) if label[1] else Relative(addend)
    suffixed = _SUFFIXED.fullmatch(text)
    if suffixed and isinstance(number := parse_operand(suffixed[1], floating), Imm | Float):
        return number._replace(suffix=suffixed[2].upper())
    if _NAME.fullmatch(text):
        return Name(text)
    if not text:
        raise Error("an operand is missing")
    raise Error(
        f"cannot read the operand {text!r}; operands look like -R2, !P0, 0x10, 1.5, [R2+0x4], `(label)"
    )


def is_nan(operand: Operand) -> bool:
    """Whether the operand is a NaN, whose payload nvdisasm's spelling loses."""
    return isinstance(operand, Float) and operand.bits & EXPONENT == EXPONENT and operand.bits & FRACTION != 0


def _format_float(bits: int) -> str:
    if bits & EXPONENT == EXPONENT:
        return "+-"[bits >> 63] + ("QNAN " if bits & QUIET else "SNAN " if bits & FRACTION else "INF ")
    value = double_value(bits)
    if bits == 1 << 63:
        return "-0.0 "
    return f"{value:.20e}" if abs(value) >= 1e9 else f"{value:.20g}"


def _format_dressed(operand: Reg | Address, reuse: bool, older: bool) -> str:
    if isinstance(operand, Reg):
        core = _ZEROS[operand.file] if operand.number == ZERO else f"{operand.file}{operand.number}"
        file = operand.file
    else:
        core, file = _format_brackets(operand), None
    sign = "-" * operand.negate + ("!" if file in _PREDICATES else "~") * operand.invert
    bar = "|" * operand.absolute
    if file is File.R and not older and not (bar and operand.suffix in _SUFFIXES_INSIDE_BARS):
        return f"{sign}{bar}{core}{bar}{'.reuse' * reuse}{operand.suffix}"
    return f"{sign}{bar}{core}{operand.suffix}{bar}{'.reuse' * (reuse and older)}"


def _format_brackets(address: Address) -> str:
    selector = address.selector
    first = ""
    if selector is not None:
        first = f"[{format_operand(selector) if isinstance(selector, Reg) else hex(selector)}]"
    terms = [format_operand(term) for term in address.terms]
    if address.offset or not terms:
        terms.append(hex(address.offset))
    return f"{address.prefix}{first}[{'+'.join(terms)}]"


def _integer(text: str) -> int:
    return int(text, 16 if "x" in text.lower() else 10)


def _parse_dressed(match: re.Match[str]) -> Reg | Address:
    negate, invert, absolute = match["sign"] == "-", match["sign"] in ("~", "!"), bool(match["bar"])
    suffix = (match["inner"] or "") + match["outer"]
    if match["file"]:
        number = int(match["number"]) if match["number"].isdigit() else ZERO
        suffix = suffix.upper().replace("F32X2", "F32x2")
        return Reg(File(match["file"].upper()), number, negate, absolute, invert, suffix)
    selector: Reg | int | None = None
    if match["first"] is not None:
        registers, constant = _parse_sum(match["first"])
        if len(registers) + bool(constant) > 1:
            raise Error(f"[{match['first']}] must be one constant bank or one uniform register")
        selector = registers[0] if registers else constant
    terms, offset = _parse_sum(match["last"])
    return Address(match["prefix"].lower(), selector, terms, offset, negate, absolute, suffix, invert)


def _parse_sum(text: str) -> tuple[tuple[Reg, ...], int]:
    registers, offset = [], 0
    for part in re.sub(r"(?<=\w)-", "+-", "".join(text.split())).split("+"):
        term = parse_operand(part) if part else None
        if isinstance(term, Reg):
            registers.append(term)
        elif isinstance(term, Imm):
            offset += term.value
        else:
            raise Error(f"[{text}] must be a sum of registers and an integer, such as [R2+0x10]")
    return tuple(registers), offset
