"""Maxwell and Pascal, from the samples that ptxas 12.8 built; and Kepler, from ptxas 11.8."""

import re
from importlib.util import find_spec

import pytest
from hypothesis import given
from hypothesis import strategies as st

import subptx
from examples import fixed_point
from subptx.api.assembler import assemble
from subptx.errors import Error
from subptx.ir import RAW
from subptx.target import target_for
from subptx.verify.hazards import find_hazards
from tests.support.editing import skeleton, with_nops
from tests.support.paths import TESTS
from tools.corpus import RETIRED

DATA = TESTS / "data" / "maxwell"
SAMPLES = ["flow.sm_52", "forms.sm_61", "video.sm_50"]
CONTROL = re.compile(r"\[B[-\d]{6}:[^\]]*\]|\.reuse")


def sample(stem):
    return subptx.load(DATA / f"{stem}.cubin")


def build(text, **options):
    return subptx.Module(assemble(text, "k.sass", **options).cubin)


def kernel_of(body, **options):
    return build(f".subptx 1\n.arch sm_52\n.kernel k\n{body}\nEXIT", **options)


@pytest.mark.parametrize("arch", ["sm_35", "sm_52"])
@given(st.binary(min_size=64, max_size=64))
def test_any_bytes_come_back_from_their_words(arch, code):
    layout = target_for(arch).tables.layout
    assert layout.pack(layout.unpack(code)) == code


def test_labels_point_at_control_words():
    layout = target_for("sm_52").tables.layout
    assert [layout.offset_of(index) for index in range(5)] == [0x8, 0x10, 0x18, 0x28, 0x30]
    assert [layout.place_of(index) for index in range(5)] == [0x0, 0x10, 0x18, 0x20, 0x30]
    assert [layout.index_of(offset) for offset in (0x18, 0x20, 0x28)] == [2, 3, 3]


@pytest.mark.parametrize("stem", SAMPLES)
def test_text_is_lossless_and_has_no_raw_word(stem):
    text = sample(stem).to_text()
    assert RAW not in text and ".immovable" not in text
    for edited in (text, re.sub(r"\.original .*", "", text)):
        assert build(edited).to_bytes() == sample(stem).to_bytes()


def test_spelling():
    assert "XMAD.PSL.CBCC R0, R0.H1, R3.H1, R2 ;" in sample("flow.sm_52").to_text()
    assert re.search(r"SYNC ; +@00a8 -> \.L_0100\n", sample("flow.sm_52").to_text())
    opcodes = set(re.findall(r"\] (V[A-Z4]+)", sample("video.sm_50").to_text()))
    assert opcodes == {"VABSDIFF", "VABSDIFF4", "VADD", "VMAD", "VMNMX", "VSET", "VSHL", "VSHR"}


@pytest.mark.parametrize("stem", SAMPLES)
def test_inserted_instructions_move_everything(stem):
    old = sample(stem).cubin
    new = subptx.load(old.replace(*(with_nops(old.kernel(name), 1) for name in old.names)).to_bytes()).cubin
    for name in old.names:
        assert skeleton(new.kernel(name)) == skeleton(old.kernel(name))
        assert new.kernel(name).obstacles == ()
    assert len(new.to_bytes()) > len(old.to_bytes())


def test_code_behind_an_indirect_call_runs_after_the_return():
    text = re.sub(r"(?m)^.*BRX R3.*\n", r"\g<0>MOV R30, RZ\n", sample("flow.sm_52").to_text())
    kernel = build(text).cubin.kernel("flow_pointer")
    call = next(
        at for at, item in enumerate(kernel.body) if item in kernel.instructions and item[0].opcode == "BRX"
    )
    assert kernel.body[call - 1].operation.operands[0].label == kernel.body[call + 1].name
    assert kernel.body[call + 2].operation.opcode == "MOV"


@pytest.mark.parametrize("stem", SAMPLES)
def test_compiled_and_assigned_control_codes_pass(stem):
    assert subptx.check(sample(stem)).passed
    assigned = build(CONTROL.sub("", sample(stem).to_text()))
    assert subptx.check(assigned).passed
    assert re.search(r":-:S00\]", assigned.to_text())


def test_a_removed_wait_is_reported():
    text = sample("video.sm_50").to_text()
    broken = build(re.sub(r"\[B[-\d]{6}", "[B------", text), allow_hazards=True)
    verdicts = subptx.check(broken).kernels
    assert all("scoreboard-raw" in [each.code for each in kernel.findings] for kernel in verdicts)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("--:-:-:-:5 IADD R0.CC, R2, R4\n--:-:-:-:1 IADD.X R1, R3, R5", "CC is read at a distance of 5"),
        ("--:-:-:-:5 MOV R0, R2\n--:-:-:-:1 MOV R1, R0", "distance of 5 cycles .* needs 6"),
        ("--:-:-:-:c ISETP.EQ.AND P0, PT, R0, R1, PT\n--:-:-:-:1 @P0 MOV R1, R0", "needs 13"),
        ("--:-:-:-:1 MOV R0, R2\n--:-:-:-:0 MOV R1, R2\n--:-:-:-:1 STS [R0], R2", "distance of 1 cycles"),
        ("--:-:-:-:0 MOV R0, R2\n--:-:-:-:1 MOV R1, R2", "must use another unit"),
        ("SSY join\nSYNC\njoin:", "list where this SYNC can go"),
        ("XMAD R0, R1.H2, R2, R0", "H2"),
    ],
)
def test_what_is_refused(body, cause):
    with pytest.raises(Error, match=cause):
        kernel_of(body)


def test_a_branch_on_the_condition_code_can_fall_through():
    body = "--:-:-:-:d IADD RZ.CC, R2, R4\n--:-:-:-:5 BRA CC.EQ, end\n--:-:1:-:2 S2R R0, SR_TID.X\n"
    module = kernel_of(body + "--:-:-:-:1 MOV R1, R0\nend:", allow_hazards=True)
    assert [each.code for each in find_hazards(module.cubin.kernel("k"))] == ["scoreboard-raw"]


@pytest.mark.parametrize(
    ("lines", "lost"),
    [
        (["FFMA R0, R1, R2, R3"], 0),
        (["FFMA R0, R1, R3, R5"], 1),
        (["FFMA R0, R4, R8, R12"], 2),
        (["FFMA R0, R4, R4, R1"], 0),
        (["FFMA R0, R4.reuse, R1, R2", "FFMA R3, R4, R8, R2"], 0),
        (["FFMA R0, R4, R1, R2", "FFMA R3, R4, R8, R2"], 1),
    ],
)
def test_four_banks(lines, lost):
    (kernel,) = subptx.explain(kernel_of("\n".join(f"--:-:-:-:1 {line}" for line in lines))).kernels
    assert kernel.whole.causes.get("register-banks", 0) == lost


def test_the_example_has_one_xmad_for_each_product_and_no_conflict():
    module = build("\n".join(fixed_point.lines()))
    code = [each.operation for each in module.cubin.kernel("fixed_point").instructions]

    def index(operand, first):
        return 2 * (operand.number - first) + (operand.suffix == ".H1")

    products = [
        (total.number - fixed_point.SUMS, index(a, fixed_point.ROWS), index(b, fixed_point.COLUMNS))
        for total, a, b, addend in (each.operands for each in code if each.modifiers == ("S16", "S16"))
        if total == addend
    ]
    assert sorted(products) == [(n, n // 8, n % 8) for n in range(64)]
    assert subptx.explain(module).kernels[0].loops[0].causes == {"issue": 72}


def test_the_optimiser_refuses():
    kernels = subptx.optimize(sample("video.sm_50"), unverified=True, jobs=1).kernels
    assert {kernel.reason for kernel in kernels} == {
        "not supported: the optimiser works on sm_75 and later, not on sm_50"
    }


@pytest.mark.skipif(not find_spec("triton"), reason="needs the nvdisasm in Triton's wheel")
@pytest.mark.parametrize("arch", [RETIRED[1], RETIRED[4]])
def test_random_instructions_agree_with_nvdisasm(arch):
    from tools.derive import agreement
    from tools.derive.architectures import ARCHITECTURES
    from tools.derive.oracle import Disassembler

    architecture = ARCHITECTURES[arch]
    disassemble = Disassembler(architecture.tool("nvdisasm"), architecture)
    tally = agreement.compare_words(disassemble, agreement.random_words(architecture, 1000, seed=1))
    assert tally.counts[agreement.AGREES] > 900 and not tally.counts[agreement.WRONG], tally


@pytest.mark.parametrize(("number", "warps"), [(30, 24), (37, 56), (70, 48), (87, 48)])
def test_occupancy_needs_no_instruction_tables(number, warps):
    data = bytearray(kernel_of(".shared 16384\nMOV R0, RZ").to_bytes())
    data[48] = number  # the architecture, among the header's flags
    (kernel,) = subptx.explain(bytes(data), block_size=256).kernels
    assert (kernel.arch, kernel.occupancy.warps) == (f"sm_{number}", warps) and kernel.unsupported


def test_kepler_has_raw_words_with_their_schedule():
    module = sample("flow.sm_35")
    text = module.to_text()
    assert re.search(r"\.raw 0x2874000000021fc01a ; +@0018  // 0x28: waits 9 cycles\n", text)
    assert "// 0x04: issues with the next" in text
    assert build(text).to_bytes() == module.to_bytes()
    assert subptx.check(module).exit_status == 3
    assert subptx.explain(module, kernels=["flow_table"]).kernels[0].occupancy.warps == 64
