"""The little that the derivation is told about an architecture. Everything else it finds out."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from subptx import toolkit
from subptx.ir import Control, File
from subptx.target import controls
from subptx.target.layout import Layout
from subptx.target.tables import ALWAYS
from tools import corpus

GUARD_BITS = 4


def bits_of(mask: int) -> list[int]:
    """Each bit of a mask, as a mask."""
    return [1 << n for n in range(mask.bit_length()) if mask >> n & 1]


def span(low: int, high: int) -> int:
    """The mask of bits `low` to `high`, inclusive."""
    return (2 << high) - (1 << low)


@dataclass(frozen=True)
class Architecture:
    """The defaults hold from Volta to Hopper."""

    target: str  # as ptxas names it
    parent: str = ""  # whose forms it takes over where nvdisasm reads them alike
    ptx_version: str = "9.0"
    layout: Layout = Layout(16)  # noqa: RUF009 (it is immutable)
    retired: bool = False  # from before Volta: its control codes are freer
    key_mask: int = span(0, 11) | 1 << 91  # the bits that select the opcode and the kinds of its sources
    prefix_mask: int = 0  # in its place, where opcodes vary in length: the bits to look them up by
    modifier_mask: int = span(72, 90)  # where to look first for modifiers that make a word legal
    thoroughness: int = 1  # how many times the usual number of random words each form is tested on
    nonsense: re.Pattern[str] | None = None  # text that stands for an illegal word
    guard_at: int = 12
    control_at: int = 105
    nop: int = 0x918
    fatal_keys: tuple[int, ...] = ()  # graphics opcodes on which nvdisasm gives up without saying where
    idle_key_bits: int = 0  # those that change nothing here; a word that has one set stays raw
    metadata_flag: int = 0  # a mask: the reuse flag of sparse metadata, where the control code lacks it
    descriptor_bit: int = 0  # a mask; without this bit a memory descriptor is read but not printed
    zeros: Mapping[File, int] = field(
        default_factory=lambda: {File.R: 255, File.UR: 63, File.P: 7, File.UP: 7}
    )
    slots: Mapping[int, int] = field(default_factory=lambda: {24: 0, 32: 1, 64: 2})  # by a field's lowest bit
    absolute_labels: re.Pattern[str] = re.compile(r"BRA|BSSY|(CALL|RET)\.REL|U?LEPC|WARPSYNC\S*COLLECTIVE")
    """Mnemonics whose last immediate is stored relative to the next instruction but printed as an address."""
    relative_labels: re.Pattern[str] = re.compile(r"BRX")
    """Mnemonics whose last immediate is such a distance, printed as it is stored, and left out if zero."""
    graphics: frozenset[str] = frozenset(
        {
            "AL2P",
            "ALD",
            "AST",
            "CSMTEST",
            "FOOTPRINT",
            "IPA",
            "ISBERD",
            "ISBEWR",
            "KILL",
            "LDTRAM",
            "OUT",
            "PIXLD",
        }
    )

    @property
    def name(self) -> str:
        """The name of its tables."""
        return self.target.rstrip("af")

    @property
    def guard_mask(self) -> int:
        """The bits of the guard."""
        return span(self.guard_at, self.guard_at + GUARD_BITS - 1)

    @property
    def control_mask(self) -> int:
        """The bits of the control code."""
        return span(self.control_at, self.control_at + controls.WIDTH - 1)

    @property
    def body_mask(self) -> int:
        """The bits that forms describe."""
        return span(0, 8 * self.layout.word_bytes - 1) & ~self.guard_mask & ~self.control_mask

    def complete(self, body: int, control: Control | None = None, guard: int = ALWAYS) -> int:
        """A whole word, by default with a control code that every instruction takes."""
        return (
            body | guard << self.guard_at | controls.pack(control or Control(yields=True)) << self.control_at
        )

    def pack(self, words: list[int]) -> bytes:
        """Whole words as code, with NOPs to fill the last group and to pair with the last word."""
        group = self.layout.group
        return self.layout.pack(words + [self.complete(self.nop)] * (group and group - len(words) % group))

    def unpack(self, code: bytes) -> list[int]:
        """The inverse of pack."""
        return self.layout.unpack(code)

    def tool(self, name: str) -> Path:
        """ptxas or nvdisasm: the installed one or, where CUDA 13 has dropped the target, Triton's."""
        return corpus.in_triton(name) if self.target in corpus.DROPPED else toolkit.find(name)


_WIDE_UNIFORM = {File.R: 255, File.UR: 255, File.P: 7, File.UP: 7}
_VOLTA = Architecture(
    "sm_70",
    "sm_75",
    ptx_version="8.7",
    fatal_keys=(0x321, 0x322),
    idle_key_bits=1 << 91,
    graphics=Architecture.graphics | {"R2B", "RTT"},  # like those of graphics, no kernel has these
)
_PASCAL = Architecture(
    "sm_61",
    ptx_version="8.7",
    layout=Layout(8, group=3),
    retired=True,
    key_mask=0,
    prefix_mask=span(54, 63),
    modifier_mask=0,
    thoroughness=6,
    nonsense=re.compile(r"TXQ.*, \d+,"),
    guard_at=16,
    control_at=64,
    nop=0x50B0000000000F00,
    slots={8: 0, 20: 1, 39: 2},
    absolute_labels=re.compile(r"BRA|CAL|PBK|PCNT|PEXIT|PLONGJMP|PRET|SSY"),
    graphics=Architecture.graphics | {"KIL"},
)
_LINEAGE = {"sm_62": "sm_61", "sm_60": "sm_61", "sm_53": "sm_60", "sm_52": "sm_53", "sm_50": "sm_52"}
_ALL = (
    Architecture("sm_90a"),
    Architecture("sm_89", "sm_90", descriptor_bit=1 << 101, metadata_flag=1 << 50),
    Architecture("sm_86", "sm_89", descriptor_bit=1 << 101, metadata_flag=1 << 50),
    Architecture("sm_87", "sm_86", descriptor_bit=1 << 101, metadata_flag=1 << 50),
    Architecture("sm_80", "sm_86", descriptor_bit=1 << 101, metadata_flag=1 << 50),
    Architecture("sm_75", "sm_80", fatal_keys=(0x321, 0x322)),
    _VOLTA,
    Architecture("sm_100a", "sm_90", zeros=_WIDE_UNIFORM),
    Architecture("sm_103a", "sm_100", zeros=_WIDE_UNIFORM),
    Architecture("sm_110a", "sm_103", zeros=_WIDE_UNIFORM),
    Architecture("sm_120a", "sm_100", zeros=_WIDE_UNIFORM),
    Architecture("sm_121a", "sm_120", zeros=_WIDE_UNIFORM),
    _PASCAL,
    *(replace(_PASCAL, target=target, parent=parent) for target, parent in _LINEAGE.items()),
)
ARCHITECTURES = {architecture.name: architecture for architecture in _ALL}
"""By name, parents first."""
