"""Work on many cores, of which only the tasks that the cache does not know are done."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from subptx.cache import Results
from subptx.workers import Workers, spread

T = TypeVar("T")


def spread_remembered(
    function: Callable[..., T], tasks: Sequence[tuple[Any, ...]], workers: Workers
) -> Iterator[tuple[int, T]]:
    """Like `spread`, for a function whose result depends on nothing but its arguments.

    A Cubin counts by its bytes alone, so a result may have been computed under another `source`.
    """
    with Results[T]() as results:
        keys = [results.key((function, task)) for task in tasks]
        missing = []
        for index, key in enumerate(keys):
            if (known := results.get(key)) is None:
                missing.append(index)
            else:
                yield index, known
        for position, result in spread(function, [tasks[index] for index in missing], workers):
            results.put(keys[missing[position]], result)
            yield missing[position], result
