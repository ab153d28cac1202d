"""A digest by which the assembler knows a kernel that nobody has edited."""

import json
from collections.abc import Mapping
from hashlib import blake2b

from subptx.ir import Kernel


def fingerprint(kernel: Kernel, labels: Mapping[str, int], code: bytes) -> str:
    """It covers the code, the declarations and the labels' places, but not the labels' names."""
    sizes = (kernel.registers, kernel.shared_bytes, kernel.local_bytes, kernel.barriers)
    limits = [limit or 0 for limit in (kernel.max_threads, kernel.required_threads, kernel.max_registers)]
    tables = [
        [labels.get(name) for name in names] for _, names in sorted(kernel.destinations.items()) if names
    ]
    facts = (
        kernel.name,
        kernel.entry,
        kernel.parameters,
        sizes,
        limits,
        sorted(set(labels.values())),
        tables,
    )
    return blake2b(json.dumps(facts).encode() + code, digest_size=8).hexdigest()
