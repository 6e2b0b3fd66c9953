"""The progress record: all the state that a table has, carried by each of its commits."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Literal, NamedTuple

from lakehouse.planning.costs import Costs
from lakehouse.planning.entries import Entered
from lakehouse.planning.ranges import NOTHING, Grain, Ranges
from lakehouse.planning.times import TICK, greatest

Operation = Literal["create", "advance", "request", "rebuild", "retry", "retain", "summarize"]
"""What a commit did. A "retain" deletes all rows before `expired`, and a "summarize" writes only a side table."""

# These causes say why a range is pending. The slices of one cause are kept in step, and each backfill is its own cause.
FIRST_BUILD = "first build"
NEW_VERSION = "new version"
BACKLOG = "backlog"
LATE_ROWS = "late rows"
LATE_UPSTREAM = "late rows upstream"
CHANGE = "changed rows"
UNKNOWN_CHANGE = "changes that cannot be told by key"
BACKFILL = "backfill "

REVISION = 1
"""Raised when the engine gives some tables other rows than before. Those are then rebuilt once, by themselves."""

DATED = "dated"
"""In a mirror's cursor, the date of its dump in microseconds."""

# These limits keep the record small. When there are too many pending ranges, the nearest ones are merged.
MAX_PENDING_RANGES = 48
_MAX_FINISHED_REQUESTS = 2


def is_history(cause: str) -> bool:
    """Whether the cause rebuilds history. The other causes are repairs, which are mostly small and urgent."""
    return cause in (FIRST_BUILD, NEW_VERSION, BACKLOG) or cause.startswith(BACKFILL)


@dataclass(frozen=True)
class Position:
    """The state of an input when it was last consumed."""

    uuid: str
    snapshot: int | None
    watermark: datetime | None = None
    pending: Ranges = NOTHING
    schema: int | None = None
    """The id of its schema, since a change of columns need not show as changed rows."""

    expired: datetime | None = None
    """Retention has deleted the input's rows before this time."""


@dataclass(frozen=True)
class Request:
    """What one table records about a backfill."""

    at: datetime
    code: str
    """A digest of the project's code in the run that asked for the backfill."""

    key: str
    """A value that is equal for requests of the same ranges of the same tables, with the same logic."""

    ranges: Ranges = NOTHING
    """All the ranges that the backfill has made pending in this table."""

    launch: str = ""
    """Names what asked for it, such as a Dagster backfill."""

    is_inherited: bool = False
    """Whether this table is rebuilt only because it is downstream of one that was asked for."""

    is_cancelled: bool = False

    def supersedes(self, code: str, loaded_at: datetime) -> bool:
        """Whether other code asked for this after a run loaded `code`. That run may lack the fix, so must not do it."""
        return self.code != code and self.at > loaded_at


class PartitionProgress(NamedTuple):
    """How far a source has come in one partition of a topic."""

    latest: datetime
    """Its greatest accepted event time."""

    arrived: datetime
    """The wall-clock time at which it last gave a row."""


class Delivery(NamedTuple):
    """A batch that a sink has been given, or is about to be, and has not finished."""

    number: int
    snapshot: int
    """The snapshot of its input at which the batch ends."""


@dataclass(frozen=True)
class Progress:
    """A table's progress record. Outside `pending`, the table equals its batch query over `inputs`."""

    version: int
    shape: str
    """A digest of the settings that give stored rows their meaning."""

    revision: int = 0
    """The `REVISION` under which the table last started from nothing."""

    logic: str = ""
    """The fingerprint of the code that last moved the table."""

    settings: str = ""
    """A digest of each setting in `shape`, with spaces between. Records of format 2 or less have none."""

    authors: Mapping[str, Ranges] = field(default_factory=dict)
    """For each fingerprint, the ranges in which it has computed rows that are still there. They may overlap."""

    inputs: Mapping[str, Position] = field(default_factory=dict)
    clock: datetime | None = None
    """The time that its SQL saw, if that reads the clock or no table."""

    lookups: Mapping[str, int | None] = field(default_factory=dict)
    cursor: Mapping[str, Any] = field(default_factory=dict)
    """The position of a source's reader. Only the reader interprets it."""

    backlog_end: int | None = None
    """Where the backlog that a source is reading ends, in its reader's order of arrival. None if it has no backlog."""

    arrived: datetime | None = None
    """The wall-clock time at which a source last took in a row, or else was created."""

    partitions: Mapping[str, PartitionProgress] = field(default_factory=dict)
    """The progress of each partition that has given a row, for a source whose partitions move independently."""

    sides: Mapping[str, str] = field(default_factory=dict)
    """For each side table, the id of the last batch that belongs in it."""

    summarized: str = ""
    """A digest of the input columns under which the summaries in its side tables were made."""

    watermark: datetime | None = None
    latest: datetime | None = None
    """The greatest event time ever written."""

    floor: datetime | None = None
    """The event time at which the table starts, as declared by `since`."""

    expired: datetime | None = None
    """The table's own retention has deleted its rows before this time."""

    frozen: datetime | None = None
    """Rows before this time are frozen, because retention has deleted their input."""

    pending: Ranges = NOTHING
    unbuilt: Ranges = NOTHING
    """The part of `pending` that is still to be built for the first time. It holds back the watermark."""

    droppable: Ranges = NOTHING
    """The part of `pending` whose stored rows still match the inputs, so that a cancel may leave them as they are."""

    mixed: Ranges = NOTHING
    """The ranges that a cancelled backfill has left with their old rows."""

    causes: Mapping[str, Ranges] = field(default_factory=dict)
    """The parts of `pending` by their cause. They may overlap, and whatever they leave out has the cause `CHANGE`."""

    requests: Mapping[str, Request] = field(default_factory=dict)
    """The backfills among the causes, and the last few that have finished."""

    stale: Ranges = NOTHING
    """The ranges that were written while a lookup was at another snapshot."""

    late_rows: int = 0
    warned: Mapping[str, int] = field(default_factory=dict)
    """For each `lh.warn`, how many rows have broken it as they were written."""

    buckets: int = 0
    """How many of a pending keyed table's key buckets have been rebuilt."""

    spans: Ranges = NOTHING
    """The event times at which a keyed table has ever had rows. Its files are not laid out by time, and say less."""

    costs: Costs = field(default_factory=Costs)
    """How long a query's batches have taken. Both ways give the same rows, so these decide only its speed."""

    totals: tuple[int, ...] = ()
    """The aggregates of a query whose totals its memory has, by their number."""

    delivery: Delivery | None = None

    # The remaining fields describe only the commit that carries this record.
    batch: str = ""
    operation: Operation = "create"
    changed: Ranges = NOTHING
    marked: Ranges = NOTHING
    """The ranges that this commit made pending, even if they already were. A running rebuild must not clear them."""

    replaced_in: Mapping[str, Ranges] = field(default_factory=dict)
    """The event times that this commit replaces in each side table. To the others it appends, if anything."""

    entered: Entered | None = None

    @property
    def has_begun(self) -> bool:
        """Whether a computed table's first build has."""
        return bool(self.inputs or self.clock)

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
        """The part of `pending` whose cause is history, and not a repair."""
        return Ranges.union(ranges for cause, ranges in self.causes.items() if is_history(cause))

    def supersedes(self, code: str, loaded_at: datetime) -> bool:
        """Whether other code has asked for any of its backfills since a run loaded `code`."""
        return any(request.supersedes(code, loaded_at) for request in self.requests.values())

    def position_of(self, uuid: str) -> Position | None:
        """Where it stands in an input, under whatever name that had."""
        return next((position for position in self.inputs.values() if position.uuid == uuid), None)

    def next(self, operation: Operation) -> Progress:
        return replace(
            self, batch="", operation=operation, changed=NOTHING, marked=NOTHING, replaced_in={}, entered=None
        )

    def mark(
        self, ranges: Ranges, grain: Grain, cause: str = CHANGE, *, unbuilt: bool = False, droppable: bool = False
    ) -> Progress:
        """Makes the partitions of `ranges` pending. Pass `droppable` if their stored rows still match the inputs."""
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
            # A keyed table starts again from its first bucket, and then meets rows that it has written.
            unbuilt=NOTHING if self.buckets else with_marks(self.unbuilt) if unbuilt else self.unbuilt,
            buckets=0,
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
