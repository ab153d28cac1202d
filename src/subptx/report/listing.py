"""Colour for the text of a cubin. Plain escape codes, since listings can have a million lines."""

import re

_DIM, _BOLD, _RED, _GREEN, _YELLOW, _MAGENTA, _CYAN = "2", "1", "31", "32", "33", "35", "36"
_TOKENS = {
    "comment": (r"//.*|@[0-9a-f]{4,}\b", _DIM),
    "control": (r"\[B[-\d]{6}:[^\]]*\]", _DIM),
    "label": (r"^[\w.$]+:|`\([^)]*\)", _YELLOW),
    "directive": (r"^\.\w+", _MAGENTA),
    "predicate": (r"@?!?\bU?P[\dT]\b", _RED),
    "register": (r"\bU?R(?:\d+|Z)\b", _CYAN),
    "number": (r"\b0x[0-9a-f]+\b", _GREEN),
    "opcode": (r"(?<=[\]\d] )[A-Z][\w.]*", _BOLD),
}
_TOKEN = re.compile(
    "|".join(f"(?P<{kind}>{pattern})" for kind, (pattern, _) in _TOKENS.items()), re.MULTILINE
)


def coloured(text: str) -> str:
    """The text with ANSI colours."""
    return _TOKEN.sub(lambda token: f"\x1b[{_TOKENS[token.lastgroup or ''][1]}m{token[0]}\x1b[0m", text)
