"""What ptxas says of wgmma pipelines that it had to slow down. It prints that among its usual notes."""

import re
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from subptx import toolkit
from subptx.errors import Error

Listener = Callable[[str, str], None]
"""It gets the name of a source, and what the compiler printed for it."""
_REMARK = re.compile(r"(?m)^ptxas \w+\s*: (\(C75\d\d\) .*)$")


class Remark(UserWarning):
    """One of ptxas's C75xx messages."""

    def __init__(self, source: str, text: str) -> None:
        super().__init__(source, text)
        self.source, self.text = source, text

    def __str__(self) -> str:
        return f"{self.source}: ptxas: {self.text}"

    @property
    def brief(self) -> str:
        """Without the kernel's name."""
        return re.sub(r" in (the )?function '.*'", "", self.text)

    def is_about(self, kernel: str) -> bool:
        """By its mangled name."""
        return f"function '{kernel}'" in self.text


def warn(source: str, printed: str) -> None:
    """The Listener that raises a warning for each remark."""
    for text in dict.fromkeys(_REMARK.findall(printed)):
        warnings.warn(Remark(source, text.strip()), stacklevel=2)


@contextmanager
def collected() -> Iterator[list[Remark]]:
    """Afterwards the list holds the remarks, which are then not shown as warnings. Other warnings are."""
    remarks: list[Remark] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", Remark)
        yield remarks
    for each in caught:
        if isinstance(each.message, Remark):
            remarks.append(each.message)
        else:
            warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)


def build(
    program: Path, options: Sequence[str], source: Path, subject: str, listener: Listener | None
) -> bytes:
    """What a compiler writes for one source. It leaves no file behind, even if it is interrupted."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "output")
        done = toolkit.call(program, [*options, source, "-o", output], subject, folder)
        if not output.is_file():
            raise Error(f"{subject}: {program.name} wrote nothing; check the options {' '.join(options)}")
        if listener:
            listener(subject, done.stderr + done.stdout)
        return output.read_bytes()
