"""The Builder: what it makes, run in the emulator and on a GPU, and what it refuses."""

import inspect
import random
import struct

import numpy as np
import pytest

import subptx
from examples import chacha, reduction
from subptx.ir import File
from subptx.target import target_for
from tests.support.words import BASE, Memory, launch

RFC_8439_INPUT = (
    "61707865 3320646e 79622d32 6b206574 03020100 07060504 0b0a0908 0f0e0d0c "
    "13121110 17161514 1b1a1918 1f1e1d1c 00000001 09000000 4a000000 00000000"
)


def kernel_of(module):
    return module.cubin.kernel(module.kernels[0])


def with_pointer(**options):
    """A kernel's start, after which `own` points to the thread's 64 words of the first parameter."""
    k = subptx.Builder("test", threads=32, **options)
    own, thread = k.register("own", 2), k.register("thread")
    k.S2R(thread, "SR_TID.X")
    k.LDC[64](own, k.parameter("words", 8))
    k.IMAD.WIDE.U32(own, thread, 256, own)
    return k, own


def emulated(module, words, threads=32, *numbers):
    memory = Memory(words.size)
    memory.words[:] = words.ravel()
    arguments = struct.pack(f"<Q{len(numbers)}I", BASE, *numbers)
    launch(module, (1, 1), threads, arguments, memory)
    return memory.words.reshape(words.shape)


def random_words(*shape):
    return np.random.default_rng(0).integers(0, 1 << 32, shape, np.uint32)


@pytest.mark.parametrize("seed", range(6))
def test_random_programs_compute_what_was_written(seed):
    """Vectors, guards, a loop and short-lived values, with few registers to spare. Odd seeds reorder."""
    dice, words = random.Random(seed), random_words(32, 64)
    k, own = with_pointer(registers=32)
    vectors, left, flag = [k.register("v", 4) for _ in range(4)], k.register("left"), k.predicate("flag")
    pool = [word for vector in vectors for word in vector]
    for number, vector in enumerate(vectors):
        k.LDG.E[128](vector, [own, 16 * number])
    k.MOV(left, 3)
    steps = [dice.sample(range(len(pool)), 4) for _ in range(25)]

    def body():
        for to, a, b, c in steps:
            product = k.register("product")
            k.ISETP.LT.U32.AND(flag, "PT", pool[a], pool[c], "PT")
            k.IMAD(product, pool[a], pool[b], pool[c], when=flag)
            k.IADD3(pool[to], -product, 7, pool[to], when=flag)
        k.IADD3(left, left, -1, "RZ")
        k.ISETP.GT.AND(flag, "PT", left, 0, "PT")

    top = k.place(k.label())
    if seed % 2:
        with k.reorder():
            body()
    else:
        body()
    k.BRA(top, when=flag)
    for number, vector in enumerate(vectors):
        k.STG.E[128]([own, 16 * number], vector)
    k.EXIT()
    module, x = k.build(), words.T.copy()
    for to, a, b, c in steps * 3:
        x[to] = np.where(x[a] < x[c], x[to] - (x[a] * x[b] + x[c]) + 7, x[to])
    assert np.array_equal(emulated(module, words), x.T)
    assert kernel_of(module).registers <= 32
    assert subptx.check(module).passed


def test_the_reduction_example():
    memory, count = Memory(3002), 2999
    x = memory.words.view(np.float32)
    x[:count] = np.random.default_rng(0).integers(0, 100, count)
    arguments = struct.pack("<QQI", BASE, BASE + 4 * 3000, count)
    launch(reduction.build(), (2, 1), reduction.THREADS, arguments, memory)
    assert x[3000:].sum() == x[:count].sum()


def test_the_hash_example(monkeypatch):
    known = np.array([[int(word, 16) for word in RFC_8439_INPUT.split()]], np.uint32)
    assert chacha.reference(known, 1)[0, [0, 15]].tolist() == [0xE4E7F110, 0x4E3C50A2]
    monkeypatch.setattr(chacha, "ROUNDS", 2)
    states = random_words(chacha.THREADS, 16)
    assert np.array_equal(emulated(chacha.build(), states, chacha.THREADS, 2), chacha.reference(states, 2))


@pytest.mark.gpu
@pytest.mark.parametrize("example", [reduction, chacha])
def test_examples_agree_with_numpy_on_a_gpu(example, capsys):
    example.main()
    assert "NumPy" in capsys.readouterr().out


def test_pinned_registers_stay_and_others_keep_clear():
    k, own = with_pointer()
    pinned, free = k.register("pinned", 4, at=20), k.register("free", 24)
    with k.reorder():
        k.LDG.E[128](pinned, [own])
        for number, word in enumerate(free):
            k.IADD3(word, pinned[number % 4], number, "RZ")
        for start in range(0, 24, 4):
            k.STG.E[128]([own, 16 + 4 * start], free[start : start + 4])
        k.STG.E[128]([own, 112], pinned)
    k.EXIT()
    module, words = k.build(), random_words(32, 64)
    assert "LDG.E.128 R20," in module.to_text()
    result = emulated(module, words)
    assert np.array_equal(result[:, 4:28], np.tile(words[:, :4], 6) + np.arange(24, dtype=np.uint32))
    assert np.array_equal(result[:, 28:32], words[:, :4])


def test_only_regions_are_reordered_and_that_hides_latency():
    def opcodes(reordered):
        k, own = with_pointer()

        def chains():
            for start in range(3):
                value = k.register("value")
                k.MOV(value, start)
                for _ in range(4):
                    k.IMAD(value, value, value, value)
                values.append(value)

        values = []
        if reordered:
            with k.reorder():
                chains()
        else:
            chains()
        for number, value in enumerate(values):
            k.STG.E([own, 4 * number], value)
        k.EXIT()
        return [(x.operation.opcode, x.control.stall) for x in kernel_of(k.build()).instructions[4:19]]

    plain, reordered = opcodes(False), opcodes(True)
    assert [opcode for opcode, _ in plain] == ["MOV", *["IMAD"] * 4] * 3
    assert sum(stall for _, stall in reordered) < 0.7 * sum(stall for _, stall in plain)


def test_resources_and_parameters():
    k = subptx.Builder("resources", threads=64)
    k.parameter("count", 4)
    pointer, value = k.parameter("pointer", 8), k.uniform("value")
    assert (k.shared(20), k.shared(4)) == (0x400, 0x420)
    k.ULDC(value, pointer[1])
    k.BAR.SYNC.DEFER_BLOCKING(2)
    k.EXIT()
    kernel = kernel_of(k.build())
    assert (kernel.parameters, kernel.shared_bytes) == (((0, 4), (8, 8)), 36)
    assert (kernel.barriers, kernel.required_threads) == (3, 64)
    assert kernel.instructions[1].operation.operands[1].offset == 0x21C


def test_a_value_that_is_written_under_a_guard_does_not_live_from_the_start():
    k, own = with_pointer(registers=16)
    flag = k.predicate("flag")
    k.ISETP.NE.AND(flag, "PT", own[0], 0, "PT")
    for number in range(40):
        value = k.register("value")
        k.LDG.E(value, [own, 4 * number], when=flag)
        k.STG.E([own, 4 * number + 4], value, when=flag)
    k.EXIT()
    accesses = (
        target_for("sm_90a").effects(each.operation).accesses for each in kernel_of(k.build()).instructions
    )
    assert max(a.number for each in accesses for a in each if a.file is File.R) < 14


def test_a_guarded_value_that_is_declared_before_a_loop_lasts_through_it():
    k, own = with_pointer(registers=9)
    left, flag = k.register("left"), k.predicate("flag")
    k.MOV(left, 3)
    found, done = k.register("found"), k.label("done")
    top = k.place(k.label("top"))
    k.ISETP.EQ.AND(flag, "PT", left, 3, "PT")
    k.MOV(found, 42, when=flag)
    k.IADD3(left, left, -1, "RZ")
    k.ISETP.EQ.AND(flag, "PT", left, 0, "PT")
    k.BRA(done, when=flag)
    others = [k.register("other") for _ in range(3)]
    for other in others:
        k.MOV(other, 7)
    for other in others:
        k.STG.E([own, 4], other)
    k.BRA(top)
    k.place(done)
    k.STG.E([own], found)
    k.EXIT()
    assert (emulated(k.build(), random_words(32, 64))[:, :2] == [42, 7]).all()


MISTAKES = [
    (lambda k, x, v: k.FADD.FZT(x, x, x), r"FADD has no modifier \.FZT; did you mean \.FTZ\?"),
    (lambda k, x, v: k.FMAA(x, x, x, x), "did you mean FFMA"),
    (lambda k, x, v: k.LDS[128](x, [x]), r"operand 1 of LDS\.128 covers 4 registers, and x has 1"),
    (lambda k, x, v: k.FADD(x, v, x), "operand 2 of FADD covers 1 register, and v has 4"),
    (lambda k, x, v: k.LDS[64](v[1:3], [x]), r"v\[1:3\].* multiple of 2"),
    (lambda k, x, v: k.LDS(x, [x, 1 << 30]), "does not fit"),
    (lambda k, x, v: k.MOV(x, 1 << 32), "does not fit"),
    (lambda k, x, v: k.MOV(x, "R300"), "R300"),
    (lambda k, x, v: k.MOV(x, None), "None is not a register"),
    (lambda k, x, v: k.MOV(x, x, when=x), "`when` takes a predicate"),
    (lambda k, x, v: k.MOV(x, subptx.Builder("other").register("y")), "y belongs to another Builder"),
    (lambda k, x, v: v[4], "v has the words 0 to 3"),
    (lambda k, x, v: v[2:6], "v has the words 0 to 3"),
    (lambda k, x, v: k.register("odd", 2, at=3), "pinned at multiples of 2"),
    (lambda k, x, v: k.shared(1 << 20), "shared memory must be from 1 to"),
    (lambda k, x, v: k.place(k.place(k.label())), "each only once"),
    (lambda k, x, v: k.BRA(k.label("away")), "the label away is never placed"),
    (lambda k, x, v: k.STS([x], v[2]), r"v\[2\] is read before it has a value"),
    (lambda k, x, v: k.LDC(x, "c[0x3][0x0]"), "no constant bank 3"),
    (lambda k, x, v: k.LDC[64](v[:2], k.parameter("n", 4)), "n has 4 bytes"),
]


@pytest.mark.parametrize(("mistake", "message"), MISTAKES, ids=[message for _, message in MISTAKES])
def test_errors_point_at_the_python_line(mistake, message):
    k = subptx.Builder("wrong")
    x, v = k.register("x"), k.register("v", 4)
    k.MOV(x, 0)
    with pytest.raises(
        subptx.Error, match=rf"test_builder\.py:{mistake.__code__.co_firstlineno}: .*{message}"
    ):
        mistake(k, x, v)
        k.EXIT()
        k.build()


def test_running_out_names_the_line_and_what_is_in_use():
    k = subptx.Builder("greedy")
    flags = [k.predicate(f"flag{number}") for number in range(8)]
    for flag in flags:
        k.ISETP.EQ.AND(flag, "PT", "RZ", "RZ", "PT")
    line = inspect.currentframe().f_lineno - 1
    for flag in flags:
        k.EXIT(when=flag)
    k.EXIT()
    with pytest.raises(subptx.Error, match=rf":{line}: out of predicates: 8 .* 7; in use: flag0, flag1"):
        k.build()


def test_a_kernel_must_end():
    with pytest.raises(subptx.Error, match="can run past its end"):
        subptx.Builder("endless").build()


def test_an_unusual_form_gets_a_warning_at_its_line():
    k, own = with_pointer()
    with pytest.warns(UserWarning, match="no compiler has been seen") as caught:
        k.LDG.E(k.register("x"), [own, k.uniform("offset", 2)])
    assert caught[0].filename == __file__
