"""What a PTX instruction does besides writing its results. Whatever is not known here may do anything."""

from typing import NamedTuple

from subptx.ptx.syntax import Instruction, address_in, bytes_of

_ARITHMETIC = frozenset(
    [
        "abs",
        "add",
        "and",
        "bfe",
        "bfi",
        "bfind",
        "bmsk",
        "brev",
        "clz",
        "cnot",
        "copysign",
        "cos",
        "cvt",
        "cvta",
        "div",
        "dp2a",
        "dp4a",
        "ex2",
        "fma",
        "fns",
        "isspacep",
        "lg2",
        "lop3",
        "mad",
        "mad24",
        "max",
        "min",
        "mov",
        "mul",
        "mul24",
        "neg",
        "not",
        "or",
        "popc",
        "prmt",
        "rcp",
        "rem",
        "rsqrt",
        "sad",
        "selp",
        "set",
        "setp",
        "shf",
        "shl",
        "shr",
        "sin",
        "slct",
        "sqrt",
        "sub",
        "szext",
        "tanh",
        "testp",
        "xor",
    ]
)
_CARRYING = frozenset({"addc", "subc", "madc"})
_CHANGING = ("%clock", "%globaltimer", "%pm", "%smid", "%warpid")
"""The starts of the special registers that differ from one read to the next."""
_FLOW = frozenset({"bra", "brx", "ret", "exit", "trap"})
_SPACES = ("global", "shared", "local", "const", "param")
_ORDERED = frozenset({"volatile", "relaxed", "acquire", "release", "acq_rel", "mmio"})
GENERIC = "generic"


class Access(NamedTuple):
    """What a load, a store or an atomic touches."""

    space: str  # "global", "shared" and so on, or GENERIC
    base: str  # a register or a variable
    offset: int
    size: int
    writes: bool
    weak: bool  # a plain load or store, which the program promises that nothing races with


def is_pure(instruction: Instruction) -> bool:
    """Whether its results depend on its operands alone, so that it may run anywhere and never fault."""
    if instruction.opcode not in _ARITHMETIC or "cc" in instruction.modifiers:
        return False
    return not any(name.startswith(_CHANGING) for name in instruction.sources)


def is_private(instruction: Instruction) -> bool:
    """Whether it neither touches memory nor involves any other thread."""
    return instruction.opcode in _ARITHMETIC or instruction.opcode in _CARRYING or instruction.opcode in _FLOW


def is_float(instruction: Instruction) -> bool:
    """Whether it computes with, or converts from or to, floating-point numbers."""
    return any(
        each.startswith(("f1", "f3", "f6", "bf16", "tf32", "e4m3", "e5m2")) for each in instruction.modifiers
    )


def access_of(instruction: Instruction) -> Access | None:
    """None for any other instruction, and for an address that is a bare number."""
    opcode, modifiers = instruction.opcode, instruction.modifiers
    if opcode not in ("ld", "st", "atom", "red") or "async" in modifiers or "bulk" in modifiers:
        return None
    if not (address := address_in(instruction.operands[opcode in ("ld", "atom")])):
        return None
    space = next((space for each in modifiers for space in _SPACES if each.startswith(space)), GENERIC)
    count = next((int(each[1:]) for each in modifiers if each in ("v2", "v4", "v8")), 1)
    weak = opcode in ("ld", "st") and _ORDERED.isdisjoint(modifiers)
    return Access(space, *address, count * bytes_of(instruction.type), opcode != "ld", weak)


def is_global_load(instruction: Instruction) -> bool:
    """Whether it is a weak load from global memory."""
    access = access_of(instruction) if instruction.opcode == "ld" else None
    return access is not None and access.space == "global" and access.weak


def is_solitary(instruction: Instruction) -> bool:
    """Whether it takes no part in any synchronisation: it is private, a weak access or a prefetch."""
    access = access_of(instruction)
    return is_private(instruction) or instruction.opcode == "prefetch" or bool(access and access.weak)
