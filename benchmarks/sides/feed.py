"""Commits that are written beforehand and published on time, so that their writer takes no CPU from a side."""

import random
import statistics
import time
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from pyiceberg.exceptions import NoSuchTableError
from pyiceberg.table.snapshots import Snapshot, ancestors_of

import lakehouse as lh
from benchmarks.sides.running import Running

INTERVAL = 10


class Feed:
    def __init__(self, *names: str) -> None:
        self._catalog, self._names = lh.Lake().catalog(), names
        self._heads: list[list[int]] = []

    def mark(self) -> None:
        """What the tables hold now is the next commit, counted from 0."""
        self._heads.append([self._catalog.load_table(name).metadata.current_snapshot_id for name in self._names])

    def copy_as(self, *names: str) -> "Feed":
        """A feed of the same commits in tables of its own, which share the files."""
        for name, copy in zip(self._names, names, strict=True):
            self._catalog.register_table(copy, self._catalog.load_table(name).metadata_location)
        (other := Feed(*names))._heads = self._heads
        return other

    def publish(self, number: int) -> float:
        """Moves the tables back or forth, and gives the time."""
        for name, head in zip(self._names, self._heads[number], strict=True):
            self._catalog.load_table(name).manage_snapshots().set_current_snapshot(snapshot_id=head).commit()
        return time.time()


@dataclass(frozen=True)
class Schedule:
    """Commit 0 is history. Then come some to warm up, the rounds, and some that keep the last round loaded."""

    warm_up: int
    rounds: int
    in_round: int
    after: int = 0

    @property
    def last(self) -> int:
        return self.warm_up + self.rounds * self.in_round + self.after

    @property
    def measured(self) -> list[range]:
        return [range(*ends) for ends in pairwise(range(self.warm_up + 1, self.last - self.after + 2, self.in_round))]

    def play(self, side: Running, publish: Callable[[int], float], jitter: float = 1) -> tuple[dict[int, float], float]:
        """When each commit was published, and how many cores the side kept busy in the median round."""
        start, draws, published, used = time.time(), random.Random(1), {}, {}
        for number in range(1, self.last + 2):
            # Not on the dot, or a side that polls every second would always be early or always late.
            time.sleep(max(0, start + (number - 1) * INTERVAL + draws.uniform(0, jitter) - time.time()))
            used[number] = side.cpu_seconds(), time.time()
            if number <= self.last:
                published[number] = publish(number)
        ends = ((used[numbers.start], used[numbers.stop]) for numbers in self.measured)
        return published, round(statistics.median((b[0] - a[0]) / (b[1] - a[1]) for a, b in ends), 3)


class Watch:
    """When a table first held given totals, which only grow. It goes by snapshots, so nothing polls during a round."""

    def __init__(self, name: str, totals: Callable[[Snapshot], Sequence[int]]) -> None:
        self._catalog, self._name, self._totals = lh.Lake().catalog(), name, totals
        self._snapshots: list[Snapshot] = []
        self._seen: dict[int, Sequence[int]] = {}

    def has(self, *wanted: int) -> bool:
        try:
            table = self._catalog.load_table(self._name)
        except NoSuchTableError:
            return False
        self._snapshots = [*ancestors_of(table.current_snapshot(), table.metadata)][::-1]
        return bool(self._snapshots) and self._holds(self._snapshots[-1], wanted)

    def first_had(self, *wanted: int) -> float:
        """Ask `has` first."""
        first = bisect_left(self._snapshots, True, key=lambda snapshot: self._holds(snapshot, wanted))
        return self._snapshots[first].timestamp_ms / 1000

    def _holds(self, snapshot: Snapshot, wanted: Sequence[int]) -> bool:
        if snapshot.snapshot_id not in self._seen:
            self._seen[snapshot.snapshot_id] = self._totals(snapshot)
        return all(held >= least for held, least in zip(self._seen[snapshot.snapshot_id], wanted, strict=True))
