"""PTX text to a Module. Comments and debugging sections are dropped; source lines are kept apart."""

import re
from collections.abc import Iterator

from subptx.errors import Error, Unsupported
from subptx.ptx.syntax import (
    NAME,
    Declaration,
    Directive,
    Function,
    Instruction,
    Label,
    Module,
    Parameter,
    Statement,
    rename,
)

MAX_CHARACTERS = 256 << 20
_MAX_REGISTERS = 1 << 22
_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_SPACE = re.compile(r"\s*")
_TO_END_OF_LINE = re.compile(r"\.(version|target|address_size|file|loc)\b[^\n;]*;?")
_SECTION = re.compile(r"\.section\b[^{]*\{[^}]*\}")
_FUNCTION = re.compile(
    r"((?:\.(?:visible|weak|extern)\s+)*\.(?:entry|func)\b\s*(?:\.attribute\s*\((?:[^()]|\([^()]*\))*\)\s*)?(?:\([^)]*\))?)"
    r"\s*([%$\w]+)\s*(?:\(([^)]*)\))?((?:\.pragma[^;]*;|[^;{])*)([;{])"
)
_TO_SEMICOLON = re.compile(r'(?:"[^"\n]*"|[^;"])*;')
_LABEL = re.compile(r"([%$\w]+)\s*:(?!:)")
_INSTRUCTION = re.compile(r"(?:@\s*(!?)\s*([%$\w]+)\s+)?([a-z]\w*)((?:\s*\.[\w:]+)*)(.*);", re.DOTALL)
_OPERAND = re.compile(r"(?:\[[^\]]*\]|\{[^}]*\}|\([^)]*\)|[^,])+")
_REGISTERS = re.compile(r"\.reg\s*((?:\.\w+\s*)+)(.*);", re.DOTALL)
_VARIABLE = re.compile(r"\.(?:local|shared|param|const|global|extern|visible|weak|common)\b")
_TUNING = re.compile(r'(\.\w+)((?:"[^"]*"|[^."])*)')


def parse(text: str, source: str = "PTX") -> Module:
    """Raises Error, with the line, for text that is not PTX."""
    if len(text) > MAX_CHARACTERS:
        raise Error(f"{source}: {len(text):,} characters is over the limit of {MAX_CHARACTERS:,}")
    try:
        return _Parser(text, source).module()
    except RecursionError:
        raise Error(f"{source}: its scopes are nested too deeply") from None


def _declared_name(text: str) -> str:
    """The first identifier of a declaration that is outside any parentheses."""
    match = NAME.search(re.sub(r"\([^()]*\)", "", text.partition("=")[0]))
    return match[0] if match else ""


class _Parser:
    def __init__(self, text: str, source: str) -> None:
        self._text = _COMMENT.sub(
            lambda match: match[1] or " " + "\n" * match[0].count("\n"), text.rstrip("\0")
        )
        self._source, self._at, self._count = source, 0, 0
        self._files = dict(re.findall(r'\.file\s+(\d+)\s+"([^"\n]*)"', self._text))

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        match = pattern.match(self._text, self._at)
        self._at = match.end() if match else self._at
        return match

    def _next(self) -> str:
        """The next character that is not white space, or none at the end."""
        self._take(_SPACE)
        return self._text[self._at : self._at + 1]

    def _place(self) -> str:
        return f"{self._source}:{self._text.count(chr(10), 0, self._at) + 1}"

    def _statement(self) -> str:
        if not (match := self._take(_TO_SEMICOLON)):
            raise Error(f"{self._place()}: a statement has no end")
        return match[0]

    def module(self) -> Module:
        header: list[str] = []
        items: list[Declaration | Function] = []
        while first := self._next():
            if first != ".":
                raise Error(f"{self._place()}: a directive was expected, not {first!r}")
            if line := self._take(_TO_END_OF_LINE):
                header += [re.sub(r",\s*debug\b", "", line[0].strip())] * (line[1] not in ("file", "loc"))
            elif head := self._take(_FUNCTION):
                items.append(self._function(head) if head[5] == "{" else Declaration(head[2], head[0]))
            elif not self._take(_SECTION):
                text = self._statement()
                items.append(Declaration(_declared_name(text), text))
        if not header:
            raise Error(f"{self._source}: not PTX: it has no .version")
        return Module(tuple(header), tuple(items))

    def _function(self, head: re.Match[str]) -> Function:
        parameters = (each.strip() for each in (head[3] or "").split(",") if each.strip())
        tuning: dict[str, str] = {}
        for key, value in _TUNING.findall(head[4]):
            tuning[key] = f"{tuning[key]} {key} {value.strip()}" if key in tuning else value.strip()
        body = _Body()
        statements = self._scope(body, outermost=True)
        return Function(
            head[2],
            head[1].strip(),
            tuple(Parameter(_declared_name(each), each) for each in parameters),
            tuning,
            body.registers,
            tuple(body.variables),
            tuple(statements),
            body.lines,
        )

    def _scope(self, body: "_Body", outermost: bool = False) -> list[Statement]:
        """The statements up to the closing brace. A label may be used early, so names change last."""
        body.scopes += 1
        suffix = "" if outermost else f"_scope{body.scopes}_"
        names: dict[str, str] = {}
        statements: list[Statement] = []
        while (first := self._next()) != "}":
            if first == "{":
                self._at += 1
                statements += self._scope(body)
            elif line := self._take(_TO_END_OF_LINE):
                file, number = [*line[0].split(), "", ""][1:3]
                body.line = f"{self._files[file]}:{number}" if file in self._files and number != "0" else ""
            elif label := self._take(_LABEL):
                names[label[1]] = label[1] + suffix
                listed = self._next() == "." and re.match(
                    r"\.(call|branch)", self._text[self._at : self._at + 7]
                )
                statements.append(Directive(self._statement(), label[1]) if listed else Label(label[1]))
            elif first == ".":
                statements += self._directive(body, names, suffix)
            else:
                statements.append(self._instruction(body))
        self._at += 1
        return [_renamed(each, names) for each in statements] if suffix and names else statements

    def _directive(self, body: "_Body", names: dict[str, str], suffix: str) -> Iterator[Directive]:
        text = self._statement()
        if registers := _REGISTERS.fullmatch(text):
            kinds = registers[1].replace(".", " ").split()
            if len(kinds) > 1:
                raise Unsupported(f"{self._place()}: vector registers are not supported")
            for name, count in re.findall(r"([%$\w]+)\s*(?:<\s*(\d+)\s*>)?", registers[2]):
                if int(count or 0) + len(body.registers) > _MAX_REGISTERS:
                    raise Error(f"{self._place()}: more than {_MAX_REGISTERS:,} registers")
                for each in [f"{name}{number}" for number in range(int(count))] if count else [name]:
                    names[each] = each + suffix
                    body.registers[each + suffix] = kinds[0]
        elif _VARIABLE.match(text):
            name = _declared_name(text)
            names[name] = name + suffix
            body.variables.append(rename(text, {name: name + suffix}))
        else:
            yield Directive(text)

    def _instruction(self, body: "_Body") -> Instruction:
        text = self._statement()
        if not (match := _INSTRUCTION.fullmatch(text)):
            self._at -= len(text)
            raise Error(f"{self._place()}: not an instruction: {text[:40]!r}")
        self._count += 1
        if body.line:
            body.lines[self._count] = body.line
        operands = tuple(" ".join(each.split()) for each in _OPERAND.findall(match[5]) if each.strip())
        modifiers = tuple(match[4].replace(".", " ").split())
        return Instruction(match[3], modifiers, operands, (match[1] or "") + (match[2] or ""), self._count)


class _Body:
    """What the scopes of one function add up to."""

    def __init__(self) -> None:
        self.registers: dict[str, str] = {}
        self.variables: list[str] = []
        self.lines: dict[int, str] = {}
        self.line = ""
        self.scopes = 0


def _renamed(statement: Statement, names: dict[str, str]) -> Statement:
    if isinstance(statement, Instruction):
        return statement.renamed(names)
    if isinstance(statement, Label):
        return Label(names.get(statement.name, statement.name))
    if not statement.label:
        return statement
    return Directive(rename(statement.text, names), names.get(statement.label, statement.label))
