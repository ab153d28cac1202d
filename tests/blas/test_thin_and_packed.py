"""Thin kernels, packed operands and addends, in the emulator."""

import numpy as np
import pytest

import subptx
from subptx.blas.arrays import problem_of
from subptx.blas.elements import ELEMENTS
from subptx.blas.planning import Piece, Plan, plan_for
from subptx.blas.pytorch import problem_for
from subptx.blas.tiles import FAR, THINS, TILES, Spread, Thin
from tests.support.sgemm_emulation import Heap, module_of

SMALLEST = min(TILES, key=lambda tile: tile.rows * tile.columns)
PACKED = [*list(ELEMENTS.values())[1:], *(x.normalized() for x in ELEMENTS.values() if x.is_integer)]


def whole_numbers(seed, *shape):
    return np.random.default_rng(seed).integers(-8, 8, shape).astype(np.float32)


def plan_with(problem, tile, k_slice=1 << 20):
    return Plan(problem, (Piece(range(problem.m), range(problem.n), tile, k_slice, 0),))


@pytest.mark.parametrize("thin", THINS, ids=lambda thin: thin.name)
def test_every_thin_kernel_multiplies_however_it_is_spread(thin):
    assert subptx.check(module_of(thin)).passed
    dice = np.random.default_rng(thin[:2])
    for across, along in ((1, 128), (4, 64), (16, 8), (64, 2), (128, 1)):
        transposed, a_by_columns, b_by_columns, sliced = (bool(each) for each in dice.integers(0, 2, 4))
        m, n = (int(dice.integers(2, 2 * thin.rows + 2)), int(dice.integers(2, 6 * across)))[
            :: 1 - 2 * transposed
        ]
        k, heap = int(dice.integers(1, 30 * along)), Heap()
        a, b, c = (whole_numbers(*each) for each in ((1, 2, m, k), (2, 2, k, n), (3, 2, m, n)))
        (_, x), (_, y), (out, z) = heap.copy(a, a_by_columns), heap.copy(b, b_by_columns), heap.copy(c)
        spread = Spread(thin, across, along, transposed)
        heap.run(plan_with(problem_of(x, y, z, 2.0, -3.0), spread, k // 2 + 1 if sliced else k))
        assert np.array_equal(out, 2 * a @ b - 3 * c), (spread, m, n, k)


@pytest.mark.parametrize("shape", [(1, 4096, 4096), (4096, 2, 4096)])
def test_few_rows_or_columns_go_to_a_thin_kernel(shape):
    m, n, k = shape
    problem = problem_for(2, 1, 0, (0, (m, k), (k, 1), 0), (0, (k, n), (n, 1), 0), None, None)
    (piece,) = plan_for(problem, 132).pieces
    assert isinstance(piece.tile, Spread)


@pytest.mark.parametrize(("m", "n", "ours"), [(5000, 24, False), (5000, 64, True), (24, 5000, True)])
def test_tall_narrow_products_are_left_to_cublas(m, n, ours):
    problem = problem_for(2, 1, 0, (0, (m, 300), (300, 1), 0), (0, (300, n), (n, 1), 0), None, None)
    assert (problem is not None) == ours


def stored_and_meant(element, dice, *shape):
    """Random elements, with the extremes among them, and the floats that they stand for."""
    if not element.is_integer:
        meant = dice.standard_normal(shape, np.float32)
        if element.name == "float16":
            return meant.astype(np.float16), meant.astype(np.float16).astype(np.float32)
        return (meant.view(np.uint32) >> 16).astype(np.uint16), (meant.view(np.uint32) >> 16 << 16).view(
            np.float32
        )
    limits = np.iinfo(element.name)
    stored = dice.integers(limits.min, limits.max, shape, element.name, endpoint=True)
    stored.flat[:2] = limits.min, limits.max
    meant = stored.astype(np.float32)
    return stored, np.maximum(meant / np.float32(element.largest), -1) if element.largest else meant


def product(tile, a, b, elements=(None, None), by_columns=(False, False)):
    heap = Heap()
    x, y = (heap.copy(*each)[1] for each in zip((a, b), by_columns, elements, strict=True))
    out, z = heap.copy(np.zeros((len(a), b.shape[1]), np.float32))
    heap.run(plan_with(problem_of(x, y, z, 1.0, 0.0), tile))
    return out


@pytest.mark.parametrize("number", range(len(PACKED)), ids=[each.label for each in PACKED])
def test_packed_operands_give_the_bits_of_converted_ones(number):
    dice, elements = np.random.default_rng(number), (PACKED[number], PACKED[number - 3])
    k, layouts = (5, 8, 19, 37, 64)[number % 5], (number % 2, number // 2 % 2)
    (a, x), (b, y) = stored_and_meant(elements[0], dice, 21, k), stored_and_meant(elements[1], dice, k, 45)
    for tile in (SMALLEST, Spread(Thin(2, 2), 16, 8, False)):
        expected = product(tile, x, y, by_columns=layouts)
        assert np.allclose(expected, x @ y, atol=1e-5 * abs(x).max() * abs(y).max() * k)
        assert np.array_equal(product(tile, a, b, elements, layouts), expected)


@pytest.mark.parametrize(
    "tile", [FAR.tile, *(pytest.param(x, marks=pytest.mark.corpus) for x in TILES if x != FAR.tile)]
)
def test_every_tile_takes_a_packed_operand_beside_floats(tile):
    a, b = whole_numbers(0, tile.rows - 3, 43), whole_numbers(1, 43, tile.columns - 4)
    assert np.array_equal(product(tile, a.astype(np.int8), b), a @ b)


def test_every_normalised_integer_is_rounded_correctly():
    for element in (each for each in PACKED if each.largest):
        limits = np.iinfo(element.name)
        every = np.arange(limits.min, limits.max + 1).astype(element.name)[None]
        spread, one = Spread(Thin(1, 4), 512, 1, False), np.ones((1, 1), np.float32)
        expected = np.maximum(every.astype(np.float32) / np.float32(element.largest), -1)
        assert np.array_equal(product(spread, one, every, (None, element)), expected)


def layout(array):
    return array.address % 16, array.shape, array.strides, 0


@pytest.mark.parametrize(
    ("shape", "addend"),
    [
        ((1, 20, 36), (36,)),
        ((1, 20, 35), (1, 35)),
        ((2, 9, 40), (9, 40)),
        ((2, 9, 40), (2, 1, 40)),
        ((1, 30, 1), (30, 1)),
    ],
)
@pytest.mark.parametrize(
    ("tile", "k_slice"), [(SMALLEST, 64), (SMALLEST, 16), (Spread(Thin(2, 2), 16, 8, True), 64)]
)
def test_an_addend_is_repeated_as_pytorch_does(shape, addend, tile, k_slice):
    (batch, m, n), heap = shape, Heap()
    values = [
        whole_numbers(at, *each) for at, each in enumerate((addend, (batch, m, 40), (batch, 40, n), shape))
    ]
    hosts, arrays = zip(*map(heap.copy, values), strict=True)
    problem = problem_for(3, 2, 0.5, *(layout(arrays[at]) for at in (1, 2, 0, 3)))
    real = {slot + 1: each.address for slot, each in enumerate((*arrays[1:], arrays[0]))}
    placed = {name: getattr(problem, name) for name in ("a", "b", "c", "addend")}
    problem = problem._replace(
        **{name: x._replace(address=real[x.address >> 56]) for name, x in placed.items()}
    )
    heap.run(plan_with(problem, tile, k_slice))
    assert np.array_equal(hosts[3], 2 * values[1] @ values[2] + values[0] / 2)


@pytest.mark.parametrize(
    ("alpha", "addend", "b", "out"),
    [
        (1, ((4, 1), (1, 1)), (5, 6), None),  # the addend's columns are not adjacent
        (1, ((5,), (1,)), (5, 6), None),
        (1, ((6,), (1,)), (4, 6), None),
        (1, ((6,), (1,)), (5, 6), (3, 6)),
        (1, ((0,), (1,)), (5, 0), None),
        (1j, ((6,), (1,)), (5, 6), None),
        (0, ((6,), (1,)), (5, 6), None),
    ],
)
def test_unusual_and_wrong_calls_are_left_to_pytorch(alpha, addend, b, out):
    a, b, out = (x and (0, x, (x[1], 1), 0) for x in ((4, 5), b, out))
    assert problem_for(2, alpha, 1, a, b, (0, *addend, 0), out) is None
