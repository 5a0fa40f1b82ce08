"""One pool of threads per process, which the batches of all its scorers share."""

import collections
import concurrent.futures
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import joblib

_MOST = 8  # Past this, the threads mostly wait for the GIL.

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


@functools.cache
def cores() -> int:
    """Return how many threads score: one for each core that this process, or its container, may use."""
    return min(int(joblib.cpu_count()), _MOST)


def in_parallel(work: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    """Like `map`, and in the same order. It reads only a few items ahead, so memory stays bounded."""
    remaining = iter(items)
    first = list(itertools.islice(remaining, 2))
    if len(first) < 2 or cores() == 1:
        yield from map(work, itertools.chain(first, remaining))
        return
    waiting = collections.deque(_submit(work, first.pop(0)) for _ in range(2))
    try:
        for item in remaining:
            waiting.append(_submit(work, item))
            if len(waiting) > 2 * cores():
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        for future in waiting:
            future.cancel()


def _submit(work: Callable[[_Item], _Result], item: _Item) -> concurrent.futures.Future[_Result]:
    try:
        return _pool(os.getpid()).submit(work, item)
    except RuntimeError:  # Pools close with the main thread, which a service's threads and exit handlers outlive.
        done = concurrent.futures.Future[_Result]()
        done.set_result(work(item))
        return done


@functools.cache
def _pool(process: int) -> concurrent.futures.Executor:
    """A forked process inherits no threads, so it needs a pool of its own."""
    return concurrent.futures.ThreadPoolExecutor(cores(), thread_name_prefix="tu-score")
