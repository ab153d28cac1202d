"""A blur in Numba. It prints a digest of the image."""

import hashlib

import numpy as np
from numba import cuda


@cuda.jit(lineinfo=True)
def blur(out, image):
    row, column = cuda.grid(2)
    if 0 < row < image.shape[0] - 1 and 0 < column < image.shape[1] - 1:
        across = image[row, column - 1] + image[row, column + 1]
        out[row, column] = (across + image[row - 1, column] + image[row + 1, column]) * np.float32(0.25)


first, second = map(cuda.to_device, np.random.default_rng(0).random((2, 2048, 2048), np.float32))
for _ in range(20):
    blur[(128, 128), (16, 16)](second, first)
    first, second = second, first
print(hashlib.sha256(first.copy_to_host().tobytes()).hexdigest())
