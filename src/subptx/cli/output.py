"""How commands print. Names come from other people's files, so nothing printed may steer a terminal."""

import json
import sys
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import RenderableType

JSON_FORMAT = 1

json_printed = False
"""Whether this process has printed its JSON object, after which a failure must not add another."""


def harmless(text: str) -> str:
    """The text with a question mark for each control character other than a line break or a tab."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() or char in "\n\t" else "?" for char in text)


def show(*parts: "RenderableType", soft_wrap: bool = False, stderr: bool = False) -> None:
    """Print a report, by default on standard output. A string is plain text, and is never wrapped."""
    from rich.console import Console
    from rich.segment import Segments
    from rich.text import Text

    console = Console(stderr=stderr)
    unwrapped = console.options.update(no_wrap=True, overflow="ignore")
    for part in parts:
        options = unwrapped if soft_wrap or isinstance(part, str) else None
        segments = console.render(Text(part) if isinstance(part, str) else part, options)
        console.print(Segments(each._replace(text=harmless(each.text)) for each in segments), crop=False)


def tell(message: object) -> None:
    """Print a message on standard error."""
    print(harmless(str(message)), file=sys.stderr)


def tell_skipped(messages: Iterable[str]) -> None:
    """Name on standard error the parts of a file that a command did not work on."""
    for message in messages:
        tell(f"subptx: skipped: {message}")


def show_json(fields: Mapping[str, object]) -> None:
    """Print a command's one JSON object."""
    global json_printed
    text = json.dumps({"format": JSON_FORMAT, **fields})
    json_printed = True
    print(text)
