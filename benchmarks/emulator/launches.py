"""The benchmark suite at sizes that the emulator runs in a moment."""

from functools import partial
from typing import Any

import subptx


def _array(kind: str, *shape: int, **more: object) -> dict[str, Any]:
    return {"type": kind, "shape": list(shape), **more}


_floats, _halves, _words = (partial(_array, kind) for kind in ("float32", "float16", "uint32"))
_boxed = partial(_halves, box=[128, 64], swizzle=128)
_SIZES: dict[str, tuple[Any, Any, list[Any]]] = {
    "conv2d": ((1, 1, 1), 256, [_floats(8, 10, 66), _floats(8, 3, 3, 32), _floats(32, 8, 64), 8, 32, 8, 64]),
    "distances": ((2, 1), (16, 16), [_floats(32, 128), _floats(32, 128), _floats(128, 128), 128, 128, 32]),
    "fft": (2, 128, [_floats(32, 256, 2), _floats(32), _floats(32, 256, 2), 256, 2]),
    "fir": (1, 256, [_floats(4096), _floats(3072)]),
    "hgemm_mma": ((2, 2), 256, [_halves(256, 256), _halves(256, 256), _floats(256, 256), 256, 256]),
    "hgemm_wgmma": ((2, 2), 256, [_boxed(256, 512), _boxed(256, 512), _floats(256, 256), 256, 512]),
    "nbody": (2, 256, [_floats(512, 4), _floats(512, 4, low=0, high=1), _floats(512, 4), 512, 0.01]),
    "outer_product": (2, 256, [_floats(4096), _floats(512), 16]),
    "polynomial": (2, 256, [_floats(4096), _floats(2048), _floats(4096), 2048]),
    "sgemm_8x4": ((2, 2), 256, [_floats(256, 64), _floats(64, 128), _floats(256, 128), 128, 64, 0.5]),
    "sgemm_8x8": ((2, 2), 256, [_floats(256, 64), _floats(64, 256), _floats(256, 256), 256, 64]),
    "sha256": (2, 256, [_words(8, 512), _words(8, 512), 512, 2]),
    "softmax": (4, 256, [_floats(4, 4096, low=-8, high=8), _floats(4, 4096)]),
    "transpose": ((2, 2), (64, 8), [_floats(128, 128), _floats(128, 128), 128, 128]),
}
SUITE = {
    name: subptx.Launch(
        name,
        grid=grid,
        block=block,
        arguments=arguments,
        shared_bytes=99328 * (name == "hgemm_wgmma"),
        constants={"taps": _floats(1024)} if name == "fir" else {},
    )
    for name, (grid, block, arguments) in _SIZES.items()
}
