"""The names by which a user may call a kernel: mangled, demangled, or shortened."""

import ctypes
import re
from fnmatch import fnmatchcase
from functools import cache

_ANONYMOUS = "(anonymous namespace)::"
_LONGEST_MANGLED = 1 << 16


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
        return [name]
    signature, depth, bare = full.replace(_ANONYMOUS, "").removeprefix("void "), 0, ""
    for match in re.finditer(r"[^<>(]+|.", signature):
        if match[0] == "(" and not depth:
            signature = signature[: match.start()]
            break
        depth += (match[0] == "<") - (match[0] == ">")
        bare += match[0] if not depth and match[0] != ">" else ""
    last = bare.rpartition("::")[2]
    return [name, full, signature, signature[signature.find(last) :], bare, last]


def short_name(name: str) -> str:
    """A kernel's name without its namespaces, template arguments and parameters."""
    return spellings(name)[-1]


def matches(name: str, pattern: str) -> bool:
    """Whether a name or glob selects the kernel."""
    return any(spelling == pattern or fnmatchcase(spelling, pattern) for spelling in spellings(name))
