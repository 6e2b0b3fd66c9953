"""Retention: how far it may delete, and what that freezes downstream."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from lakehouse.planning.inputs import Changes, TableView
from lakehouse.planning.progress import Position, Progress
from lakehouse.planning.ranges import Grain, Ranges
from lakehouse.planning.times import EARLIEST, greatest, shift


def plan_retention(
    progress: Progress,
    grain: Grain,
    retention: timedelta,
    now: datetime,
    consumers: Sequence[tuple[TableView, str]],
    needed_from: Sequence[datetime] = (),
) -> datetime:
    """Returns the partition boundary below which rows may be deleted. `consumers` name the table as they read it.

    `needed_from` has the oldest time that each reader without partitions still needs.
    It counts back from the watermark too, so a replay keeps as much as a live table, and a stopped one loses nothing.
    """
    bounds = [shift(min(now, progress.watermark or EARLIEST), -retention), *(start for start, _ in progress.pending)]
    bounds += [*needed_from, *(_needed_from(view, name) for view, name in consumers)]
    # A consumer freezes whole partitions, and must not freeze one that can still get rows.
    coarsest = max([grain, *(view.grain for view, _ in consumers)], key=lambda each: each.length)
    return coarsest.floor(min(bounds))


def _needed_from(consumer: TableView, name: str) -> datetime:
    progress = consumer.progress
    unread = Ranges.union(view.reach.affected(view.unread) for view in consumer.inputs)
    undone = (
        Ranges.between(progress.watermark, None)
        | progress.pending
        | consumer.blocked
        | consumer.changed_by_others
        | unread
    )
    partitions = consumer.grain.cover(undone & progress.kept)
    return min(view.reach.needed(partitions).start for view in consumer.inputs if view.table == name)


def with_frozen(progress: Progress, table: TableView, positions: Mapping[str, Position]) -> Progress:
    """Freezes the output that depends on expired input, since a rebuild would only lose those rows."""
    firsts = (view.reach.first_whole(at) for view in table.inputs if (at := positions[view.table].expired))
    frozen = greatest(map(table.grain.ceil, firsts))
    return replace(progress, frozen=frozen).clear(Ranges.between(None, frozen or EARLIEST))


def expired_by_owner(consumed: Position, changes: Changes, horizon: datetime) -> datetime | None:
    """Returns how far an external table has expired. A rewrite below `horizon` counts as retention, not change."""
    removed = changes.rewritten & Ranges.between(None, horizon)
    return greatest([consumed.expired, removed.end if removed else None])
