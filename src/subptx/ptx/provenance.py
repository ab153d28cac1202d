"""Which pointer parameters each address comes from. As in C, arithmetic stays within an array."""

from subptx.ptx.effects import Access, access_of
from subptx.ptx.syntax import Function, Instruction, elements_of

NUMBER, UNKNOWN, ON_CHIP = -1, -2, -3
"""Beside the offsets of parameters: no pointer at all, possibly any, and one to shared or local memory."""
Origins = frozenset[int]


class Provenance:
    """One answer for each register, wherever in the kernel it is read."""

    def __init__(self, function: Function, offsets: dict[str, int], pointers: frozenset[int]) -> None:
        self._function, self._offsets, self._pointers = function, offsets, pointers
        self._origins: dict[str, Origins] = {}
        settled = False
        while not settled:
            settled = True
            for each in function.instructions:
                for index, name in enumerate(each.results):
                    known = self._origins.get(name, frozenset())
                    self._origins[name] = known | self._result(each, index)
                    settled &= self._origins[name] == known

    def of(self, access: Access) -> Origins:
        """The parameters that an access may go through, with UNKNOWN if it may touch other global memory."""
        if access.space not in ("global", "generic"):
            return frozenset()
        origins = self._origins.get(access.base) or {UNKNOWN}
        return frozenset(UNKNOWN if each == NUMBER else each for each in origins) - {ON_CHIP}

    def _operand(self, text: str) -> Origins:
        if self._function.type_of(text):
            return self._origins.get(text, frozenset())
        return frozenset({NUMBER})  # a variable's address then counts as unknown wherever it is used as one

    def _result(self, each: Instruction, index: int) -> Origins:
        access, opcode = access_of(each), each.opcode
        if access and access.space == "param" and access.base in self._offsets:
            position = elements_of(each.operands[0]).index(each.results[index])
            offset = self._offsets[access.base] + access.offset + 8 * position
            return frozenset({offset if offset in self._pointers and each.type.endswith("64") else NUMBER})
        if opcode == "cvta" and "global" not in each.modifiers:
            return frozenset({ON_CHIP if {"shared", "local"} & set(each.modifiers) else UNKNOWN})
        sources = [self._operand(text) for text in each.operands[1:]]
        if (
            opcode in ("mov", "cvta", "selp")
            and each.type.endswith("64")
            and "{" not in "".join(each.operands)
        ):
            return frozenset().union(*sources[:2])
        if opcode in ("add", "sub", "mad") and (each.type.endswith("64") or "wide" in each.modifiers):
            base, *others = sources[::-1] if opcode == "mad" else sources
            rest = frozenset().union(*others)
            sums = ((a, b) for a in base for b in rest)
            return frozenset(
                a if b == NUMBER else b if a == NUMBER and opcode == "add" else UNKNOWN for a, b in sums
            )
        # Whatever else is made of a pointer may be a distance between two, which can lead anywhere.
        named = (self._origins.get(name, frozenset()) for name in each.sources)
        of_pointer = not access and each.opcode != "setp" and any(origins - {NUMBER} for origins in named)
        return frozenset({UNKNOWN if of_pointer else NUMBER})
