"""One attempt to move one table: stage its rows, quarantine and ledger, then publish all or nothing."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import pyarrow as pa
from pyiceberg.manifest import DataFile
from pyiceberg.schema import Schema
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType, TimestampType

from lakehouse.declaring.table import Table
from lakehouse.errors import LostRace
from lakehouse.execution.context import Context
from lakehouse.execution.workers import require_not_stopped
from lakehouse.logs import logged
from lakehouse.planning.entries import Entered, LedgerEntry
from lakehouse.planning.inputs import FileStats, Interim, extent
from lakehouse.planning.progress import MAX_PENDING_RANGES, Progress
from lakehouse.planning.ranges import ALL_TIME, NOTHING, Ranges
from lakehouse.planning.times import TICK, greatest
from lakehouse.spark.columns import instant, union
from lakehouse.spark.fetching import Fetched, fetch, in_spark
from lakehouse.spark.tables import Writers
from lakehouse.spark.types import to_iceberg
from lakehouse.storage import records
from lakehouse.storage.commits import fence
from lakehouse.storage.commits.deletes import Positions
from lakehouse.storage.commits.schemas import conform_columns
from lakehouse.storage.commits.snapshots import Edit
from lakehouse.storage.history.interim import ENDS_BATCHES, interim_commits
from lakehouse.storage.history.state import PROGRESS_TAG, TableState
from lakehouse.storage.quarantine import common_fault
from lakehouse.storage.sides import LEDGER, QUARANTINE, settle
from lakehouse.writing.layout import conform_memory, conform_table
from lakehouse.writing.stage import Stage
from lakehouse.writing.warned import warned_after


@dataclass(frozen=True)
class Commit:
    """A published batch."""

    table: Table
    state: TableState
    written: int
    quarantined: int
    counts: Mapping[str, int]
    """The batch's row counts, including the violations of each expectation if it screened rows."""

    seconds: float
    warnings: Sequence[str] = ()
    fault: str = ""
    """The origin and the reason of one of the quarantined rows."""

    left: tuple[int, str] | None = None
    """How much of a source's backlog is left, and in what unit."""

    read: str = ""
    """What the batch read, in words."""

    is_beside: bool = False
    """Whether it went to the table's successor, whose `state` it then has."""


class Batch:
    """One write to a table. Use it in a `with`, so that a batch that is not published leaves nothing behind."""

    def __init__(self, context: Context, table: Table, base: TableState) -> None:
        self.id = fence.new_batch_id()
        self.context, self.table, self.base = context, table, base
        self.counts: Mapping[str, int] = {}
        self._store, self._started = context.store, time.monotonic()
        self._sides = settle(self._store, base)
        for side in self._sides.values():
            side.require_writable()
        self._own = Stage(context, base, self.id)
        self._in_sides: dict[str, Stage] = {}
        self._replaced_in: dict[str, Ranges] = {}
        self._entries: Sequence[LedgerEntry] = ()
        self._removal: fence.Removal | None = None
        self._fetched: Fetched | None = None
        self._newly_quarantined = 0
        self._may_be_published = False

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def files(self) -> Sequence[DataFile]:
        return self._own.files

    @property
    def stats(self) -> list[FileStats]:
        return [part for file in self.files for part in self.base.timeline.parts(file)]

    @property
    def quarantined(self) -> Ranges:
        """The event times of the rows staged for quarantine."""
        stage = self._in_sides.get(QUARANTINE)
        return Ranges(map(stage.state.timeline.range_of, stage.files)) if stage else NOTHING

    @property
    def quarantine(self) -> DataFrame:
        """The rows of the quarantine as they were when the batch began."""
        side = self._sides[QUARANTINE]
        return self.context.spark.at(side.iceberg, side.head_id)

    @property
    def staged_rows(self) -> DataFrame:
        if self._fetched:
            return in_spark(self.context.spark.session, self._fetched)
        assert self._own.on_branch is not None
        return self.context.spark.appended(self.base.iceberg, self.base.head_id, self._own.on_branch.tip)

    def side(self, name: str) -> TableState | None:
        """A side table as it was when the batch began, if the table has it."""
        return self._sides.get(name)

    def fetched(self, rows: DataFrame) -> DataFrame | Fetched:
        """The rows in the run's hands, if they are few."""
        return fetch(rows, self.context.limits.fetched_rows) or rows

    # The table's own rows

    def conform(self, columns: StructType) -> TableState:
        """Gives the table these columns. Call it before any rows are staged."""
        self._own.state = conform_table(self._store, self.table, self._own.state, columns)
        return self._own.state

    def append(self, rows: DataFrame | Fetched, writers: Writers) -> None:
        self._own.add(rows, writers)
        self._fetched = rows if isinstance(rows, Fetched) else None

    def remove(self, rows: DataFrame | Fetched, positions: Positions, writers: Writers) -> None:
        """Stages the removal of the stored `rows`, which are at these `positions`."""
        self._removal = fence.Removal(self._own.write(rows, writers), self._own.deleting(positions))

    # Its side tables

    def write_side(
        self, side: str, rows: DataFrame | Fetched, count: int, kept: DataFrame | None, writers: Writers
    ) -> None:
        """Stages `count` new rows for a side table. With `kept`, they and those are all that it has afterwards."""
        stage = self._stage_of(side, rows.schema)
        if side == QUARANTINE:
            rows, self._newly_quarantined = self._stamped(rows), count
        if kept is not None:
            rows = union([in_spark(kept.sparkSession, rows), kept])
            self._replaced_in[side] = ALL_TIME
        stage.add(rows, writers)

    def replace_side(self, side: str, rows: DataFrame | Fetched, writers: Writers) -> None:
        """Stages all that a side table is to have."""
        self._stage_of(side, rows.schema).add(rows, writers)
        self._replaced_in[side] = ALL_TIME

    def edit_side(self, side: str, added: DataFrame | Fetched, positions: Positions) -> None:
        """Stages new rows for an unpartitioned side table, and the removal of those at these `positions`."""
        stage = self._stage_of(side, added.schema)
        if stage.state.head_id != self._sides[side].head_id:  # The positions are those in the files that it read.
            raise LostRace
        stage.add(added, Writers.FEW)
        removal = stage.deleting(positions)
        stage.hold(replace(removal, added=[*stage.files, *removal.added], overwrites=True))

    def write_summaries(self, side: str, rows: DataFrame, writers: Writers) -> None:
        """Stages rows for a side table of summaries, which takes their columns."""
        state = conform_columns(self._store, self._sides[side], to_iceberg(rows.schema), anew=True)
        self._in_sides[side] = Stage(self.context, state, self.id)
        self._in_sides[side].add(rows, writers)

    def replace_in_side(self, name: str, ranges: Ranges) -> None:
        """Replaces these times of a side table with the rows that are staged for it, or with none."""
        side = self._sides.get(name)
        if side and name not in self._in_sides and side.files(ranges):
            self._in_sides[name] = Stage(self.context, side, self.id)
        if name in self._in_sides:
            self._replaced_in[name] = ranges

    def note_in_ledger(self, entries: Sequence[LedgerEntry]) -> None:
        self._entries = entries

    def _stage_of(self, side: str, columns: StructType) -> Stage:
        state = self._sides[side]
        if side != QUARANTINE:
            state = conform_memory(self._store, self.table, state, columns)
        return self._in_sides.setdefault(side, Stage(self.context, state, self.id))

    def _stamped(self, rejected: DataFrame | Fetched) -> DataFrame | Fetched:
        now = self.context.clock()
        if isinstance(rejected, DataFrame):
            return rejected.withColumns({"quarantined_at": instant(now), "batch": F.lit(self.id)})
        times, batches = pa.repeat(now, len(rejected.rows)), pa.repeat(self.id, len(rejected.rows))
        rows = rejected.rows.append_column("quarantined_at", times).append_column("batch", batches)
        schema = StructType(list(rejected.schema)).add("quarantined_at", TimestampType()).add("batch", "string")
        return Fetched(rows, schema)

    # Publishing

    def with_written(self, progress: Progress) -> Progress:
        """Updates the record's `latest` and `changed` from the staged files."""
        if self.table.grain is None:
            return progress
        latest = greatest([progress.latest, *(file.range.end - TICK for file in self.stats)])
        changed = progress.changed or self.table.grain.cover(extent(self.stats)).at_most(MAX_PENDING_RANGES)
        return replace(progress, latest=latest, changed=changed)

    def publish(
        self, progress: Progress, replacing: Collection[DataFile] | None = None, schema: Schema | None = None
    ) -> Commit:
        """Commits the batch. An append is tried again on the new head if only compactions came first.

        With `replacing`, even an empty one, the commit is an overwrite, so that readers do not take it for an append.
        """
        edit, head = Edit(self.files, replacing or (), replacing is not None, schema=schema), self.base
        while True:
            try:
                return self._publish(replace(progress, replaced_in=self._replaced_in), edit, head)
            except LostRace as error:
                if replacing is not None or self._removal:
                    raise
                head = self._next_head(head, error)
                if not head.is_only_compacted_since(self.base):
                    raise

    def publish_instead(self, progress: Progress, edit: Edit) -> Commit:
        """Commits files that were written elsewhere, in place of all that the table has."""
        edit = replace(edit, removed=list(self.base.timeline.files(self.base.head)), overwrites=True)
        return self._publish(replace(progress, replaced_in=self._replaced_in), edit, self.base)

    def publish_forgetting(self) -> Commit:
        """Commits a snapshot that changes no row, and whose manifests no longer mention files that were removed.

        No batch that began earlier can go on top of it.
        """
        edit = Edit(overwrites=True, forgets=True, summary={ENDS_BATCHES: "true"})
        return self._publish(self.base.progress.next("advance"), edit, self.base)

    def publish_over(self, record: Callable[[Sequence[Interim]], Progress | None], partitions: Ranges) -> Commit:
        """Commits on top of any newer commits, replacing `partitions` or else appending.

        `record` makes the progress record from the commits since the base, or returns None if the batch has lost.
        """
        head, timeline = self.base, self.base.timeline
        while progress := record(interim_commits(self.base, head)):
            progress, edit = self.with_written(progress), Edit(self.files)
            if replaced := partitions & progress.changed:
                # Only the base's files are removed, so rows that others have appended since then stay.
                added = [file for file in self.files if replaced.overlaps(timeline.range_of(file))]
                edit = Edit(added, list(timeline.files(self.base.head, replaced)), overwrites=True)
            in_sides = dict(self._replaced_in)
            if QUARANTINE in in_sides:
                in_sides[QUARANTINE] &= progress.changed
            try:
                commit = self._publish(replace(progress, replaced_in=in_sides), edit, head)
            except LostRace as error:
                head = self._next_head(head, error)
            else:
                fence.delete_files(head, [file.file_path for file in set(self.files) - set(edit.added)])
                return commit
        raise LostRace

    def _next_head(self, tried: TableState, error: LostRace) -> TableState:
        while (head := self._store.reload(self.base.name)).head_id != tried.head_id:
            with suppress(LostRace):  # The head has moved again, so the loop reloads it.
                settle(self._store, head)
                return head
        raise error

    def _publish(self, progress: Progress, edit: Edit, head: TableState) -> Commit:
        """Commits the batch and its record, and then publishes its side tables. This is the only commit point."""
        require_not_stopped()
        fence.require_recent(self.id)
        for stage in self._in_sides.values():
            stage.hold()
        record = records.encode(self._completed(progress, edit, head))
        edit = replace(edit, summary={**edit.summary, **self.context.labels, records.SUMMARY_KEY: record})
        fault, self._may_be_published = self._common_fault(), True
        try:
            state = fence.publish(self._store, head, edit, self._own.on_branch, removal=self._removal, tag=PROGRESS_TAG)
        except LostRace:  # After any other error, the commit may still be on its way.
            self._may_be_published = False
            raise
        if self._in_sides or self._entries:
            with suppress(LostRace):  # Another run has published these side tables, or the next batch will.
                settle(self._store, state)
        written = _rows_in(edit.added)
        return Commit(self.table, state, written, self._newly_quarantined, self.counts, self.seconds, fault=fault)

    def _completed(self, progress: Progress, edit: Edit, head: TableState) -> Progress:
        """Adds to a record what only the batch knows."""
        sides = {**progress.sides, **dict.fromkeys(self._in_sides, self.id)}
        if self._entries:
            progress, sides[LEDGER] = replace(progress, entered=Entered(sides[LEDGER], self._entries)), self.id
        removed = _rows_in(edit.removed) + (_rows_in(self._removal.rows) if self._removal else 0)
        warned = warned_after(self.table, progress, self.counts, head.rows + _rows_in(edit.added) - removed)
        return replace(progress, batch=self.id, sides=sides, warned=warned)

    def _common_fault(self) -> str:
        stage = self._in_sides.get(QUARANTINE) if self._newly_quarantined else None
        return common_fault(stage.state, stage.files[0]) if stage and stage.files else ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self._may_be_published:
            # If cleaning up fails too, upkeep removes the branches and the files in time.
            with logged(f"Cleaning up a batch of {self.table.name}"):
                self.discard()

    def discard(self) -> None:
        """Removes all that has been staged."""
        stages = [self._own, *self._in_sides.values()]
        self._own, self._in_sides = Stage(self.context, self._own.state, self.id), {}
        for stage in stages:
            stage.discard()


def _rows_in(files: Collection[DataFile]) -> int:
    return sum(file.record_count for file in files)
