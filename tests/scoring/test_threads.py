import itertools
import subprocess
import sys
import threading

import pytest

from tu_transforms import threads


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(threads, "cores", lambda: 2)
    threads._pool.cache_clear()


def test_work_overlaps_and_results_keep_their_order():
    second_done = threading.Event()

    def work(item):
        if item == 0:
            assert second_done.wait(30)
        second_done.set()
        return item

    assert list(threads.in_parallel(work, range(50))) == list(range(50))


def test_an_endless_input_is_read_only_a_little_ahead():
    items = itertools.count()
    assert list(itertools.islice(threads.in_parallel(str, items), 3)) == ["0", "1", "2"]
    assert next(items) < 10


def test_an_error_comes_after_the_results_before_it():
    results = threads.in_parallel(lambda item: 6 // item, [3, 2, 0, 1])
    assert (next(results), next(results)) == (2, 3)
    with pytest.raises(ZeroDivisionError):
        next(results)


@pytest.mark.parametrize("before", ["", "work()"], ids=["new pool", "used pool"])
def test_work_goes_on_after_the_main_thread_has_ended(before):
    program = f"""
import atexit
from tu_transforms import threads
threads.cores = lambda: 2
work = lambda: list(threads.in_parallel(abs, [-1, -2, -3]))
{before}
atexit.register(lambda: print(work()))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[1, 2, 3]\n"
