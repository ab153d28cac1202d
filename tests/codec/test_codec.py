"""The decoder, the encoder and effects, on words whose text nvdisasm has given. Nothing here calls it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from subptx.codec import EncodeError, codec_for
from subptx.errors import Error, Unsupported
from subptx.ir import IMPLICIT, RAW, File
from subptx.target import target_for
from subptx.target.traits import traits_of
from subptx.text.instructions import format_instruction, parse_instruction, parse_operation
from tools.corpus import HOPPER, OTHERS, ROOT

ARCHES = [HOPPER, *OTHERS]
ANY_CONTROL = 0xFC2 << 104 | 7 << 12
WHOLE_WORDS = [
    (HOPPER, 0x000E620000202000_0000001100117304, "[B------:R-:W1:-:S01] F2F.BF16.F32 R17, R17 ;"),
    (
        HOPPER,
        0x000FE20008700858_01E0000898587DF3,
        "[B------:R-:W-:-:S01] QGMMA.64x128x32.F32.E4M3.E4M3 R88, R152, gdesc[UR8], R88 ;",
    ),
    (
        HOPPER,
        0x244FE20000005A24_0000312C1024723C,
        "[B--2---:R-:W-:-:S01] HMMA.SP.16832.F32 R36, R16.reuse, R44, R36, R49, 0x0 ; {reuse=0x8}",
    ),
    (
        "sm_89",
        0x080FE20000081210_000404040E10723C,
        "[B------:R-:W-:-:S01] HMMA.SP.1688.F32.TF32 R16, R14, R4.reuse, R16, R4, 0x0 ; {reuse=0x8}",
    ),
]


def encoded(text, arch=HOPPER):
    return codec_for(arch).encode_words([parse_instruction(text, arch)])[0]


def footprint(text, arch=HOPPER):
    """The registers that are read and those that are written, as text."""
    accesses = target_for(arch).effects(parse_instruction(text, arch).operation).accesses
    names = [(x.write, f"{x.file}{x.number}" + f"+{x.width}" * (x.width > 1)) for x in accesses]
    return tuple(" ".join(sorted(name for write, name in names if write == side)) for side in (False, True))


@pytest.mark.parametrize(("arch", "word", "text"), WHOLE_WORDS)
def test_words_and_text_give_each_other(arch, word, text):
    assert format_instruction(codec_for(arch).decode_words([word])[0], arch) == text
    assert encoded(text, arch) == word


@pytest.mark.parametrize("arch", ARCHES)
def test_each_recorded_word_of_a_compiler_has_its_text_and_effects(arch):
    for line in (ROOT / "tools/derive/seeds" / f"{arch.rstrip('a')}.txt").read_text().splitlines():
        body, text = line.split(" ", 1)
        [instruction] = codec_for(arch).decode_words([word := int(body, 16) | ANY_CONTROL])
        ours = format_instruction(instruction, arch)
        assert ours.partition("] ")[2].partition(";")[0].replace(" ", "") == text.replace(" ", "")
        assert encoded(ours, arch) == word
        assert target_for(arch).is_confirmed(instruction.operation) and target_for(arch).effects(
            instruction.operation
        )


@pytest.mark.parametrize("arch", ARCHES)
def test_every_form_has_effects_and_traits(arch):
    tables = target_for(arch).tables
    for opcode in tables.opcodes:
        assert traits_of(arch, opcode, ()).unit
        assert all(form.uses is not None for form in tables.forms(opcode)), opcode


@given(st.sampled_from(WHOLE_WORDS), st.lists(st.integers(0, 127), max_size=6))
def test_any_word_comes_back_from_text(known, flips):
    arch, word, _ = known
    for bit in flips:
        word ^= 1 << bit
    assert encoded(format_instruction(codec_for(arch).decode_words([word])[0], arch), arch) == word


@pytest.mark.parametrize(
    ("arch", "text", "reads", "writes"),
    [
        (HOPPER, "@!P1 FFMA R0, R1, -R2, RZ", "P1 R1 R2", "R0"),
        (HOPPER, "IMAD.WIDE.U32 R2, R4, UR5, R6", "R4 R6+2 UR5", "R2+2"),
        (HOPPER, "LDG.E.128 R8, desc[UR4][R2.64], P1", "P1 R2+2 UR4+2", "R8+4"),
        (HOPPER, "IADD3 R0, P0, R1, R2, RZ", "R1 R2", "P0 R0"),
        (HOPPER, "HGMMA.64x64x16.F32 R24, R4, gdesc[UR4], R24", "R24+32 R4+4 UR4+4", "R24+32"),
        (HOPPER, "UTMALDG.2D [UR12], [UR4]", "UR12+4 UR4+2", ""),
        (HOPPER, "R2P PR, R3, 0x6", "R3", "P1 P2"),
        (HOPPER, "BAR.SYNC R2, R2", "R2 R2", ""),
        ("sm_75", "LDG.E.64.SYS R4, [R2]", "R2+2", "R4+2"),
        ("sm_80", "STG.E [R2.64], R1", "R1 R2+2 UR4+2", ""),
        ("sm_86", "STG.E [R2.64], R1 ; {desc=UR6}", "R1 R2+2 UR6+2", ""),
        ("sm_100a", "LDTM.x32 R4, tmem[UR70]", "UR70", "R4+32"),
        ("sm_120a", "IADD.64 R8, R8, UR4", "R8+2 UR4+2", "R8+2"),
    ],
)
def test_effects(arch, text, reads, writes):
    assert footprint(text, arch) == (reads, writes)


def test_an_unprinted_descriptor_is_kept_and_cannot_be_renamed():
    text = "[B------:R-:W0:-:S01] LDG.E R9, [R2.64+0xc] ; {desc=UR36}"
    [instruction] = codec_for("sm_80").decode_words([encoded(text, "sm_80")])
    assert format_instruction(instruction, "sm_80") == text
    [descriptor] = [
        x for x in target_for("sm_80").effects(instruction.operation).accesses if x.file is File.UR
    ]
    assert descriptor.operand == IMPLICIT
    with pytest.raises(Error, match="cannot take desc=UR6"):
        encoded("FADD R0, R1, R2 ; {desc=UR6}", "sm_80")


def test_a_nan_keeps_its_payload():
    text = "[B------:R-:W-:-:S01] FADD R0, R1, +QNAN ; {nan=0x82468a0000000}"
    assert encoded(text) >> 32 & 0xFFFFFFFF == 0x7FC12345
    assert format_instruction(codec_for(HOPPER).decode_words([encoded(text)])[0]) == text


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("FADD R300, R1, R2", "R300 does not fit"),
        ("LDG.E.64 R3, desc[UR4][R2.64]", "multiple of 2"),
        ("LDS.128 R252, [R0]", "the last is R254"),
        ("LDS R0, [R1+0x1000000]", "does not fit"),
        ("DADD R0, R2, 0.1", "does not fit in the top 32 bits"),
        ("FADD.FTX R0, R1, R2", "did you mean .FTZ"),
        ("FMA R0, R1, R2, R3", "did you mean"),
        ("BAR.SYNC R2, R3", "must agree"),
        ("@UP0 FADD R0, R1, R2", "takes a guard such as @P0"),
        ("FADD R0, R1, R2 ; {hidden=0x10000}", "would change this FADD"),
        ("[B------:R-:W-:-:S13] NOP", "needs the yield flag"),
        ("[B------:R-:W-:Y:S01] FADD R0, R1.reuse, R2", "cannot go with the yield flag"),
        ("[B0-----:R-:W-:-:S02] WARPGROUP.DEPBAR.LE gsb0, 0x0", "cannot wait"),
    ],
)
def test_what_has_no_encoding_is_refused(text, reason):
    with pytest.raises(EncodeError, match=reason):
        encoded(text)


def test_which_operations_can_wait():
    assert target_for(HOPPER).can_wait(parse_operation("WARPGROUP.ARRIVE"))
    assert not target_for(HOPPER).can_wait(parse_operation("WARPGROUP.DEPBAR.LE gsb0, 0x0"))


def test_an_unknown_word_is_raw_and_has_no_effects():
    [instruction] = codec_for(HOPPER).decode(bytes(16))
    assert instruction.operation.opcode == RAW
    with pytest.raises(Unsupported, match="not a known sm_90a instruction"):
        target_for(HOPPER).effects(instruction.operation)
