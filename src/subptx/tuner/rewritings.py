"""The rewrites that hold for every launch, as candidates in the search for one kernel."""

from math import prod
from typing import NamedTuple

from subptx.errors import Error, Unsupported
from subptx.model.occupancy import resident_warps, warps_of
from subptx.module import Cubin
from subptx.ptx.parser import parse
from subptx.ptx.printer import format_module
from subptx.ptx.rewrites.cache_hints import HINTS, CacheHint
from subptx.ptx.rewrites.load_ahead import LoadAhead
from subptx.ptx.rewrites.prefetch_blocks import PrefetchBlocks
from subptx.ptx.rewrites.prefetch_trips import PrefetchTrips
from subptx.ptx.rewrites.rewrite import Rewrite
from subptx.ptx.rewrites.unroll import Unroll
from subptx.ptx.syntax import Function
from subptx.tuner.recipes import Recipe, build, rewritten
from subptx.tuner.source import Source, context_of, prepare, same_code
from subptx.tuner.subject import Subject

_PROCESSORS = 132
"""Of an H100. The build stage asks no GPU, and this only sets the distances that are tried."""


class Rewriting(NamedTuple):
    label: str
    source: Source
    recipe: Recipe


def rewritings_of(subject: Subject) -> list[Rewriting]:
    """Those that find something to change. There are none if the PTX cannot be rewritten."""
    if not subject.ptx:
        return []
    text, compiler = subject.ptx
    try:
        source = prepare(text, subject.cubin, subject.name, compiler.ptxas, compiler.options)
    except Error:
        return []
    rewrites: list[tuple[str, str, Rewrite]] = [
        *(
            ("blocks", f" ({each} on)", PrefetchBlocks.ahead(each, subject.grid))
            for each in _distances(subject)
        ),
        *(("trips", f" ({each} on)", PrefetchTrips(each)) for each in (2, 4, 8)),
        ("loops", "", LoadAhead()),
        *(("loops", f" ({each} times)", Unroll(each)) for each in (4, 8)),
        *(("loads", f" ({each})", CacheHint(each)) for each in HINTS),
    ]
    context = context_of(source, subject.cubin.resources(subject.name))
    all_of_them = (Rewriting(x.kind + words, source, Recipe(((slot, x),))) for slot, words, x in rewrites)
    return [each for each in all_of_them if rewritten(source, context, each.recipe)[2].rewrites]


def _distances(subject: Subject) -> list[int]:
    """A quarter and a half of the blocks that run at once."""
    kernel = subject.cubin.resources(subject.name)
    warps = resident_warps(kernel, kernel.registers, subject.threads, subject.shared_bytes)
    wave = _PROCESSORS * max(warps // warps_of(subject.threads), 1)
    return [wave // 4, wave // 2] if wave < prod(subject.grid) else []


def compile_rewriting(subject: Subject, rewriting: Rewriting) -> Cubin:
    """The whole module. Raises Unsupported if the kernel might round differently, or does not compile."""
    assert subject.ptx
    _, source, recipe = rewriting
    context = context_of(source, subject.cubin.resources(subject.name))
    traced = build(source, context, recipe)
    if traced.rejected:
        raise Unsupported(traced.rejected)
    module = parse(subject.ptx.text)
    for function in (x for x in rewritten(source, context, recipe)[0].items if isinstance(x, Function)):
        module = module.with_function(function)
    cubin = source.compiler.assemble(format_module(module), subject.cubin.source)
    if not same_code(cubin.kernel(subject.name), Cubin.from_bytes(traced.cubin).kernel(subject.name)):
        raise Unsupported("its rounding cannot be checked: it compiles differently among the other kernels")
    return cubin
