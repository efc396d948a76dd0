"""Thread-parallel work on large arrays. No result depends on the number of threads."""

import gc
import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any
lazy from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

SLICE_SIZE = 1 << 17
"""The number of elements that justifies a thread and still fits in the CPU cache."""

MAX_THREADS = 4
"""Memory is the bottleneck beyond this, and each thread holds arrays of its own."""


def count_cpus() -> int:
    """Return the number of CPUs that this process may use."""
    return os.process_cpu_count() or 1


def parallel_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], size: float = math.inf
) -> Iterator[Result]:
    """Map `function` over `items` in order, on threads if `size`, the total of array elements, is large."""
    thread_count = min(count_cpus(), MAX_THREADS) if size > 2 * SLICE_SIZE else 1
    if thread_count == 1:
        yield from map(function, items)
        return

    pool = ThreadPoolExecutor(thread_count)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            try:
                pending.append(pool.submit(function, item))
            except RuntimeError:  # There is no memory for a thread's stack.
                raise MemoryError from None
            if len(pending) > 2 * thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def run_concurrently[Result, Item](
    main: Callable[[], Result], other: Callable[[], Item], size: int
) -> tuple[Result, Item]:
    """Return the results of `main` and `other`, running `other` on a second thread if `size` is large."""
    if size <= 2 * SLICE_SIZE or count_cpus() == 1:
        return main(), other()

    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(other)
        return main(), pending.result()


def map_slices[Result](function: Callable[[slice], Result], count: int, width: int = 1) -> list[Result]:
    """Return `function` of consecutive slices of `count` rows of `width` elements."""
    step = SLICE_SIZE // max(width, 1) + 1
    if count <= step:
        return [function(slice(0, count))]
    parts = (slice(start, min(start + step, count)) for start in range(0, count, step))
    return list(parallel_map(function, parts, count * width))


def take_rows[Array: NDArray[Any]](source: Array, indices: NDArray[np.integer]) -> Array:
    """Return `source[indices]`, without converting all `indices` to 64 bits at once."""
    if indices.size <= SLICE_SIZE:
        return source.take(indices, axis=0)  # type: ignore[return-value]
    source = np.ascontiguousarray(source)  # type: ignore[assignment]
    taken: Any = np.empty(indices.shape + source.shape[1:], source.dtype)
    map_slices(lambda part: source.take(indices[part], 0, taken[part], "wrap"), len(indices), taken[0].size)
    return taken


def sort_in_place(numbers: NDArray[np.integer]) -> None:
    """Sort `numbers`, on two threads if there are many."""
    if len(numbers) <= 4 * SLICE_SIZE or count_cpus() == 1:
        numbers.sort()
        return
    middle = len(numbers) // 2
    numbers.partition(middle)
    list(parallel_map(np.ndarray.sort, [numbers[:middle], numbers[middle:]], len(numbers)))


@contextmanager
def pause_garbage_collector() -> Iterator[None]:
    """Disable the cycle collector, which can take half the time of work that creates many objects."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
