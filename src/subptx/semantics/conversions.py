"""Conversions between floats and integers of every size."""

from typing import NamedTuple

from subptx.ir import OperandRole as Role
from subptx.semantics.formats import (
    F16,
    F32,
    F64,
    FORMATS,
    QUIET,
    TF32,
    Format,
    Rounding,
    double,
    flushed,
    is_nan,
    less,
    magnitude,
    narrow,
    product,
    rectified,
    rounded_sum,
    widen,
)
from subptx.semantics.reading import Reading, Results, Rule
from subptx.semantics.terms import Op, Term, clamped, packed, select


class _Integer(NamedTuple):
    bits: int
    signed: bool

    @property
    def low(self) -> int:
        return -(1 << self.bits - 1) * self.signed

    @property
    def high(self) -> int:
        return self.low + (1 << self.bits) - 1


_INTEGERS = {f"{'US'[s]}{bits}": _Integer(bits, s) for bits in (2, 4, 8, 16, 32, 64) for s in (False, True)}
_S32 = _INTEGERS["S32"]
_DIRECTIONS = {"FLOOR": Rounding.DOWN, "CEIL": Rounding.UP, "TRUNC": Rounding.TO_ZERO}


def _source(reading: Reading, form: Format, flush: bool) -> Term:
    return widen(flushed(reading.real(Role.A, form), form, flush), form)


def _whole(reading: Reading, value: Term) -> Term:
    return Term(Op.TO_WHOLE, value, detail=int(reading.choose(_DIRECTIONS, Rounding.NEAREST)))


def _float_to_float(reading: Reading) -> Results:
    flush, to, origin = reading.has("FTZ"), reading.choose(FORMATS), reading.choose(FORMATS)
    value = _source(reading, origin, flush)
    result = flushed(narrow(value, to, reading.rounding()), to, flush)
    if F64 in (to, origin):  # a NaN keeps its sign and leading bits
        payload = (value | QUIET).field(F64.fraction - to.fraction, to.fraction)
        sign = reading.part(Role.A, origin.bits) >> origin.bits - 1  # before |x| and -x
        result = select(is_nan(value, F64), sign * to.sign | to.limit | payload, result)
    return {Role.RESULT: result}


def _round(reading: Reading) -> Results:
    form = reading.choose(FORMATS, F32)
    value = _source(reading, form, reading.has("FTZ"))
    return {Role.RESULT: narrow(select(is_nan(value, F64), value | QUIET, _whole(reading, value)), form)}


def _in_range(whole: Term, to: _Integer, for_nan: int) -> Term:
    inside = select(less(whole, double(to.high + 1)), Term(Op.TO_INTEGER, whole), to.high)
    return select(is_nan(whole, F64), for_nan, select(less(whole, double(to.low)), to.low, inside))


def _float_to_integer(reading: Reading) -> Results:
    flush, to, origin = reading.has("FTZ"), reading.choose(_INTEGERS, _S32), reading.choose(FORMATS, F32)
    for_nan = 0 if reading.has("NTZ") else 1 << to.bits - 1
    return {Role.RESULT: _in_range(_whole(reading, _source(reading, origin, flush)), to, for_nan)}


def _integer_to_float(reading: Reading) -> Results:
    to, origin, mode = reading.choose(FORMATS, F32), reading.choose(_INTEGERS, _S32), reading.rounding()
    value = reading.part(Role.A, origin.bits, origin.signed)
    if origin.bits < 64:
        return {Role.RESULT: narrow(Term(Op.FROM_INTEGER, value), to, mode)}
    low, high = (Term(Op.FROM_INTEGER, x) for x in (value.field(0, 32), value.field(32, 32, origin.signed)))
    return {Role.RESULT: rounded_sum(product(high, double(2.0**32)), low, to, mode)}


def _merged(reading: Reading, fields: list[Term], bits: int) -> Term:
    """The fields, and above them the low bits of the third source."""
    rest = reading.bits(Role.C) >> 16 * (reading.suffix(Role.C) == ".H1")
    return packed(fields, bits) | rest << bits * len(fields)


def _pack_floats(reading: Reading) -> Results:
    to, origin, mode = reading.choose(FORMATS), reading.choose(FORMATS), reading.rounding()
    finite, rectifies = reading.has("SATFINITE"), reading.has("RELU")
    match reading.take("PACK_AB", "PACK_AB_MERGE_C", "PACK_B", "UNPACK_B", "UNPACK_B_MERGE_C"):
        case "PACK_AB" | "PACK_AB_MERGE_C":
            sources, rest = [reading.real(role, origin) for role in (Role.B, Role.A)], Role.C
        case "PACK_B":
            sources, rest = [reading.real(Role.A, origin)], Role.C
        case "UNPACK_B" | "UNPACK_B_MERGE_C":
            pair, rest = reading.part(Role.A, 2 * origin.bits), Role.B
            sources = [pair.field(first, origin.bits) for first in (0, origin.bits)]
        case _:
            reading.refuse()
    results = [narrow(widen(each, origin), to, mode) for each in sources]
    if finite:
        results = [
            select(magnitude(new, to).equals(to.limit) & (is_nan(old, origin) ^ 1), new - 1, new)
            for old, new in zip(sources, results, strict=True)
        ]
    if rectifies:
        results = [rectified(each, to) for each in results]
    if to == TF32:
        return {Role.RESULT: results[0] << F32.bits - TF32.bits}
    if to.bits == 8:
        results += [reading.part(rest, F16.bits) >> first for first in (0, 8)]
    return {Role.RESULT: packed(results, to.bits)}


def _pack_floats_as_integers(reading: Reading) -> Results:
    to, _, _ = reading.choose(_INTEGERS), reading.take("F32"), reading.take("NTZ")
    mode, lowest = (
        reading.choose(_DIRECTIONS, Rounding.NEAREST),
        0 if to.signed and reading.has("RELU") else to.low,
    )
    for_nan = 0 if {"NTZ", "RELU"}.intersection(reading.operation.modifiers) else 1 << to.bits - 1
    wholes = (Term(Op.TO_WHOLE, widen(reading.real(x, F32), F32), detail=int(mode)) for x in (Role.B, Role.A))
    fields = [select(is_nan(x, F64), for_nan, clamped(_in_range(x, to, 0), lowest, to.high)) for x in wholes]
    return {Role.RESULT: _merged(reading, fields, to.bits)}


def _narrow_integers(reading: Reading) -> Results:
    to, _ = reading.choose(_INTEGERS), reading.take("S32")
    low = reading.choose({"SAT": to.low, "SATRELU": 0} if to.signed else {"SAT": 0})
    roles = [role for role in (Role.B, Role.A) if role in reading.effects.roles]
    fields = [clamped(reading.part(role, 32, signed=True), low, to.high) for role in roles]
    return {Role.RESULT: _merged(reading, fields, to.bits) if len(fields) > 1 else fields[0]}


RULES: dict[str, Rule] = {
    "F2F": _float_to_float,
    "FRND": _round,
    "F2I": _float_to_integer,
    **dict.fromkeys(("I2F", "I2FP"), _integer_to_float),
    "F2FP": _pack_floats,
    "F2IP": _pack_floats_as_integers,
    **dict.fromkeys(("I2I", "I2IP"), _narrow_integers),
}
