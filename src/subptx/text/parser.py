"""A `.sass` file as a Listing. Errors are gathered, and the lines that have none are still read."""

import json
import re
from dataclasses import replace
from typing import Any

from subptx.container.elf import aligned
from subptx.errors import Error, Unsupported
from subptx.ir import Instruction, Item, Kernel, Label, LabelRef, Parameter, Relative
from subptx.target import target_for
from subptx.target.abi import START
from subptx.target.code_addresses import MAY_LEAVE
from subptx.text import opaque
from subptx.text.instructions import ParseError
from subptx.text.listing import (
    PLAIN_NAME,
    RESOURCES,
    VERSION,
    KernelText,
    Listing,
    Place,
    Problems,
    parse_number,
    suggestion,
)
from subptx.text.statements import LABEL, REGISTER, parse_statement

_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*+")|//.*|#.*|/\*(?:.*?\*/)?')
_LABEL = re.compile(rf"\s*+({LABEL}):(?![-\w]:)", re.ASCII)
_PARAMETER_NAME = re.compile(rf"(?!{REGISTER}$)[A-Za-z_]\w*", re.ASCII)
_FILE_DIRECTIVES = (".subptx", ".arch", ".kernel", ".function", opaque.OPENING)
_KERNEL_DIRECTIVES = (".param", ".allow", ".original", ".immovable", *RESOURCES)
_WIDEST_SCALAR = 8


def parse_listing(text: str, problems: Problems) -> Listing:
    """Read a whole file."""
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    reader = _FileReader(problems)
    for number, line in enumerate(lines, 1):
        if "/" in line or "#" in line:
            line = _COMMENT.sub(_blank, line)
        text = line.strip()
        if len(text) == len(opaque.OPENING) and text.lower() == opaque.OPENING and reader.arch:
            kernels, (elf, omitted) = reader.finish(), opaque.parse_container(lines, number, problems)
            return Listing(kernels, elf, omitted, damaged=elf is None)
        if text:
            reader.read(line, number)
    kernels = reader.finish()
    if not kernels and not problems:
        problems.add(Place(1), "the file holds no kernel")
    return Listing(kernels, None)


def _blank(comment: re.Match[str]) -> str:
    """Spaces in place of a comment, so that columns keep their numbers. Strings and an open /* stay."""
    return comment[0] if comment[1] or comment[0] == "/*" else " " * len(comment[0])


def _start_of(line: str, number: int) -> Place:
    return Place(number, len(line) - len(line.lstrip()) + 1)


def _string(text: str) -> str:
    try:
        value = json.loads(text) if text.startswith('"') else text if PLAIN_NAME.fullmatch(text) else None
    except ValueError:
        value = None
    if not isinstance(value, str):
        raise Error(f"expected a name, or text in double quotes, not {text[:40]!r}")
    return value


class _FileReader:
    def __init__(self, problems: Problems) -> None:
        self.arch = ""
        self._problems = problems
        self._versioned = False
        self._kernels: dict[str, _KernelReader] = {}
        self._current: _KernelReader | None = None

    def finish(self) -> list[KernelText]:
        return [kernel.finish() for kernel in self._kernels.values()]

    def read(self, line: str, number: int) -> None:
        if not self.arch:
            self._opening(line, _start_of(line, number))
            return
        if self._current and (label := _LABEL.match(line)):
            self._current.label(label[1], _start_of(line, number))
            line = " " * label.end() + line[label.end() :]
        text = line.lstrip()
        try:
            if text.startswith(".") and text[:4].lower() != ".raw":
                directive, *argument = text.split(maxsplit=1)
                self._directive(directive.lower(), "".join(argument).rstrip(), _start_of(line, number))
            elif text:
                (self._current or self._kernel()).instruction(line, number)
        except ParseError as error:
            self._problems.add(Place(number, error.column), error.reason)
        except Error as error:
            self._problems.add(_start_of(line, number), str(error))

    def _opening(self, text: str, place: Place) -> None:
        """Without a version and an architecture nothing else can be read, so these errors end the run."""
        directive, *words = text.lower().split()
        where = f"{self._problems.source}:{place.line}"
        if not self._versioned and directive == ".subptx" and len(words) == 1 and words[0].isdigit():
            if words[0] != str(VERSION):
                raise Unsupported(f"{where}: the text has format {words[0][:9]}; this subptx reads {VERSION}")
            self._versioned = True
        elif self._versioned and directive == ".arch" and re.fullmatch(r"sm_\d{2,3}[af]?", " ".join(words)):
            try:
                target_for(words[0]).require_readable()
            except Unsupported as error:
                raise Unsupported(f"{where}: {error}") from error
            self.arch = words[0]
        else:
            self._problems.add(place, f"a file starts with the lines `.subptx {VERSION}` and `.arch sm_90a`")
            self._problems.check()

    def _kernel(self) -> "_KernelReader":
        if self._current is None:
            self._current = _KernelReader(Kernel("", self.arch, (), 0), Place(0), self._problems)
            raise Error("this belongs to a kernel: put `.kernel NAME` before it")
        return self._current

    def _directive(self, directive: str, argument: str, place: Place) -> None:
        if directive in (".kernel", ".function"):
            kernel = Kernel("", self.arch, (), 0, entry=directive == ".kernel")
            self._current = _KernelReader(kernel, place, self._problems)
            name = self._current.fields["name"] = _string(argument)
            if self._kernels.setdefault(name, self._current) is not self._current:
                raise Error(f"there is a kernel {name} already")
        elif directive in _KERNEL_DIRECTIVES:
            self._kernel().declare(directive, argument)
        elif directive in _FILE_DIRECTIVES:
            raise Error(f"{directive} cannot stand here: a file holds one cubin, and says this once")
        else:
            hint = suggestion(directive, _FILE_DIRECTIVES + _KERNEL_DIRECTIVES)
            raise Error(f"there is no directive {directive[:40]}{hint}")


class _KernelReader:
    def __init__(self, kernel: Kernel, place: Place, problems: Problems) -> None:
        self.fields: dict[str, Any] = {}
        self._text = KernelText(kernel, place)
        self._arch = kernel.arch
        self._problems = problems
        self._body: list[Item] = []
        self._labels = {START}
        self._uses: list[tuple[str, Place]] = []
        self._destinations: dict[int, tuple[str, ...]] = {}
        self._parameters: list[Parameter] = []
        self._addresses: dict[str, int] = {}

    def declare(self, directive: str, argument: str) -> None:
        if directive == ".param":
            self._parameter([part.strip() for part in argument.split(",")])
        elif directive == ".allow":
            if argument.lower() != "hazards":
                raise Error("the only thing to allow is `.allow hazards`")
            self._text.allows_hazards = True
        elif directive == ".original":
            self._text.fingerprint = argument.lower()
        elif directive == ".immovable":
            self.fields["obstacles"] = (*self.fields.get("obstacles", ()), _string(argument))
        elif RESOURCES[directive] in self.fields:
            raise Error(f"{directive} is given twice")
        else:
            self.fields[RESOURCES[directive]] = parse_number(argument)

    def _parameter(self, parts: list[str]) -> None:
        if len(parts) not in (2, 3) or not _PARAMETER_NAME.fullmatch(parts[0]):
            raise Error(
                "expected `.param NAME, BYTES`, with perhaps an offset after it, and no register's name"
            )
        if parts[0] in self._addresses:
            raise Error(f"there is a parameter {parts[0]} already")
        size, end = parse_number(parts[1]), sum(self._parameters[-1]) if self._parameters else 0
        offset = parse_number(parts[2]) if parts[2:] else aligned(end, min(size & -size, _WIDEST_SCALAR))
        self._parameters.append(Parameter(offset, size))
        self._addresses[parts[0]] = target_for(self._arch).abi.parameter_base + offset

    def label(self, name: str, place: Place) -> None:
        if name == START:
            return
        if name in self._labels:
            self._problems.add(place, f"there is a label {name} already")
            return
        self._labels.add(name)
        self._body.append(Label(name))

    def instruction(self, line: str, number: int) -> None:
        (operation, control, _), scheduled, origin, destinations = parse_statement(
            line, self._arch, self._addresses
        )
        text, kinds = self._text, tuple(map(type, operation.operands))
        tag = len(text.lines)
        if Relative in kinds:
            raise ParseError("a code address is a label, as in `(loop)", line.find("`") + 1)
        if LabelRef in kinds or destinations:
            labels = [x.label for x in operation.operands if isinstance(x, LabelRef)] + list(destinations)
            self._uses += [(label, Place(number, line.rfind(label) + 1)) for label in labels]
        if destinations or (operation.opcode in MAY_LEAVE and LabelRef not in kinds):
            self._destinations[tag] = destinations
        if not scheduled:
            text.unscheduled.add(tag)
        text.lines.append((number, line))
        text.origins.append(origin)
        self._body.append(Instruction(operation, control, tag))

    def finish(self) -> KernelText:
        for label, place in self._uses:
            if label not in self._labels:
                self._problems.add(place, f"there is no label {label}{suggestion(label, self._labels)}")
        start = [Label(START)] if any(label == START for label, _ in self._uses) else []
        if not self.fields.get("max_threads"):
            self.fields["max_threads"] = self.fields.get("required_threads")
        self._text.kernel = replace(
            self._text.kernel,
            body=(*start, *self._body),
            parameters=tuple(self._parameters),
            destinations=self._destinations,
            **self.fields,
        )
        return self._text
