"""What atomics and reductions leave in memory."""

import operator
from collections.abc import Callable

from subptx.errors import Unsupported
from subptx.semantics.floats import as_fma, with_nans_of
from subptx.semantics.formats import BF16, F16, F32, F64, Rounding, extreme, flushed
from subptx.semantics.terms import Term, packed, select

_PLAIN: dict[str, Callable[[Term, Term], Term]] = {
    "ADD": operator.add,
    "AND": operator.and_,
    "OR": operator.or_,
    "XOR": operator.xor,
    "EXCH": lambda old, new: new,
    "INC": lambda old, limit: select(old.below(limit), old + 1, 0),
    "DEC": lambda old, limit: select(old.equals(0) | limit.below(old), limit, old - 1),
}
OPERATIONS = (*_PLAIN, "MIN", "MAX")
_FLOATS = {"F16": F16, "BF16": BF16, "F32": F32, "F64": F64}
TYPES = ("S32", "S64", "U64", "32", "64", "128", *(x + n for x in _FLOATS for n in ("", "x2", "x4", "x8")))


def is_float(kind: str) -> bool:
    return kind.partition("x")[0] in _FLOATS


def combined(operation: str, kind: str, old: list[Term], new: list[Term], flush: bool = False) -> list[Term]:
    """The words to store, from those in memory and those given. `kind` is a type's modifier, or ""."""
    if not kind.endswith("64"):
        return [_combined(operation, kind, x, y, flush) for x, y in zip(old, new, strict=True)]
    whole = _combined(operation, kind, packed(old, 32), packed(new, 32), flush)
    return [whole.field(0, 32), whole >> 32]


def _combined(operation: str, kind: str, old: Term, new: Term, flush: bool) -> Term:
    if is_float(kind):
        form = _FLOATS[kind.partition("x")[0]]
        parts = (
            [each.field(at, form.bits) for each in (old, new)]
            for at in range(0, max(32, form.bits), form.bits)
        )
        if operation == "ADD":
            pairs = ([flushed(each, form, flush) for each in pair] for pair in parts)
            sums = [as_fma(pair, True, form, Rounding.NEAREST, flush) for pair in pairs]
            return with_nans_of(sums[0], [new, old]) if form == F64 else packed(sums, form.bits)
        if operation not in ("MIN", "MAX"):
            raise Unsupported(f"the reduction {operation} of {kind}")
        return packed([extreme(a, b, int(operation == "MIN"), form) for a, b in parts], form.bits)
    if operation in _PLAIN:
        return _PLAIN[operation](old, new)
    bias = 1 << int(kind[1:]) - 1 if kind.startswith("S") else 0
    return select((old ^ bias).below(new ^ bias).equals(int(operation == "MIN")), old, new)
