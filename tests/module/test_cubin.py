"""Reading cubins, writing them back, and keeping their metadata true when code moves."""

import io
import pickle
import struct
from dataclasses import replace

import pytest
from elftools.elf.elffile import ELFFile
from hypothesis import given, settings
from hypothesis import strategies as st

from subptx.container import line_table
from subptx.container.frames import read_entries, read_frame
from subptx.container.info import Attribute, Key, find, pack_attributes
from subptx.container.reader import Reader, leb128
from subptx.errors import Error, Unsupported
from subptx.ir import Instruction, Kernel, Label, LabelRef, Parameter
from subptx.module import Cubin
from subptx.module.debug import read_debug
from subptx.module.image import Image
from subptx.module.marks import read_marks
from subptx.module.names import spellings
from subptx.text.instructions import parse_instruction
from tests.support.editing import NOP, skeleton, with_nops

WORD = 16


def read(path):
    return Cubin.from_bytes(path.read_bytes(), path.name)


def reread(cubin):
    return Cubin.from_bytes(cubin.to_bytes(), cubin.source)


def word_at(cubin, name, offset):
    """The instruction at an offset, without its code addresses."""
    operation = cubin.kernel(name).instructions[offset // WORD].operation
    return operation._replace(operands=[x for x in operation.operands if not isinstance(x, LabelRef)])


def marked(cubin, name):
    """The instructions that attributes and relocations point at."""
    image = Image(cubin.elf)
    function = image.function(name)
    marks = [word_at(cubin, name, at) for at in sorted(read_marks(function.attributes).offsets)]
    return marks, [(word_at(cubin, name, at), symbol) for at, symbol in image.patches(function.text).items()]


def landmarks(cubin, name):
    """For each symbol, relocation target and frame, the number of instructions but NOPs before it."""
    image, code = Image(cubin.elf), cubin.kernel(name).instructions
    function = image.function(name)
    symbols = [image.symbols[index] for index in image.symbols_in[function.text]]
    places = [place for symbol in symbols for place in (symbol.value, symbol.value + symbol.size)]
    places += [reference.place for reference in image.references[function.text]]
    debug = read_debug(image, function)
    places += [reference.place + part.length for reference, part in debug.frames + debug.sequences]
    return [sum(x.operation.opcode != "NOP" for x in code[: place // WORD]) for place in places]


def segments(data):
    """For each program header, the sections with bytes that it covers, by an independent reader."""
    elf = ELFFile(io.BytesIO(data))
    stored = [s for s in elf.iter_sections() if s["sh_size"] and s["sh_type"] == "SHT_PROGBITS"]
    assert all(section["sh_offset"] % max(section["sh_addralign"], 1) == 0 for section in stored)
    return [
        (
            [s.name for s in stored if 0 <= s["sh_offset"] - p["p_offset"] <= p["p_filesz"] - s["sh_size"]],
            p["p_offset"] == elf["e_phoff"],
            p["p_memsz"] - p["p_filesz"],
        )
        for p in elf.iter_segments()
    ]


def check_unedited(path):
    cubin = read(path)
    kernels = [cubin.kernel(name) for name in cubin.names]
    assert cubin.to_bytes() == path.read_bytes()
    assert cubin.replace(*kernels).to_bytes() == path.read_bytes()
    assert all(bool(kernel.obstacles) == ("debug" in path.name) for kernel in kernels)


def check_moved(path):
    old = read(path)
    new = reread(old.replace(*(with_nops(old.kernel(name), 1) for name in old.names)))
    assert segments(new.to_bytes()) == segments(old.to_bytes())
    for name in old.names:
        assert len(new.code(name)) % 128 == 0
        assert new.kernel(name).obstacles == ()
        assert skeleton(new.kernel(name)) == skeleton(old.kernel(name))
        assert marked(new, name) == marked(old, name)
        assert landmarks(new, name) == landmarks(old, name)


def test_unedited_samples_come_back_byte_for_byte(sample_path):
    check_unedited(sample_path)


def test_metadata_of_samples_follows_moved_code(sample_path):
    check_moved(sample_path)


@pytest.mark.corpus
def test_unedited_corpus_comes_back_byte_for_byte(corpus_path):
    check_unedited(corpus_path)


@pytest.mark.corpus
def test_metadata_of_the_corpus_follows_moved_code(corpus_path):
    if "debug" not in corpus_path.name:
        check_moved(corpus_path)
        return
    cubin = read(corpus_path)
    with pytest.raises(Unsupported, match="without -G"):
        cubin.replace(with_nops(cubin.kernel(cubin.names[0]), 1))


@pytest.mark.parametrize("stem", ["flow.12.8", "flow.13.5", "flow_rdc.13.5"])
def test_inserting_and_deleting_restores_the_sections(sample, stem):
    old = sample(stem)
    longer = old.replace(*(with_nops(old.kernel(name), 2) for name in old.names))

    def without_nops(kernel):
        body = (x for x in kernel.body if isinstance(x, Label) or x[:2] != NOP[:2])
        return replace(kernel, body=tuple(body))

    again = longer.replace(*(without_nops(longer.kernel(name)) for name in old.names))
    assert longer.to_bytes() != old.to_bytes()
    assert [section.data for section in again.elf.sections] == [section.data for section in old.elf.sections]


@pytest.mark.parametrize("stem", ["forms.12.8", "forms.13.5"])
def test_resources_in_both_abis(sample, stem):
    cubin = sample(stem)
    atomic, grow = cubin.kernel("forms_atomic"), cubin.kernel("forms_setmaxnreg")
    assert cubin.arch == "sm_90a"
    assert atomic.parameters == (Parameter(0, 8), Parameter(8, 8), Parameter(16, 8))
    assert (atomic.shared_bytes, atomic.barriers, atomic.max_threads, atomic.entry) == (128, 1, None, True)
    assert (grow.max_threads, grow.required_threads, grow.max_registers, grow.registers) == (
        384,
        None,
        168,
        168,
    )
    assert cubin.kernel("forms_printf").local_bytes == 16


@pytest.mark.parametrize("stem", ["forms.12.8", "forms.13.5"])
def test_changed_resources_are_written(sample, stem):
    cubin = sample(stem)
    changes = {"registers": 77, "shared_bytes": 4096, "barriers": 3, "local_bytes": 32, "max_threads": 96}
    parameters = (Parameter(0, 4), Parameter(8, 6000))
    kernel = replace(cubin.resources("forms_atomic"), parameters=parameters, **changes)
    edited = reread(cubin.replace(replace(kernel, body=cubin.kernel("forms_atomic").body)))
    assert edited.resources("forms_atomic") == kernel
    assert edited.kernel("forms_switch") == cubin.kernel("forms_switch")
    reserved = [[extra for *_, extra in segments(each.to_bytes())] for each in (cubin, edited)]
    assert sum(reserved[1]) - sum(reserved[0]) == 4096 - 128


def test_triton_gives_its_block_size_and_lines(sample):
    kernel = sample("triton_matmul_tma.12.8").kernel("matmul_tma")
    assert kernel.required_threads == kernel.max_threads == 256
    assert {line.file for line in kernel.lines.values()} >= {"kernels/triton_kernels.py"}
    assert kernel.pinned and all(kernel.instructions[tag].operation.opcode for tag in kernel.pinned)


def test_calls_and_tables_become_labels(sample):
    cubin = sample("flow.13.5")
    table, pointer = cubin.kernel("flow_table"), cubin.kernel("flow_pointer")
    assert list(table.destinations.values()) == [(".L_00d0", ".L_00f0", ".L_0110", ".L_0130")]
    assert list(pointer.destinations.values()) == [tuple(cubin.subroutines("flow_pointer"))]
    assert list(cubin.kernel("flow_printf").destinations.values()) == [()]
    loads = [x.operation.operands[1] for x in pointer.instructions if x.operation.opcode == "MOV"]
    assert [x for x in loads if isinstance(x, LabelRef)] == [
        LabelRef(f".L_0{at:x}") for at in (0x110, 0x270, 0x2C0)
    ]


def test_tables_hold_the_new_offsets(sample):
    cubin = sample("flow.13.5")
    shifted = [replace(k, body=(NOP, *k.body)) for k in map(cubin.kernel, ("flow_table", "flow_pointer"))]
    elf = ELFFile(io.BytesIO(cubin.replace(*shifted).to_bytes()))
    jumps, functions = (elf.get_section_by_name(f".nv.constant2.{k.name}").data() for k in shifted)
    assert struct.unpack("<4I", jumps) == (0xE0, 0x100, 0x120, 0x140)
    assert struct.unpack("<4Q", functions) == (1, 0x160, 0x1A0, 0x1E0)


def test_lines_and_their_callers_follow_reordered_instructions(sample):
    def chains(cubin):
        image = Image(cubin.elf)
        _, sequence = read_debug(image, image.function("flow_divergent")).sequences[0]

        def chain(row):
            return [
                (row.file, row.line, row.function),
                *(chain(sequence.rows[row.caller - 1]) if row.caller else []),
            ]

        offsets = range(0, sequence.length, WORD)
        return [chain([row for row in sequence.rows if row.address <= at][-1]) for at in offsets]

    old = sample("flow_lineinfo.12.8")
    kernel = old.kernel("flow_divergent")
    backwards = iter(kernel.instructions[::-1])
    body = tuple(next(backwards) if isinstance(item, Instruction) else item for item in kernel.body)
    new = reread(old.replace(replace(kernel, body=body)))
    assert max(map(len, chains(old))) > 1
    assert chains(new) == chains(old)[::-1]
    assert all(new.kernel(name).lines == old.kernel(name).lines for name in old.names if name != kernel.name)
    dwarf = ELFFile(io.BytesIO(new.to_bytes())).get_section_by_name(".debug_line").data()
    assert line_table.read_units(dwarf)[-1].end == len(dwarf)


def test_frames_follow_the_code(sample):
    def advances(cubin):
        data = Image(cubin.elf).data(".debug_frame")
        return [[at for _, at in read_frame(data, entry).advances] for entry in read_entries(data).values()]

    old = sample("outer_product.13.5")
    kernel = old.kernel("outer_product")
    new = old.replace(replace(kernel, body=(kernel.body[0], NOP, NOP, *kernel.body[1:])))
    assert advances(new) == [[at + 2 * WORD * (at > WORD) for at in frame] for frame in advances(old)]


def test_exits_and_marks_follow_deletions_and_copies(sample):
    cubin = sample("forms.13.5")
    kernel = cubin.kernel("forms_shuffle")
    first, second, _ = (x for x in kernel.instructions if x.operation.opcode in ("SHFL", "VOTE", "VOTEU"))
    body = [parse_instruction("@P0 EXIT"), second, *(item for item in kernel.body if item != first)]
    attributes = Image(cubin.replace(replace(kernel, body=tuple(body))).elf).function(kernel.name).attributes
    exits, marks, masks = (
        find(attributes, key).words
        for key in (Key.EXIT_INSTR_OFFSETS, Key.COOP_GROUP_INSTR_OFFSETS, Key.COOP_GROUP_MASK_REGIDS)
    )
    assert (exits[0], len(exits)) == (0, 2)
    assert (marks[:2], len(masks)) == ([WORD, (second.tag + 1) * WORD], 3)


def test_unknown_metadata_forbids_moving_but_not_editing(sample):
    cubin = sample("forms.13.5")
    info = Image(cubin.elf).function("forms_load").info
    data = cubin.elf.sections[info].data + pack_attributes([Attribute.of_words(0xF0, [0x20])])
    cubin = Cubin(cubin.elf.with_sections({info: cubin.elf.sections[info].holding(data)}), "new.cubin")
    kernel = cubin.kernel("forms_load")
    assert kernel.obstacles == ("the attribute 0xf0 in .nv.info is not understood",)
    with pytest.raises(
        Unsupported, match=r"new.cubin: forms_load: its code cannot be moved: the attribute 0xf0"
    ):
        cubin.replace(replace(kernel, body=(NOP, *kernel.body), obstacles=()))
    slower = kernel.body[0]._replace(control=kernel.body[0].control._replace(stall=9))
    assert (
        cubin.replace(replace(kernel, body=(slower, *kernel.body[1:]))).kernel("forms_load").body[0] == slower
    )


def test_a_label_that_metadata_needs_cannot_go(sample):
    cubin = sample("flow_rdc.13.5")
    kernel = cubin.kernel("flow_recursion")
    with pytest.raises(Error, match=r"the label .L_00b0 is missing, and a relocation refers to it"):
        cubin.replace(replace(kernel, body=tuple(item for item in kernel.body if item != Label(".L_00b0"))))


def test_kernels_from_nothing_read_back():
    body = tuple(map(parse_instruction, ("MOV R0, 0x1", "EXIT")))
    kernels = [
        Kernel("first", "sm_90a", body, 8, (Parameter(0, 8), Parameter(8, 4)), 512, 16, 2, 128, 128),
        Kernel("second", "sm_90a", body, 255),
    ]
    cubin = reread(Cubin.from_kernels(kernels))
    for kernel in kernels:
        assert cubin.resources(kernel.name) == replace(kernel, body=())
        assert [x.operation.opcode for x in cubin.kernel(kernel.name).instructions[:4]] == [
            "MOV",
            "EXIT",
            "BRA",
            "NOP",
        ]
        assert (cubin.kernel(kernel.name).obstacles, len(cubin.code(kernel.name))) == ((), 256)
    assert segments(cubin.to_bytes())[2:] == [
        ([".text.first", ".text.second"], False, 0),
        ([], False, 1024 + 512),
        ([".nv.constant0.first", ".nv.constant0.second"], False, 0),
    ]


def test_selection_by_any_spelling():
    names = ["_ZN2ns4gemmIfLi8EEEvPT_", "_ZN2ns4gemmIdLi4EEEvPT_", "_Z4scanPi", "plain"]
    cubin = Cubin.from_kernels(
        [Kernel(name, "sm_90", (parse_instruction("EXIT"),), 4) for name in names], "a.cubin"
    )
    assert spellings(names[0])[1:] == [
        "void ns::gemm<float, 8>(float*)", "ns::gemm<float, 8>", "gemm<float, 8>", "ns::gemm", "gemm"
    ]  # fmt: skip
    assert cubin.select([]) == names
    assert cubin.select(["plain", "gemm"]) == [*names[:2], "plain"]
    assert cubin.select(["gemm<double*", "_Z4*"]) == names[1:3]
    assert pickle.loads(pickle.dumps(cubin)).names == cubin.names
    with pytest.raises(Error, match=r"a.cubin: no kernel matches 'scam'; it has scan and 2 more"):
        cubin.select(["scam"])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "the file is empty"),
        (lambda data: b"hello", "not a cubin"),
        (lambda data: data[:40], "the ELF header ends at byte 64 of 40"),
        (lambda data: data[:-1], "truncated"),
        (lambda data: data[:18] + b"\x3e\0" + data[20:], "not 64-bit code for an NVIDIA GPU"),
    ],
)
def test_bad_files_are_named_with_their_cause(sample, damage, cause):
    with pytest.raises(Error, match=f"^bad.cubin: .*{cause}"):
        Cubin.from_bytes(damage(sample("flow.13.5").to_bytes()), "bad.cubin")


def test_stray_bytes_survive(sample):
    data = bytearray(sample("flow.13.5").to_bytes() + b"\0signature\0")
    data[sample("flow.13.5").elf.sections[sample("flow.13.5").text_index("flow_pointer")].offset - 1] = 7
    assert Cubin.from_bytes(bytes(data)).to_bytes() == data


@settings(max_examples=200)
@given(st.integers(-(2**63), 2**63 - 1))
def test_variable_length_integers(number):
    assert Reader(leb128(number, signed=True)).signed() == number
    assert Reader(leb128(abs(number))).unsigned() == abs(number)


def test_cooperative_instructions_move_without_the_masks_that_ptxas_11_lacks(sample):
    whole = sample("forms.13.5")
    functions = map(Image(whole.elf).function, whole.names)
    function = next(each for each in functions if find(each.attributes, Key.COOP_GROUP_MASK_REGIDS))
    rest = [each for each in function.attributes if each.key != Key.COOP_GROUP_MASK_REGIDS]
    info = whole.elf.sections[function.info].holding(pack_attributes(rest))
    older = Cubin(whole.elf.with_sections({function.info: info}), "older")
    moved, expected = (
        Image(each.replace(with_nops(each.kernel(function.name), seed=0)).elf).function(function.name)
        for each in (older, whole)
    )
    assert moved.attributes == [x for x in expected.attributes if x.key != Key.COOP_GROUP_MASK_REGIDS]
