"""The pass that puts a prefetch beside some loads, for an address that lies a known distance further on.

A prefetch changes no value and cannot fault, so neither the distance nor the guard need be proved.
"""

from collections.abc import Mapping, Sequence

from subptx.errors import Unsupported
from subptx.ir import File, Name, Space
from subptx.model.prefetches import Array, LaterBlock, Prefetches, Stream
from subptx.opt.writing import Writer
from subptx.ssa.code import Code, Statement, Value
from subptx.symbolic.addresses import global_address

_GRID_EXTENTS = 12  # bytes after the block's, in the constant bank


def _constant(writer: Writer, offset: int) -> Value:
    return writer.value(f"LDC R0, c[0x0][{offset:#x}]")


def _compared(writer: Writer, relation: str, value: Value, number: int, also: Value | None) -> Value:
    text = f"ISETP.{relation}.AND P0, PT, R0, {number:#x}, {'P0' if also else 'PT'}"
    return writer.value(text, value, *[also] if also else [])


def add_prefetch(writer: Writer, address: Sequence[Value], offset: int) -> Statement:
    """Into the L2 cache. Raises Unsupported if the offset cannot be encoded."""
    return writer.add(f"CCTL.E.PF2 [R0+{offset:#x}]", *address)


def add_prefetches(code: Code, plan: Prefetches) -> None:
    """Raises Unsupported if the guards cannot be written."""
    entry = Writer(code, 0)
    arrays = sorted({stream.within for stream in plan.streams.values() if stream.within})
    pointers = {array: _constant(entry, array.pointer) for array in arrays}
    later = plan.later_block
    wanted = _has_later_block(code, entry, later, plan) if later else _is_large_enough(entry, plan.least)
    code.statements[0][:0] = entry.taken()
    for block, statements in code.statements.items():
        for at, load in reversed(list(enumerate(statements))):
            if stream := plan.streams.get(load.tag):
                guard = wanted if later or stream.within else None
                statements[at : at + 1] = _beside(Writer(code, block), load, stream, guard, pointers)


def _is_large_enough(entry: Writer, least: Mapping[int, int]) -> Value | None:
    wanted = None
    for value, number in [(_constant(entry, offset), number) for offset, number in least.items()]:
        wanted = _compared(entry, "GE", value, number, wanted)
    return wanted


def _has_later_block(code: Code, entry: Writer, later: LaterBlock, plan: Prefetches) -> Value:
    """From the kernel's own read of its index, at the place where it waits for that anyway."""
    name, users = (
        Name(f"SR_CTAID.{'XYZ'[later.axis]}"),
        {at for at, x in code.walk() if x.tag in plan.streams},
    )
    for block, read in code.walk():
        is_index = name in read.pattern.operation.operands and not read.guard
        if is_index and all(code.dominators.dominates(block, each) for each in users):
            break
    else:
        raise Unsupported("it does not read its block's index before its loads")
    extent = _constant(entry, code.program.target.abi.block_extents + _GRID_EXTENTS + 4 * later.axis)
    writer, (index,), statements = Writer(code, block), read.results, code.statements[block]
    left = writer.value(f"IADD3 R0, R0, -{index.file}0, RZ", extent, index)
    wanted = _compared(writer, "GT", left, later.steps, None)
    for place, each in enumerate(statements):
        if index in each.inputs() or each.tag in plan.streams:
            place = max(place, statements.index(read) + 1)
            statements[place:place] = writer.taken()
            break
    code.append(block, writer.taken())
    return wanted


def _beside(
    writer: Writer, load: Statement, stream: Stream, wanted: Value | None, pointers: dict[Array, Value]
) -> Sequence[Statement]:
    """The load, with its prefetch after it."""
    address = global_address(load.pattern.operation, load.pattern.effects)
    if not address or load.held or not load.pattern.effects.traits.loads(Space.GLOBAL):
        return [load]
    (low, high), offset = load.sources[address.low : address.low + 2], address.offset + stream.distance
    guard, inverted = load.guard, load.inverted
    if stream.within:
        place = writer.value(f"IADD3 R0, R0, {offset:#x}, -R0", low, pointers[stream.within])
        guard, inverted = _compared(writer, "LT.U32", place, stream.within.size, wanted), False
    elif wanted and guard and guard.file is File.P:
        guard, inverted = writer.all_of([(wanted, False), (guard, inverted)])
    elif wanted:
        guard, inverted = wanted, False
    tests, ahead = writer.taken(), add_prefetch(writer, (low, high), offset)
    ahead.guard, ahead.inverted = guard, inverted
    return [*tests, load, *writer.taken()]
