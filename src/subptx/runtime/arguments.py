"""What a kernel can be passed."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from subptx.runtime import elements
from subptx.runtime.foreign import View

CHUNK = 1 << 22  # elements made at a time, so that a large array never lies on the host whole


class Random(NamedTuple):
    """Seeded values: uniform from `low` up to but not including `high`, or standard normal."""

    seed: tuple[int, ...]
    normal: bool
    low: Any
    high: Any


class Repeated(NamedTuple):
    """A few values, over and over."""

    values: NDArray[Any]


@dataclass(eq=False)
class Array:
    """Memory on the GPU, passed as a pointer. Arguments that share memory share one Array."""

    name: str
    type: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    contents: Random | Repeated | View | NDArray[Any]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def chunks(self) -> Iterator[NDArray[Any]]:
        """The initial contents, flat and in pieces."""
        size, contents = math.prod(self.shape), self.contents
        if isinstance(contents, Random):
            generator = np.random.default_rng(contents.seed)
            for start in range(0, size, CHUNK):
                yield _draw(generator, contents, self.type, min(CHUNK, size - start))
        elif isinstance(contents, Repeated):
            piece = np.tile(contents.values, min(size, CHUNK) // len(contents.values) + 1)
            for start in range(0, size, len(piece)):
                yield piece[: size - start]
        else:
            yield (contents.download(self.dtype) if isinstance(contents, View) else contents).reshape(-1)

    def to_numpy(self) -> NDArray[Any]:
        """The initial contents, whole."""
        return np.concatenate(list(self.chunks())).reshape(self.shape)

    def __getstate__(self) -> dict[str, Any]:
        """Another process cannot see this one's memory, so it is sent the contents."""
        if isinstance(self.contents, View):
            return vars(self) | {"contents": self.contents.download(self.dtype)}
        return vars(self)


def _draw(generator: np.random.Generator, random: Random, element: str, count: int) -> NDArray[Any]:
    if element in elements.INTEGERS:
        return generator.integers(random.low, random.high, count, np.dtype(element))
    precision: Any = np.float64 if element == "float64" else np.float32
    if random.normal:
        return elements.rounded(generator.standard_normal(count, precision), element)
    share = generator.random(count, precision)
    return elements.rounded(random.low * (1 - share) + random.high * share, element)


class Scalar(NamedTuple):
    """Bytes passed by value."""

    name: str
    data: bytes
    alignment: int


class Number(NamedTuple):
    """A Python int or float, which takes its width from the parameter."""

    name: str
    value: int | float


class TensorMap(NamedTuple):
    """A tiled TMA descriptor of an array. The box is in the array's own order, innermost last."""

    name: str
    array: Array
    box: tuple[int, ...]
    swizzle: int


class Struct(NamedTuple):
    """Fields passed by value, laid out as C lays them out."""

    name: str
    fields: tuple["Argument", ...]
    alignment: int = 1  # where it is more than the fields' own


Argument = Array | Scalar | Number | TensorMap | Struct


def arrays_in(arguments: Iterable[Argument]) -> list[Array]:
    """Every array that the arguments point to, once each and in order."""
    found: list[Array] = []
    for argument in arguments:
        if isinstance(argument, Struct):
            found += arrays_in(argument.fields)
        elif isinstance(argument, TensorMap):
            found.append(argument.array)
        elif isinstance(argument, Array):
            found.append(argument)
    return list(dict.fromkeys(found))
