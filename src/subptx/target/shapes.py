"""An operand taken apart into what the tables treat separately: its kind, its dress and its numbers.

The kind ("R", "imm", "desc[UR][R.64]") selects a form. The dress ("-|.H0_H0", or the text of a name) is
looked up in the form's tables. The numbers go into bit fields.
"""

import re
from collections.abc import Sequence
from functools import cache, lru_cache

from subptx.ir import Address, File, Float, Imm, Name, Operand, Reg, Relative

IMM, FLOAT, NAME, LABEL, TARGET = "imm", "float", "name", "label", "target"
_ADDRESS = re.compile(r"(\w*)(?:\[(\w+)\])?\[(.*)\]")


def kind_of(operand: Operand) -> str:
    """What an operand is, whatever its numbers, signs and suffix."""
    if isinstance(operand, Reg):
        return operand.file.value
    if isinstance(operand, Address):
        selector = operand.selector
        first = "" if selector is None else f"[{_term(selector) if isinstance(selector, Reg) else IMM}]"
        return f"{operand.prefix}{first}[{'+'.join(map(_term, operand.terms))}]"
    return {Imm: IMM, Float: FLOAT, Name: NAME, Relative: LABEL}.get(type(operand), TARGET)


def dress_of(operand: Operand) -> str:
    """The signs and suffix of an operand, or the text of a name."""
    if isinstance(operand, Reg | Address):
        return "-" * operand.negate + "~" * operand.invert + "|" * operand.absolute + operand.suffix
    if isinstance(operand, Imm | Float):
        return operand.suffix
    return operand.text if isinstance(operand, Name) else ""


@lru_cache(maxsize=1 << 16)
def shape_of(operand: Operand) -> tuple[str, str]:
    """The kind and the dress."""
    return kind_of(operand), dress_of(operand)


def numbers_of(operand: Operand) -> tuple[int, ...]:
    """The numbers in an operand, in the order of its text. An address always ends with its offset."""
    if isinstance(operand, Reg):
        return (operand.number,)
    if isinstance(operand, Address):
        parts = operand.terms if operand.selector is None else (operand.selector, *operand.terms)
        return (*(part.number if isinstance(part, Reg) else part for part in parts), operand.offset)
    return (operand[0],) if isinstance(operand, Imm | Float | Relative) else ()


@cache
def files_of(kind: str) -> tuple[File | None, ...]:
    """For each number of an operand of this kind, its register file, or None if it is no register."""
    blank = _blank(kind, "")
    if isinstance(blank, Address):
        parts = blank.terms if blank.selector is None else (blank.selector, *blank.terms)
        return (*(part.file if isinstance(part, Reg) else None for part in parts), None)
    return (blank.file,) if isinstance(blank, Reg) else (None,) * len(numbers_of(blank))


def build(kind: str, dress: str, numbers: Sequence[int]) -> Operand:
    """Put an operand together again."""
    blank = _blank(kind, dress)
    if isinstance(blank, Reg):
        return Reg(blank.file, numbers[0], *blank[2:])
    if isinstance(blank, Address):
        selector = blank.selector
        if selector is not None:
            selector = Reg(selector.file, numbers[0]) if isinstance(selector, Reg) else numbers[0]
        own = numbers[selector is not None : -1]
        terms = tuple(Reg(term.file, n, *term[2:]) for term, n in zip(blank.terms, own, strict=True))
        return Address(blank.prefix, selector, terms, numbers[-1], *blank[4:])
    if isinstance(blank, Imm | Float):
        return type(blank)(numbers[0], suffix=dress)
    return Relative(numbers[0]) if isinstance(blank, Relative) else blank


def without_terms(operand: Operand, parts: Sequence[int]) -> Operand:
    """An address without the registers at these indices of its numbers."""
    if not parts or not isinstance(operand, Address):
        return operand
    numbered = enumerate(operand.terms, operand.selector is not None)
    return operand._replace(terms=tuple(term for part, term in numbered if part not in parts))


def _term(register: Reg) -> str:
    return register.file.value + dress_of(register)


@cache
def _blank(kind: str, dress: str) -> Operand:
    plain: dict[str, Operand] = {IMM: Imm(0), FLOAT: Float(0), LABEL: Relative(0), NAME: Name(dress)}
    if kind in plain:
        return plain[kind]
    negate, absolute, invert, suffix = "-" in dress, "|" in dress, "~" in dress, dress.lstrip("-~|")
    address = _ADDRESS.fullmatch(kind)
    if not address:
        return Reg(File(kind), 0, negate, absolute, invert, suffix)
    prefix, first, inner = address.groups()
    selector = None if first is None else 0 if first == IMM else Reg(File(first), 0)
    split = (term.partition(".") for term in inner.split("+") if term)
    terms = tuple(Reg(File(file), 0, suffix=dot + rest) for file, dot, rest in split)
    return Address(prefix, selector, terms, 0, negate, absolute, suffix, invert)
