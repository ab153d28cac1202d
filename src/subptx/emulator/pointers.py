"""Compiled access to the host's memory by address. Callers have checked the address against its bounds."""

from typing import Any

from llvmlite import ir
from numba import types

from subptx.jit import compiled, primitive
from subptx.semantics.steps import Rows

Code = Any
"""What numba and llvmlite pass while they generate code."""


def _loader(bits: int) -> Code:
    def build(context: Code, builder: Code, signature: Code, arguments: Code) -> Code:
        pointer = builder.inttoptr(arguments[0], ir.IntType(bits).as_pointer())
        return builder.zext(builder.load(pointer, align=1), ir.IntType(64))

    return primitive(lambda _, address: (types.int64(types.int64), build))


def _storer(bits: int) -> Code:
    def build(context: Code, builder: Code, signature: Code, arguments: Code) -> None:
        pointer = builder.inttoptr(arguments[0], ir.IntType(bits).as_pointer())
        builder.store(builder.trunc(arguments[1], ir.IntType(bits)), pointer, align=1)

    return primitive(lambda _, address, value: (types.void(types.int64, types.int64), build))


load8, load16, load32 = map(_loader, (8, 16, 32))
store8, store16, store32 = map(_storer, (8, 16, 32))


@compiled
def load(address: int, size: int) -> int:
    """One, two or four bytes."""
    return load32(address) if size >= 4 else load16(address) if size == 2 else load8(address)  # type: ignore[no-any-return]


@compiled
def store(address: int, size: int, value: int) -> None:
    if size >= 4:
        store32(address, value)
    elif size == 2:
        store16(address, value)
    else:
        store8(address, value)


@compiled
def load_words(address: int, size: int, words: Rows) -> None:
    for index in range(size + 3 >> 2):
        words[index] = load(address + 4 * index, size)


@compiled
def store_words(address: int, size: int, words: Rows) -> None:
    for index in range(size + 3 >> 2):
        store(address + 4 * index, size, words[index])
