"""The progress record: all the state that a table has, carried by each of its commits."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Literal, NamedTuple

from lakehouse.planning.ranges import NOTHING, Grain, Ranges
from lakehouse.planning.times import TICK, greatest

Operation = Literal["create", "advance", "request", "rebuild", "retry", "retain"]
"""A "retain" deletes all below `expired`."""

# Why a range is pending. The slices of one cause are kept in step, and each backfill is a cause of its own.
FIRST_BUILD = "first build"
NEW_VERSION = "new version"
BACKLOG = "backlog"
LATE_ROWS = "late rows"
LATE_UPSTREAM = "late rows upstream"
CHANGE = "changed rows"
BACKFILL = "backfill "

# These keep the record small. Beyond the first, the nearest pending ranges are merged.
MAX_PENDING_RANGES = 48
_MAX_FINISHED_REQUESTS = 2


def is_history(cause: str) -> bool:
    """The other causes are repairs, which are mostly small and urgent."""
    return cause in (FIRST_BUILD, NEW_VERSION, BACKLOG) or cause.startswith(BACKFILL)


@dataclass(frozen=True)
class Position:
    """An input as it stood when it was last consumed."""

    uuid: str
    snapshot: int | None
    watermark: datetime | None = None
    pending: Ranges = NOTHING
    schema: int | None = None
    """Kept where a change of its columns would not show among its changed rows."""

    expired: datetime | None = None
    """Retention has deleted its rows below this."""


@dataclass(frozen=True)
class Request:
    """A backfill, as one table knows it."""

    at: datetime
    code: str
    """A digest of the project's code in the run that asked."""

    key: str
    """Equal for requests of the same tables and ranges by the same code."""

    ranges: Ranges = NOTHING
    """All that it has made pending in this table."""

    launch: str = ""
    """Names what asked for it, such as a Dagster backfill."""

    is_inherited: bool = False
    """Whether this table only follows one that was asked for."""

    is_cancelled: bool = False

    def supersedes(self, code: str, loaded_at: datetime) -> bool:
        """Backfills follow a fix, and a run that still holds the fault must not do their work."""
        return self.code != code and self.at > loaded_at


class PartitionProgress(NamedTuple):
    """Of one partition of a topic."""

    latest: datetime
    """Its greatest accepted event time."""

    arrived: datetime
    """By the clock, when it last gave a row."""


@dataclass(frozen=True)
class Progress:
    """Outside `pending`, the table equals its batch query over `inputs`."""

    version: int
    shape: str
    """A digest of the settings that give stored rows their meaning."""

    inputs: Mapping[str, Position] = field(default_factory=dict)
    lookups: Mapping[str, int | None] = field(default_factory=dict)
    cursor: Mapping[str, Any] = field(default_factory=dict)
    """Where a source's reader stands. Only the reader looks inside."""

    backlog_end: int | None = None
    """Set while a source works through a backlog, in its reader's order of arrival."""

    arrived: datetime | None = None
    """By the clock, when a source last took in a row, or else was created."""

    partitions: Mapping[str, PartitionProgress] = field(default_factory=dict)
    """For a source whose partitions each have their own pace, those that have given a row."""

    sides: Mapping[str, str] = field(default_factory=dict)
    """For the quarantine and the ledger, the last batch that belongs in each."""

    watermark: datetime | None = None
    latest: datetime | None = None
    """The greatest event time ever written."""

    floor: datetime | None = None
    """Where the table starts, by its declaration."""

    expired: datetime | None = None
    """Its own retention has deleted the rows below this."""

    frozen: datetime | None = None
    """An input's retention has deleted what the rows below this came from."""

    pending: Ranges = NOTHING
    unbuilt: Ranges = NOTHING
    """The part of `pending` that is still to be built for the first time. It holds the watermark."""

    droppable: Ranges = NOTHING
    """The part of `pending` whose stored rows still follow the inputs, so that a cancel may leave them as they are."""

    mixed: Ranges = NOTHING
    """Where a cancelled backfill has left the rows as they were."""

    causes: Mapping[str, Ranges] = field(default_factory=dict)
    """Parts of `pending`, which may overlap, by why they are. The rest is pending for `CHANGE`."""

    requests: Mapping[str, Request] = field(default_factory=dict)
    """The backfills among the causes, and the last few that have finished."""

    stale: Ranges = NOTHING
    """Written while a lookup was at another snapshot."""

    late_rows: int = 0

    # The rest describes this one commit.
    batch: str = ""
    operation: Operation = "create"
    changed: Ranges = NOTHING
    marked: Ranges = NOTHING
    """Made pending by this commit, even if pending before: a rebuild under way may not clear it."""

    replaced_in: Mapping[str, Ranges] = field(default_factory=dict)
    """The event times that this commit replaces in each side table. To the others it appends, if anything."""

    @property
    def kept(self) -> Ranges:
        """The event times that the table keeps up to date."""
        return Ranges.between(greatest([self.floor, self.expired, self.frozen]), None)

    @property
    def pending_by_cause(self) -> Mapping[str, Ranges]:
        rest = self.pending - Ranges.union(self.causes.values())
        return {**self.causes, CHANGE: rest} if rest else self.causes

    @property
    def history(self) -> Ranges:
        """The part of `pending` that is more than a repair."""
        return Ranges.union(ranges for cause, ranges in self.causes.items() if is_history(cause))

    def next(self, operation: Operation) -> Progress:
        return replace(self, batch="", operation=operation, changed=NOTHING, marked=NOTHING, replaced_in={})

    def mark(
        self, ranges: Ranges, grain: Grain, cause: str = CHANGE, *, unbuilt: bool = False, droppable: bool = False
    ) -> Progress:
        """Makes the partitions of `ranges` pending. They are `droppable` if no change of the inputs is left undone."""
        if not (marks := grain.cover(ranges & self.kept)):
            return self
        pending = (self.pending | marks).at_most(MAX_PENDING_RANGES)

        def with_marks(part: Ranges) -> Ranges:
            return (part | marks).at_most(MAX_PENDING_RANGES) & pending

        caused = {} if cause == CHANGE else {cause: with_marks(self.causes.get(cause, NOTHING))}
        still_valid = self.droppable | (marks - self.pending) if droppable else self.droppable - marks
        return replace(
            self,
            pending=pending,
            droppable=still_valid.longest(MAX_PENDING_RANGES),
            marked=with_marks(self.marked),
            unbuilt=with_marks(self.unbuilt) if unbuilt else self.unbuilt,
            causes={**self.causes, **caused},
        )

    def clear(self, ranges: Ranges) -> Progress:
        causes = {cause: left for cause, part in self.causes.items() if (left := part - ranges)}
        return replace(
            self,
            pending=self.pending - ranges,
            unbuilt=self.unbuilt - ranges,
            droppable=self.droppable - ranges,
            mixed=self.mixed - ranges,
            causes=causes,
        )

    def remember(self, cause: str, request: Request, ranges: Ranges) -> Progress:
        """Notes that a backfill has covered `ranges`, so that asking again repeats nothing."""
        if known := self.requests.get(cause):
            is_inherited = known.is_inherited and request.is_inherited
            request = replace(request, is_inherited=is_inherited, is_cancelled=known.is_cancelled)
            ranges |= known.ranges
        requests = {**self.requests, cause: replace(request, ranges=ranges)}
        finished = sorted(requests.keys() - self.causes.keys() - {cause}, key=lambda other: requests[other].at)
        forgotten = finished[:-_MAX_FINISHED_REQUESTS]
        return replace(self, requests={name: kept for name, kept in requests.items() if name not in forgotten})

    def with_lookups(self, lookups: Mapping[str, int | None], grain: Grain) -> Progress:
        """Notes the lookups just read. If they have moved, all that was written before is stale."""
        if lookups == self.lookups:
            return self
        written = grain.cover(Ranges.between(None, self.latest + TICK)) if self.latest else NOTHING
        return replace(self, lookups=lookups, stale=written)
