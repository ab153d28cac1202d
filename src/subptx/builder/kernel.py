"""The Builder."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from difflib import get_close_matches

from subptx.api.completion import complete
from subptx.api.module import DEFAULT_ARCH, Module
from subptx.builder import allocation, scheduling
from subptx.builder.forms import SPACING, check_operation
from subptx.builder.values import (
    FIRST_VIRTUAL,
    Constant,
    Register,
    Value,
    Variable,
    caller,
    fault,
    operand_of,
)
from subptx.codec import codec_for
from subptx.container.elf import aligned
from subptx.errors import Error
from subptx.ir import (
    Action,
    File,
    Instruction,
    Item,
    Kernel,
    Label,
    LabelRef,
    Operation,
    Parameter,
    Reg,
    SourceLine,
    registers_of,
)
from subptx.module import Cubin
from subptx.target import target_for
from subptx.target.abi import START
from subptx.target.code_addresses import INDIRECT
from subptx.target.descriptions import description_of
from subptx.target.effects import alignment
from subptx.text.instructions import parse_mnemonic
from subptx.text.listing import PLAIN_NAME, KernelText, Place, Problems
from subptx.verify.hazards import find_hazards

MAX_INSTRUCTIONS = 50_000
_WIDEST_SCALAR = 8
_SHARED_ALIGNMENT = 16


class Mnemonic:
    """An opcode with some of its modifiers. `.NAME` and `[128]` add one, and a call adds the instruction."""

    def __init__(self, builder: "Builder", text: str) -> None:
        self._builder, self._text = builder, text

    def __getattr__(self, modifier: str) -> "Mnemonic":
        if modifier.startswith("_"):
            raise AttributeError(modifier)
        return self[modifier]

    def __getitem__(self, modifier: int | str) -> "Mnemonic":
        return Mnemonic(self._builder, f"{self._text}.{modifier}") if modifier != "" else self

    def __call__(self, *operands: Value, when: Register | None = None) -> None:
        self._builder._add(self._text, operands, when)


class Builder:
    """One kernel, written instruction by instruction: `k.IADD3(i, i, 1, "RZ", when=~done)`.

    `threads` is the only block size that it will allow, and `registers` the most that it may declare.
    """

    def __init__(
        self, name: str, *, arch: str = DEFAULT_ARCH, threads: int | None = None, registers: int | None = None
    ) -> None:
        target = target_for(arch)
        self._abi, self._machine = target.abi, target.machine
        target.require_measured(unverified=True)  # with no timing at all, control codes cannot be assigned
        if not isinstance(name, str) or not PLAIN_NAME.fullmatch(name):
            raise fault(f"a kernel's name is an identifier, not {name!r}")
        most = self._machine.files[File.R]
        threads = threads if threads is None else _count(threads, "threads", self._machine.max_threads)
        self._kernel = Kernel(name, arch, (), 0, max_threads=threads, required_threads=threads)
        self._most = min(
            most if registers is None else _count(registers, "registers", most),
            self._machine.registers_for(threads or 1),
        )
        self._line = caller()
        self._body: list[Item] = [Label(START)]
        self._lines: dict[int, SourceLine] = {}
        self._variables: dict[int, Variable] = {}  # by identity
        self._next = dict.fromkeys(File, FIRST_VIRTUAL)
        self._labels: dict[str, bool] = {START: True}  # whether each has been placed
        self._regions: list[tuple[str, str]] = []
        self._warned: set[tuple[str, tuple[str, ...]]] = set()
        self._descriptor: Register | None = None
        if self._abi.descriptor is not None:
            self._descriptor = self.uniform("descriptor", 2)
            load = Mnemonic(self, self._abi.uniform_load)[64]
            load(self._descriptor, Constant("descriptor", self._abi.descriptor, 8))

    def __getattr__(self, opcode: str) -> Mnemonic:
        if not opcode.isupper():
            near = get_close_matches(opcode, [name for name in vars(Builder) if name[0] != "_"], 1)
            raise AttributeError(f"a Builder has no {opcode}; did you mean {[*near, opcode.upper()][0]}?")
        return Mnemonic(self, opcode)

    def register(self, name: str, count: int = 1, *, at: int | None = None) -> Register:
        """A 32-bit register, or a vector of them, aligned. `at` pins it to a number."""
        return self._declare(name, File.R, count, at)

    def uniform(self, name: str, count: int = 1, *, at: int | None = None) -> Register:
        """A uniform register, which a warp has only once, or a vector of them. `at` pins it to a number."""
        return self._declare(name, File.UR, count, at)

    def predicate(self, name: str, *, uniform: bool = False, at: int | None = None) -> Register:
        """A predicate: `~p` is its opposite."""
        return self._declare(name, File.UP if uniform else File.P, 1, at)

    def parameter(self, name: str, size: int) -> Constant:
        """The kernel's next parameter, of so many bytes."""
        size, parameters = _count(size, "a parameter's size", 1 << 12), self._kernel.parameters
        offset = aligned(sum(parameters[-1]) if parameters else 0, min(size & -size, _WIDEST_SCALAR))
        self._kernel = replace(self._kernel, parameters=(*parameters, Parameter(offset, size)))
        return Constant(name, self._abi.parameter_base + offset, size)

    def shared(self, size: int) -> int:
        """The address of so many bytes of the block's shared memory: a multiple of 16."""
        start = aligned(self._kernel.shared_bytes, _SHARED_ALIGNMENT)
        size = _count(size, "the size of shared memory", self._abi.max_static_shared - start)
        self._kernel = replace(self._kernel, shared_bytes=start + size)
        return self._abi.reserved_shared + start

    def label(self, name: str = "label") -> LabelRef:
        """A new label, which branches can name before and after `place` has put it somewhere."""
        unique = f"{name}.{len(self._labels)}"
        self._labels[unique] = False
        return LabelRef(unique)

    def place(self, label: LabelRef) -> LabelRef:
        """Put a label before the next instruction."""
        if not isinstance(label, LabelRef) or self._labels.get(label.label, True):
            raise fault("place takes a label of this Builder's, and each only once")
        self._labels[label.label] = True
        self._body.append(Label(label.label))
        return label

    @contextmanager
    def reorder(self) -> Iterator[None]:
        """Let the scheduler choose the order of the instructions inside. None crosses a label or barrier."""
        start = self.place(self.label("reorder"))
        yield
        self._regions.append((start.label, self.place(self.label("reordered")).label))

    def build(self) -> Module:
        """Allocate registers, schedule, assign control codes and check for hazards."""
        variables = list(self._variables.values())
        kernel = written = allocation.with_births(self._written(), variables)
        if self._regions:
            kernel = scheduling.hide_latencies(written, self._regions)
        try:
            kernel = allocation.allocate(kernel, variables, self._most)
        except Error:  # the order as written may need fewer registers, and is the one to blame if not
            kernel = allocation.allocate(written, variables, self._most)
        try:
            text = KernelText(kernel, Place(self._line.line), unscheduled=set(self._lines))
            kernel = complete(text, problems := Problems(self._line.file))
        except Error as error:
            raise fault(str(error), self._line) from None
        problems.check()
        if self._regions:
            kernel = scheduling.balance_banks(kernel, self._regions, self._most)
        for finding in find_hazards(kernel):
            tag = kernel.instructions[codec_for(kernel.arch).index_of(finding.offset)].tag
            raise fault(f"{finding.code}: {finding.message}", self._lines.get(tag, self._line))
        return Module(Cubin.from_kernels([replace(kernel, lines={})], kernel.name))

    def _written(self) -> Kernel:
        """The code so far. An instruction that names a real register is pinned."""
        kernel, pinned = replace(self._kernel, body=tuple(self._body), lines=self._lines), set()
        for operation, _, tag in kernel.instructions:
            for operand in operation.operands:
                if isinstance(operand, LabelRef) and not self._labels.get(operand.label):
                    name = operand.label.rpartition(".")[0] or operand.label
                    raise fault(f"the label {name} is never placed", self._lines[tag])
                if any(x.file is File.R and 0 <= x.number < FIRST_VIRTUAL for x in registers_of(operand)):
                    pinned.add(tag)
        return replace(kernel, pinned=frozenset(pinned))

    def _declare(self, name: str, file: File, count: int, at: int | None) -> Register:
        if not self._machine.files.get(file):
            raise fault(f"{self._kernel.arch} has no {file} registers")
        room = self._most - self._machine.reserved_registers if file is File.R else self._machine.files[file]
        count = _count(count, f"the length of {name}", room)
        if at is None:
            at = self._next[file]
            self._next[file] += aligned(count, SPACING)
        elif at not in range(0, room - count + 1, alignment(count)):
            raise fault(
                f"{name} can be pinned at multiples of {alignment(count)} up to {room - count}, not {at}"
            )
        variable = Variable(name, file, at, count, len(self._body))
        self._variables[id(variable)] = variable
        return Register(variable, Reg(file, at), count)

    def _add(self, mnemonic: str, values: tuple[Value, ...], when: Register | None) -> None:
        line, arch = caller(), self._kernel.arch
        try:
            operation = self._operation(mnemonic, values, when)
            check_operation(arch, operation, values)
        except Error as error:
            raise fault(str(error), line) from None
        if operation[:2] not in self._warned and not target_for(arch).is_confirmed(operation):
            self._warned.add(operation[:2])
            message = f"no compiler has been seen to emit this {mnemonic}, so its unprinted bits are a guess"
            warnings.warn(message, stacklevel=3)
        self._body.append(Instruction(operation, tag=len(self._lines)))
        self._lines[len(self._lines)] = line

    def _operation(self, mnemonic: str, values: tuple[Value, ...], when: Register | None) -> Operation:
        opcode, modifiers, floating = parse_mnemonic(*_split(mnemonic))
        if len(self._lines) >= MAX_INSTRUCTIONS:
            raise Error(f"a Builder takes at most {MAX_INSTRUCTIONS:,} instructions")
        if opcode in INDIRECT or description_of(Operation(opcode)).action is Action.RESIZE_REGISTERS:
            raise Error(f"a Builder does not support {opcode}; a .sass file does")
        if when is not None and not (isinstance(when, Register) and when.operand.file in (File.P, File.UP)):
            raise Error(f"`when` takes a predicate, not {when!r}")
        for value in (when, *(x for each in values for x in (each if isinstance(each, list) else [each]))):
            if isinstance(value, Register) and self._variables.get(id(value.variable)) is not value.variable:
                raise Error(f"{value} belongs to another Builder")
        operands = tuple(operand_of(value, self._descriptor, floating) for value in values)
        return Operation(opcode, modifiers, operands, None if when is None else when.operand)


def _split(mnemonic: str) -> tuple[str, str]:
    opcode, dot, modifiers = mnemonic.partition(".")
    return opcode, dot + modifiers


def _count(value: int, what: str, most: int) -> int:
    if not hasattr(value, "__index__") or not 1 <= value <= most:
        raise fault(f"{what} must be from 1 to {most:,}, not {value!r}")
    return int(value)
