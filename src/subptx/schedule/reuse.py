"""Reuse flags: keep a source in the operand cache wherever the next read through its cell wants it too."""

from collections.abc import Container

from subptx.analysis.cfg import Program
from subptx.analysis.dependences import overlap
from subptx.ir import Access, Kernel, Kind
from subptx.model.banks import cells_of
from subptx.target import target_for


def assign_reuse(kernel: Kernel, fixed: Container[int] = ()) -> Kernel:
    """Recompute the flags of all instructions but those whose tags are fixed."""
    program, timing = Program(kernel), target_for(kernel.arch).timing
    flags = [0] * len(program.instructions)
    for block in program.blocks:
        cache: dict[tuple[object, ...], tuple[int, Access]] = {}
        for index in range(*block):
            effects, control = program.effects[index], program.instructions[index].control
            name = timing.reuse_cache(effects)
            for access in effects.accesses if name is not None else ():
                cells = [(name, *cell) for cell in cells_of(access)]
                held = [cache.pop(cell, None) for cell in cells]
                if not cells or effects.traits.variable or not effects.reusable >> access.slot & 1:
                    continue
                if held[0] and held.count(held[0]) == len(held):
                    earlier, kept = held[0]
                    if (kept.number, kept.width) == (access.number, access.width):
                        flags[earlier] |= 1 << access.slot
                if not control.other:
                    cache.update(dict.fromkeys(cells, (index, access)))
            if control.yields or effects.traits.kind is Kind.FENCE:
                cache.clear()
            for write in (access for access in effects.accesses if access.write):
                cache = {cell: entry for cell, entry in cache.items() if not overlap(entry[1], write)}
    return program.rebuilt(
        [
            each
            if each.tag in fixed or each.control.reuse == reuse
            else each._replace(control=each.control._replace(reuse=reuse))
            for each, reuse in zip(program.instructions, flags, strict=True)
        ]
    )
