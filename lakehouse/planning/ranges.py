"""Sets of event time, and the partitions that cover them."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from itertools import pairwise
from operator import itemgetter
from typing import Any, NamedTuple

from pydantic_core import core_schema

from lakehouse.planning.times import EARLIEST, EPOCH, LATEST, TICK, show_instant

_HOUR, _DAY = timedelta(hours=1), timedelta(days=1)
_END = itemgetter(1)
_BEFORE_ALL, _AFTER_ALL = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)


class TimeRange(NamedTuple):
    """From `start`, included, to `end`, excluded."""

    start: datetime
    end: datetime

    def __str__(self) -> str:
        if self == (EARLIEST, LATEST):
            return "all time"
        start = "the beginning" if self.start == EARLIEST else show_instant(self.start)
        return f"{start} onwards" if self.end == LATEST else f"{start} to {show_instant(self.end)}"


class Ranges:
    """An immutable set of time ranges. Iterating gives disjoint ranges, oldest first.

    The `portion` library, against which this is tested, is too slow for planning over every file of a table.
    """

    __slots__ = ("_ranges",)

    def __init__(self, ranges: Iterable[tuple[datetime, datetime]] = ()) -> None:
        merged: list[TimeRange] = []
        for start, end in sorted(ranges):
            if merged and start <= merged[-1].end:
                if end > merged[-1].end:
                    merged[-1] = TimeRange(merged[-1].start, end)
            elif start < end:
                merged.append(TimeRange(start, end))
        self._ranges = tuple(merged)

    @classmethod
    def between(cls, start: datetime | None, end: datetime | None) -> Ranges:
        return cls([(start or EARLIEST, end or LATEST)])

    @classmethod
    def union(cls, sets: Iterable[Ranges]) -> Ranges:
        return cls(range_ for ranges in sets for range_ in ranges._ranges)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        """Ranges are stored as a list of [start, end] pairs."""
        pairs = core_schema.list_schema(core_schema.tuple_schema([core_schema.datetime_schema()] * 2))
        return core_schema.no_info_after_validator_function(
            lambda stored: cls((start.astimezone(UTC), end.astimezone(UTC)) for start, end in stored),
            pairs,
            serialization=core_schema.plain_serializer_function_ser_schema(list, return_schema=pairs),
        )

    @property
    def start(self) -> datetime:
        return self._ranges[0].start

    @property
    def end(self) -> datetime:
        return self._ranges[-1].end

    def overlaps(self, range_: TimeRange) -> bool:
        index = bisect_right(self._ranges, range_.start, key=_END)
        return index < len(self._ranges) and self._ranges[index].start < range_.end

    def map(self, move: Callable[[TimeRange], tuple[datetime, datetime]]) -> Ranges:
        return Ranges(map(move, self._ranges))

    def at_most(self, count: int) -> Ranges:
        """A superset in no more than `count` ranges, made by closing the narrowest gaps."""
        if len(self) <= count:
            return self
        gaps = [(left.end, right.start) for left, right in pairwise(self)]
        gaps.sort(key=lambda gap: gap[1] - gap[0])
        return self | Ranges(gaps[: len(self) - count])

    def longest(self, count: int) -> Ranges:
        """Keeps only the `count` longest ranges."""
        return self if len(self) <= count else Ranges(sorted(self, key=lambda r: r.end - r.start)[-count:])

    def __or__(self, other: Ranges) -> Ranges:
        return Ranges(self._ranges + other._ranges) if self._ranges and other._ranges else self or other

    def __and__(self, other: Ranges) -> Ranges:
        shared, theirs = [], other._ranges
        for start, end in self._ranges:
            index = bisect_right(theirs, start, key=_END)
            while index < len(theirs) and theirs[index].start < end:
                shared.append((max(start, theirs[index].start), min(end, theirs[index].end)))
                index += 1
        return Ranges(shared) if shared else NOTHING

    def __sub__(self, other: Ranges) -> Ranges:
        if not (self._ranges and other._ranges):
            return self
        edges = [_BEFORE_ALL, *(edge for range_ in other._ranges for edge in range_), _AFTER_ALL]
        return self & Ranges(zip(edges[::2], edges[1::2], strict=True))

    def __contains__(self, instant: datetime) -> bool:
        return self.overlaps(TimeRange(instant, instant + TICK))

    def __iter__(self) -> Iterator[TimeRange]:
        return iter(self._ranges)

    def __len__(self) -> int:
        return len(self._ranges)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Ranges) and self._ranges == other._ranges

    def __hash__(self) -> int:
        return hash(self._ranges)

    def __str__(self) -> str:
        return ", ".join(map(str, self)) or "nothing"

    def __repr__(self) -> str:
        return f"Ranges({self})"


NOTHING = Ranges()
ALL_TIME = Ranges.between(None, None)
UNDATED = TimeRange(EARLIEST, EARLIEST + TICK)
"""Where a query takes the rows to lie whose event time is null, or outside `ALL_TIME`: before all others."""


class Grain(StrEnum):
    """The length of a table's partitions, in UTC."""

    HOUR = "hour"
    DAY = "day"

    @property
    def length(self) -> timedelta:
        return _HOUR if self is Grain.HOUR else _DAY

    def floor(self, instant: datetime) -> datetime:
        return instant - (instant - EPOCH) % self.length

    def ceil(self, instant: datetime) -> datetime:
        return self.floor(instant - TICK) + self.length

    def cover(self, ranges: Ranges) -> Ranges:
        """The whole partitions that hold any part of `ranges`."""
        return ranges.map(lambda range_: (self.floor(range_.start), self.ceil(range_.end)))

    def is_narrow(self, ranges: Ranges) -> bool:
        """Whether the times are those of a live stream, which fills one partition and then the next."""
        return 0 < self.partitions_in(ranges) <= 2

    def partitions_in(self, ranges: Ranges) -> int:
        """How many partitions cover `ranges`."""
        return sum((end - start) // self.length for start, end in self.cover(ranges))

    def starts(self, ranges: Ranges) -> Iterator[datetime]:
        """The start of each partition that covers `ranges`, oldest first."""
        for start, end in self.cover(ranges):
            yield from (start + index * self.length for index in range((end - start) // self.length))
