"""How far a run's rebuilds have come, and how long the rest should take."""

import time
from collections import Counter
from collections.abc import Callable
from datetime import timedelta

from lakehouse.declaring.table import Table
from lakehouse.planning.progress import Progress
from lakehouse.planning.times import show_duration


class Pace:
    """Counts partitions, whichever run has rebuilt them, from when the first of them became pending."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.left: Counter[Table] = Counter()
        self.done: Counter[Table] = Counter()
        self._clock, self._since = clock, clock()

    def note(self, table: Table, progress: Progress) -> None:
        if not self.left.total():
            self.done.clear()
            self._since = self._clock()
        left = table.grain.partitions_in(progress.pending) if table.grain else 0
        self.done[table] += max(0, self.left[table] - left)
        self.left[table] = left

    @property
    def time_left(self) -> timedelta | None:
        """For all tables together. None until there is a pace to go by."""
        if not (self.done.total() and self.left.total()):
            return None
        return timedelta(seconds=(self._clock() - self._since) * self.left.total() / self.done.total())

    def __str__(self) -> str:
        left, time_left = self.left.total(), self.time_left
        estimate = f", about {show_duration(max(time_left, timedelta(seconds=1)))} left" if time_left else ""
        return f"{left:,} partition{'s' * (left != 1)} to go{estimate}"
