"""How far a rebuild has come, and how long the rest should take."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

from lakehouse.declaring.table import Table
from lakehouse.planning.buckets import BUCKETS
from lakehouse.planning.progress import Progress
from lakehouse.planning.ranges import NOTHING, Ranges
from lakehouse.planning.times import show_duration


@dataclass
class _Rebuild:
    """What one cause has made pending in one table."""

    since: float
    ranges: Ranges = NOTHING
    left: int = 0
    done: int = 0


def rebuilt(table: Table, progress: Progress) -> str:
    """Says what the slice with this record has rebuilt."""
    if table.grain:
        return f"rebuilt {progress.changed.at_most(1)}"
    return f"computed {progress.buckets} of {BUCKETS} buckets of keys" if progress.pending else "computed every key"


class Pace:
    """Estimates the time left of the rebuild that moved last. Each table and cause is counted separately."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.table: Table | None = None
        self._clock = clock
        self._rebuilds: dict[Table, dict[str, _Rebuild]] = {}
        self._current: dict[Table, _Rebuild] = {}

    def note(self, table: Table, progress: Progress, seconds: float | None = None) -> None:
        """Records a commit that took `seconds`. Partitions count as done whichever run has rebuilt them."""
        if table.grain is None:
            return
        now, pending, known = self._clock(), progress.pending_by_cause, self._rebuilds.get(table, {})
        is_slice = progress.operation == "rebuild"
        moved = [rebuild for rebuild in known.values() if is_slice and rebuild.ranges & progress.changed]
        new = {cause: _Rebuild(now) for cause in pending if cause not in known}
        for rebuild in moved:
            if seconds is not None and not rebuild.done:  # until its first slice began, it only waited for its inputs
                rebuild.since = max(rebuild.since, now - seconds)
        for cause, rebuild in (known | new).items():
            rebuild.ranges = pending.get(cause, NOTHING)
            left = table.grain.partitions_in(rebuild.ranges)
            rebuild.done, rebuild.left = rebuild.done + max(0, rebuild.left - left), left
        self._rebuilds[table] = {cause: rebuild for cause, rebuild in (known | new).items() if rebuild.left}
        if candidates := moved or list(new.values()):
            self._current[table] = min(candidates, key=lambda rebuild: rebuild.left)
        if is_slice or (candidates and not self.left):
            self.table = table

    @property
    def left(self) -> int:
        return self.left_in(self.table) if self.table else 0

    def left_in(self, table: Table) -> int:
        return self._current[table].left if table in self._current else 0

    @property
    def time_left(self) -> timedelta | None:
        """The estimated time left, or None if nothing is left or no partition has been finished yet."""
        rebuild = self._current.get(self.table) if self.table else None
        if not (rebuild and rebuild.done and rebuild.left):
            return None
        return timedelta(seconds=(self._clock() - rebuild.since) * rebuild.left / rebuild.done)

    def __str__(self) -> str:
        left, time_left = self.left, self.time_left
        estimate = f", about {show_duration(max(time_left, timedelta(seconds=1)))} left" if time_left else ""
        return f"{left:,} partition{'s' * (left != 1)} to go{estimate}"
