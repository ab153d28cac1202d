"""Named tuples, dataclasses, enums and containers as JSON.

Unlike pickle, reading imports nothing and calls no function: it builds only subptx's own records and enums.
"""

import binascii
import json
import sys
from collections.abc import Mapping
from enum import Enum
from functools import cache, partial
from numbers import Integral
from types import FunctionType
from typing import Any

_SCALARS = (str, int, float, bool, type(None))
_SEQUENCES: dict[str, Any] = {"tuple": tuple, "list": list, "frozenset": frozenset, "set": set}


class NotPlain(ValueError):
    """A value that cannot be written, or data that is not a value."""


def dumps(value: object) -> bytes:
    """Values that differ, in type or otherwise, give different bytes.

    As part of a key, a value may also hold named functions, and objects that have a `content_digest`.
    Those cannot be read back.
    """
    return json.dumps(_plain(value), separators=(",", ":")).encode()


def loads(data: bytes) -> object:
    """The inverse of `dumps`."""
    try:
        return _built(json.loads(data))
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise NotPlain(error) from error


def _plain(value: Any) -> object:  # noqa: ANN401
    """All but a scalar becomes a list: its type's name, and then its parts."""
    kind: Any = type(value)
    if kind in _SCALARS:
        return value
    if isinstance(value, Enum):
        return [_name(kind), _plain(value.value)]
    if isinstance(value, tuple | list):
        return [_name(kind), *map(_plain, value)]
    if kind in (set, frozenset):
        return [_name(kind), *sorted(map(_plain, value), key=repr)]
    if isinstance(value, Mapping):
        return ["dict", *(_plain(part) for item in value.items() for part in item)]
    if kind is bytes:
        return ["bytes", binascii.b2a_base64(value, newline=False).decode()]
    if isinstance(value, float | Integral):  # numpy's
        return float(value) if isinstance(value, float) else int(value)
    if hasattr(kind, "content_digest"):
        return ["digest", value.content_digest]
    if hasattr(kind, "__dataclass_fields__"):
        return [_name(kind), *(_plain(getattr(value, name)) for name in kind.__dataclass_fields__)]
    if kind is partial:
        return ["partial", *map(_plain, (value.func, value.args, value.keywords))]
    if kind is FunctionType and "<" not in value.__qualname__:  # a closure has inputs that do not show
        return ["function", _name(value)]
    raise NotPlain(kind.__name__)


@cache
def _name(named: Any) -> str:  # noqa: ANN401
    return f"{named.__module__}:{named.__qualname__}".removeprefix("builtins:")


def _built(plain: object) -> Any:  # noqa: ANN401
    if not isinstance(plain, list):
        return plain
    name, parts = plain[0], [_built(part) for part in plain[1:]]
    if name in _SEQUENCES:
        return _SEQUENCES[name](parts)
    if name == "dict":
        return dict(zip(parts[::2], parts[1::2], strict=True))
    if name == "bytes":
        return binascii.a2b_base64(parts[0])
    kind = _record_named(name)
    if hasattr(kind, "__dataclass_fields__"):
        return kind(**dict(zip(kind.__dataclass_fields__, parts, strict=True)))
    return kind(*parts)


@cache
def _record_named(name: str) -> Any:  # noqa: ANN401
    module, _, own = name.partition(":")
    kind = vars(sys.modules[module])[own] if module.startswith("subptx.") else None
    if not isinstance(kind, type) or _name(kind) != name:
        raise NotPlain(name)
    if not (issubclass(kind, Enum | tuple) or hasattr(kind, "__dataclass_fields__")):
        raise NotPlain(name)
    return kind
