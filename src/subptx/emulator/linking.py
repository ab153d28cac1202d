"""A kernel as the driver would load it: its code at addresses, its constant banks, and its module's
variables."""

import math
import struct
from functools import partial

import numpy as np

from subptx.codec import codec_for
from subptx.container.info import find
from subptx.container.symbols import Relocation
from subptx.emulator.problem import Allocation, Extent, Problem
from subptx.emulator.state import BANKS, CODE_START, STACK_TOP
from subptx.errors import Error, Unsupported
from subptx.ir import Imm, Instruction
from subptx.module import Cubin
from subptx.module.image import Image
from subptx.semantics.commands import LOCAL_WINDOW, RANK_SHIFT, SHARED_WINDOW
from subptx.semantics.control import INSTRUCTION_BYTES, RETURN_FROM_OUTSIDE
from subptx.target import target_for

PROCESSORS = 132
_VARIABLES_START, _BANK, _GRID_BARRIER = 0x7FF0 << 32, 0x7FF9 << 32, 0x7FFA << 32
"""Generic addresses. Constant bank 0 has one, for a parameter whose address is taken."""
_CLUSTER_EXTENTS = 0x3D
"""The attribute that __cluster_dims__ leaves."""
_WHOLE, _LOW, _HIGH, _CALL = (2, 4, 102), 56, 57, (58, 75)
"""Types of relocation: 64 bits of data, each half of an address as an immediate, and the target of a call."""
_STACK_FOR_CALLS = 4096


class Linked:
    """`code` has the kernel first, then the functions that were compiled apart, and then a stub for each of
    the driver's. An instruction's address is CODE_START plus 16 times its index."""

    def __init__(self, cubin: Cubin, name: str, problem: Problem) -> None:
        if not cubin.arch.startswith("sm_90"):
            raise Unsupported(
                f"{cubin.source}: the emulator runs Hopper's code, and this is for {cubin.arch}"
            )
        self.cubin, self.name, self._problem = cubin, name, problem
        self._image, self._abi, kernel = Image(cubin.elf), target_for(cubin.arch).abi, cubin.resources(name)
        self.cluster = self._cluster()
        self.shared_bytes = self._abi.reserved_shared + kernel.shared_bytes + problem.shared_bytes
        if self.shared_bytes - self._abi.reserved_shared > self._abi.max_static_shared:
            raise Error(
                f"{name}: a block has room for {self._abi.max_static_shared:,} bytes of shared memory"
            )
        self.code: list[Instruction] = []
        self.functions: dict[int, str] = {}  # by the index of the first instruction
        self.outside: dict[int, str] = {}  # likewise, the stubs
        self.unlinked: set[int] = set()  # instructions with a relocation that is not understood
        self._starts: dict[int, int] = {}  # of sections
        self._lay_out()
        frames = sum(cubin.resources(each).local_bytes for each in self.functions.values())
        self.stack_bytes = (
            frames
            + -frames % 16
            + _STACK_FOR_CALLS * (len(self.functions) > 1 or bool(cubin.subroutines(name)))
        )
        self._link_code()
        self.banks = [self._bank(number) for number in range(BANKS)]
        self.driver_words = self._driver_words()
        bank = Allocation("the parameters", _BANK, len(self.banks[0]), partial(iter, [bytes(self.banks[0])]))
        self.allocations = [
            *self._variables(),
            bank,
            Allocation("the grid's barrier", _GRID_BARRIER, 8, tuple),
        ]

    def _cluster(self) -> Extent:
        attribute = find(self._image.function(self.name).attributes, _CLUSTER_EXTENTS)
        x, y, z = self._problem.cluster or (attribute.words if attribute else (1, 1, 1))
        if any(blocks % each for blocks, each in zip(self._problem.grid, (x, y, z), strict=True)):
            raise Error(
                f"{self.name}: the grid {self._problem.grid} is not a whole number of clusters {x, y, z}"
            )
        self._is_clustered = bool(self._problem.cluster or attribute)
        return x, y, z

    def _lay_out(self) -> None:
        cubin, image = self.cubin, self._image
        for name in (self.name, *(x for x in cubin.names if x != self.name and not cubin.resources(x).entry)):
            self._starts[cubin.text_index(name)] = CODE_START + INSTRUCTION_BYTES * len(self.code)
            self.functions[len(self.code)] = name
            self.code += codec_for(cubin.arch).decode(cubin.code(name))
        variables = (
            x for x, name in enumerate(image.names) if name.startswith((".nv.global", ".nv.constant3"))
        )
        self._starts |= {index: _VARIABLES_START + (order << 32) for order, index in enumerate(variables)}

    def _address(self, relocation: Relocation) -> int | None:
        symbol = self._image.symbols[relocation.symbol]
        name = self._image.symbol_name(symbol)
        if self._problem.addresses.get(name):
            return self._problem.addresses[name] + relocation.addend
        if symbol.section in self._starts:
            return self._starts[symbol.section] + symbol.value + relocation.addend
        if not symbol.is_function:
            return None
        if name not in self.outside.values():
            self.outside[len(self.code)] = name
            self.code += [Instruction(RETURN_FROM_OUTSIDE)] * 2
        return CODE_START + INSTRUCTION_BYTES * next(at for at, each in self.outside.items() if each == name)

    def _relocations(self, section: int) -> list[Relocation]:
        return [
            each
            for table in self._image.relocation_tables(section)
            for each in self._image.relocations[table]
        ]

    def _link_code(self) -> None:
        for first, name in self.functions.items():
            for relocation in self._relocations(self.cubin.text_index(name)):
                index, address = first + relocation.offset // INSTRUCTION_BYTES, self._address(relocation)
                operation = self.code[index].operation
                if address is None or relocation.type not in (_LOW, _HIGH, *_CALL):
                    self.unlinked.add(index)
                    continue
                value = {_LOW: address & 0xFFFFFFFF, _HIGH: address >> 32}.get(relocation.type, address)
                operands = tuple(Imm(value) if isinstance(x, Imm) else x for x in operation.operands)
                self.code[index] = self.code[index]._replace(operation=operation._replace(operands=operands))

    def _contents(self, section: int) -> bytearray:
        image, values = self._image, self._problem.values
        data = bytearray(image.sections[section].data.ljust(image.sections[section].size, b"\0"))
        for relocation in self._relocations(section):
            if relocation.type in _WHOLE:
                (kept,) = struct.unpack_from("<Q", data, relocation.offset)
                struct.pack_into("<Q", data, relocation.offset, kept + (self._address(relocation) or 0))
        for symbol in (image.symbols[row] for row in image.symbols_in[section]):
            value = values.get(image.symbol_name(symbol), b"")[: symbol.size]
            data[symbol.value : symbol.value + len(value)] = value
        return data

    def _bank(self, number: int) -> bytearray:
        image, prefix = self._image, f".nv.constant{number}"
        section = image.companion(image.function(self.name), prefix) or image.index.get(prefix)
        return bytearray() if section is None else self._contents(section)

    def _driver_words(self) -> frozenset[int]:
        """Fills bank 0. Returns the offsets of the words before the parameters whose meaning is known."""
        problem, cluster, abi = self._problem, self.cluster, self._abi
        clusters = [blocks // each for blocks, each in zip(problem.grid, cluster, strict=True)]
        runs = {
            0x0: (
                *problem.block,
                *problem.grid,
                0,
                SHARED_WINDOW,
                0,
                LOCAL_WINDOW,
                STACK_TOP,
                problem.shared_bytes,
            ),
            abi.grid_barrier: (_GRID_BARRIER >> 32, 0),
            0x10C: (PROCESSORS,),
            0x114: (abi.reserved_shared,),
            0x13C: (self.shared_bytes, self._is_clustered, *cluster, *map(_reciprocal, cluster), *clusters),
            0x16C: (1 << RANK_SHIFT, 0, SHARED_WINDOW),
            0x188: (math.prod(cluster),),
            0x198: (
                abi.parameter_base,
                _BANK >> 32,
                abi.parameter_base + len(problem.parameters),
                _BANK >> 32,
            ),
            0xC0: (0, _BANK >> 32),
            abi.descriptor or 0: (0, 0),
        }
        words = {start + 4 * index: value for start, run in runs.items() for index, value in enumerate(run)}
        driver = b"".join(struct.pack("<I", words.get(at, 0)) for at in range(0, abi.parameter_base, 4))
        self.banks[0][: abi.parameter_base + len(problem.parameters)] = driver + problem.parameters
        self.banks[0] += bytes(-len(self.banks[0]) % 8)
        return frozenset(words)

    def _variables(self) -> list[Allocation]:
        """The sections that have addresses: those of __device__ variables, and of __constant__ ones."""
        sections = (index for index, start in self._starts.items() if start < CODE_START)
        contents = {index: bytes(self._contents(index)) for index in sections}
        return [
            Allocation("the module's variables", self._starts[index], len(data), partial(iter, [data]))
            for index, data in contents.items()
        ]


def _reciprocal(count: int) -> int:
    """As a float that is never too small, since the code truncates its products."""
    nearest = np.float32(1 / count)
    return int(nearest.view(np.uint32)) + (float(nearest) < 1 / count)
