"""Runs integer PTX one thread after another, to hold rewrites to the original's results with no GPU."""

import operator
from itertools import product

from subptx.ptx.syntax import Instruction, Label, address_in, bytes_of, elements_of

_BINARY = {
    "add": operator.add,
    "sub": operator.sub,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "min": min,
    "max": max,
    "shl": lambda a, b: a << min(b % 2**32, 64),
    "shr": lambda a, b: a >> min(b % 2**32, 64),
    "div": lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else -1,
    "rem": lambda a, b: abs(a) % abs(b) * (-1 if a < 0 else 1) if b else -1,
}
_UNARY = {"mov": int, "cvta": int, "cvt": int, "not": operator.invert, "neg": operator.neg, "abs": abs}
_MOST_STEPS = 200_000


def _as(value, kind):
    bits = 8 * bytes_of(kind) or 1
    value %= 1 << bits
    return value - (1 << bits) if kind[0] == "s" and value >> bits - 1 else value


class Gpu:
    """`memory` has each byte by its address. Touching any other raises KeyError."""

    def __init__(self, memory):
        self.memory = dict(memory)
        self.loads, self.prefetches, self.stores = [], [], 0

    def launch(self, function, parameters, grid, block):
        """`parameters` has the bytes of each."""
        self._parameters = dict(zip((each.name for each in function.parameters), parameters, strict=True))
        self._labels = {each.name: at for at, each in enumerate(function.body) if isinstance(each, Label)}
        for index, thread in product(product(*map(range, grid)), product(*map(range, block))):
            special = {"%ctaid": index, "%nctaid": grid, "%tid": thread, "%ntid": block}
            self._values = {
                f"{name}.{axis}": x
                for name, each in special.items()
                for axis, x in zip("xyz", each, strict=True)
            }
            self._run(function.body)
        return self.memory

    def _run(self, body):
        at = 0
        for _ in range(_MOST_STEPS):
            each, at = body[at], at + 1
            if not isinstance(each, Instruction) or (each.guard and not self._read(each.guard, "pred")):
                continue
            if each.opcode == "ret":
                return
            if each.opcode == "bra":
                at = self._labels[each.operands[0]]
            elif each.opcode in ("ld", "st", "atom", "prefetch"):
                self._access(each)
            else:
                self._values[each.operands[0]] = self._compute(each)
        raise AssertionError("it does not end")

    def _read(self, text, kind):
        if text[0] == "!":
            return 1 - self._read(text[1:], kind)
        # A register that nothing has written holds a value that would show.
        return _as(
            int(text.rstrip("U"), 0) if text[0] in "-0123456789" else self._values.get(text, 0xBAD1BAD1BAD1),
            kind,
        )

    def _compute(self, each):
        opcode, modifiers, kind = each.opcode, each.modifiers, each.type
        a, b = [*(self._read(text, kind) for text in each.operands[1:]), 0][:2]
        if opcode in ("mul", "mad"):
            bits = 8 * bytes_of(kind)
            addend = self._read(each.operands[3], "b64") if opcode == "mad" else 0
            return (a * b >> bits * ("hi" in modifiers)) + addend
        if opcode == "setp":
            return int(getattr(operator, modifiers[0])(a, b))
        if opcode == "selp":
            return a if self._read(each.operands[3], "pred") else b
        if opcode == "cvt":
            return _as(a, modifiers[-2])
        return _UNARY[opcode](a) if opcode in _UNARY else _BINARY[opcode](a, b)

    def _access(self, each):
        base, offset = address_in(each.operands[each.opcode in ("ld", "atom")])
        size, in_parameters = bytes_of(each.type), base in self._parameters
        address = offset if in_parameters else (self._read(base, "b64") + offset) % 2**64
        if each.opcode == "prefetch":
            self.prefetches.append(address)
            return
        self.stores += each.opcode == "st"
        source = self._parameters[base] if in_parameters else self.memory
        self.loads += [address] * (each.opcode == "ld" and not in_parameters)
        for index, name in enumerate(elements_of(each.operands[{"ld": 0, "st": 1, "atom": 2}[each.opcode]])):
            places = range(address + index * size, address + (index + 1) * size)
            old = _as(int.from_bytes(bytes(source[place] for place in places), "little"), each.type)
            if each.opcode == "ld":
                self._values[name] = old
            else:
                new = self._read(name, each.type) + old * (each.opcode == "atom")
                self.memory |= zip(places, (new % 2 ** (8 * size)).to_bytes(size, "little"), strict=True)
