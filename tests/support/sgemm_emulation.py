"""Running SGEMM's launches in the emulator."""

from functools import cache

import numpy as np

import subptx
from subptx.blas import kernels
from subptx.blas.arrays import Array
from subptx.blas.elements import ELEMENTS
from tests.support.words import BASE, Memory, launch


@cache
def module_of(kernel):
    return subptx.load(kernels.generate(kernel))


def emulate(calls, memory):
    for kernel, grid, threads, arguments in calls:
        launch(module_of(kernel), grid, threads, arguments, memory)


class Heap:
    """Arrays in the emulator's memory, each in an allocation of its own."""

    def __init__(self):
        self.memory, self._used = Memory(1 << 17), 0
        self.memory.present[:] = False

    def copy(self, values, by_columns=False, element=None):
        """The array on the host, and as SGEMM sees it."""
        stored = np.ascontiguousarray(values.swapaxes(-1, -2) if by_columns else values)
        start, words = self._used, -(-stored.nbytes // 4)
        self._used += words + 8 - words % 4
        self.memory.present[start : start + words] = True
        own = self.memory.words[start:].view(stored.dtype)[: stored.size].reshape(stored.shape)
        own[...] = stored
        own = own.swapaxes(-1, -2) if by_columns else own
        strides = tuple(each // own.itemsize for each in own.strides)
        return own, Array(BASE + 4 * start, own.shape, strides, 0, None, element or ELEMENTS[own.dtype.name])

    def run(self, plan):
        _, workspace = self.copy(np.full(plan.workspace // 4 + 1, np.nan, np.float32))
        emulate(plan.calls(workspace.address), self.memory)
