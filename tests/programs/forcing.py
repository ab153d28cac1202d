"""Winners that are chosen and not measured, so that no test depends on a time."""

from subptx.captures.folder import store_code
from subptx.captures.trials import Gpu
from subptx.programs.bounds import Bound, shape_on
from subptx.programs.moves import Moves, Setting
from subptx.programs.winners import Platform, Winner, Winners, driver_release, save_winners
from subptx.tuner.recipes import Recipe, build
from subptx.tuner.source import context_of, prepare

GPU = Gpu("H100", 132, 3e12)


def force(capture, *kinds):
    """Give each kernel a winner with the first rewrite of each kind. Returns the names of those with one."""
    winners = {}
    for kernel in (each for each in capture.kernels if each.saved and each.ptx):
        cubin, launch = capture.cubin(kernel), kernel.saved[0]
        source, original = (
            prepare(capture.code(kernel.ptx).decode(), cubin, kernel.name),
            cubin.kernel(kernel.name),
        )
        context = context_of(source, original, kernel.pointers)
        moves = Moves(
            Setting(source, context, [launch.configuration], shape_on(GPU, original, launch), Bound.LATENCY)
        )
        offered = [
            pair for recipe in moves.around(Recipe()) for pair in recipe.rewrites if pair[1].kind in kinds
        ]
        built = build(source, context, Recipe().having(**dict(reversed(offered))))
        assert not built.rejected
        if built.changes:
            file = store_code(capture.path, built.cubin, ".cubin")
            winners[kernel.name, kernel.image] = (
                Winner(file, built.guard, built.geometry, built.changes, False, 1.0),
            )
    save_winners(capture, Winners(Platform(capture.gpu, driver_release()), winners))
    return {name for name, _ in winners}
