"""The register banks and the reuse cache: how many cycles an instruction's reads cost.

Registers lie in two banks by parity, and a bank delivers one register a cycle. An operand goes from its
bank into a cell, of which there is one for each bank and operand slot. It may be read up to two cycles
early, but only after the last instruction that used that cell. A reuse flag leaves the value in its cell,
so that the next read through the cell needs no bank if it wants the same register.

`advance` is plain integer arithmetic, so that the estimate runs it as it is and the search compiles it.
"""

from subptx.ir import Access, Effects, File

BANKS = 2
SLOTS = 3
BOTH = 2  # in place of a bank: a pair of registers
VALUES = 1023  # cells tell so many values apart; 0 is an empty cell
SOURCE_BITS = 12


def cells_of(access: Access) -> list[tuple[int, int]]:
    """The cells, as (bank, slot), that a read passes through."""
    if access.write or access.file is not File.R or not 0 <= access.slot < SLOTS:
        return []
    return [((access.number + k) % BANKS, access.slot) for k in range(min(access.width, BANKS))]


def sources_of(effects: Effects) -> int:
    """The registers that an instruction reads, as `advance` takes them."""
    sources = 0
    for access in effects.accesses:
        if cells := cells_of(access):
            bank = BOTH if len(cells) > 1 else cells[0][0]
            sources |= (access.number + 1 << 2 | bank) << SOURCE_BITS * access.slot
    return sources


def advance(ports: int, cache: int, sources: int, keep: int, late: bool) -> tuple[int, int, int, int]:
    """Issue one instruction. Returns the cycles that it loses, its cache hits, and the new ports and cache.

    `ports` tells, for the last two cycles, which banks were read and which cells used. `cache` has ten bits
    for each cell. `sources` has SOURCE_BITS for each slot: a value from 1 to VALUES, or 0 for no register,
    above two bits of bank. `keep` has the reuse flags. A `late` instruction takes ports but no cells.
    """
    booked = ports & 0x303  # a byte for each bank and a bit for each cycle; this one's is bit 2
    last, before_last = ports >> 16 & 63, ports >> 22 & 63
    used = hits = fetched = 0
    for slot in range(SLOTS):
        source = sources >> SOURCE_BITS * slot & (1 << SOURCE_BITS) - 1
        value = source >> 2
        if not value:
            continue
        cell = BANKS * slot + (source & 1)
        cells = (3 if source & BOTH else 1) << cell
        if not late and cache >> 10 * cell & VALUES == value:
            hits += 1
        elif value != fetched & VALUES and value != fetched >> 10:  # a register named twice is read once
            fetched = fetched << 10 | value
            earliest = 0 if late else 2 if last & cells else 1 if before_last & cells else 0
            if source & 3 != 1:
                booked |= booked + (1 << earliest)  # sets the first clear bit from there on
            if source & 3 != 0:
                booked |= booked + (256 << earliest)
        if not late:
            used |= cells
            cache = cache & ~(VALUES << 10 * cell) | (value if keep >> slot & 1 else 0) << 10 * cell
    either = booked | booked >> 8
    lost = 2 if either & 16 else 1 if either & 8 else 0
    return lost, hits, booked >> 1 + lost & 0x303 | used << 16 | (0 if lost else last) << 22, cache
