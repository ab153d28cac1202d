"""Arithmetic and comparisons on single and double precision."""

from collections.abc import Callable

from subptx.ir import OperandRole as Role
from subptx.semantics.arithmetic import JOINS, predicates
from subptx.semantics.formats import (
    F32,
    F64,
    QUIET,
    Format,
    Rounding,
    double,
    equal,
    extreme,
    flushed,
    fma,
    is_nan,
    less,
    magnitude,
    narrow,
    narrow_flushing,
    product,
    saturated,
    widen,
)
from subptx.semantics.reading import Reading, Results, Rule
from subptx.semantics.terms import Op, Term, select, term

Comparison = Callable[[Term, Term], Term]
COMPARISONS: dict[str, Comparison] = {
    "F": lambda a, b: term(0),
    "LT": less,
    "EQ": equal,
    "LE": lambda a, b: less(a, b) | equal(a, b),
    "GT": lambda a, b: less(b, a),
    "NE": lambda a, b: less(a, b) | less(b, a),
    "GE": lambda a, b: less(b, a) | equal(a, b),
    "NUM": lambda a, b: equal(a, a) & equal(b, b),
    "NAN": lambda a, b: equal(a, a) & equal(b, b) ^ 1,
    "LTU": lambda a, b: (less(b, a) | equal(a, b)) ^ 1,
    "EQU": lambda a, b: (less(a, b) | less(b, a)) ^ 1,
    "LEU": lambda a, b: less(b, a) ^ 1,
    "GTU": lambda a, b: (less(a, b) | equal(a, b)) ^ 1,
    "NEU": lambda a, b: equal(a, b) ^ 1,
    "GEU": lambda a, b: less(a, b) ^ 1,
    "T": lambda a, b: term(1),
}
"""Of doubles. Those that end in U also hold for a NaN."""
_SCALES = {"D8": 1 / 8, "D4": 1 / 4, "D2": 1 / 2, "M2": 2.0, "M4": 4.0, "M8": 8.0}
_DEFAULT_NAN = 0xFFF8 << 48


def as_fma(sources: list[Term], adds: bool, form: Format, mode: Rounding, flush: bool = False) -> Term:
    """A sum, a product, or with three sources both."""
    if len(sources) == 3:
        return fma(sources[0], sources[1], sources[2], form, mode, flush)
    if adds:  # a sum that is subnormal is exact
        return flushed(fma(sources[0], form.one, sources[1], form, mode), form, flush)
    return fma(sources[0], sources[1], form.sign * (mode is not Rounding.DOWN), form, mode, flush)


def source_roles(reading: Reading) -> list[Role]:
    return [role for role in (Role.A, Role.B, Role.C) if role in reading.effects.roles]


def _singles(reading: Reading, flush: bool) -> list[Term]:
    return [flushed(reading.real(role, F32), F32, flush) for role in source_roles(reading)]


def _single(reading: Reading) -> Results:
    flush, mode = reading.has("FTZ"), reading.rounding()
    sources = _singles(reading, flush)
    if scale := reading.choose(_SCALES, 0.0):
        a, b = (widen(each, F32) for each in sources)
        result = (narrow_flushing if flush else narrow)(product(product(a, double(scale)), b), F32, mode)
    else:
        result = as_fma(sources, reading.operation.opcode == "FADD", F32, mode, flush)
    return {Role.RESULT: saturated(result, F32) if reading.has("SAT") else result}


def with_nans_of(result: Term, sources: list[Term]) -> Term:
    """A double result, or the first of these that is a NaN, made quiet."""
    result = select(is_nan(result, F64), _DEFAULT_NAN, result)
    for source in reversed(sources):
        result = select(is_nan(source, F64), source | QUIET, result)
    return result


def _double(reading: Reading) -> Results:
    roles = source_roles(reading)
    sources = [reading.real(role, F64) for role in roles]
    result = as_fma(sources, reading.operation.opcode == "DADD", F64, reading.rounding())
    unsigned = [x if x.op is Op.CONSTANT else reading.bits(r, 2) for r, x in zip(roles, sources, strict=True)]
    return {Role.RESULT: with_nans_of(result, [*unsigned[1:], unsigned[0]])}


def signed_extreme(reading: Reading, form: Format) -> Callable[..., Term]:
    """A minimum or maximum, as the modifiers say, of which half of the registers and of any sources."""
    keeps_nan, xors_sign, wants_least = (
        reading.has("NAN"),
        reading.has("XORSIGN"),
        reading.flag(Role.CONDITION),
    )

    def choose(half: int, best: Term, *others: Term) -> Term:
        for other in others:
            best = extreme(best, other, wants_least, form, keeps_nan)
        if not xors_sign:
            return best
        if reading.suffix(Role.A) or reading.suffix(Role.B):
            reading.refuse("halves that are picked")
        signs = (reading.bits(Role.A) ^ reading.bits(Role.B)) >> 16 * half  # before |x| and -x
        return select(is_nan(best, form), best, magnitude(best, form) | signs & form.sign)

    return choose


def _min_max(reading: Reading) -> Results:
    return {Role.RESULT: signed_extreme(reading, F32)(0, *_singles(reading, reading.has("FTZ")))}


def _holds(reading: Reading) -> Term:
    return reading.choose(COMPARISONS)(*(widen(each, F32) for each in _singles(reading, reading.has("FTZ"))))


def _set(reading: Reading) -> Results:
    reading.take("BF")
    return {Role.RESULT: reading.choose(JOINS)(_holds(reading), reading.flag(Role.CONDITION)) * F32.one}


def _compare_doubles(reading: Reading) -> Results:
    a, b = (reading.real(role, F64) for role in (Role.A, Role.B))
    if not (wanted := reading.take("MIN", "MAX")):
        return predicates(reading, reading.choose(COMPARISONS)(a, b))
    # The first result says that a is the one to keep, and the second that both are NaNs.
    join, condition = reading.choose(JOINS), reading.flag(Role.CONDITION)
    keeps_a = extreme(a, b, int(wanted == "MIN"), F64).equals(a) & (a.equals(b) ^ 1 | int(wanted == "MIN"))
    both = is_nan(a, F64) & is_nan(b, F64)
    return {Role.PREDICATE: join(keeps_a & (both ^ 1), condition), Role.PREDICATE2: both}


def _check_division(reading: Reading) -> Results:
    """Whether the quick sequence for a / b could overflow or underflow."""
    a, b = (reading.real(role, F32).field(F32.fraction, F32.exponent) - 127 for role in (Role.A, Role.B))
    extremes = a.less(-102) | term(127).less(a) | b.less(-125) | term(124).less(b)
    return {Role.PREDICATE: extremes | (a - b).less(-124) | term(126).less(a - b)}


RULES: dict[str, Rule] = {
    **dict.fromkeys(("FADD", "FMUL", "FFMA"), _single),
    **dict.fromkeys(("DADD", "DMUL", "DFMA"), _double),
    "FMNMX": _min_max,
    "FSET": _set,
    "FSETP": lambda reading: predicates(reading, _holds(reading)),
    "DSETP": _compare_doubles,
    "FCHK": _check_division,
}
