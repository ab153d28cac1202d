"""Small kernels written as text, with no checks on the way in."""

import re

from subptx.ir import Control, Instruction, Kernel, Label
from subptx.schedule.control_codes import assign_controls
from subptx.text.instructions import parse_instruction

SAFE = Control(stall=15, yields=True)
_FIELDS = {"S": "stall", "W": "write", "R": "read"}


def line(text):
    """`LDS R0, [R1] | W2 S1 B01` has a write scoreboard, a stall and two waits; `top:` is a label.

    The stall is 15 unless given. Y asks for a yield, and N for none.
    """
    if text.endswith(":"):
        return Label(text[:-1])
    operation, _, codes = f"{text} ".partition(" | ")
    instruction = parse_instruction(operation)
    control = SAFE._replace(reuse=instruction.control.reuse)
    for letter, digits in re.findall(r"([A-Z])(\d*)", codes):
        if letter in _FIELDS:
            control = control._replace(**{_FIELDS[letter]: int(digits)})
        elif letter == "B":
            control = control._replace(wait=sum(1 << int(digit) for digit in digits))
    yields = "Y" in codes or (control.stall > 11 and "N" not in codes)
    return instruction._replace(control=control._replace(yields=yields))


def kernel(text, registers=128, **fields):
    """Lines are parted by semicolons, and an EXIT is added."""
    items = [line(each.strip()) for each in f"{text}; EXIT".split(";")]
    tags = iter(range(len(items)))
    body = (item._replace(tag=next(tags)) if isinstance(item, Instruction) else item for item in items)
    return Kernel("snippet", "sm_90a", tuple(body), registers, **fields)


def scheduled_kernel(text, registers=48):
    """A kernel from lines of text. Control codes are assigned, as by a compiler."""
    lines = [line.strip() for line in text.strip().splitlines()]
    body = [
        Label(line[:-1]) if line.endswith(":") else parse_instruction(line)._replace(tag=tag)
        for tag, line in enumerate(lines)
    ]
    return assign_controls(Kernel("k", "sm_90a", tuple(body), registers, barriers=1))
