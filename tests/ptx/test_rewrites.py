"""Every rewrite keeps a kernel's results, touches no other memory, and goes through ptxas."""

import random
from functools import cache
from pathlib import Path
from struct import pack

import pytest

from subptx import toolkit
from subptx.frontends.compilers import Compiler, assemble_ptx, cuda_to_ptx
from subptx.ptx.geometry import Geometry
from subptx.ptx.guard import Configuration, Guard
from subptx.ptx.parser import parse
from subptx.ptx.printer import format_module
from subptx.ptx.rewrites.cache_hints import HINTS, CacheHint
from subptx.ptx.rewrites.constants import ConstantBlock, ConstantGrid, ConstantParameters
from subptx.ptx.rewrites.disjoint_pointers import DisjointPointers
from subptx.ptx.rewrites.launch_bounds import LaunchBounds
from subptx.ptx.rewrites.load_ahead import LoadAhead
from subptx.ptx.rewrites.merge_blocks import MergeBlocks
from subptx.ptx.rewrites.prefetch_blocks import PrefetchBlocks
from subptx.ptx.rewrites.prefetch_trips import PrefetchTrips
from subptx.ptx.rewrites.resize_blocks import ResizeBlocks
from subptx.ptx.rewrites.rewrite import Context, Rewritten
from subptx.ptx.rewrites.transpose_threads import TransposeThreads
from subptx.ptx.rewrites.unroll import Unroll
from subptx.ptx.syntax import Function
from tests.ptx.interpreter import Gpu

pytestmark = pytest.mark.skipif(not toolkit.locate("ptxas"), reason="needs the compile extra")

SOURCE, COMPILER = Path(__file__).with_name("loops.cu"), Compiler("sm_90a")
ARRAYS, WORDS = (1 << 40, 2 << 40, 3 << 40), 512
GRID, BLOCK = (3, 2, 1), (2, 2, 1)
REWRITES = {
    "parameters": ConstantParameters(((24, pack("<i", 13)),)),
    "block": ConstantBlock(BLOCK),
    "grid": ConstantGrid(GRID),
    "pointers": DisjointPointers(),
    "ahead": LoadAhead(),
    "unroll": Unroll(4),
    "trips": PrefetchTrips(3),
    "trips past the end": PrefetchTrips(2, past_the_end=True),
    "blocks": PrefetchBlocks((2, 0)),
    **{hint: CacheHint(hint) for hint in HINTS},
    "merge": MergeBlocks(1, 2),
    "ragged merge": MergeBlocks(0, 2, GRID[0]),
    "split": ResizeBlocks(BLOCK, 2),
    "join": ResizeBlocks(BLOCK, 8, GRID[0]),
    "transpose": TransposeThreads(1),
    "transpose blocks": TransposeThreads(1, blocks=True),
    "bounds": LaunchBounds(128, 4),
}
COMBINATIONS = [
    *([name] for name in REWRITES),
    ["pointers", "ahead", "trips"],
    ["transpose blocks", "block", "grid", "blocks", "bounds", "split"],
    [
        "parameters",
        "block",
        "grid",
        "pointers",
        "unroll",
        "trips",
        "blocks",
        "ld.L2::256B",
        "ragged merge",
        "bounds",
    ],
]


@cache
def module():
    return parse(cuda_to_ptx(SOURCE, COMPILER)[0])


def kernels():
    return [each for each in module().items if isinstance(each, Function)]


def context_of(kernel, within=None):
    offsets = {each.name: 8 * index for index, each in enumerate(kernel.parameters)}
    return Context((within or module()).for_kernel(kernel.name), offsets, frozenset({0, 8, 16}))


def rewritten(kernel, names):
    result = Rewritten(kernel)
    for name in names:
        if step := REWRITES[name].apply(result.function, context_of(kernel)):
            result = Rewritten(
                step.function,
                result.guard & step.guard,
                max(step.geometry, result.geometry, key=Geometry().__ne__),
            )
    return result


def parameters(n, arrays=ARRAYS):
    return [*(pack("<Q", address) for address in arrays), pack("<i", n)]


def run(result, n):
    """The GPU after a launch."""
    dice, launch = random.Random(n), result.geometry.applied(Configuration(GRID, BLOCK))
    gpu = Gpu({start + at: dice.randrange(256) for start in ARRAYS for at in range(4 * WORDS)})
    gpu.launch(result.function, parameters(n), launch.grid, launch.block)
    return gpu


@cache
def expected(name, n):
    return run(Rewritten(module().function(name)), n)


@pytest.mark.parametrize("names", COMBINATIONS, ids=" ".join)
def test_the_results_stay_and_ptxas_takes_it(names):
    whole, changed = module(), 0
    for kernel in kernels():
        result = rewritten(kernel, names)
        whole, changed = whole.with_function(result.function), changed + (result.function != kernel)
        lengths = [13] if "parameters" in names or names[0] in HINTS else [0, 1, 4, 13]
        for n in lengths if result.function != kernel else ():
            gpu, original = run(result, n), expected(kernel.name, n)
            assert gpu.memory == original.memory, (kernel.name, n)
            assert set(gpu.loads) <= set(original.loads) | set(range(ARRAYS[0], ARRAYS[0] + 4 * WORDS))
    assert changed >= 3
    assert assemble_ptx(format_module(whole, traced=True), SOURCE, COMPILER)


@pytest.mark.parametrize(("name", "rewrite"), [("elementwise", "blocks"), ("row_sum", "trips")])
def test_a_prefetch_asks_for_what_is_loaded_later(name, rewrite):
    gpu = run(rewritten(module().function(name), [rewrite]), 40)
    assert len(set(gpu.prefetches) & set(gpu.loads)) > len(set(gpu.prefetches)) / 2
    assert rewrite == "blocks" or set(gpu.prefetches) <= set(gpu.loads)


def test_a_sum_in_memory_is_kept_in_a_register():
    kernel = module().function("sum_in_memory")
    before, after = (run(each, 32).stores for each in (Rewritten(kernel), rewritten(kernel, ["pointers"])))
    assert after < before / 4


def test_a_load_of_what_the_kernel_may_write_does_not_become_read_only():
    for name, count in (("in_place", 1), ("either_pointer", 0)):
        code = rewritten(module().function(name), ["pointers"]).function.instructions
        assert sum("nc" in each.modifiers for each in code) == count


def test_one_site_can_be_chosen():
    kernel = module().function("elementwise")
    first, _ = (
        each.origin
        for each in kernel.instructions
        if each.modifiers[:1] == ("global",) and each.opcode == "ld"
    )
    result = CacheHint("ld.cs", sites=frozenset({first})).apply(kernel, context_of(kernel))
    assert [each.origin for each in result.function.instructions if "cs" in each.modifiers] == [first]


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("parameters", {"parameters": b"".join(parameters(14))}),
        ("block", {"block": (4, 1, 1)}),
        ("grid", {"grid": (6, 1, 1)}),
        ("bounds", {"block": (16, 16, 1)}),
        ("pointers", {"parameters": b"".join(parameters(13, (ARRAYS[0], ARRAYS[0] + 64, ARRAYS[2])))}),
        ("pointers", {"parameters": b"".join(parameters(13, (ARRAYS[0], 12345, ARRAYS[2])))}),
        ("merge", {"grid": (3, 3, 1)}),
        ("split", {"block": (4, 1, 1)}),
        ("split", {"grid": (1 << 24, 1, 1)}),
        ("join", {"grid": (4, 2, 1)}),
        ("transpose blocks", {"grid": (1 << 16, 2, 1)}),
        ("ragged merge", {"grid": (8, 2, 1)}),
        ("merge", {"cluster": (2, 1, 1)}),
        ("merge", {"cooperative": True}),
    ],
)
def test_every_assumption_has_a_guard(name, change):
    def allocation(address):
        return address >> 40 or None

    guard = rewritten(module().function("grid_stride"), [name]).guard
    launch = Configuration(GRID, BLOCK, parameters=b"".join(parameters(13)))
    assert guard.admits(launch, allocation)
    assert not guard.admits(launch._replace(**change), allocation)


@pytest.mark.parametrize("name", ["ahead", "unroll", "trips", "blocks", "st.cs", "transpose"])
def test_some_rewrites_assume_nothing(name):
    assert all(rewritten(kernel, [name]).guard == Guard() for kernel in kernels())


@pytest.mark.parametrize(
    ("rewrite", "code"),
    [
        ("merge", "bar.sync 0;"),
        ("merge", "shfl.sync.bfly.b32 x, x, 1, 31, -1;"),
        ("merge", "ld.volatile.global.u32 x, [a];"),
        ("merge", "atom.global.add.u32 x, [a], 1;"),
        ("merge", "st.shared.u32 [0], x;"),
        ("merge", "mov.u32 x, %smid;"),
        ("merge", "red.global.add.f32 [a], x;"),
        ("split", "bar.sync 0;"),
        ("split", "vote.sync.ballot.b32 x, 1, -1;"),
        ("transpose", "mov.u32 x, %laneid;"),
        ("transpose", "bar.sync 1, 64;"),
        ("transpose", "st.volatile.shared.u32 [0], x;"),
        ("pointers", "ld.global.u64 a, [b];"),
        ("pointers", "sub.u64 a, a, b; add.u64 a, a, b;"),
        ("pointers", "ld.acquire.gpu.global.u32 x, [b+8];"),
        ("pointers", "griddepcontrol.wait;"),
    ],
)
def test_a_kernel_that_may_depend_on_more_is_left_alone(rewrite, code):
    def applied(middle):
        within = parse(f""".version 8.0
            .visible .entry k(.param .u64 out, .param .u64 in) {{ .reg .u64 a, b; .reg .u32 x;
            ld.param.u64 a, [out]; ld.param.u64 b, [in]; mov.u32 x, %tid.y; ld.global.u32 x, [b];
            {middle} st.global.u32 [a], x; ret; }}""")
        return REWRITES[rewrite].apply(within.function("k"), context_of(within.function("k"), within))

    assert applied("")
    assert applied(code) is None
