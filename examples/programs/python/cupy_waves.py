"""A wave equation in CuPy, on strided views. It prints a digest of the field.

CuPy gives the driver only machine code, which cannot be rewritten, unless it is told to give PTX.
"""

import hashlib
import os

os.environ.setdefault("CUPY_COMPILE_WITH_PTX", "1")

import cupy as cp
import numpy as np

old, new = cp.asarray(np.random.default_rng(0).random((2, 2000, 3000), np.float32))
for _ in range(20):
    around = new[2:, 1:-1] + new[:-2, 1:-1] + new[1:-1, 2:] + new[1:-1, :-2]
    old[1:-1, 1:-1] = new[1:-1, 1:-1] + 0.25 * around - old[1:-1, 1:-1]
    old, new = new, old
print(hashlib.sha256(new.get().tobytes()).hexdigest())
