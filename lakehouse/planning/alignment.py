"""Chooses the slices to start, so that the tables of one backlog or backfill stay close in event time."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from lakehouse.planning.inputs import Limits, TableView
from lakehouse.planning.ranges import NOTHING, Ranges, TimeRange
from lakehouse.planning.rebuild import first_slice


def global_watermark(starts: Iterable[datetime]) -> datetime | None:
    """Returns the earliest start among the slices that are running or could run. Blocked work does not count."""
    return min(starts, default=None)


def may_start(start: datetime, global_watermark: datetime, max_drift: timedelta | None) -> bool:
    """Whether a slice is within `max_drift` of the global watermark. The slowest table's next slice always is."""
    return max_drift is None or start - global_watermark <= max_drift


def out_of_orderness(slices: Iterable[TimeRange], max_drift: timedelta) -> timedelta:
    """The most by which one row being read can lie ahead of another: the drift plus the widest slice."""
    return max_drift + max((end - start for start, end in slices), default=timedelta(0))


@dataclass(frozen=True)
class PendingWork:
    """One table's pending work, as one run sees it."""

    view: TableView
    wanted: Mapping[str, Ranges]
    """The pending ranges that this run would rebuild, by cause. Ranges that have failed are left out."""

    claimed: Sequence[Ranges] = ()
    """The slices under way, in any run."""

    awaits_lookups: Ranges = NOTHING
    """The ranges that must wait until the same backfill has finished one of the table's lookups."""

    @property
    def ready(self) -> Ranges:
        """The pending ranges that wait for no input and that no run has claimed."""
        return self.view.progress.pending - self.view.blocked - Ranges.union(self.claimed)


class Slice(NamedTuple):
    table: str
    cause: str
    ranges: Ranges
    start: datetime
    """Its least event time, by the statistics of its files."""


def global_watermarks(pending_work: Mapping[str, PendingWork]) -> dict[str, datetime]:
    """Returns each cause's global watermark. Only slices that run or may start count, so nothing deadlocks."""
    starts: defaultdict[str, list[datetime]] = defaultdict(list)
    for work in pending_work.values():
        running, pending = Ranges.union(work.claimed), work.view.progress.pending_by_cause
        for cause in {*pending, *work.wanted}:
            if moving := (pending.get(cause, NOTHING) & running) | (
                work.wanted.get(cause, NOTHING) - work.view.blocked
            ):
                starts[cause].append(_start(work.view, moving))
    return {cause: least for cause, times in starts.items() if (least := global_watermark(times))}


def plan_slices(
    pending_work: Mapping[str, PendingWork], limits: Limits, max_drift: timedelta | None, room: int
) -> list[Slice]:
    """Picks up to `room` slices to start. The table with the fewest running goes first, then the oldest slice."""
    if room <= 0:
        return []
    watermarks = global_watermarks(pending_work)
    taken = {table: Ranges.union(work.claimed) | work.view.blocked for table, work in pending_work.items()}
    busy = Counter({table: len(work.claimed) for table, work in pending_work.items()})
    chosen: list[Slice] = []

    def offers(table: str) -> Collection[Slice]:
        view, found = pending_work[table].view, []
        for cause, wanted in pending_work[table].wanted.items():
            if (free := wanted - taken[table]) and may_start(start := _start(view, free), watermarks[cause], max_drift):
                found.append(Slice(table, cause, free, start))
        return found

    offered = {table: offers(table) for table in pending_work}
    while len(chosen) < room and any(offered.values()):
        # Of one table's causes the smallest goes first, so that a repair does not wait for a year's backfill.
        best = (min(found, key=lambda s: (_length(s.ranges), s.start)) for found in offered.values() if found)
        offer = min(best, key=lambda s: (busy[s.table], s.start))
        chosen.append(offer._replace(ranges=first_slice(pending_work[offer.table].view, offer.ranges, limits)))
        taken[offer.table] |= chosen[-1].ranges
        busy[offer.table] += 1
        offered[offer.table] = offers(offer.table)
    return chosen


def _start(table: TableView, partitions: Ranges) -> datetime:
    return (table.occupied(partitions) or partitions).start


def _length(ranges: Ranges) -> timedelta:
    return sum((end - start for start, end in ranges), timedelta(0))
