"""SGEMM without a GPU: every kernel is checked and emulated, and so are the plans and the refusals."""

import itertools
from contextlib import nullcontext

import numpy as np
import pytest

import subptx
from subptx.blas import arrays, kernels
from subptx.blas.arrays import Array, problem_of
from subptx.blas.device import Device
from subptx.blas.planning import MAX_WORKSPACE, Piece, Plan, Setting, pieces_for, plan_for
from subptx.blas.problems import Matrices, Problem, multiplying
from subptx.blas.tiles import FAR, TILES, VARIANTS
from subptx.model.occupancy import occupancy_of
from subptx.runtime import driver
from subptx.runtime.foreign import View
from tests.support.sgemm_cases import Case
from tests.support.sgemm_emulation import emulate, module_of
from tests.support.words import BASE, Memory

SMALLEST = min(TILES, key=lambda tile: tile.rows * tile.columns)


def run_case(case, plan_of):
    """Nothing outside A, B and C may be touched, and only C may change."""
    starts = np.cumsum([0, *(-(-len(buffer) // 4) * 4 for buffer in case.buffers)]).tolist()
    placed = [
        Array(BASE + 4 * (start + layout.offset), layout.shape, layout.strides, 0, None)
        for start, layout in zip(starts, case.layouts, strict=False)
    ]
    plan = plan_of(problem_of(*placed, case.alpha, case.beta))
    memory = Memory(starts[-1] + plan.workspace // 4)
    memory.present[: starts[-1]] = False
    for start, layout, buffer in zip(starts, case.layouts, case.buffers, strict=False):
        memory.words[start : start + len(buffer)] = buffer.view(np.uint32)
        layout.view(memory.present[start:])[...] = True
    inputs = memory.words[: starts[2]].copy()
    emulate(plan.calls(BASE + 4 * starts[-1]), memory)
    assert np.array_equal(memory.words[: starts[2]], inputs)
    case.check(memory.words[starts[2] :][: len(case.buffers[2])].view(np.float32))


@pytest.mark.parametrize(
    "variant", [each for each in VARIANTS if not each.far], ids=lambda variant: variant.name
)
def test_every_kernel_passes_the_check_and_multiplies(variant):
    module, tile = module_of(variant), variant.tile
    assert subptx.check(module).passed
    assert occupancy_of(module.cubin.kernel(variant.name), tile.threads).blocks >= TILES[tile].resident
    m, n, k = tile.rows - 3 - variant.wide_a, tile.columns - 19 - variant.wide_b, 27
    memory = Memory(m * k + k * n + m * n + 8)
    floats, b_at, c_at = memory.words.view(np.float32), -(-m * k // 4) * 4, len(memory.words) - m * n
    floats[:c_at] = np.random.default_rng(0).integers(-8, 8, c_at)
    a, b = Matrices(BASE, 4, 4 * m, 0), Matrices(BASE + 4 * b_at, 4 * n, 4, 0)
    call = multiplying(Problem(1, m, n, k, a, b, Matrices(BASE + 4 * c_at, 4 * n, 4, 0)), tile)
    assert call.kernel == variant
    emulate([call], memory)
    expected = floats[: m * k].reshape(k, m).T @ floats[b_at : b_at + k * n].reshape(k, n)
    assert np.array_equal(floats[c_at:].reshape(m, n), expected)


@pytest.mark.parametrize("seed", range(14))
def test_random_layouts_stay_inside_their_arrays(seed):
    dice = np.random.default_rng(seed)
    shape = (1 + seed % 2, *map(int, dice.choice([1, 4, 7, 12, 36], 2)), int(dice.choice([0, 1, 8, 13, 33])))
    run_case(Case(seed, 1, shape=shape), lambda problem: plan_for(problem, 132))


@pytest.mark.parametrize("seed", range(3))
def test_pieces_and_slices_add_up(seed):
    def plan_of(problem):
        top, bottom, columns = range(5), range(5, problem.m), range(problem.n)
        return Plan(problem, (Piece(top, columns, SMALLEST, 8, 0), Piece(bottom, columns, SMALLEST, 40, 0)))

    run_case(Case(seed, 1, shape=(1 + seed % 2, 9, 10, 59)), plan_of)
    assert subptx.check(module_of(None)).passed


def test_strides_beyond_32_bits():
    far, memory = 3 << 31, Memory(16 * 5)
    memory.offsets += np.arange(16 * 5) // 16 * (far - 64)
    rows = memory.words.view(np.float32).reshape(5, 16)
    rows[:] = np.random.default_rng(0).integers(-8, 8, rows.shape)
    a, b, c = (Matrices(BASE + 20 * place, far, 4, 0) for place in range(3))
    emulate(plan_for(Problem(1, 5, 5, 5, a, b, c), 132).calls(0), memory)
    assert subptx.check(module_of(FAR)).passed
    assert np.array_equal(rows[:, 10:15], rows[:, :5] @ rows[:, 5:10])


@pytest.mark.parametrize("multiprocessors", [78, 114, 132])
def test_plans_cover_the_product_once(multiprocessors):
    for m, n, k in np.random.default_rng(0).integers(1, 9000, (25, 3)).tolist():
        pieces = pieces_for(m, n, Setting(1, k, multiprocessors))
        assert sum(len(piece.rows) * len(piece.columns) for piece in pieces) == m * n
        for one, other in itertools.combinations(pieces, 2):
            assert set(one.rows).isdisjoint(other.rows) or set(one.columns).isdisjoint(other.columns)
        anywhere = Matrices(0, 4, 4, 0)
        assert Plan(Problem(1, m, n, k, anywhere, anywhere, anywhere), pieces).workspace <= MAX_WORKSPACE


def test_the_tile_suits_the_shape_and_the_last_wave_is_filled():
    (small,) = pieces_for(32, 32, Setting(4096, 32, 132))
    assert (small.tile.rows, small.tile.columns, small.k_slice) == (32, 32, 32)
    main, *rest = pieces_for(3072, 3072, Setting(1, 3072, 132))
    assert 0.96 < len(main.rows) * len(main.columns) / (main.tile.rows * main.tile.columns) / 132 / 2 <= 1
    assert [piece.k_slice < 3072 for piece in rest] in ([], [True])


def matrix(shape, strides=None, address=1 << 20, device=0):
    return Array(address, shape, strides or tuple(np.empty(shape, bool).strides), device, None)


@pytest.mark.parametrize(
    ("b", "out", "message"),
    [
        (matrix((5, 4)), matrix((3, 4), address=1 << 30), r"has 4 columns, and b \(5, 4\) has 5 rows"),
        (matrix((4, 4)), matrix((4, 3), address=1 << 30), r"out has the shape \(4, 3\)"),
        (matrix((4, 4), device=1), matrix((3, 4), address=1 << 30), "on the GPUs 0, 1 and 0"),
        (matrix((4, 4), address=1 << 30), matrix((3, 4), address=(1 << 30) + 60), "out overlaps b"),
        (matrix((4, 4)), matrix((3, 4), (0, 1), 1 << 30), "out overlaps itself"),
        (matrix((4, 4)), matrix((3, 4), (16, 2), 1 << 30), "adjacent rows or adjacent columns"),
        (matrix((4, 4), address=2), matrix((3, 4), address=1 << 30), "not a multiple of 4"),
    ],
)
def test_bad_arrays_are_refused(b, out, message):
    with pytest.raises(subptx.Error, match=message):
        problem_of(matrix((3, 4)), b, out, 1.0, 0.0)


def test_blocks_of_one_matrix_do_not_overlap():
    a, b, out = (matrix((4, 4), (12, 1), (1 << 20) + 16 * place) for place in range(3))
    assert problem_of(a, b, out, 1.0, 1.0).c.row == 48


@pytest.mark.parametrize(
    ("value", "message"), [(np.ones((2, 2), np.float32), "on the host"), ([[1.0]], "not a list")]
)
def test_arrays_must_be_on_a_gpu(value, message):
    with pytest.raises(subptx.Error, match=f"sgemm: a: .*{message}"):
        subptx.blas.sgemm(value, value)


def test_kernels_are_kept_on_disk_and_damage_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    cubin = kernels.cubin_of(None)
    (path,) = tmp_path.rglob("*.bin")
    path.write_bytes(path.read_bytes().replace(b"sgemm_sum", b"sgemm_mus"))
    assert kernels.cubin_of(None) == cubin


def test_other_gpus_are_refused(monkeypatch):
    monkeypatch.setattr(driver, "device_attribute", lambda name: 8 if name.endswith("MAJOR") else 0)
    monkeypatch.setattr(driver, "using", nullcontext)
    monkeypatch.setattr(driver, "device_name", lambda: "NVIDIA A100")
    with pytest.raises(subptx.Error, match=r"needs a Hopper GPU.*A100"):
        Device(0)


def test_a_negative_stride_survives_an_export_that_makes_it_unsigned(monkeypatch):
    view = View(1 << 20, 0, "float32", (2, 3), (2**62 - 3, 1), "cupy", None)
    monkeypatch.setattr(arrays, "view_of", lambda value, strided: view)
    assert arrays.array_of(np.ones(1), "a").strides == (-3, 1)
