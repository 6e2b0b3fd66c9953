"""Summaries: what a table stores of its inputs' past, so that a batch need not read that again.

They are a cache. One that is missing is read from the inputs instead, and a change to its rows drops it.
"""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice
from typing import NamedTuple

from lakehouse.planning.inputs import Limits
from lakehouse.planning.ranges import NOTHING, Grain, Ranges
from lakehouse.planning.reach import Reach, Tumbling
from lakehouse.planning.times import EARLIEST, LATEST, TICK, shift

VERSION = 2
"""Raise it if stored summaries get another meaning. They are then made again."""

# A window of fewer periods than this would be nearly all edges.
_MIN_PERIODS = 3


class Reading(NamedTuple):
    """The times at which to read the inputs' rows, and the periods whose summaries stand in for the others."""

    rows: Ranges
    periods: Ranges = NOTHING


class Amounts(NamedTuple):
    """Estimates, from metadata, of what there is to summarize."""

    times: Callable[[Ranges], Ranges]
    """The part of some ranges in which the inputs have rows."""

    rows: Callable[[Ranges], int]
    size: Callable[[Ranges], int]
    summary_rows: Callable[[Ranges], int]


class Summary(ABC):
    grain: Grain
    """The length of a period. Each is a partition of the side table, and is stored whole or not at all."""

    @property
    @abstractmethod
    def side(self) -> str: ...

    @abstractmethod
    def reading(self, output: Ranges, stored: Ranges) -> Reading:
        """What to read in order to compute `output`, given the `stored` periods."""

    @abstractmethod
    def outdated_by(self, changed: Ranges) -> Ranges:
        """The periods whose summaries depend on the inputs' rows at these times."""

    def spent(self, settled: Ranges) -> Ranges:
        """The periods that are no longer worth keeping."""
        return NOTHING

    @abstractmethod
    def to_make(self, output: Ranges, settled: Ranges, stored: Ranges, amounts: Amounts, limits: Limits) -> Ranges:
        """The periods to summarize next, from rows at `settled` times, for the `output` that is yet to be computed."""

    @abstractmethod
    def making(self, periods: Ranges, stored: Ranges) -> Reading:
        """What to read in order to make these periods."""


@dataclass(frozen=True)
class Tiles(Summary):
    """A tile sums up the rows of one period."""

    grain: Grain
    reach: Reach
    edges: Sequence[timedelta] = ()
    """How long before an output's time a window starts or ends. A period that an edge cuts is read as rows."""

    @property
    def side(self) -> str:
        return f"tiles_by_{self.grain}"

    def cuts(self, output: Ranges) -> Ranges:
        return Ranges((shift(start, -edge), shift(end, -edge)) for start, end in output for edge in self.edges)

    def reading(self, output: Ranges, stored: Ranges) -> Reading:
        needed = self.reach.needed(output)
        cut = self.cuts(output).map(lambda r: (self.grain.floor(r.start), self.grain.ceil(r.end - TICK)))
        periods = (_inside(self.grain, needed) & stored) - cut
        return Reading(needed - periods, periods)

    def outdated_by(self, changed: Ranges) -> Ranges:
        return self.grain.cover(changed)

    def spent(self, settled: Ranges) -> Ranges:
        """The tiles of a tumbling window serve only that, and so only while it is open."""
        is_tumbling = isinstance(self.reach, Tumbling) and settled
        return Ranges.between(None, self.reach.settled(settled.end)) if is_tumbling else NOTHING

    def to_make(self, output: Ranges, settled: Ranges, stored: Ranges, amounts: Amounts, limits: Limits) -> Ranges:
        missing = _inside(self.grain, (self.reach.needed(output) & settled) - self.spent(settled)) - stored
        missing = self.grain.cover(amounts.times(missing))
        if not missing or amounts.rows(missing) < limits.summary_rows:
            return NOTHING
        ends = [start + self.grain.length for start in islice(self.grain.starts(missing), limits.slice_partitions)]
        return missing & Ranges.between(None, _last_that_fits(missing, ends, amounts, limits.slice_bytes))

    def making(self, periods: Ranges, stored: Ranges) -> Reading:
        return Reading(periods)


@dataclass(frozen=True)
class Checkpoints(Summary):
    """A checkpoint sums up all rows before the start of its period, in one row for each key.

    The next is made once as many rows have come as it holds. So together they take no more room than the input, and
    a batch reads about twice the keys at most.
    """

    grain = Grain.HOUR

    @property
    def side(self) -> str:
        return "checkpoints"

    def reading(self, output: Ranges, stored: Ranges) -> Reading:
        starts = [self._last(stored, start) for start, _ in output]
        rows = Ranges(zip(starts, (end for _, end in output), strict=True))
        return Reading(rows, Ranges((start, start + self.grain.length) for start in starts) & stored)

    def outdated_by(self, changed: Ranges) -> Ranges:
        return Ranges.between(self.grain.ceil(changed.start + TICK), None) if changed else NOTHING

    def to_make(self, output: Ranges, settled: Ranges, stored: Ranges, amounts: Amounts, limits: Limits) -> Ranges:
        if not settled:
            return NOTHING
        last = self._last(stored, LATEST)
        since = amounts.times(Ranges.between(last, self.grain.floor(next(iter(settled)).end)))
        enough = max(limits.summary_rows, amounts.summary_rows(Ranges.between(last, None)))
        if not since or amounts.rows(since) < enough:
            return NOTHING
        ends = [start + self.grain.length for start in self.grain.starts(since)]
        first = bisect_right(ends, False, key=lambda end: amounts.rows(since & Ranges.between(None, end)) >= enough)
        # A slice reads back to the checkpoint before it, so they lie half a slice apart.
        end = _last_that_fits(since, ends[first:], amounts, limits.slice_bytes // 2)
        return Ranges.between(end, end + self.grain.length)

    def making(self, periods: Ranges, stored: Ranges) -> Reading:
        rows, earlier = self.reading(periods, stored - periods)
        return Reading(rows - periods, earlier)

    def _last(self, stored: Ranges, until: datetime) -> datetime:
        earlier = stored & Ranges.between(None, shift(self.grain.floor(until), self.grain.length))
        return earlier.end - self.grain.length if earlier else EARLIEST


def tiles_for(reach: Reach, edges: Sequence[timedelta] = ()) -> Tiles:
    grain = Grain.DAY if reach.before >= _MIN_PERIODS * Grain.DAY.length else Grain.HOUR
    return Tiles(grain, reach, tuple(edges))


def is_worth_storing(tiles: Tiles) -> bool:
    return tiles.reach.before + tiles.reach.after >= _MIN_PERIODS * tiles.grain.length


def _inside(grain: Grain, ranges: Ranges) -> Ranges:
    """The whole periods that lie in `ranges`."""
    return ranges.map(lambda r: (grain.ceil(r.start), grain.floor(r.end)))


def _last_that_fits(ranges: Ranges, ends: Sequence[datetime], amounts: Amounts, limit: int) -> datetime:
    """The last of `ends` up to which `ranges` are within the limit, or read no more files than up to the first."""

    def size(end: datetime) -> int:
        return amounts.size(ranges & Ranges.between(None, end))

    return ends[bisect_right(ends, max(limit, size(ends[0])), key=size) - 1]
