"""Launch files and Python arguments: what they mean, and what is refused."""

import ctypes
import pickle
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from subptx.errors import Error
from subptx.ir.kernels import Parameter
from subptx.runtime import arguments
from subptx.runtime.builds import Build
from subptx.runtime.launch import Launch, arrays_of
from subptx.runtime.packing import pack
from tools.corpus import ROOT

HEAD = "format = 1\ngrid = 4\nblock = 64\n"


def read(tmp_path, text):
    path = tmp_path / "launch.toml"
    path.write_bytes(text.encode())
    return Launch.from_file(path)


def argument(value, **options):
    return Launch(grid=1, block=1, arguments=[value], **options).arguments[0]


class Exported:
    """An array that is known only through DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_a_file_with_every_kind_of_argument(tmp_path):
    np.save(tmp_path / "x.npy", np.asfortranarray(np.arange(6, dtype=">i2").reshape(2, 3)))
    launch = read(
        tmp_path,
        "\ufeff"
        + """format = 1
        kernel = "k"
        grid = [4, 2]
        block = 64
        cluster = 2
        shared_bytes = 100
        arguments = [
        \t{ name = "x", file = "x.npy" },
          { name = "tiles", type = "float16", shape = [64, 64], box = [8, 64], swizzle = 128 },
          { same_as = "tiles" },
          { type = "float32", value = 2 },
          { fields = [{ type = "int8", value = -1 }, { same_as = "x" }, { type = "int16", value = [1, 2] }] },
        ]
        [constants]
        taps = { type = "int32", shape = 5, fill = [1, 2] }
        """.replace("\n", "\r\n"),
    )
    x, tiles, alias, number, fields = launch.arguments
    assert (launch.grid, launch.block, launch.cluster) == ((4, 2, 1), (64, 1, 1), (2, 1, 1))
    assert x.to_numpy().tobytes() == struct.pack("<6h", *range(6))
    assert alias is tiles.array
    assert arrays_of(launch) == [x, alias]
    assert pack(number, 4, None) == struct.pack("<f", 2)
    assert pack(fields, 0, {x: 0x1234}) == struct.pack("<b7xQ2H4x", -1, 0x1234, 1, 2)
    assert launch.constants["taps"].to_numpy().tolist() == [1, 2, 1, 2, 1]


@pytest.mark.parametrize("path", [*ROOT.glob("benchmarks/kernels/*.toml"), ROOT / "examples/sgemm.toml"])
def test_the_committed_launch_files_are_valid(path):
    assert Launch.from_file(path).kernel == path.stem


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "starts with `format = 1`"),
        ("format = 2", "format 2 is not"),
        ("format = 1\ngrid = ", "not valid TOML"),
        ("format = 1\ngrid = 1", "block is missing"),
        ("format = 1\ngrid = 0\nblock = 1", "grid must be a whole number"),
        ("format = 1\ngrid = [1, 1, 1, 1]\nblock = 1", "from 1 to 3 numbers"),
        ("format = 1\ngrid = 1\nblock = [64, 32]", "2,048 threads"),
        (HEAD + "cluster = 3", "not a whole number of clusters"),
        (HEAD + "sharedbytes = 3", "did you mean 'shared_bytes'"),
        (HEAD + "folder = '/'", "unexpected key 'folder'"),
        (HEAD + "arguments = [1]", "must be a table"),
        (HEAD + "arguments = [{ value = 1 }]", "arg0: a value needs a type"),
        (HEAD + "arguments = [{ name = 'n', type = 'int8', value = 128 }]", "n: 128 does not fit in int8"),
        (HEAD + "arguments = [{ type = 'float16', value = 1e6 }]", "does not fit in float16"),
        (HEAD + "arguments = [{ type = 'int32', value = 1.5 }]", "not a number of type int32"),
        (HEAD + "arguments = [{ type = 'float', shape = 1 }]", "type must be one of"),
        (HEAD + "arguments = [{ type = 'int8', shap = 1 }]", "did you mean 'shape'"),
        (HEAD + "arguments = [{ type = 'int8', shape = [1000000, 1000000] }]", "over the limit of 64 GiB"),
        (HEAD + "arguments = [{ type = 'int8', shape = 1, fill = 'normal' }]", "fill must be"),
        (HEAD + "arguments = [{ type = 'int8', shape = 1, low = 3, high = 3 }]", "low must be less"),
        (HEAD + "arguments = [{ type = 'int8', shape = 1, fill = 0, low = 3 }]", "only with a uniform"),
        (HEAD + "arguments = [{ file = 'none.npy' }]", "none.npy: no such file"),
        (HEAD + "arguments = [{ file = 'launch.toml' }]", "not a readable .npy file"),
        (HEAD + "arguments = [{ same_as = 'x' }]", "no earlier array"),
        (HEAD + "arguments = [{ type = 'int8', shape = [8, 24], box = [8, 16] }]", "row of the array"),
        (
            HEAD + "arguments = [{ type = 'int8', shape = 64, box = 64, swizzle = 32 }]",
            "more than the swizzle",
        ),
        (HEAD + "[[arguments]]\nname = 'a'\ntype = 'int8'\nshape = 1\n" * 2, "two arguments have this name"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(tmp_path, text, message):
    with pytest.raises(Error, match=r"launch\.toml: .*" + message):
        read(tmp_path, text)


def test_a_pickled_array_is_never_loaded(tmp_path):
    np.save(tmp_path / "x.npy", np.array([{}]))
    with pytest.raises(Error, match="not a readable"):
        argument({"file": "x.npy"}, folder=tmp_path)


KEYS = st.sampled_from(
    ["name", "type", "value", "shape", "fill", "low", "high", "box", "swizzle", "fields", "same_as", "file"]
)
LEAVES = (
    st.integers(-2, 40) | st.integers() | st.floats() | st.sampled_from(["int8", "bfloat16", "normal", "\0"])
)
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner), max_leaves=6
)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.sampled_from([{}, {"type": "float32", "shape": 16}, {"type": "uint8"}]),
    st.dictionaries(KEYS, VALUES, max_size=2),
)
def test_any_table_gives_an_argument_or_an_error(base, table):
    try:
        assert pack(argument(base | table), 8, None)
    except Error as error:
        assert str(error).startswith("arguments: ")


def test_random_arrays_depend_on_the_seed_and_the_name(monkeypatch):
    monkeypatch.setattr(arguments, "CHUNK", 300)

    def draw(name, seed):
        table = {"name": name, "type": "float32", "shape": [10, 100], "low": 2, "high": 3}
        return argument(table, seed=seed).to_numpy()

    values = draw("a", 0)
    assert values.shape == (10, 100) and 2 <= values.min() < 2.1 and 2.9 < values.max() <= 3
    assert len(np.unique(values)) > 990
    assert np.array_equal(values, draw("a", 0))
    assert not np.array_equal(values, draw("b", 0)) and not np.array_equal(values, draw("a", 1))


def test_random_integers_stop_short_of_high():
    assert set(argument({"type": "int8", "shape": 200, "low": -1, "high": 2}).to_numpy()) == {-1, 0, 1}


def test_bfloat16_rounds_to_the_nearest_even():
    values = [1.0, 1 + 2**-8, 1 + 3 * 2**-8, -2.0, float("nan")]
    data = pack(argument({"type": "bfloat16", "value": values}), 0, None)
    assert struct.unpack("<5H", data) == (0x3F80, 0x3F80, 0x3F82, 0xC000, 0x7FC0)


def test_a_tuple_is_laid_out_as_c_does():
    class Inner(ctypes.Structure):
        _fields_ = (("a", ctypes.c_double), ("b", ctypes.c_int8))

    class Outer(ctypes.Structure):
        _fields_ = (("c", ctypes.c_int16), ("inner", Inner), ("d", ctypes.c_float), ("e", ctypes.c_void_p))

    value = (np.int16(1), (np.float64(2), np.int8(3)), np.float32(4), None)
    assert pack(argument(value), 0, None) == bytes(Outer(1, Inner(2, 3), 4, None))


@pytest.mark.parametrize(
    ("value", "size", "code"),
    [(-1, 4, "<i"), (2**32 - 1, 4, "<I"), (5, 8, "<q"), (0.5, 4, "<f"), (0.5, 8, "<d"), (True, 1, "?")],
)
def test_a_plain_number_takes_the_width_of_its_parameter(value, size, code):
    assert pack(argument(value), size, None) == struct.pack(code, value)


def test_an_array_that_is_passed_twice_is_one_array():
    x = np.zeros(4)
    assert len(arrays_of(Launch(grid=1, block=1, arguments=[x, (x,), x.copy()]))) == 2


def test_a_dlpack_array_reaches_another_process_as_its_contents():
    x = np.arange(24, dtype=np.float16).reshape(4, 6)[1:]
    copy = pickle.loads(pickle.dumps(argument(Exported(x)))).to_numpy()
    assert copy.dtype == x.dtype and np.array_equal(copy, x)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.zeros((2, 3)).T, "not contiguous"),
        (Exported(np.zeros((2, 3)).T), "not contiguous"),
        (np.array([None]), "cannot go to a GPU"),
        ([1, 2], "not list"),
        ((1, 2), "needs a type"),
    ],
)
def test_a_bad_python_argument_is_refused(value, message):
    with pytest.raises(Error, match=message):
        argument(value)


@pytest.mark.parametrize(
    ("values", "block", "limits", "message"),
    [
        ([None], 32, {}, r"takes 2 arguments \(of 8, 4 bytes\), and the launch gives 1"),
        (
            [None, np.int64(1)],
            32,
            {},
            r"argument 1 \(arg1\): the launch gives 8 bytes, and the kernel takes 4",
        ),
        ([None, 2**32], 32, {}, "argument 1 .* does not fit"),
        ([None, 1], 256, {"max_threads": 128}, "allows blocks of at most 128 threads"),
        ([None, 1], 64, {"required_threads": 128}, "needs blocks of exactly 128 threads"),
    ],
)
def test_a_launch_that_does_not_match_the_kernel_is_refused(values, block, limits, message):
    build = Build("a.cubin", b"", "k", (Parameter(0, 8), Parameter(8, 4)), **limits)
    build.check(Launch(grid=1, block=128, arguments=[None, 1]))
    with pytest.raises(Error, match=r"a\.cubin: k: " + message):
        build.check(Launch(grid=1, block=block, arguments=values))
