from concurrent.futures import ThreadPoolExecutor
from threading import Barrier
from time import sleep

from lakehouse.caching import cached_property


class Slow:
    def __init__(self, work):
        self._work = work

    @cached_property
    def value(self):
        return self._work()


def test_two_instances_compute_at_the_same_time():
    both = Barrier(2, timeout=10)
    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(lambda each: each.value, [Slow(both.wait), Slow(both.wait)])) == [0, 1]


def test_one_instance_computes_once():
    calls = []
    shared = Slow(lambda: (calls.append(sleep(0.1)), len(calls))[1])
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: shared.value, range(4))) == [1] * 4
