"""Short names for reports. C++ kernels keep the template arguments that tell them from each other."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import NamedTuple

from subptx.module.names import demangle, short_name, spellings

WIDTH = 64
"""A name is cut to so many characters, unless more are needed to tell it from another."""
_ELIDED = "..."
_DEEPEST = 40
_NOISE = re.compile(r"\[abi:\w+\]|\((?:\w+::)*\w+\)(?=-?\d)|\b(?:\w+::)+|(?<=\d)u?l{0,2}\b")
"""ABI tags, the casts before enumerators, namespaces, and the suffixes of numbers."""
_MANGLED = re.compile(r"[ST][0-9A-Z]*_|L[a-z](?P<number>\d+)E|(?P<length>[1-9]\d{0,3})")


class _Term(NamedTuple):
    """A name or a value, with its template arguments."""

    text: str
    arguments: tuple["_Term", ...] = ()

    def spelled(self, arguments: Iterable[str] | None = None) -> str:
        """With these in place of its own. Several omissions in a row become one."""
        words = [each.spelled() for each in self.arguments] if arguments is None else list(arguments)
        kept = [word for n, word in enumerate(words) if not (n and word == _ELIDED == words[n - 1])]
        return f"{self.text}<{', '.join(kept)}>" if kept else self.text


def titles_of(names: Iterable[str]) -> dict[str, str]:
    """For each mangled name, a short one that differs from all the others."""
    groups: dict[str, list[str]] = defaultdict(list)
    for name in dict.fromkeys(names):
        groups[short_name(name)].append(name)
    titles: dict[str, str] = {}
    for short, group in groups.items():
        if any(demangle(name) == name != short for name in group):
            titles |= _from_mangled(short, group)
            continue
        terms = {name: _parsed(name) for name in group}
        distinct = list(set(terms.values()))
        roomy = len(distinct) == 1 or all(len(term.spelled()) <= WIDTH for term in distinct)
        for name, term in terms.items():
            titles[name] = _fitted(term, WIDTH) if roomy else _contrasted(term, distinct)
    for fuller in demangle, str:  # overloads, and namesakes in other namespaces
        counts = Counter(titles.values())
        titles = {name: title if counts[title] == 1 else fuller(name) for name, title in titles.items()}
    return titles


def title_of(name: str) -> str:
    """The short name of a kernel that is shown alone."""
    return titles_of([name])[name]


def _from_mangled(short: str, group: list[str]) -> dict[str, str]:
    """For names too long for the demangler: the first type, and each word at which others part from one."""
    words = {name: _words(name.partition(f"{len(short)}{short}")[2]) for name in group}
    titles = {}
    for name, own in words.items():
        partings = {_agreeing(own, other) for other in words.values() if other != own}
        shown = [word if place in {0, *partings} else _ELIDED for place, word in enumerate(own)]
        titles[name] = _Term(short).spelled([*shown, _ELIDED])
    return titles


def _agreeing(ours: list[str], theirs: list[str]) -> int:
    return sum(takewhile(bool, (one == two for one, two in zip(ours, theirs, strict=False))))


def _words(mangled: str) -> list[str]:
    """The numbers and names in a mangled name, but for names in lower case, which are mostly namespaces."""
    words, at = [], 0
    while found := _MANGLED.search(mangled, at):
        at = found.end() + int(found["length"] or 0)
        if word := found["number"] or mangled[found.end() : at]:
            words += [word] * (not word.islower() or word.endswith("_t"))
    return words


def _parsed(name: str) -> _Term:
    forms = spellings(name)
    if len(forms) < 4:
        return _Term(short_name(name))
    stack: list[tuple[str, list[_Term]]] = [("", [])]
    for token in re.findall(r"[<>]|[^<>,]+", _NOISE.sub("", forms[3])):
        siblings = stack[-1][1]
        if token == "<" and siblings and len(stack) < _DEEPEST:
            stack.append((siblings.pop().text, []))
        elif token == ">" and len(stack) > 1:
            text, arguments = stack.pop()
            stack[-1][1].append(_Term(text, tuple(arguments)))
        elif token.strip() not in ("", "const", "<", ">"):
            siblings.append(_Term(token.strip()))
    return stack[0][1][0] if len(stack) == 1 and stack[0][1] else _Term(forms[-1])


def _fitted(term: _Term, width: int) -> str:
    """As many of its arguments as fit, from the first on."""
    if len(whole := term.spelled()) <= width or not term.arguments:
        return whole
    words: list[str] = []
    for argument in term.arguments:
        room = width - len(
            term.spelled([*words, "", _ELIDED] if argument is not term.arguments[-1] else [*words, ""])
        )
        if len(word := _fitted(argument, room)) > room:
            return term.spelled([*words, _ELIDED])
        words.append(word)
    return term.spelled(words)


def _contrasted(term: _Term, group: Sequence[_Term]) -> str:
    """With only the arguments in which the group's terms differ."""
    kin = [other for other in group if other.text == term.text]
    if len(kin) == 1:
        return _fitted(term, WIDTH // 2)
    words = []
    for place, argument in enumerate(term.arguments):
        variants = {other.arguments[place : place + 1] for other in kin}
        others = [each for variant in variants for each in variant]
        words.append(_contrasted(argument, others) if len(variants) > 1 else _ELIDED)
        if argument.arguments:  # types are long, so one that tells it from some others spares the rest that
            kin = [other for other in kin if other.arguments[place : place + 1] == (argument,)]
    return term.spelled(words)
