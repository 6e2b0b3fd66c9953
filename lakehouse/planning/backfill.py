"""Plans a backfill: what a request makes pending, which runs may rebuild it, and what a cancel drops."""

from collections.abc import Collection
from dataclasses import replace
from datetime import datetime

from lakehouse.planning.inputs import TableView
from lakehouse.planning.progress import MAX_PENDING_RANGES, Progress, Request
from lakehouse.planning.ranges import NOTHING, Ranges


def requested_partitions(table: TableView, ranges: Ranges) -> Ranges:
    """Returns the partitions of `ranges` from the first that has rows, or should have, to the last."""
    asked = table.grain.cover(ranges & table.progress.kept)
    return table.grain.cover(table.occupied(asked) | (table.blocked & asked)).at_most(1) & asked


def already_rebuilt(progress: Progress, causes: Collection[str]) -> Ranges:
    """Returns the ranges that these backfills have rebuilt, except those whose lookups have changed since."""
    known = [cause for cause in causes if cause in progress.requests]
    rebuilt = Ranges.union(progress.requests[cause].ranges - progress.causes.get(cause, NOTHING) for cause in known)
    return rebuilt - progress.stale


def after_request(table: TableView, ranges: Ranges, cause: str, request: Request, done: Ranges) -> Progress | None:
    """Returns a record with `ranges` pending, less `done`. None if the request is cancelled or covered them before."""
    partitions, known = requested_partitions(table, ranges), table.progress.requests.get(cause)
    if (known and known.is_cancelled) or not (new := partitions - (known.ranges if known else NOTHING)):
        return None
    progress = table.progress.next("request").mark(new - done, table.grain, cause, droppable=True)
    return progress.remember(cause, request, partitions)


def with_cancelled(progress: Progress, causes: Collection[str], blocked: Ranges) -> Progress:
    """Cancels these backfills, and drops what is pending for cancelled ones alone.

    What is `blocked` by an input's pending ranges stays, until a later call finds that the input has dropped them.
    """
    requests = {c: replace(r, is_cancelled=True) if c in causes else r for c, r in progress.requests.items()}
    cancelled = {cause for cause, request in requests.items() if request.is_cancelled}
    wanted = Ranges.union(ranges for cause, ranges in progress.causes.items() if cause not in cancelled)
    unwanted = {cause: ranges - wanted for cause, ranges in progress.causes.items() if cause in cancelled}
    dropped = (Ranges.union(unwanted.values()) & progress.droppable) - blocked
    asked = Ranges.union(ranges for cause, ranges in unwanted.items() if not requests[cause].is_inherited)
    mixed = (progress.mixed | (dropped & asked)).at_most(MAX_PENDING_RANGES)
    cleared = replace(progress, causes={**progress.causes, **unwanted}).clear(dropped)
    return replace(cleared, requests=requests, mixed=mixed)


def for_newer_code(progress: Progress, code: str, loaded_at: datetime) -> Ranges:
    """Returns the ranges that newer code has backfilled or asked to, which a run with this `code` must leave alone."""
    return Ranges.union(request.ranges for request in progress.requests.values() if request.supersedes(code, loaded_at))
