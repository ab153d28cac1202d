"""Warnings: signs of a race through memory that show in a kernel's code, with no launch.

The rules know neither addresses nor which threads take a path, so what they report may be meant. Where they
cannot tell, they keep quiet: a guarded wait or fence counts as made, and so does a call out of the section.
"""

from typing import Any

from subptx.ir import Kernel
from subptx.target import target_for
from subptx.verify.findings import Finding
from subptx.verify.program import Program
from subptx.verify.races.static.early_arrivals import EarlyArrivals
from subptx.verify.races.static.early_loads import EarlyLoads
from subptx.verify.races.static.rule import Rule
from subptx.verify.races.static.unawaited_copies import UnawaitedCopies
from subptx.verify.races.static.unfenced_stores import UnfencedStores

_RULES: tuple[type[Rule[Any]], ...] = (EarlyLoads, EarlyArrivals, UnfencedStores, UnawaitedCopies)


def find_warnings(kernel: Kernel) -> list[Finding]:
    """The warnings of a kernel, in the order of the code. Raises Unsupported rather than guess."""
    samples = {each.operation[:2]: each.operation for each in kernel.instructions}  # by opcode and modifiers
    present = {effects.traits for effects in map(target_for(kernel.arch).effects, samples.values())}
    rules = [rule for rule in _RULES if rule.applies(present)]
    if not rules:
        return []
    program = Program(kernel)
    return sorted((each for rule in rules for each in rule(program).run()), key=lambda each: each.offset)
