"""Plans a backfill: what a request makes pending, and which runs may rebuild it."""

from collections.abc import Collection
from datetime import datetime

from lakehouse.planning.inputs import TableView
from lakehouse.planning.progress import Progress, Request
from lakehouse.planning.ranges import NOTHING, Ranges


def requested_partitions(table: TableView, ranges: Ranges) -> Ranges:
    """From the first partition of `ranges` that has rows, or should have, to the last."""
    asked = table.grain.cover(ranges & table.progress.kept)
    return table.grain.cover(table.occupied(asked) | (table.blocked & asked)).at_most(1) & asked


def already_rebuilt(progress: Progress, causes: Collection[str]) -> Ranges:
    """What these requests have rebuilt, with lookups that have not moved since."""
    known = [cause for cause in causes if cause in progress.requests]
    rebuilt = Ranges.union(progress.requests[cause].ranges - progress.causes.get(cause, NOTHING) for cause in known)
    return rebuilt - progress.stale


def after_request(table: TableView, ranges: Ranges, cause: str, request: Request, done: Ranges) -> Progress | None:
    """Makes `ranges` pending, but for what is `done`. None if this request has covered them before."""
    partitions, known = requested_partitions(table, ranges), table.progress.requests.get(cause)
    if not (new := partitions - (known.ranges if known else NOTHING)):
        return None
    return table.progress.next("request").mark(new - done, table.grain, cause).remember(cause, request, partitions)


def for_newer_code(progress: Progress, code: str, loaded_at: datetime) -> Ranges:
    """The ranges of the backfills that other code has asked for since this code was loaded, even finished ones."""
    return Ranges.union(request.ranges for request in progress.requests.values() if request.supersedes(code, loaded_at))
