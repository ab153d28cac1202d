"""Waits that keep wgmma operations from overlapping each other, or the arithmetic beside them.

A build with line information holds its PTX, which tells the author's waits from those that ptxas added.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise, takewhile
from typing import NamedTuple

from subptx.analysis.cfg import Program
from subptx.ir import Action, File, Flow, Imm, NumberType, Space
from subptx.model import records
from subptx.model.findings.scene import Finding, Scene, counted
from subptx.model.spills import local_accesses
from subptx.model.what_if import WhatIf
from subptx.module.origins import Origins
from subptx.target.idioms import WGMMA_COUNTER
from subptx.text.instructions import format_operation

_PRODUCT = re.compile(r"wgmma\.mma_async\S*\s*\{([^}]*)\}")
_WAIT = re.compile(r"wgmma\.wait_group\S*\s+(\d+)")
_NAME = re.compile(r"[%$A-Za-z_][\w$]*")
_FEWEST_OVERTAKEN = 12
_SPLIT = "split the tile over two warpgroups, or make it smaller"
_OTHER_REGISTERS = 16  # the fewest that any kernel needs beside its accumulators
_NO_WAIT = {"counter": -1}


class _Stage(NamedTuple):
    """The PTX from a wgmma up to the wait that ends its pipeline."""

    products: int
    accumulators: set[str]
    intruder: str | None  # the first other statement that uses one of them


def _stages(statements: Sequence[str]) -> Iterator[_Stage]:
    count, accumulators, intruder = 0, set[str](), None
    for statement in statements:
        if product := _PRODUCT.search(statement):
            count += 1
            accumulators |= set(_NAME.findall(product[1]))
        elif accumulators and _WAIT.search(statement):
            yield _Stage(count, accumulators, intruder)
            count, accumulators, intruder = 0, set(), None
        elif accumulators and not intruder and not accumulators.isdisjoint(_NAME.findall(statement)):
            intruder = " ".join(statement.partition(";")[0].split())


def _registers(program: Program, index: int, written: bool = False) -> set[int]:
    accesses = (each for each in program.effects[index].accesses if each.file is File.R)
    return {x.number + part for x in accesses if x.write or not written for part in range(x.width)}


def _is_wait(scene: Scene, index: int) -> bool:
    return scene.traits(index).action is Action.WAIT_FOR_WGMMA


def _drains(scene: Scene) -> list[int]:
    """The waits between wgmmas, if nearly each one is awaited before the next starts."""
    products = scene.having(lambda traits: traits.action is Action.WGMMA)
    gaps = [
        [index for index in range(*pair) if _is_wait(scene, index) and not scene.number(index)]
        for pair in pairwise(products)
    ]
    return [index for gap in gaps for index in gap] if 4 * sum(map(bool, gaps)) > 3 * len(gaps) else []


def serialization(scene: Scene) -> Iterator[Finding]:
    """What ptxas reports as C7510 to C7515."""
    if drains := _drains(scene):
        products = scene.having(lambda traits: traits.action is Action.WGMMA)
        why, advice, culprits = serialization_cause(scene.program, scene.origins, products)
        message = f"the {len(products)} wgmmas are serialised, each awaited before the next starts{why}"
        spills = local_accesses(scene.program).spills if advice == _SPLIT else ()
        change = WhatIf(spills, fields=dict.fromkeys(drains, _NO_WAIT))
        yield scene.finding("wgmma-serialized", message, advice, culprits, change)


def serialization_cause(
    program: Program, origins: Origins, products: list[int]
) -> tuple[str, str, list[int]]:
    """The end of a sentence that says why, what to try, and the instructions to blame."""
    between = range(products[0], products[-1])
    stages, most = list(_stages(origins.statements(products))), program.target.machine.files[File.R]
    if (needed := max((len(stage.accumulators) for stage in stages), default=0)) > most - _OTHER_REGISTERS:
        return f", because {needed} accumulators cannot fit in {most} registers", _SPLIT, products
    if any(program.effects[index].traits.accesses(Space.LOCAL) for index in between):
        return ", because their accumulators do not fit in the registers", _SPLIT, products
    calls = [index for index, each in enumerate(program.effects) if each.traits.flow is Flow.CALL]
    intruder = next((stage.intruder for stage in stages if stage.intruder), None)
    users = [
        index
        for before, after in pairwise(products)
        for index in range(before + 1, after)
        if _registers(program, index) & _registers(program, before, written=True)
    ]
    if calls and not intruder:
        advice = "remove the call (printf, assert, a function that is not inlined, or exact division)"
        return (
            ", because the kernel makes a call",
            advice,
            sorted(calls, key=lambda i: abs(i - products[0]))[:1],
        )
    if intruder or users:
        text = intruder or format_operation(program.instructions[users[0]].operation)
        advice = "move that statement before the wgmma.fence, or after the wait"
        return f", because `{text}` uses an accumulator in between", advice, users[:1] or products
    if any(stage.products > 1 for stage in stages) or not stages:
        return "", "read ptxas's C75xx message, which subptx shows for source or PTX", products
    return "", "start them all, and then commit and wait once", products


def is_injected(program: Program, origins: Origins, wait: int) -> bool:
    """Whether the PTX has no wait that this one could have come from."""
    waits = [i for i, each in enumerate(program.effects) if each.traits.action is Action.WAIT_FOR_WGMMA]
    if not origins.statement(wait) or _WAIT.search(origins.statement(wait) or ""):
        return False

    def count(index: int) -> int:
        return next(
            (x.value for x in program.instructions[index].operation.operands if isinstance(x, Imm)), 0
        )

    written = [int(found[1]) for each in origins.statements(waits) if (found := _WAIT.search(each))]
    made = {origins.ptx_lines.get(index) for index in waits if count(index) == count(wait)}
    return len(made) > written.count(count(wait))


def early_waits(scene: Scene) -> Iterator[Finding]:
    """Waits for a group whose results the next instructions do not need."""
    if _drains(scene):
        return
    program, origins = scene.program, scene.origins
    groups: list[set[int]] = [set()]  # the accumulators of those in flight, and of the one that is open
    for index in scene.having(lambda traits: traits.warpgroup):
        if scene.traits(index).action is Action.WGMMA:
            groups[-1] |= _registers(program, index, written=True)
            groups += [set()] * (WGMMA_COUNTER in program.instructions[index].operation.operands)
        elif _is_wait(scene, index) and (ended := groups[: -1 - scene.number(index)]):
            groups = groups[len(ended) :]
            if is_injected(program, origins, index):
                yield _injected(scene, index, _independent(scene, index, ended[-1]), len(ended))
                continue
            own = origins.ptx_lines.get(index, 0)
            overtaken = [at for at in _rest_of_block(program, index) if origins.ptx_lines.get(at, own) < own]
            arithmetic = sum(scene.traits(at).type not in (None, NumberType.INT) for at in overtaken)
            if arithmetic >= _FEWEST_OVERTAKEN and _WAIT.search(origins.statement(index) or ""):
                yield scene.finding(
                    "hoisted-wait",
                    f"ptxas put this wait for wgmma ahead of {len(overtaken)} instructions that the source "
                    "has before it, so they no longer overlap the product",
                    "move them back above it in the machine code (`subptx dis`, `subptx asm`), and measure",
                    [index],
                    _delayed(scene, index, index + len(overtaken)),
                )


def _independent(scene: Scene, wait: int, accumulators: set[int]) -> list[int]:
    """The instructions after a wait, up to the first that needs these registers or leaves the block."""

    def is_free(index: int) -> bool:
        return (
            not _registers(scene.program, index) & accumulators
            and scene.traits(index).action is not Action.WGMMA
        )

    return list(takewhile(is_free, _rest_of_block(scene.program, wait)))


def _rest_of_block(program: Program, index: int) -> range:
    """Without its last instruction, which may be a branch."""
    return next(range(index + 1, end - 1) for start, end in program.blocks if start <= index < end)


def _delayed(scene: Scene, wait: int, until: int) -> WhatIf:
    """The newest group that a wait covers stays in flight until a later instruction."""
    allowed = scene.number(wait)
    fields = {index: {"allowed": allowed + 1} for index in range(wait, until) if _is_wait(scene, index)}
    return WhatIf(fields=fields | {until: {"counter": records.GROUPS, "allowed": allowed}})


def _injected(scene: Scene, wait: int, free: list[int], groups: int) -> Finding:
    message = f"ptxas injected a wait (C7517), `{scene.text(wait)}`, since an accumulator is used here"
    advice = "use the accumulator only after the source's own wait"
    if groups > 1 and len(free) >= _FEWEST_OVERTAKEN:
        message += f"; the {counted(len(free), 'instruction')} after it no longer overlap the newest group"
        advice = (
            f"write wgmma.wait_group {scene.number(wait) + 1} before this line, to leave that group in flight"
        )
        return scene.finding("injected-wait", message, advice, [wait], _delayed(scene, wait, free[-1]))
    return scene.finding("injected-wait", message, advice, [wait], WhatIf(fields={wait: _NO_WAIT}))
