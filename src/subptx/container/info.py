"""The attribute lists in .nv.info and .nv.compat sections. The names are those that cuobjdump prints."""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from struct import Struct, pack
from typing import NamedTuple

from subptx.container.reader import Reader, records
from subptx.errors import Error

INFO = 0x70000000
"""The type of .nv.info sections."""

FLAG, BYTE, HALF, SIZED = 1, 2, 3, 4
"""Attribute formats. All but the last hold their value in two bytes."""

_WORD = Struct("<I")
_LARGEST_VALUE = 0xFFFF


class Key(IntEnum):
    """The attributes that subptx reads or writes."""

    MAX_THREADS = 0x05
    PARAM_CBANK = 0x0A
    EXTERNS = 0x0F
    REQNTID = 0x10
    FRAME_SIZE = 0x11
    MIN_STACK_SIZE = 0x12
    KPARAM_INFO = 0x17
    CBANK_PARAM_SIZE = 0x19
    MAXREG_COUNT = 0x1B
    EXIT_INSTR_OFFSETS = 0x1C
    S2RCTAID_INSTR_OFFSETS = 0x1D
    MAX_STACK_SIZE = 0x23
    LD_CACHEMOD_INSTR_OFFSETS = 0x25
    ATOM_SYS_INSTR_OFFSETS = 0x27
    COOP_GROUP_INSTR_OFFSETS = 0x28
    COOP_GROUP_MASK_REGIDS = 0x29
    ATOMF16_EMUL_INSTR_OFFSETS = 0x2D
    ATOM16_EMUL_INSTR_REG_MAP = 0x2E
    REGCOUNT = 0x2F
    INT_WARP_WIDE_INSTR_OFFSETS = 0x31
    INDIRECT_BRANCH_TARGETS = 0x34
    SW_WAR = 0x36
    CUDA_API_VERSION = 0x37
    MBARRIER_INSTR_OFFSETS = 0x39
    CTA_PER_CLUSTER = 0x3D
    INSTR_REG_MAP = 0x40
    UNUSED_LOAD_BYTE_OFFSET = 0x44
    KPARAM_INFO_V2 = 0x45
    SYSCALL_OFFSETS = 0x46
    NUM_BARRIERS = 0x4C
    SPARSE_MMA_MASK = 0x50
    REG_RECONFIG = 0x54
    ANNOTATIONS = 0x55
    STACK_CANARY_TRAP_OFFSETS = 0x57
    LOCAL_CTA_ASYNC_STORE_OFFSETS = 0x59


class Attribute(NamedTuple):
    """One attribute."""

    format: int
    key: int
    value: bytes

    @classmethod
    def of_words(cls, key: int, words: Sequence[int]) -> "Attribute":
        """An attribute that holds 32-bit numbers."""
        return cls(SIZED, key, pack(f"<{len(words)}I", *words))

    @classmethod
    def of_number(cls, key: int, number: int, format: int = HALF) -> "Attribute":
        """An attribute that holds one small number."""
        return cls(format, key, number.to_bytes(2, "little"))

    @property
    def words(self) -> list[int]:
        """The value as 32-bit numbers."""
        return [word for (word,) in records(_WORD, self.value, f"attribute {self.key:#04x}")]

    @property
    def number(self) -> int:
        """The value as one number."""
        return int.from_bytes(self.value[:4], "little")


def read_attributes(data: bytes) -> list[Attribute]:
    """The attributes of a section, in order."""
    reader, attributes = Reader(data), []
    while reader.more():
        format, key = reader.take(2)
        attributes.append(Attribute(format, key, reader.take(reader.integer(2) if format == SIZED else 2)))
    return attributes


def pack_attributes(attributes: Iterable[Attribute]) -> bytes:
    """The bytes of a section."""
    data = bytearray()
    for format, key, value in attributes:
        if len(value) > _LARGEST_VALUE:
            raise Error(f"attribute {key:#04x} would need {len(value):,} bytes, more than a cubin can hold")
        data += bytes((format, key)) + (len(value).to_bytes(2, "little") if format == SIZED else b"") + value
    return bytes(data)


def find(attributes: Iterable[Attribute], key: int) -> Attribute | None:
    """The first attribute with a key."""
    return next((attribute for attribute in attributes if attribute.key == key), None)


def put(attributes: list[Attribute], key: int, new: Sequence[Attribute]) -> None:
    """Replace every attribute with a key: in the place of the first, or else at the end."""
    place = next((index for index, old in enumerate(attributes) if old.key == key), len(attributes))
    attributes[place:] = [*new, *(old for old in attributes[place:] if old.key != key)]
