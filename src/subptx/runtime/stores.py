"""Which of a kernel's pointer parameters it may write through. A cubin does not record which are const.

Each register is given its *origins*: the 8-byte words of the parameters that its value was computed from.
They are a bit set, in which two more bits stand for a value from memory and for a store by TMA.
"""

from collections.abc import Mapping
from typing import TypeVar

from subptx.analysis.cfg import Program, is_guarded
from subptx.errors import Error
from subptx.ir import Access, Action, Address, File, OperandRole, Space
from subptx.module import Cubin
from subptx.runtime.packing import POINTER_BYTES
from subptx.target import target_for
from subptx.target.effects import is_indexed

T = TypeVar("T")
_Origins = dict[object, int]

_LOADED, _TENSOR_MAP, _FIRST_WORD = 1, 2, 4
_SCRATCH = "local and shared memory"
"""One key of the origins stands for all of these, since a pointer may be spilled or staged there."""
_POINTED_TO = frozenset({Space.GLOBAL, Space.GENERIC})
_SCRATCH_SPACES = (Space.LOCAL, Space.SHARED, Space.GENERIC)


class Stores:
    """The origins of the addresses that one kernel stores to."""

    def __init__(self, cubin: Cubin, name: str) -> None:
        self._addresses: set[int] = set()
        try:
            self._program = Program(cubin.kernel(name))
            self._base = target_for(cubin.arch).abi.parameter_base
            self._known = not self._program.leaves
        except Error:
            self._known = False
        if self._known:
            self._program.propagate(_Origins(), self._through, _joined)

    def targets(self, pointers: Mapping[int, T], mapped: list[T]) -> set[T]:
        """What may be stored to, among `pointers` (by parameter offset) and `mapped` (tensor maps' arrays).

        All of them where the code cannot be followed, or stores through a pointer that came from memory.
        """
        found: set[T] = set()
        for origins in self._addresses:
            own = [each for offset, each in pointers.items() if origins & _word(offset)]
            if origins & _LOADED and not own:
                return {*pointers.values(), *mapped}
            found.update(mapped if origins == _TENSOR_MAP else own)
        return found if self._known else {*pointers.values(), *mapped}

    def _through(self, block: int, before: _Origins) -> _Origins:
        state = dict(before)
        for index in range(*self._program.blocks[block]):
            self._step(index, state)
        return state

    def _step(self, index: int, state: _Origins) -> None:
        operation, effects = self._program.instructions[index].operation, self._program.effects[index]
        traits, operands = effects.traits, operation.operands
        registers = [access for access in effects.accesses if access.file in (File.R, File.UR)]
        addresses = {n: each for n, each in enumerate(operands) if isinstance(each, Address)}
        data, places = 0, dict.fromkeys(addresses, 0)
        for access in (access for access in registers if not access.write):
            if access.operand in addresses:
                places[access.operand] |= _origins(access, state)
            else:
                data |= _origins(access, state)
        if traits.writes & _POINTED_TO:
            mapped = traits.action is Action.TENSOR_COPY
            self._addresses.add(_TENSOR_MAP if mapped else places[effects.roles.index(OperandRole.ADDRESS)])
        if traits.action is Action.STORE and traits.accesses(*_SCRATCH_SPACES):
            state[_SCRATCH] = state.get(_SCRATCH, 0) | data
        if traits.loads(*_SCRATCH_SPACES):
            data |= state.get(_SCRATCH, 0)
        merges = effects.merges or is_guarded(operation)
        for access in (access for access in registers if access.write):
            for part in range(access.width):
                key, origins = (access.file, access.number + part), data
                for address in addresses.values():
                    origins |= self._read(address, 4 * part * traits.loads(Space.CONSTANT))
                state[key] = origins | (state.get(key, 0) if merges else 0)

    def _read(self, address: Address, beyond: int) -> int:
        """The origins of what lies some bytes beyond an address. The driver's own constants have none."""
        if address.prefix != "c" or address.selector or is_indexed(address):
            return _LOADED
        return _word(address.offset + beyond - self._base) if address.offset >= self._base else 0


def _word(offset: int) -> int:
    return _FIRST_WORD << offset // POINTER_BYTES


def _origins(access: Access, state: _Origins) -> int:
    origins = 0
    for number in range(access.number, access.number + access.width):
        origins |= state.get((access.file, number), 0)
    return origins


def _joined(one: _Origins, other: _Origins) -> _Origins:
    return {key: one.get(key, 0) | other.get(key, 0) for key in one.keys() | other.keys()}
