"""An architecture's tables on disk."""

import json
from collections import defaultdict
from pathlib import Path

from subptx.target import storage
from subptx.target.forms import Form
from subptx.target.tables import INDEX, Tables
from tools.derive.architectures import Architecture
from tools.derive.choices import values_of
from tools.derive.seeds import adopt_defaults, read_seeds

_BEFORE_VOLTA = {"older_spelling": True, "unguarded": 0}


def load(directory: Path) -> list[Form]:
    """Fresh copies of all the forms there, if any."""
    if not (directory / INDEX).exists():
        return []
    tables = Tables(directory)
    return [form for opcode in tables.opcodes for form in tables.forms(opcode)]


def save(directory: Path, architecture: Architecture, forms: list[Form], version: str) -> None:
    """Apply the seeds, and write the index and each opcode's file, unless the parent has the same one."""
    directory.mkdir(parents=True, exist_ok=True)
    parent = Tables(directory.with_name(architecture.parent)) if architecture.parent else None
    by_opcode: dict[str, list[Form]] = defaultdict(list)
    for form in sorted(forms, key=lambda form: (form.opcode, form.usual & architecture.key_mask)):
        by_opcode[form.opcode].append(form)
    seeds, keys, borrowed, written = read_seeds(architecture), {}, {}, {INDEX}
    mask = architecture.key_mask | architecture.prefix_mask
    for opcode, own in by_opcode.items():
        values = sorted({key for form in own for key in _keys(form, mask)})
        keys[opcode] = " ".join(f"{key:x}" for key in values)
        text = storage.dumps(adopt_defaults(own, [x for x in seeds if x & mask in values]))
        if parent and opcode in parent.opcodes and parent.path_of(opcode).read_text() == text:
            borrowed[opcode] = parent.path_of(opcode).parent.name
        else:
            written.add(_write(directory / f"{opcode}.json", text))
    index = {
        "format": storage.FORMAT,
        "nvdisasm": version,
        "word_bytes": architecture.layout.word_bytes,
        **({"groups": architecture.layout[1:], **_BEFORE_VOLTA} if architecture.retired else {}),
        "key_mask": f"{mask:x}",
        "guard_at": architecture.guard_at,
        "control_at": architecture.control_at,
        **({"metadata_flag": f"{architecture.metadata_flag:x}"} if architecture.metadata_flag else {}),
        "opcodes": keys,
        "borrowed": borrowed,
    }
    _write(directory / INDEX, json.dumps(index, indent=1) + "\n")
    for path in directory.glob("*.json"):
        if path.name not in written:
            path.unlink()


def _keys(form: Form, mask: int) -> list[int]:
    return [form.usual & mask & form.fixed | value for value in values_of(mask & ~form.fixed)]


def _write(path: Path, text: str) -> str:
    draft = path.with_suffix(".draft")
    draft.write_text(text)
    return draft.replace(path).name
