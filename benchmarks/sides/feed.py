"""Commits that are written beforehand and published on time, so that their writer takes no CPU from a side."""

import random
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from pyiceberg.exceptions import NoSuchTableError
from pyiceberg.table import Table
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

    def publish(self, number: int) -> float:
        """Moves the tables back or forth, and gives the time."""
        for name, head in zip(self._names, self._heads[number], strict=True):
            self._catalog.load_table(name).manage_snapshots().set_current_snapshot(snapshot_id=head).commit()
        return time.time()


@dataclass(frozen=True)
class Schedule:
    """Commit 0 is history. Then come some to warm up, and the rounds."""

    warm_up: int
    rounds: int
    in_round: int

    @property
    def last(self) -> int:
        return self.warm_up + self.rounds * self.in_round

    @property
    def measured(self) -> list[range]:
        return [range(*ends) for ends in pairwise(range(self.warm_up + 1, self.last + 2, self.in_round))]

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
        return published, round(statistics.median((b[0] - a[0]) / (b[1] - a[1]) for a, b in ends), 2)


class Watch:
    """When a table first held given totals. It goes by the times of snapshots, so nothing polls during a round."""

    def __init__(self, name: str, totals: Callable[[Table, Snapshot], Sequence[int]]) -> None:
        self._catalog, self._name, self._totals = lh.Lake().catalog(), name, totals
        self._seen: dict[int, tuple[float, Sequence[int]]] = {}

    def has(self, *wanted: int) -> bool:
        try:
            table = self._catalog.load_table(self._name)
        except NoSuchTableError:
            return False
        for snapshot in ancestors_of(table.current_snapshot(), table.metadata):
            if snapshot.snapshot_id not in self._seen:
                self._seen[snapshot.snapshot_id] = snapshot.timestamp_ms / 1000, self._totals(table, snapshot)
        return any(self._times_with(wanted))

    def first_had(self, *wanted: int) -> float:
        """Ask `has` first."""
        return min(self._times_with(wanted))

    def _times_with(self, wanted: Sequence[int]) -> Iterable[float]:
        return (at for at, held in self._seen.values() if all(h >= w for h, w in zip(held, wanted, strict=True)))
