"""Sets of event time, and the partitions that cover them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timedelta
from enum import StrEnum
from itertools import pairwise
from typing import NamedTuple

import portion

from lakehouse.planning.times import EARLIEST, EPOCH, LATEST, TICK, show_instant


class TimeRange(NamedTuple):
    """From `start`, included, to `end`, excluded."""

    start: datetime
    end: datetime

    def __str__(self) -> str:
        start = "the beginning" if self.start == EARLIEST else show_instant(self.start)
        return f"{start} onwards" if self.end == LATEST else f"{start} to {show_instant(self.end)}"


class Ranges:
    """An immutable set of time ranges. Iterating gives them apart from each other, oldest first."""

    def __init__(self, ranges: Iterable[tuple[datetime, datetime]] = ()) -> None:
        self._set = portion.Interval(*(portion.closedopen(start, end) for start, end in set(ranges)))

    @classmethod
    def between(cls, start: datetime | None, end: datetime | None) -> Ranges:
        return cls([(start or EARLIEST, end or LATEST)])

    @classmethod
    def union(cls, sets: Iterable[Ranges]) -> Ranges:
        return cls(range_ for ranges in sets for range_ in ranges)

    @classmethod
    def _of(cls, interval: portion.Interval) -> Ranges:
        ranges = cls()
        ranges._set = interval
        return ranges

    @property
    def start(self) -> datetime:
        start: datetime = self._set.lower
        return start

    @property
    def end(self) -> datetime:
        end: datetime = self._set.upper
        return end

    def overlaps(self, range_: TimeRange) -> bool:
        return bool(self._set.overlaps(portion.closedopen(*range_)))

    def map(self, move: Callable[[TimeRange], tuple[datetime, datetime]]) -> Ranges:
        return Ranges(move(range_) for range_ in self)

    def at_most(self, count: int) -> Ranges:
        """A superset in no more than `count` ranges, made by closing the narrowest gaps."""
        gaps = [(left.end, right.start) for left, right in pairwise(self)]
        gaps.sort(key=lambda gap: gap[1] - gap[0])
        return self | Ranges(gaps[: max(0, len(self) - count)])

    def __or__(self, other: Ranges) -> Ranges:
        return self._of(self._set | other._set)

    def __and__(self, other: Ranges) -> Ranges:
        return self._of(self._set & other._set)

    def __sub__(self, other: Ranges) -> Ranges:
        return self._of(self._set - other._set)

    def __contains__(self, instant: datetime) -> bool:
        return instant in self._set

    def __iter__(self) -> Iterator[TimeRange]:
        return (TimeRange(part.lower, part.upper) for part in self._set)

    def __len__(self) -> int:
        return len(self._set)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Ranges) and bool(self._set == other._set)

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __str__(self) -> str:
        return ", ".join(map(str, self)) or "nothing"

    def __repr__(self) -> str:
        return f"Ranges({self})"


NOTHING = Ranges()
ALL_TIME = Ranges.between(None, None)


class Grain(StrEnum):
    """The length of a table's partitions, in UTC."""

    HOUR = "hour"
    DAY = "day"

    @property
    def length(self) -> timedelta:
        return timedelta(hours=1) if self is Grain.HOUR else timedelta(days=1)

    def floor(self, instant: datetime) -> datetime:
        return instant - (instant - EPOCH) % self.length

    def ceil(self, instant: datetime) -> datetime:
        return self.floor(instant - TICK) + self.length

    def cover(self, ranges: Ranges) -> Ranges:
        """The whole partitions that hold any part of `ranges`."""
        return ranges.map(lambda range_: (self.floor(range_.start), self.ceil(range_.end)))

    def starts(self, ranges: Ranges) -> Iterator[datetime]:
        """The start of each partition that covers `ranges`, oldest first."""
        for start, end in self.cover(ranges):
            yield from (start + index * self.length for index in range((end - start) // self.length))
