"""The JSON that Triton leaves beside a cubin. It has the shared memory, which the cubin does not record."""

import json
import os
from pathlib import Path

from subptx.api.block_sizes import whole_number
from subptx.errors import Error, within
from subptx.files import read_text
from subptx.model.loops import Setting
from subptx.module import Cubin
from subptx.target.machine import WARP

_MAX_BYTES = 16 << 20


def with_triton_metadata(setting: Setting, cubin: Cubin, name: str) -> Setting:
    """What the user says goes first. A JSON file that is not Triton's for this kernel is passed over."""
    path = Path(cubin.source)
    if path.suffix.lower() not in (".cubin", ".ptx") or not os.path.isfile(path := path.with_suffix(".json")):
        return setting
    try:
        fields = json.loads(read_text(path, _MAX_BYTES))
    except (Error, ValueError, RecursionError):
        return setting
    if (
        not isinstance(fields, dict)
        or fields.get("name") != name
        or not fields.keys() >= {"shared", "num_warps"}
    ):
        return setting
    with within(path):
        shared, warps = (
            whole_number("shared", fields["shared"], 0),
            whole_number("num_warps", fields["num_warps"], 1),
        )
    return setting._replace(
        block=setting.block or cubin.resources(name).required_threads or WARP * warps,
        dynamic_shared=shared if setting.dynamic_shared is None else setting.dynamic_shared,
    )
