"""Random edits of machine code, for testing the proof. Most are wrong, and it must tell which."""

import random
from collections import Counter
from dataclasses import replace

from subptx.errors import Error
from subptx.ir import (
    SCOREBOARDS,
    ZERO,
    Control,
    File,
    Instruction,
    Operation,
    Reg,
    registers_of,
    with_registers,
)
from subptx.module import Cubin
from subptx.schedule.stalls import settle_stalls
from subptx.verify.equivalence.cubins import Comparison

_REACH = 8


def _stretch(body, at, dice):
    """The whole kernel, or some instructions from this one on."""
    places = range(len(body)) if dice.random() < 0.4 else range(at, min(at + dice.randint(2, 40), len(body)))
    return [place for place in places if isinstance(body[place], Instruction)]


def _set_control(body, at, **fields):
    body[at] = body[at]._replace(control=body[at].control._replace(**fields))


def _set_operation(body, at, **fields):
    body[at] = body[at]._replace(operation=body[at].operation._replace(**fields))


def _map_registers(body, at, change):
    operands = body[at].operation.operands
    _set_operation(
        body, at, operands=tuple(with_registers(x, [*map(change, registers_of(x))]) for x in operands)
    )


def move(body, at, dice):
    """Labels and fences are crossed as readily as anything else."""
    body.insert(max(at + dice.choice([-1, 1]) * dice.randint(1, _REACH), 0), body.pop(at))


def rename(body, at, dice):
    """Two registers, pairs or quads trade numbers."""
    named = [x for operand in body[at].operation.operands for x in registers_of(operand) if x.number != ZERO]
    if named:
        file, number, *_ = dice.choice(named)
        width = dice.choice([1, 1, 2, 4])
        ours, theirs = number // width, dice.randrange(max(number, 24) // width + 1)
        shifts = {ours: (theirs - ours) * width, theirs: (ours - theirs) * width}

        def change(register):
            moves = register.file is file and register.number != ZERO
            return register._replace(number=register.number + moves * shifts.get(register.number // width, 0))

        for place in _stretch(body, at, dice):
            _map_registers(body, place, change)


def propagate_copy(body, at, dice):
    """Later instructions read the source of the next copy in place of its result."""
    for place in range(at, len(body)):
        if isinstance(body[place], Instruction):
            opcode, modifiers, operands, *_ = body[place].operation
            if "MOV" in (opcode, *modifiers) and isinstance(operands[-1], Reg):
                copy, source = operands[0][:2], operands[-1]
                for later in range(place + 1, min(place + dice.randint(2, 30), len(body))):
                    if isinstance(body[later], Instruction):
                        _map_registers(
                            body,
                            later,
                            lambda x, copy=copy, source=source: (
                                x._replace(file=source.file, number=source.number) if x[:2] == copy else x
                            ),
                        )
                return


def delete(body, at, dice):
    control = body[at].control
    body[at] = Instruction(Operation("NOP"), Control(control.stall, control.yields, wait=control.wait))


def repeat(body, at, dice):
    body.insert(at + dice.randint(0, _REACH), body[at]._replace(tag=-1))


def swap_operands(body, at, dice):
    operands = list(body[at].operation.operands)
    if len(operands) > 2:
        first, second = dice.sample(range(1, len(operands)), 2)
        operands[first], operands[second] = operands[second], operands[first]
        _set_operation(body, at, operands=tuple(operands))


def change_guard(body, at, dice):
    guard = Reg(File.P, dice.randrange(3), invert=dice.random() < 0.5)
    _set_operation(body, at, guard=None if body[at].operation.guard else guard)


def shorten_stall(body, at, dice):
    _set_control(body, at, stall=dice.randint(1, max(body[at].control.stall - 1, 1)))


def toggle_yield(body, at, dice):
    _set_control(body, at, yields=not body[at].control.yields, reuse=0)


def add_reuse(body, at, dice):
    _set_control(body, at, yields=False, reuse=body[at].control.reuse | 1 << dice.randrange(3))


def delay_wait(body, at, dice):
    """The next wait goes to a later instruction, or to none."""
    waiting = (x for x in range(at, len(body)) if isinstance(body[x], Instruction) and body[x].control.wait)
    if (at := next(waiting, None)) is not None:
        wait, later = body[at].control.wait, min(at + dice.randint(1, _REACH), len(body) - 1)
        moved = dice.choice([1 << number for number in range(SCOREBOARDS) if wait >> number & 1])
        _set_control(body, at, wait=wait ^ moved)
        if isinstance(body[later], Instruction) and dice.random() < 0.7:
            _set_control(body, later, wait=body[later].control.wait | moved)


def swap_scoreboards(body, at, dice):
    first, second = dice.sample(range(SCOREBOARDS), 2)
    other = {first: second, second: first}
    for place in _stretch(body, at, dice):
        _, _, write, read, wait, *_ = body[place].control
        wait = sum(1 << other.get(number, number) for number in range(SCOREBOARDS) if wait >> number & 1)
        _set_control(body, place, write=other.get(write, write), read=other.get(read, read), wait=wait)


OF_CODE = (move, move, move, rename, rename, propagate_copy, delete, repeat, swap_operands, change_guard)
"""The stalls are put right after these, so that they are judged by what they compute."""
OF_CONTROLS = (shorten_stall, toggle_yield, add_reuse, delay_wait, delay_wait, swap_scoreboards)


def _mutated(cubin, name, mutation, dice):
    kernel = cubin.kernel(name)
    body = list(kernel.body)
    places = [at for at, item in enumerate(body) if isinstance(item, Instruction) and item.control.stall]
    # Half of the edits fall near an instruction other than plain arithmetic, where the rules are subtlest.
    unusual = [at for at in places if body[at].operation.opcode not in ("FFMA", "FADD", "FMUL", "LDG", "STG")]
    mutation(body, dice.choice(dice.choice([places, unusual])), dice)
    kernel = replace(kernel, body=tuple(body))
    return Cubin.from_bytes(
        cubin.replace(settle_stalls(kernel) if mutation in OF_CODE else kernel).to_bytes()
    )


def accepted_mutant(start, original, name, attempts, seed):
    """`start` with those of so many random edits that the proof accepts, and counts by kind and verdict."""
    dice, counts = random.Random(seed), Counter()
    for mutation in dice.choices(OF_CODE + OF_CONTROLS, k=attempts):
        try:
            mutant = _mutated(start, name, mutation, dice)
            if mutant.code(name) != start.code(name):
                refused = Comparison(mutant, original).kernel(name)
                counts[f"{mutation.__name__} {'refused' if refused else 'accepted'}"] += 1
                start = start if refused else mutant
        except Error:  # it has no encoding, or is not supported
            continue
    return start, counts
