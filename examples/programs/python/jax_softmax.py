"""A softmax in JAX. It prints a digest of the result.

JAX takes most of the GPU's memory as one allocation, which is too large to save, unless it is told not to.
"""

import hashlib
import os

import numpy as np

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax

step = jax.jit(lambda values: 1000 * jax.nn.softmax(jax.numpy.tanh(values) + values[::-1]))
values = jax.device_put(np.random.default_rng(0).random((4096, 1000), np.float32))
for _ in range(20):
    values = step(values)
print(hashlib.sha256(np.asarray(values).tobytes()).hexdigest())
