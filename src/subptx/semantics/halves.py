"""Arithmetic and comparisons on pairs of 16-bit floats."""

from subptx.ir import OperandRole as Role
from subptx.semantics.arithmetic import JOINS
from subptx.semantics.floats import COMPARISONS, as_fma, signed_extreme, source_roles
from subptx.semantics.formats import (
    BF16,
    F16,
    F32,
    Format,
    Rounding,
    flushed,
    narrow,
    rectified,
    saturated,
    widen,
)
from subptx.semantics.reading import Reading, Results, Rule
from subptx.semantics.terms import Term, packed


def _format(reading: Reading) -> Format:
    if not reading.has("BF16_V2"):
        return F16
    return reading.refuse() if reading.take("FTZ", "SAT") else BF16  # the hardware traps on these


def _columns(reading: Reading, form: Format, flush: bool) -> list[list[Term]]:
    """The sources of the lower result, and those of the upper."""
    pairs = [reading.halves(role, form) for role in source_roles(reading)]
    return [[flushed(pair[half], form, flush) for pair in pairs] for half in range(2)]


def _arithmetic(reading: Reading) -> Results:
    reading.take("MMA")  # only another pipe
    form, flush, adds = _format(reading), reading.has("FTZ"), reading.operation.opcode == "HADD2"
    columns, limit = _columns(reading, form, flush), reading.take("SAT", "RELU")
    if adds and reading.has("F32"):  # a conversion of the second source
        form, results = F32, [narrow(widen(columns[0][1], form), F32)]
    else:
        results = [as_fma(column, adds, form, Rounding.NEAREST, flush) for column in columns]
    if limit:
        results = [(saturated if limit == "SAT" else rectified)(each, form) for each in results]
    return {Role.RESULT: packed(results, form.bits)}


def _min_max(reading: Reading) -> Results:
    form = _format(reading)
    choose = signed_extreme(reading, form)
    columns = _columns(reading, form, reading.has("FTZ"))
    return {Role.RESULT: packed([choose(half, *each) for half, each in enumerate(columns)], 16)}


def _outcomes(reading: Reading, form: Format) -> list[Term]:
    compare = reading.choose(COMPARISONS)
    return [compare(widen(a, form), widen(b, form)) for a, b in _columns(reading, form, reading.has("FTZ"))]


def _set(reading: Reading) -> Results:
    form, join, condition = _format(reading), reading.choose(JOINS), reading.flag(Role.CONDITION)
    true = form.one if reading.has("BF") else 0xFFFF
    return {Role.RESULT: packed([join(each, condition) * true for each in _outcomes(reading, form)], 16)}


def _set_predicates(reading: Reading) -> Results:
    low, high = _outcomes(reading, _format(reading))
    join, condition = reading.choose(JOINS), reading.flag(Role.CONDITION)
    if reading.has("H_AND"):
        low, high = low & high, low & high ^ 1
    return {Role.PREDICATE: join(low, condition), Role.PREDICATE2: join(high, condition)}


RULES: dict[str, Rule] = {
    **dict.fromkeys(("HADD2", "HMUL2", "HFMA2"), _arithmetic),
    **dict.fromkeys(("HMNMX2", "VHMNMX"), _min_max),
    "HSET2": _set,
    "HSETP2": _set_predicates,
}
