"""The short way from a word to its text gives just what the decoder and the printer give."""

from random import Random

import pytest

import subptx
from subptx.codec import codec_for
from subptx.ir import Control
from subptx.module.direct_text import direct_text_for
from subptx.target import controls, target_for
from subptx.text.instructions import format_instruction
from subptx.text.printer import indented
from tools.derive.sampling import random_word


def share_of_direct(arch, words):
    direct = [
        (word, line) for word, line in zip(words, direct_text_for(arch).lines(words), strict=True) if line
    ]
    decoded = codec_for(arch).decode_words(word for word, _ in direct)
    assert [line for _, line in direct] == [indented(format_instruction(each, arch)) for each in decoded]
    return len(direct) / len(words)


def words_of(cubin):
    return [word for name in cubin.names for word in cubin.words(name)]


def varied(arch, count):
    """Words of every form, with random guards and control codes, and some with a bit flipped."""
    tables, random = target_for(arch).tables, Random(0)
    for form in (form for opcode in tables.opcodes for form in tables.forms(opcode)):
        for _ in range(count):
            body = random_word(form, random)
            body = random.choice([body & ~form.free | form.usual & form.free, form.usual])
            body ^= (form.usual ^ random_word(form, random)) & random.choice([0, form.numbers])
            control = Control(
                random.randrange(13), random.random() < 0.3, reuse=random.choice([0, 0, 1, 2, 5, 8])
            )
            word = body | controls.pack(control) << tables.control_at
            word |= random.choice([7, 7, 2, 15]) << tables.guard_at
            yield word ^ (random.random() < 0.3) << random.randrange(tables.control_at + controls.WIDTH)


def test_compiled_code(sample_path):
    cubin = subptx.load(sample_path).cubin
    assert share_of_direct(cubin.arch, words_of(cubin)) > 0.8


def test_random_words():
    assert share_of_direct("sm_90a", list(varied("sm_90a", 3))) > 0.1


@pytest.mark.corpus
@pytest.mark.parametrize("arch", ["sm_61", "sm_86", "sm_120a"])
def test_random_words_of_other_architectures(arch):
    assert share_of_direct(arch, list(varied(arch, 4))) > 0.1
