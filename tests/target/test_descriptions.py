"""What instructions.toml says of each opcode, held against the tables that were learned from nvdisasm."""

import tomllib

import pytest

from subptx.errors import Unsupported
from subptx.ir import Action, File, Kind, OperandRole, Space
from subptx.target import target_for
from subptx.target.facts import facts_for
from subptx.target.roles import roles_of
from subptx.target.tables import DATA
from subptx.target.traits import traits_of
from subptx.text.instructions import parse_operation
from tools.corpus import HOPPER, OTHERS, RETIRED

ARCHITECTURES = (HOPPER, *OTHERS, *RETIRED)
# Sources that nvdisasm also marks as written: an addend that is the result's register, and a swap's operand.
TIED = {"FFMA32I", "HFMA2_32I", "IMAD32I", "SYNCS"}
# With one or two channels their first result is RZ, which the tables list as read.
SHORT_TEXTURES = {"TEXS", "TLDS"}


def known_opcodes(arch):
    return {
        name.partition(".")[0]
        for each in facts_for(arch, "traits")["group"]
        for name in each["opcodes"].split()
    }


def effects(text, arch=HOPPER):
    return target_for(arch).effects(parse_operation(text))


def test_every_opcode_with_a_unit_is_described_and_no_other():
    entries = tomllib.loads((DATA / "instructions.toml").read_text())["opcodes"]
    assert {name.partition(".")[0] for name in entries} == set().union(*map(known_opcodes, ARCHITECTURES))


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_every_form_has_roles_and_writes_just_its_destinations(arch):
    for opcode in sorted(known_opcodes(arch)):
        traits = traits_of(arch, opcode, ())
        for form in (form for form in target_for(arch).tables.forms(opcode) if form.uses is not None):
            kinds = tuple(slot.kind for slot in form.slots)
            roles = roles_of(traits.operands, kinds)
            assert roles is not None, (opcode, kinds)
            for use in form.uses:
                role, written = roles[use.place[0]], any(mask for _, mask in use.entries.values())
                if role.is_destination:
                    assert written or opcode in SHORT_TEXTURES, (opcode, kinds, role)
                else:
                    assert not written or role is OperandRole.BARRIER or opcode in TIED, (opcode, kinds, role)


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_what_may_move_freely_touches_no_memory_but_constants(arch):
    for opcode in known_opcodes(arch):
        traits = traits_of(arch, opcode, ())
        assert traits.kind is not Kind.PURE or (traits.reads <= {Space.CONSTANT} and not traits.writes), (
            opcode
        )
        assert (traits.action is Action.WGMMA) == (traits.unit == "wgmma"), opcode
        assert (traits.action is Action.JUMP) == (traits.flow != "next"), opcode


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_whatever_writes_a_uniform_register_is_convergent(arch):
    for opcode in known_opcodes(arch):
        for form in target_for(arch).tables.forms(opcode):
            written = (use.place[0] for use in form.uses or () if any(w for _, w in use.entries.values()))
            if any(form.slots[slot].kind in (File.UR, File.UP) for slot in written):
                assert traits_of(arch, opcode, ()).convergent, opcode


@pytest.mark.parametrize(
    ("text", "roles"),
    [
        ("IADD3 R0, R1, R2, R3", "result a b c"),
        ("IADD3 R0, P0, R1, 0x4, RZ", "result carry_out a b c"),
        ("IADD3.X R0, R1, UR4, RZ, P0, !PT", "result a b c carry_in carry_in2"),
        ("LEA R0, R1, R2, 0x2", "result a b shift"),
        ("LEA.HI.X R0, R1, R2, R3, 0x2, P0", "result a b c shift carry_in"),
        ("LOP3.LUT P0, RZ, R1, 0x1, RZ, 0xc0, !PT", "predicate result a b c table condition"),
        ("ISETP.GE.AND.EX P0, PT, R1, RZ, PT, P1", "predicate predicate2 a b condition carry_in"),
        ("HFMA2 R0, R1, 1, 2, R2", "result a b b c"),
        ("ATOMG.E.CAS.STRONG.GPU PT, R0, [R2], R4, R5", "predicate result address expected data"),
        ("LDGSTS.E [R0], desc[UR4][R2.64]", "address source_address"),
        ("HGMMA.64x8x16.F32 R24, gdesc[UR8], RZ, !UPT, gsb0", "result descriptor c condition counter"),
    ],
)
def test_roles(text, roles):
    assert " ".join(effects(text).roles) == roles


@pytest.mark.parametrize(
    ("text", "reads", "writes", "size"),
    [
        ("LDG.E.U8 R0, desc[UR4][R2.64]", "global", "", 1),
        ("LDSM.16.M88.4 R4, [R0]", "shared", "", 16),
        ("ST.E.64 desc[UR4][R2.64], R4", "", "generic", 8),
        ("REDG.E.ADD.F64.RN.STRONG.GPU desc[UR4][R2.64], R4", "global", "global", 8),
        ("LDGSTS.E.128 [R0], desc[UR4][R2.64]", "global", "shared", 16),
    ],
)
def test_effects_on_memory(text, reads, writes, size):
    traits = effects(text).traits
    assert (traits.reads, traits.writes, traits.access_bytes) == (
        set(reads.split()),
        set(writes.split()),
        size,
    )


@pytest.mark.parametrize(
    ("text", "convergent", "speculatable"),
    [
        ("FFMA R0, R1, R2, R3", False, True),
        ("MUFU.RCP R0, R1", False, True),
        ("LDC R0, c[0x0][0x210]", False, True),
        ("LDC R0, c[0x3][R2]", False, False),
        ("LDG.E.CONSTANT R0, desc[UR4][R2.64]", False, False),
        ("HMMA.16816.F32 R4, R8, R12, R4", True, False),
        ("UIADD3 UR4, UR5, 0x1, URZ", True, False),
        ("SHFL.BFLY PT, R0, R1, 0x1, 0x1f", True, False),
        ("BAR.SYNC.DEFER_BLOCKING 0x0", True, False),
    ],
)
def test_what_may_cross_a_branch(text, convergent, speculatable):
    assert (effects(text).traits.convergent, effects(text).speculatable) == (convergent, speculatable)


@pytest.mark.parametrize(
    ("arch", "text", "sources"),
    [
        (HOPPER, "FMUL R0, R1, R2", "a b"),
        (HOPPER, "FMUL.M2 R0, R1, R2", ""),
        (HOPPER, "DMUL R0, R2, R4", ""),
        (HOPPER, "IMAD.IADD R0, R1, 0x1, R2", "a b"),
        (HOPPER, "IADD3 R0, R1, R2, R3", "a b c"),
        ("sm_52", "IADD3.RS R0, R1, R2, R3", ""),
        ("sm_52", "IMAD.S32.U32.HI R0, R1, R2, R3", ""),
    ],
)
def test_which_sources_commute(arch, text, sources):
    assert effects(text, arch).traits.commutative == set(sources.split())


def test_a_target_has_only_the_parts_that_are_known():
    assert target_for("sm_72").machine.max_warps == 64
    with pytest.raises(Unsupported, match="sm_72 is not supported"):
        _ = target_for("sm_72").tables
