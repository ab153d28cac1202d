"""A recipe: rewrites of a kernel's PTX, and a way to compile it. Any process can build one, with no GPU."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from subptx.errors import Error
from subptx.ptx.geometry import Geometry
from subptx.ptx.guard import Guard
from subptx.ptx.rewrites.rewrite import Context, Rewrite, Rewritten
from subptx.ptx.syntax import Module
from subptx.tuner.source import Compiler, Source

SLOTS = (
    "order", "parameters", "block", "grid", "pointers", "loops", "trips", "blocks", "loads", "stores",
    "merge", "bounds", "size",
)  # fmt: skip
"""A recipe has at most one rewrite in each, and they are applied in this order."""


@dataclass(frozen=True)
class Recipe:
    rewrites: tuple[tuple[str, Rewrite], ...] = ()  # each with its slot
    compiler: Compiler | None = None  # None for the one that built the original

    def get(self, slot: str) -> Rewrite | None:
        return dict(self.rewrites).get(slot)

    def having(self, **changes: Rewrite | None) -> "Recipe":
        """With other rewrites in some slots. None empties one."""
        chosen = dict(self.rewrites) | changes
        return replace(self, rewrites=tuple((slot, each) for slot in SLOTS if (each := chosen.get(slot))))


class Change(NamedTuple):
    """One part of a candidate, for reports."""

    kind: str
    advice: str  # the change in the source that would do the same; empty if there is none


class Candidate(NamedTuple):
    """A build of the kernel."""

    recipe: Recipe
    cubin: bytes = b""  # empty if it was rejected
    guard: Guard = Guard()
    geometry: Geometry = Geometry()
    changes: tuple[Change, ...] = ()
    proved: bool = False  # to compute what the captured code does, by the proof alone
    rejected: str = ""


def rewritten(
    source: Source, context: Context, recipe: Recipe
) -> tuple[Module, Rewritten, Recipe, list[Change]]:
    """The module, its kernel, and the recipe without the rewrites that found nothing to change."""
    module, changes = source.pinned.module, []
    kernel = module.function(source.name)
    assert kernel
    result = Rewritten(kernel)
    for slot, rewrite in recipe.rewrites:
        step = rewrite.apply(result.function, context)
        if step and Geometry() in (result.geometry, step.geometry):  # only one rewrite can change the launch
            changes.append(Change(rewrite.kind, rewrite.advice(kernel, context)))
            result = Rewritten(
                step.function,
                result.guard & step.guard,
                step.geometry if result.geometry == Geometry() else result.geometry,
            )
        else:
            recipe = recipe.having(**{slot: None})
    return module.with_function(result.function), result, recipe, changes


def build(source: Source, context: Context, recipe: Recipe) -> Candidate:
    """It is refused unless it rounds as the original does."""
    module, (_, guard, geometry), recipe, changes = rewritten(source, context, recipe)
    if recipe.compiler:
        changes.append(_compiler_change(recipe.compiler, source.compiler))
    try:
        cubin = (recipe.compiler or source.compiler).build(module, source.name)
        objection = source.pinned.objection(cubin.kernel(source.name))
    except Error as error:
        return Candidate(recipe, rejected=f"it does not compile: {str(error).splitlines()[-1]}")
    return Candidate(
        recipe, b"" if objection else cubin.to_bytes(), guard, geometry, tuple(changes), rejected=objection
    )


def _compiler_change(compiler: Compiler, own: Compiler) -> Change:
    ways = [f"build with ptxas {compiler.release}"] * (compiler.release != own.release)
    ways += ['put "cutlass" in the kernel\'s name'] * compiler.cutlass
    ways += [f"give ptxas {option}" for option in compiler.options[len(own.options) :]]
    return Change("compiler variant", ", and ".join(ways))
