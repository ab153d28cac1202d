"""printf, as the device has it."""

import re
import struct
from collections.abc import Callable

Reader = Callable[[int, int], bytes]
"""Gives the bytes at a generic address."""
_CONVERSION = re.compile(
    r"%([-+ #0]*)(\d{0,4}|\*)(\.(?:\d{0,4}|\*))?(hh|h|ll|l|z|j|t)?([diouxXcspeEfFgGaA%])"
)
_LONGEST_TEXT = 1 << 16


def text_at(read: Reader, address: int) -> str:
    found = bytearray()
    while len(found) < _LONGEST_TEXT and (byte := read(address + len(found), 1)) != b"\0":
        found += byte
    return found.decode(errors="replace")


def formatted(read: Reader, pattern: int, arguments: int) -> tuple[str, int]:
    """The text, and the count of arguments. Each lies at a multiple of its size."""
    count = 0

    def take(code: str) -> int | float:
        nonlocal arguments, count
        size = struct.calcsize(code)
        arguments, count = arguments + -arguments % size + size, count + 1
        return struct.unpack(code, read(arguments - size, size))[0]  # type: ignore[no-any-return]

    def converted(match: re.Match[str]) -> str:
        flags, width, precision, length, kind = match.groups("")
        if kind == "%":
            return kind
        layout = re.sub(r"\*", lambda _: str(min(abs(take("i")), 9999)), f"%{flags}{width}{precision}")
        if kind in "sp":
            address = int(take("q"))
            return f"{layout}s" % (
                f"{address:#x}" if kind == "p" else text_at(read, address) if address else "(null)"
            )
        if kind in "aA":
            return f"{layout}s" % float(take("d")).hex()
        if kind in "eEfFgG":
            return f"{layout}{kind}" % take("d")
        bits = {"": 32, "h": 16, "hh": 8}.get(length, 64)
        bits = 8 if kind == "c" else bits
        value = int(take("Q" if bits == 64 else "I")) % (1 << bits)
        return f"{layout}{kind}" % (value - (value >> bits - 1 << bits) * (kind in "di"))

    return _CONVERSION.sub(converted, text_at(read, pattern)), count
