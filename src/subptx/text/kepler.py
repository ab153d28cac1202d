"""Kepler's scheduling bytes in words. Its hardware finds hazards itself, so a byte only decides speed."""

from subptx.target.layout import Layout

_BYTE = 8
_DELAY, _LONGEST = 0x20, 0x1F
_SPECIAL = {0x00: "waits 16 cycles", 0x04: "issues with the next", 0xC2: "texture barrier"}


def schedule_of(layout: Layout, word: int) -> str:
    """A comment on a raw word's scheduling byte, or nothing on architectures that have none."""
    if layout.share != _BYTE:
        return ""
    byte = word >> _BYTE * layout.word_bytes & 0xFF
    cycles = (byte & _LONGEST) + 1
    delay = f"waits {cycles} cycle{'s' * (cycles > 1)}" if byte & ~_LONGEST == _DELAY else "not known"
    return f"  // {byte:#04x}: {_SPECIAL.get(byte, delay)}"
