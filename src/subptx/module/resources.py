"""What a kernel declares beside its code: parameters, registers, memory, barriers and block sizes."""

from math import prod

from subptx.container.elf import EXECUTABLE
from subptx.container.info import BYTE, Attribute, Key, find, put
from subptx.container.reader import Malformed
from subptx.container.symbols import ENTRY, SECTION_SYMBOL
from subptx.errors import Error
from subptx.ir import Kernel, Parameter
from subptx.module.draft import Draft
from subptx.module.image import Function, Image
from subptx.target import target_for

NO_CAP = 255
"""MAXREG_COUNT where the compiler was given no limit."""
MAX_PARAMETER_BYTES = 32764
_SHORT_FORM_BYTES = 4096
"""Parameters that take more than this are described by KPARAM_INFO_V2."""
_SIZE_SHIFT, _IN_CONSTANT_BANK = 18, 0x1F000
_BARRIER_SHIFT, _BARRIER_MASK = 20, 0x1F
"""Where ELF ABI 7 keeps the barrier count among the text section's flags."""
_UNKNOWN_STACK = 0xFFFFFFFF


def read_resources(image: Image, function: Function) -> Kernel:
    """A Kernel with no body."""
    attributes, text = function.attributes, image.sections[function.text]
    barriers, cap = find(attributes, Key.NUM_BARRIERS), find(attributes, Key.MAXREG_COUNT)
    required = _threads(find(attributes, Key.REQNTID))
    shared = image.companion(function, ".nv.shared")
    return Kernel(
        name=function.name,
        arch=image.arch,
        body=(),
        registers=_shared_number(image, function, Key.REGCOUNT) or text.info >> 24,
        parameters=_parameters(attributes),
        shared_bytes=0 if shared is None else max(image.sections[shared].size - _reserved_shared(image), 0),
        local_bytes=_shared_number(image, function, Key.FRAME_SIZE),
        barriers=barriers.number if barriers else text.flags >> _BARRIER_SHIFT & _BARRIER_MASK,
        max_threads=_threads(find(attributes, Key.MAX_THREADS)) or required,
        required_threads=required,
        max_registers=cap.number if cap and cap.number != NO_CAP else None,
        entry=bool(image.symbols[function.symbol].other & ENTRY),
    )


def _shared_number(image: Image, function: Function, key: Key) -> int:
    row = image.shared_attribute_rows.get((key, function.symbol))
    return 0 if row is None else image.shared_attributes[row].words[1]


def _reserved_shared(image: Image) -> int:
    """A linked file counts the driver's part in each kernel's shared memory."""
    return target_for(image.arch).reserved_shared if image.elf.header.type == EXECUTABLE else 0


def _threads(shape: Attribute | None) -> int | None:
    return prod(shape.words[:3]) or None if shape else None


def _parameters(attributes: list[Attribute]) -> tuple[Parameter, ...]:
    found = []
    for attribute in attributes:
        if attribute.key in (Key.KPARAM_INFO, Key.KPARAM_INFO_V2):
            if len(attribute.words) != 3:
                raise Malformed("a parameter's attribute has a wrong size")
            _, place, detail = attribute.words
            size = detail >> _SIZE_SHIFT if attribute.key == Key.KPARAM_INFO else detail & 0xFFFF
            found.append((place & 0xFFFF, Parameter(place >> 16, size)))
    return tuple(parameter for _, parameter in sorted(found))


def write_resources(draft: Draft, function: Function, attributes: list[Attribute], kernel: Kernel) -> None:
    """Write what differs from the file, and leave the rest as the compiler spelled it."""
    old = read_resources(draft.image, function)
    if kernel.entry != old.entry:
        raise Error("a kernel cannot become a device function, nor the other way round")
    if kernel.parameters != old.parameters:
        _write_parameters(draft, function, attributes, kernel.parameters)
    if (kernel.registers, kernel.max_registers) != (old.registers, old.max_registers):
        _write_registers(draft, function, attributes, kernel, old)
    if kernel.shared_bytes != old.shared_bytes:
        section = _needed(draft.image, function, ".nv.shared")
        size = kernel.shared_bytes + _reserved_shared(draft.image)
        draft.put(section, draft.section(section)._replace(size=size))
    if kernel.local_bytes != old.local_bytes:
        _write_frame_size(draft, function, kernel.local_bytes - old.local_bytes)
    if kernel.barriers != old.barriers:
        _write_barriers(draft, function, attributes, kernel.barriers)
    if kernel.required_threads != old.required_threads:
        _write_threads(attributes, Key.REQNTID, kernel.required_threads)
    if kernel.max_threads != old.max_threads:
        _write_threads(attributes, Key.MAX_THREADS, None if kernel.required_threads else kernel.max_threads)


def _needed(image: Image, function: Function, prefix: str) -> int:
    section = image.companion(function, prefix)
    if section is None:
        raise Error(f"it was compiled without a section {prefix}, so that cannot be resized")
    return section


def _write_parameters(
    draft: Draft, function: Function, attributes: list[Attribute], parameters: tuple[Parameter, ...]
) -> None:
    image, total = draft.image, max((offset + size for offset, size in parameters), default=0)
    if total > MAX_PARAMETER_BYTES:
        raise Error(f"the parameters take {total:,} bytes; the limit is {MAX_PARAMETER_BYTES:,}")
    bank, base = _needed(image, function, ".nv.constant0"), target_for(image.arch).abi.parameter_base
    symbols = [index for index in image.symbols_in[bank] if image.symbols[index].info == SECTION_SYMBOL]
    if not symbols or image.relocation_tables(bank):
        raise Error("its constant bank has an unknown form, so its parameters cannot change")
    short = total <= _SHORT_FORM_BYTES
    key, other = (Key.KPARAM_INFO, Key.KPARAM_INFO_V2)[:: 1 if short else -1]
    described = [
        Attribute.of_words(
            key, (0, offset << 16 | row, size << _SIZE_SHIFT | _IN_CONSTANT_BANK if short else size)
        )
        for row, (offset, size) in enumerate(parameters)
    ]
    size = Attribute.of_number(Key.CBANK_PARAM_SIZE, total)
    place = Attribute.of_words(Key.PARAM_CBANK, (symbols[0], total << 16 | base))
    put(attributes, other, [])
    put(attributes, key, described[::-1])
    put(attributes, size.key, [size] if total else [])
    put(attributes, place.key, [place] if total else [])
    draft.write(bank, bytes(base + total))


def _write_registers(
    draft: Draft, function: Function, attributes: list[Attribute], kernel: Kernel, old: Kernel
) -> None:
    if not 0 <= kernel.registers <= NO_CAP:
        raise Error(f"it needs {kernel.registers} registers; the limit is {NO_CAP}")
    if not kernel.entry and kernel.registers > old.registers and draft.image.elf.header.type == EXECUTABLE:
        raise Error(f"a linked device function cannot grow past the {old.registers} registers it was given")
    text = draft.section(function.text)
    if text.info >> 24 or target_for(kernel.arch).abi.registers_in_section:
        draft.put(function.text, text._replace(info=kernel.registers << 24 | function.symbol))
    if not _add_to_shared(draft, function, Key.REGCOUNT, kernel.registers - old.registers):
        raise Error("the file does not hold its register count")
    cap = max(kernel.max_registers or NO_CAP, kernel.registers)
    if find(attributes, Key.MAXREG_COUNT) or cap != NO_CAP:
        put(attributes, Key.MAXREG_COUNT, [Attribute.of_number(Key.MAXREG_COUNT, cap)])


def _write_frame_size(draft: Draft, function: Function, growth: int) -> None:
    if not _add_to_shared(draft, function, Key.FRAME_SIZE, growth):
        raise Error("the file does not hold its frame size")
    for key in (Key.MIN_STACK_SIZE, Key.MAX_STACK_SIZE):
        if _shared_number(draft.image, function, key) != _UNKNOWN_STACK:
            _add_to_shared(draft, function, key, growth)


def _add_to_shared(draft: Draft, function: Function, key: Key, growth: int) -> bool:
    row = draft.image.shared_attribute_rows.get((key, function.symbol))
    if row is not None:
        number = min(max(_shared_number(draft.image, function, key) + growth, 0), _UNKNOWN_STACK)
        draft.shared_attributes[row] = Attribute.of_words(key, (function.symbol, number))
    return row is not None


def _write_barriers(draft: Draft, function: Function, attributes: list[Attribute], barriers: int) -> None:
    if draft.image.elf.header.abi == 7 and not find(attributes, Key.NUM_BARRIERS):
        text = draft.section(function.text)
        flags = text.flags & ~(_BARRIER_MASK << _BARRIER_SHIFT) | barriers << _BARRIER_SHIFT
        draft.put(function.text, text._replace(flags=flags))
    else:
        put(attributes, Key.NUM_BARRIERS, [Attribute.of_number(Key.NUM_BARRIERS, barriers, BYTE)])


def _write_threads(attributes: list[Attribute], key: Key, threads: int | None) -> None:
    put(attributes, key, [Attribute.of_words(key, (threads, 1, 1))] if threads else [])
