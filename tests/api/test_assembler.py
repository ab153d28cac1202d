"""`dis` and `asm`: the text is lossless, edits work, and errors teach."""

import random
import re
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import subptx
from subptx.api.assembler import assemble
from subptx.api.disassembler import disassemble
from subptx.errors import Error, Unsupported
from subptx.ir import Control, Parameter
from subptx.module import Cubin
from subptx.verify.hazards import find_hazards
from tests.support.editing import skeleton, with_nops
from tools.corpus import ROOT

EXAMPLE = ROOT / "examples" / "vector_add.sass"
OPENING = ".subptx 1\n.arch sm_90a\n.kernel k\n"
PREFIX = re.compile(r"\[B[-\d]{6}:R.:W.:.:S\d\d\]")


def build(text, **options):
    return assemble(text, "k.sass", **options).cubin


def kernel_of(body, **options):
    return build(OPENING + body, **options).kernel("k")


def errors_of(text):
    with pytest.raises(Error) as caught:
        build(text)
    return str(caught.value).splitlines()[1:]


def check_round_trip(path):
    data = path.read_bytes()
    assert assemble(disassemble(Cubin.from_bytes(data), lines=True), "k.sass")[0].to_bytes() == data


def test_samples_come_back_from_text(sample_path):
    check_round_trip(sample_path)


@pytest.mark.corpus
def test_the_corpus_comes_back_from_text(corpus_path):
    check_round_trip(corpus_path)


@pytest.mark.parametrize("stem", ["forms.12.8", "flow_lineinfo.12.8", "flow_rdc.13.5"])
def test_the_full_path_is_lossless_too(sample, stem):
    text = re.sub(r"\.original .*", "", disassemble(sample(stem)))
    assert build(text).to_bytes() == sample(stem).to_bytes()


def test_a_selection_keeps_the_other_kernels(sample):
    text = disassemble(sample("flow.13.5"), ["flow_t*"])
    assert re.findall(r"\.kernel (.*)", text) == ["flow_table"]
    assert build(text).to_bytes() == sample("flow.13.5").to_bytes()


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace("    ", "\t").replace(", ", ",\t"),
        lambda text: text.replace("\n", "  \n\n").rstrip(),
        lambda text: re.sub(r"(?<=\] )[^;`]*?(?=[;`]|SR)", lambda code: code[0].lower(), text),
        lambda text: re.sub(r"//.*", "", text),
        lambda text: text.replace(".L_", "place_"),
    ],
    ids=["crlf", "bom", "tabs", "blank lines", "lower case", "no comments", "other labels"],
)
def test_the_form_of_the_text_does_not_matter(sample, tmp_path, change):
    path = tmp_path / "flow.sass"
    path.write_bytes(change(disassemble(sample("flow.13.5"))).encode())
    assert subptx.load(path).to_bytes() == sample("flow.13.5").to_bytes()


def test_names_and_lines_are_comments(sample):
    text = disassemble(sample("flow_lineinfo.12.8"), ["flow_call"], lines=True, whole=False)
    assert re.search(r"c\[0x0\]\[0x218\] ; +@\w+  // param1\n", text)
    assert "// $flow_call$_Z3mixi" in text
    assert re.search(r"// kernels/flow.cu:\d+", text)


@pytest.mark.parametrize("stem", ["flow.13.5", "flow_lineinfo.12.8", "flow_rdc.13.5", "forms.12.8"])
def test_inserted_lines_move_everything(sample, stem):
    old, generator = sample(stem), random.Random(3)

    def with_nop(line):
        return line[0] + "    NOP ;\n" * (generator.random() < 0.2 and ".reuse" not in line[0])

    new = build(re.sub(r"(?m)^ +\[B.*\n", with_nop, disassemble(old)))
    for name in old.names:
        assert skeleton(new.kernel(name)) == skeleton(old.kernel(name))
    assert len(new.to_bytes()) > len(old.to_bytes())


def test_text_and_kernels_are_edited_alike(sample):
    old = sample("flow_lineinfo.12.8")
    new = old.replace(*(with_nops(old.kernel(name), 4) for name in old.names))
    assert build(disassemble(new)).to_bytes() == new.to_bytes()


def test_stripped_control_codes_are_assigned_again(sample):
    old = sample("flow.13.5")
    new = build(PREFIX.sub("", disassemble(old)))
    for name in old.names:
        assert [row[0] for row in skeleton(new.kernel(name))] == [
            row[0] for row in skeleton(old.kernel(name))
        ]
        assert find_hazards(new.kernel(name)) == []


def test_a_jump_table_follows_the_listed_labels(sample):
    text = disassemble(sample("flow.13.5"), ["flow_table"])
    new = build(text.replace("-> .L_00d0, .L_00f0", "-> .L_00f0, .L_00d0"))
    assert list(new.kernel("flow_table").destinations.values()) == [
        (".L_00f0", ".L_00d0", ".L_0110", ".L_0130")
    ]
    assert new.kernel("flow_table").obstacles == ()
    with pytest.raises(Error, match="must keep 4 entries"):
        build(text.replace(", .L_0130", ""))


def test_the_register_count_rises(sample):
    text = disassemble(sample("flow.13.5"), ["flow_table"])
    assert build(re.sub(r"\bR7\b", "R100", text)).resources("flow_table").registers == 103


def test_a_lost_relocation_is_reported(sample):
    text = disassemble(sample("flow_rdc.13.5"), ["flow_printf"])
    warnings = assemble(text.replace("@0150", ""), "k.sass").warnings
    assert warnings == ["k.sass:4:1: warning: @0150 is gone, and with it the relocation for $str"]


def test_code_behind_a_call_runs_after_the_return_alone(sample):
    text = disassemble(sample("flow.13.5"), ["flow_slow_paths"])
    text = re.sub(r"(?m)^.*CALL.*@0500\n", r"\g<0>MOV R30, RZ\n", text)
    old, new = sample("flow.13.5").kernel("flow_slow_paths"), build(text).kernel("flow_slow_paths")
    assert [kernel.instructions[0x4E].operation.operands[0].label for kernel in (old, new)] == [
        ".L_0510",
        ".L_0520",
    ]
    assert new.instructions[0x4F].operation.operands[1].label == ".L_0510"


def test_a_hazard_is_an_error_once_the_kernel_is_edited(sample):
    text = disassemble(sample("sts_address_racy"))
    edited = text.replace("    [B", "    NOP ;\n    [B", 1)
    assert any("scoreboard-war" in line and "(from line" in line for line in errors_of(edited))
    assert find_hazards(build(edited, allow_hazards=True).kernel(sample("sts_address_racy").names[0]))
    assert build(edited.replace(".original", ".allow hazards\n.original")).to_bytes()


def test_code_that_cannot_move_can_be_edited_in_place(sample):
    text = disassemble(sample("flow.13.5"), ["flow_table"]).replace(".original", '.immovable "a reason"\n//')
    assert build(text.replace(":S01]", ":S02]", 1)).to_bytes() != sample("flow.13.5").to_bytes()
    with pytest.raises(Unsupported, match="cannot be moved: a reason"):
        build(text.replace("    [B", "    NOP ;\n    [B", 1))


def test_the_example_builds_from_nothing():
    cubin = subptx.load(EXAMPLE).cubin
    kernel = Cubin.from_bytes(cubin.to_bytes()).kernel("vector_add")
    assert kernel.parameters == (Parameter(0, 8), Parameter(8, 8), Parameter(16, 8), Parameter(24, 4))
    assert (kernel.registers, kernel.obstacles, find_hazards(kernel)) == (10, (), [])
    assert "ULDC UR7, c[0x0][0x228]" in disassemble(cubin)
    assert build(disassemble(cubin)).to_bytes() == cubin.to_bytes()


def test_declarations_are_filled_in():
    kernel = kernel_of(
        ".param a, 1\n.param b, 12\n.param c, 16, 0x20\n"
        "LDC R8, c[0x0][b+4]\nBAR.SYNC.DEFER_BLOCKING 0x2\nEXIT"
    )
    assert kernel.parameters == (Parameter(0, 1), Parameter(4, 12), Parameter(32, 16))
    assert (kernel.registers, kernel.barriers) == (11, 3)
    assert kernel.instructions[0].operation.operands[1].offset == 0x218


def test_a_subroutine_from_nothing_can_be_read_and_moved_again():
    body = "MOV R2, `(back)\nMOV R3, RZ\nCALL.REL.NOINC helper\nback: EXIT\nhelper: RET.REL.NODEC R2 .start\n"
    kernel = kernel_of(body)
    assert kernel.obstacles == ()
    assert kernel.instructions[0].operation.operands[1].label == ".L_0030"


def test_a_return_address_may_pass_through_another_register():
    body = "MOV R4, `(back)\nCALL.REL.NOINC helper\nback: EXIT\n"
    kernel = kernel_of(body + "helper: MOV R2, R4\nMOV R3, RZ\nRET.REL.NODEC R2 .start\n")
    assert (kernel.instructions[0].operation.operands[1].label, kernel.obstacles) == (".L_0020", ())


@pytest.mark.parametrize(
    ("before", "inside", "address"),
    [
        ("MOV R2, 0x30\nMOV R4, `(back)", "MOV R2, R4", 1),
        ("MOV R4, `(back)\nMOV R6, 0x30", "IMAD.MOV.U32 R8, RZ, RZ, R4\nMOV R2, R8", 0),
        ("MOV R6, 0x30\nNOP", "MOV R2, `(back)", 4),
    ],
)
def test_a_number_that_equals_a_return_address_stays_a_number(before, inside, address):
    call = "CALL.REL.NOINC helper\nback: EXIT\n"
    kernel = kernel_of(f"{before}\n{call}helper: {inside}\nMOV R3, RZ\nRET.REL.NODEC R2 .start\n")
    labels = [
        place
        for place, each in enumerate(kernel.instructions)
        if each.operation.opcode == "MOV" and hasattr(each.operation.operands[1], "label")
    ]
    assert (labels, kernel.obstacles) == ([address], ())


def test_maxas_notation():
    body = (
        "--:-:1:-:2 S2R R0, SR_TID.X;  # scoreboards count from 1\n01:-:-:Y:f MOV R1, R0;\n--:-:-:-:5 EXIT;"
    )
    controls = [instruction.control for instruction in kernel_of(body).instructions[:3]]
    assert controls == [Control(2, write=0), Control(15, yields=True, wait=1), Control(5)]


def test_written_control_codes_are_kept():
    kernel = kernel_of("S2R R0, SR_TID.X\nIADD3 R1, R0, R0, RZ\n[B------:R-:W-:Y:S13] MOV R2, 0x1\nEXIT")
    load, add, move = (instruction.control for instruction in kernel.instructions[:3])
    assert add.wait == 1 << load.write
    assert move == Control(13, yields=True)


def test_all_errors_come_in_one_run():
    lines = {
        "  FADD R0, R1, R300": r"16: error: .*R300",
        "FADDD R0, R1, R2": r"1: error: .*FADD\b",
        "FADD.FZT R0, R1, R2": r"1: error: .*FTZ",
        "LDG.E.64 R3, desc[UR4][R4.64]": r"10: error: .*R3.*multiple of 2",
        "MOV R0, 0x1ffffffff": r"9: error: .*0x1ffffffff",
        "loop: BRA lop": r"11: error: there is no label lop; did you mean loop\?",
        "loop:": r"1: error: there is a label loop already",
        ".param count, 4\nLDC R0, c[0x0][cuont]": r"16: error: .*no parameter cuont; did you mean count\?",
        ".regsiters 8": r"1: error: there is no directive .regsiters; did you mean .registers\?",
        "--:7:-:-:1 NOP": r"1: error: maxas's control code looks like",
        "--:-:-:-:1 MOV R0, ??": r"20: error: cannot read the operand",
        "NOP ; NOP ;": r"7: error: a line holds one instruction",
        "LDC R0, c[0x3][0x4]": r"1: error: .*no constant bank 3",
        "BRX R4 `(.start)": r"1: error: list where this BRX can go",
    }
    found, number = errors_of(OPENING + "\n".join(lines) + "\nEXIT"), 3
    assert len(found) == len(lines)
    for (line, pattern), message in zip(lines.items(), found, strict=True):
        number += 1 + line.count("\n")
        assert re.match(rf"k\.sass:{number}:{pattern}", message)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "holds no kernel"),
        ("EXIT", "starts with the lines"),
        (".subptx 1\n.arch sm_90a\nEXIT", "put `.kernel NAME` before it"),
        (OPENING, "can run past its end"),
        (OPENING + "@P0 EXIT", "can run past its end"),
        (OPENING + "MOV R253, RZ\nEXIT", "R253 is reserved"),
        (OPENING + ".max_threads 1024\nMOV R64, RZ\nEXIT", "67 registers for each of 1024 threads"),
        (OPENING + ".shared 1000000\nEXIT", "1,000,000 bytes of shared memory"),
        (OPENING + ".param a, 8\n.param b, 8, 4\nEXIT", "overlaps"),
        (OPENING + "EXIT\n.kernel k\nEXIT", "there is a kernel k already"),
        (OPENING + ".original 00\nEXIT", "the .container at the end of the file is missing"),
        (OPENING + "[B------:R-:W-:-:S01] MOV R0, 0x1\n--:-:-:-:1 MOV R1, R0\nEXIT", "stall-raw"),
    ],
)
def test_what_is_refused(text, cause):
    assert cause in errors_of(text)[0]


@pytest.mark.parametrize("opening", [".subptx 2\n", ".subptx 1\n.arch sm_13\n"])
def test_other_formats_and_architectures_are_unsupported(opening):
    with pytest.raises(Unsupported, match=r"k.sass:\d"):
        build(opening)


@pytest.mark.parametrize(
    ("pattern", "replacement", "cause"),
    [
        (r"\.end\n", "", "cut short"),
        (r"\n    [0-9a-f]{96}", "", "bytes follow this line instead of"),
        (r"\.kernel flow_table", ".kernel flow_tabel", "no place for flow_tabel; did you mean flow_table?"),
        (r"@0010", "@1011", "no instruction lay at @1011"),
    ],
)
def test_a_damaged_listing_is_refused(sample, pattern, replacement, cause):
    text = re.sub(pattern, replacement, disassemble(sample("flow.13.5"), ["flow_table"]), count=1)
    assert cause in errors_of(text)[-1]


@settings(max_examples=150)
@given(st.randoms(use_true_random=True))
def test_damaged_text_gives_a_cubin_or_an_error(sample, generator):
    lines = disassemble(sample("flow_lineinfo.12.8"), ["flow_table", "flow_pointer"]).split("\n")
    code = lines.index("", 100)
    for _ in range(generator.randint(1, 3)):
        row = generator.randrange(generator.choice((code, len(lines))))
        line, at = lines[row], generator.randint(0, len(lines[row]))
        piece = generator.choice([*'0179fRZ-+[]`(),.;:@"\\{ \0é', "", "99999999999", lines[row - 9]])
        lines[row] = generator.choice((line[:at] + piece + line[at + 1 :], line[:at], piece))
    with suppress(Error):
        assert Cubin.from_bytes(build("\n".join(lines)).to_bytes()).names


@settings(max_examples=100)
@given(st.sampled_from(["flow_lineinfo.12.8", "flow_rdc.13.5"]), st.randoms(use_true_random=True))
def test_a_damaged_cubin_comes_back_or_gives_an_error(sample, stem, generator):
    data = bytearray(sample(stem).to_bytes())
    pieces = [piece for piece in sample(stem).elf.pieces() if len(piece[1]) < 9000]
    for offset, piece in generator.choices(pieces, weights=[len(p) ** 0.5 for _, p in pieces], k=3):
        data[offset + generator.randrange(len(piece))] = generator.choice(
            (0, 1, 255, generator.randrange(256))
        )
    try:
        cubin = Cubin.from_bytes(bytes(data))
        names = generator.sample(cubin.names, min(3, len(cubin.names)))
        text = disassemble(cubin, names, lines=True)
    except Error:
        return
    assert build(text).to_bytes() == data
    with suppress(Error):
        Cubin.from_bytes(cubin.replace(*(with_nops(cubin.kernel(name), 5) for name in names)).to_bytes())
