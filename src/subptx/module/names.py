"""The names by which a user may call a kernel: mangled, demangled, or shortened."""

import ctypes
import re
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import cache
from itertools import islice

from subptx.errors import Error

_ANONYMOUS = "(anonymous namespace)::"
_ABBREVIATED = ("void", "std")
_LONGEST_MANGLED = 1 << 16
_LONGEST_DEMANGLED = 1024  # GNU's demangler refuses longer names
_LISTED = 8
_SEARCHED = 10_000
"""How many names a message gives, and among how many it looks for them."""


@cache
def _cpp_runtime() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libstdc++.so.6")
    except OSError:
        return None


def demangle(name: str) -> str:
    """A C++ name as its source spells it. Other names, and all where no C++ runtime is, stay as they are."""
    library = _cpp_runtime() if name.startswith("_Z") and len(name) < _LONGEST_MANGLED else None
    if library is None:
        return name
    function = library["__cxa_demangle"]
    function.restype = ctypes.c_void_p
    pointer = function(name.encode(), None, None, None)
    if not pointer:
        return name
    text = ctypes.string_at(pointer).decode(errors="replace")
    library.free(ctypes.c_void_p(pointer))
    return text


def spellings(name: str) -> list[str]:
    """From longest to shortest: `_ZN2ns1fIiEEvi`, `void ns::f<int>(int)`, `ns::f<int>`, `ns::f` and `f`."""
    full = demangle(name)
    if full == name:
        scopes = _scopes(name) if len(name) > _LONGEST_DEMANGLED else []
        return [name] * 4 + ["::".join(scopes), scopes[-1]] if scopes else [name]
    signature, depth, bare = full.replace(_ANONYMOUS, "").removeprefix("void "), 0, ""
    for match in re.finditer(r"[^<>(]+|.", signature):
        if match[0] == "(" and not depth:
            signature = signature[: match.start()]
            break
        depth += (match[0] == "<") - (match[0] == ">")
        bare += match[0] if not depth and match[0] != ">" else ""
    last = bare.rpartition("::")[2]
    return [name, full, signature, signature[signature.find(last) :], bare, last]


def _scopes(name: str) -> list[str]:
    """The namespaces and the name with which a mangled name starts."""
    scopes, start = [], re.match(r"_ZN?L?", name)
    at = start.end() if start else len(name)
    while length := re.match(r"[1-9][0-9]{0,3}", name[at : at + 4]):
        at += length.end() + int(length[0])
        scopes.append(name[at - int(length[0]) : at])
    return scopes


def short_name(name: str) -> str:
    """A kernel's name without its namespaces, template arguments and parameters."""
    return spellings(name)[-1]


def matches(name: str, pattern: str) -> bool:
    """Whether a name or glob selects the kernel."""
    return any(spelling == pattern or fnmatchcase(spelling, pattern) for spelling in spellings(name))


def literal_of(pattern: str) -> str:
    """Text that every mangled name that the pattern selects must hold. It spares most names the demangler."""
    start = re.split(r"\W", pattern, maxsplit=1, flags=re.ASCII)[0]
    return "" if any(word.startswith(start) for word in _ABBREVIATED) else start


def matching(names: Collection[str], pattern: str) -> list[str]:
    """The name that is the pattern itself, or else all that it selects."""
    if pattern in names:
        return [pattern]
    literal = literal_of(pattern)
    return [name for name in names if literal in name and matches(name, pattern)]


def no_match(source: str, pattern: str, names: Iterable[str]) -> Error:
    """The error for a pattern that selects nothing, with the names that come nearest."""
    short = list(dict.fromkeys(map(short_name, islice(names, _SEARCHED))))
    near = get_close_matches(pattern, short, _LISTED) or short[:_LISTED]
    listed = ", ".join(near) + (f" and {len(short) - len(near)} more" if len(near) < len(short) else "")
    return Error(f"{source}: no kernel matches {pattern!r}; it has {listed or 'none'}")
