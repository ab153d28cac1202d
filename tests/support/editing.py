"""Edits that keep what a kernel computes, for the tests of moving code."""

import random
from dataclasses import replace

from subptx.ir import Control, Instruction, Label, LabelRef, Operation

NOP = Instruction(Operation("NOP"), Control(stall=11))
"""Its stall tells it from the NOPs that ptxas writes."""


def with_nops(kernel, seed, share=0.3):
    """NOPs at random places, but never between a reuse flag and its user, nor in a collective region."""
    generator, body, last, end = random.Random(seed), [], NOP, None
    for item in kernel.body:
        if not last.control.reuse and generator.random() < share and end is None:
            body += [NOP] * generator.randint(1, 3)
        body.append(item)
        if isinstance(item, Instruction) and "COLLECTIVE" in item.operation.modifiers:
            end = Label(item.operation.operands[-1].label)
        end = None if item == end else end
        last = item if isinstance(item, Instruction) else last
    return replace(kernel, body=tuple(body))


def skeleton(kernel):
    """The instructions but NOPs, each with its metadata, and with labels as the ranks of their places."""
    code, places = [], {}
    for item in kernel.body:
        if isinstance(item, Label):
            places[item.name] = len(code)
        elif item.operation.opcode != "NOP":
            code.append(item)

    def describe(operation, control, tag):
        operands = [(places[x.label], x.addend) if isinstance(x, LabelRef) else x for x in operation.operands]
        reached = [places[label] for label in kernel.destinations.get(tag, ())]
        return (
            operation._replace(operands=operands),
            control,
            reached,
            tag in kernel.pinned,
            kernel.lines.get(tag),
        )

    return [describe(*instruction) for instruction in code]
