"""Parameters, the block size and the grid size as constants. ptxas then folds, unrolls and drops branches."""

from collections.abc import Iterator
from dataclasses import dataclass
from struct import pack, unpack
from typing import NamedTuple

from subptx.ptx.effects import access_of, is_float
from subptx.ptx.guard import BLOCK, GRID, PARAMETERS, Extent, Guard
from subptx.ptx.rewrites.regrid import AXES, with_operands
from subptx.ptx.rewrites.rewrite import Context, Rewrite, Rewritten, listed
from subptx.ptx.syntax import Editor, Function, Instruction, Statement, bytes_of, elements_of


class Field(NamedTuple):
    """A number among a kernel's parameters."""

    offset: int
    size: int
    is_float: bool


def fields_of(function: Function, context: Context) -> list[Field]:
    """The numbers that a kernel reads from its parameters, pointers aside."""
    floats = {
        name
        for each in function.instructions
        if each.type.startswith(("f", "bf")) and each.opcode not in ("st", "mov")
        for name in each.sources
    }
    return sorted(
        {
            Field(offset, size, is_float(each) or register in floats)
            for each in function.instructions
            for register, offset, size in _parameter_loads(each, context)
            if offset - offset % 8 not in context.pointers
        }
    )


def _parameter_loads(instruction: Instruction, context: Context) -> Iterator[tuple[str, int, int]]:
    """Each register that an instruction loads from the kernel's parameters, with the offset and the size."""
    access = access_of(instruction)
    if access and access.space == "param" and not access.writes and access.base in context.offsets:
        size = bytes_of(instruction.type)
        for index, register in enumerate(elements_of(instruction.operands[0])):
            yield register, context.offsets[access.base] + access.offset + index * size, size


@dataclass(frozen=True)
class ConstantParameters(Rewrite):
    kind = "constant parameters"
    values: tuple[tuple[int, bytes], ...]  # by offset

    def apply(self, function: Function, context: Context) -> Rewritten | None:
        editor, guard = Editor(function), Guard()
        known = {offset + index: byte for offset, data in self.values for index, byte in enumerate(data)}
        for at, each in enumerate(function.body):
            moves: list[Statement] = []
            loads = list(_parameter_loads(each, context)) if isinstance(each, Instruction) else []
            for register, offset, size in loads:
                width = bytes_of(function.type_of(register) or "")
                if (
                    isinstance(each, Instruction)
                    and 2 <= width <= 8
                    and all(offset + n in known for n in range(size))
                ):
                    data = bytes(known[offset + n] for n in range(size))
                    value = int.from_bytes(data, "little", signed=each.type.startswith("s")) % (
                        1 << 8 * width
                    )
                    moves.append(editor.move(register, hex(value), each.guard))
                    guard &= Guard.equal(PARAMETERS + offset, data)
            if moves:
                editor.replace(at, moves if len(moves) == len(loads) else [each, *moves])
        changed = editor.finish()
        return Rewritten(changed, guard) if changed else None

    def advice(self, function: Function, context: Context) -> str:
        floats = {each.offset for each in fields_of(function, context) if each.is_float}
        described = []
        for offset, data in self.values:
            start, name = max((start, name) for name, start in context.offsets.items() if start <= offset)
            number = [each.name for each in function.parameters].index(name) + 1
            code = {4: "<f", 8: "<d"}.get(len(data)) if offset in floats else None
            value = f"{unpack(code, data)[0]:g}" if code else int.from_bytes(data, "little", signed=True)
            described.append(f"{number}{f'+{offset - start}' * (offset > start)} (= {value})")
        if len(described) == 1:
            return f"make parameter {described[0]} a template argument"
        return f"make parameters {listed(described)} template arguments"


def _with_extents(function: Function, size: str, index: str, extents: Extent) -> Function:
    """With numbers for a register such as %ntid, and 0 for an index such as %tid where only 0 can be."""
    numbers = {f"{size}.{axis}": str(extent) for axis, extent in zip(AXES, extents, strict=True)}
    numbers |= {f"{index}.{axis}": "0" for axis, extent in zip(AXES, extents, strict=True) if extent == 1}
    return with_operands(function, numbers)


@dataclass(frozen=True)
class ConstantBlock(Rewrite):
    kind = "constant block size"
    block: Extent

    def apply(self, function: Function, context: Context) -> Rewritten | None:
        changed = _with_extents(function, "%ntid", "%tid", self.block)
        return (
            Rewritten(changed, Guard.equal(BLOCK, pack("<3I", *self.block))) if changed != function else None
        )

    def advice(self, function: Function, context: Context) -> str:
        return f"write the constant {self.block} for blockDim"


@dataclass(frozen=True)
class ConstantGrid(Rewrite):
    kind = "constant grid size"
    grid: Extent

    def apply(self, function: Function, context: Context) -> Rewritten | None:
        changed = _with_extents(function, "%nctaid", "%ctaid", self.grid)
        return Rewritten(changed, Guard.equal(GRID, pack("<3I", *self.grid))) if changed != function else None

    def advice(self, function: Function, context: Context) -> str:
        return f"write the constant {self.grid} for gridDim"
