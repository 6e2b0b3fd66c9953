"""One attempt to move one table: stage its rows, quarantine and ledger, then publish all or nothing."""

import json
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

from pyiceberg.manifest import DataFile
from pyiceberg.schema import Schema
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from lakehouse.declaring.screening import REJECTED
from lakehouse.declaring.table import Output, Table
from lakehouse.errors import LostRace, UnknownOutcome
from lakehouse.execution.context import Context
from lakehouse.execution.workers import require_not_stopped
from lakehouse.logs import log, logged
from lakehouse.planning.arrivals import LedgerEntry
from lakehouse.planning.inputs import FileStats, Interim, extent
from lakehouse.planning.progress import MAX_PENDING_RANGES, Progress
from lakehouse.planning.ranges import ALL_TIME, NOTHING, Ranges
from lakehouse.planning.times import TICK, greatest
from lakehouse.spark.columns import instant, union
from lakehouse.spark.evaluation import SMALL_BYTES
from lakehouse.spark.fetching import Fetched, fetch, in_spark
from lakehouse.spark.tables import Writers
from lakehouse.spark.types import to_iceberg
from lakehouse.storage import records
from lakehouse.storage.commits import fence
from lakehouse.storage.commits.deletes import Positions, deleting
from lakehouse.storage.commits.schemas import conform_columns
from lakehouse.storage.commits.small_files import write_small_file
from lakehouse.storage.commits.snapshots import Edit
from lakehouse.storage.history.interim import interim_commits
from lakehouse.storage.history.state import PROGRESS_TAG, REMOVED_ROWS, TableState
from lakehouse.storage.ledger import stage_entries
from lakehouse.storage.quarantine import common_fault
from lakehouse.storage.sides import LEDGER, QUARANTINE, settle, stage_as_it_is
from lakehouse.writing.layout import conform_memory, conform_table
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


class Batch:
    """One write to a table. Use it in a `with`, so that a batch that is not published leaves nothing behind."""

    def __init__(self, context: Context, table: Table, base: TableState) -> None:
        self.id = fence.new_batch_id()
        self.base = base
        self.counts: Mapping[str, int] = {}
        self._context, self._store, self._table = context, context.store, table
        self._started = time.monotonic()
        self._sides = settle(self._store, base)
        for side in self._sides.values():
            side.require_writable()
        self._staged: dict[str, fence.Staged | None] = {}
        self._opened: list[str] = []
        self._sides_used: set[str] = set()
        self._replaced_in: dict[str, Ranges] = {}
        self._newly_quarantined = 0
        self._written: list[tuple[TableState, str]] = []
        """The files that the run itself has written. No branch may list them yet."""

        self._removal: Edit | None = None
        self._removed_rows = 0
        self._tips: dict[str, int | None] = {}
        """The snapshot at which each branch stands, until rows are staged on it."""

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def files(self) -> Sequence[DataFile]:
        stage = self._staged.get(self.base.name)
        return stage.files if stage else []

    @property
    def stats(self) -> list[FileStats]:
        return [part for file in self.files for part in self.base.timeline.parts(file)]

    @property
    def quarantined(self) -> Ranges:
        """The event times of the rows staged for quarantine."""
        side = self._sides.get(QUARANTINE)
        stage = self._staged.get(side.name) if side else None
        return Ranges(map(side.timeline.range_of, stage.files)) if side and stage else NOTHING

    @property
    def quarantine(self) -> DataFrame:
        """The rows of the quarantine as they were when the batch began."""
        side = self._sides[QUARANTINE]
        return self._context.spark.at(side.iceberg, side.head_id)

    @property
    def staged_rows(self) -> DataFrame:
        stage = self._staged[self.base.name]
        assert stage is not None and stage.snapshot is not None  # noqa: PT018
        return self._context.spark.appended(self.base.iceberg, self.base.head_id, stage.snapshot.snapshot_id)

    def write(
        self,
        output: Output,
        input_bytes: int,
        refused: Mapping[str, str] | None = None,
        kept: DataFrame | None = None,
        large_by: Writers = Writers.BY_PARTITION,
        upsert: Callable[[DataFrame], None] | None = None,
    ) -> None:
        """Stages the output's rows, and the rejected ones for the quarantine.

        `refused` gives the reason for each origin that was unreadable. `kept` is what a retry leaves in quarantine.
        With `upsert`, that is given the accepted rows to stage.
        """
        if output.screened and upsert:
            output = replace(output, given=output.screened.settled())
        elif output.screened and input_bytes < self._context.limits.tiny_bytes:
            output = replace(output, given=output.screened.in_one_pass())
        state, is_small = self.conform(output.rows), input_bytes < SMALL_BYTES
        self.counts = {REJECTED: 0} if self._table.has_quarantine else {}
        others = []
        if kept is not None:
            others.append(kept)
            self._replaced_in[QUARANTINE] = ALL_TIME
        if refused:
            reasons = F.explode(F.from_json(F.lit(json.dumps(refused)), "map<string,string>"))
            others.append(self._stamped(self._context.spark.session.range(1).select(reasons.alias("origin", "reason"))))

        def stage(output: Output) -> None:
            if upsert and output.screened:
                upsert(output.screened.accepted)
                self._stage_nothing()
            else:
                self._stage(state, output.rows, Writers.ONE if is_small else large_by)
            if screened := output.screened:
                self.counts = screened.counts
                screened.require_no_failure(self.counts)
                self._newly_quarantined = self.counts[REJECTED] + len(refused or ())
                if parts := ([self._stamped(screened.rejected)] if self.counts[REJECTED] else []) + others:
                    self._sides_used.add(QUARANTINE)
                    self._stage(
                        self._sides[QUARANTINE], union(parts), Writers.ONE if is_small else Writers.BY_PARTITION
                    )

        stage(output)
        if output.screened and not output.screened.has_agreed(self.counts):
            log.info("%s screens its batch again in one query, since two gave other rows.", self._table.name)
            self.discard()
            stage(replace(output, given=output.screened.checkpointed()))

    def side(self, name: str) -> TableState | None:
        """A side table as it was when the batch began, if the table has it."""
        return self._sides.get(name)

    def fetched(self, rows: DataFrame) -> DataFrame | Fetched:
        """The rows in the run's hands, if they are few."""
        return fetch(rows, self._context.limits.fetched_rows) or rows

    def append(self, state: TableState, rows: DataFrame | Fetched, writers: Writers) -> None:
        """Stages rows. `state` is what `conform` gave."""
        if (files := self._write_small(state, rows)) is None:
            self._stage(state, rows, writers)
        else:
            self._staged[state.name] = fence.Staged(self._open(state), None, files)

    def remove(self, state: TableState, rows: DataFrame | Fetched, positions: Positions, writers: Writers) -> None:
        """Stages the removal of the stored `rows` at these `positions`. Call it before `append`.

        The rows are written to the branch, in a snapshot that stays outside main. It is the table's change feed, and
        expires with the snapshots around it.
        """
        if (files := self._write_small(state, rows)) is None:
            spark = self._context.spark
            spark.write(in_spark(spark.session, rows), state.iceberg, self._open(state), {}, writers)
            tip = self._store.reload(state.name).iceberg.snapshot_by_name(fence.branch_of(self.id))
        else:
            self._opened.append(state.name)
            tip = fence.stage_edit(self._store, state, self.id, Edit(files), is_open=state.name in self._tips).snapshot
        if tip is None or tip.parent_snapshot_id != state.head_id:
            raise LostRace("its branch was removed")
        self._staged[state.name] = fence.Staged(fence.branch_of(self.id), None, [])
        summary = {**self._context.labels, REMOVED_ROWS: str(tip.snapshot_id)}
        self._removal = replace(self._deleting(state, positions), overwrites=True, summary=summary)
        self._removed_rows = sum(map(len, positions.values()))
        self._tips[state.name] = tip.snapshot_id

    def write_side(
        self, side: str, rows: DataFrame | Fetched, count: int, kept: DataFrame | None, writers: Writers
    ) -> None:
        """Stages `count` new rows for a side table. With `kept`, they and those are all that it has afterwards."""
        session = self._context.spark.session
        state = self._use_side(side, rows)
        if side == QUARANTINE:
            rows, self._newly_quarantined = self._stamped(in_spark(session, rows)), count
        if kept is not None:
            rows, self._replaced_in[side] = union([in_spark(session, rows), kept]), ALL_TIME
        if (files := self._write_small(state, rows)) is None:
            self._stage(state, rows, writers)
        else:
            self._opened.append(state.name)
            fence.stage_files(self._store, state.name, self.id, files)

    def replace_side(self, side: str, rows: DataFrame | Fetched, writers: Writers) -> None:
        """Stages all that a side table is to have."""
        self.write_side(side, rows, 0, None, writers)
        self._replaced_in[side] = ALL_TIME

    def edit_side(self, side: str, added: DataFrame | Fetched, positions: Positions) -> None:
        """Stages new rows for an unpartitioned side table, and the removal of those at these `positions`."""
        state = self._use_side(side, added)
        if state.head_id != self._sides[side].head_id:  # The positions are those in the files that the batch read.
            raise LostRace
        if (files := self._write_small(state, added)) is None:
            files = self._stage(state, added, Writers.FEW)
        self._opened.append(state.name)
        removal = self._deleting(state, positions)
        edit = replace(removal, added=[*files, *removal.added], overwrites=True)
        stage_as_it_is(self._store, state, self.id, edit, is_open=state.name in self._tips)

    def write_summaries(self, side: str, rows: DataFrame, writers: Writers) -> None:
        """Stages rows for a side table of summaries, which takes their columns."""
        self._stage_nothing()
        self._sides_used.add(side)
        self._stage(conform_columns(self._store, self._sides[side], to_iceberg(rows.schema), anew=True), rows, writers)

    def note_in_ledger(self, entries: Sequence[LedgerEntry]) -> None:
        self._sides_used.add(LEDGER)
        self._opened.append(self._sides[LEDGER].name)
        stage_entries(self._store, self._sides[LEDGER], self.id, entries)

    def replace_quarantine(self, slice_: Ranges) -> None:
        """Replaces the slice's quarantined rows, even with none, because a rebuild screens its rows again."""
        self.replace_in_side(QUARANTINE, slice_)

    def replace_in_side(self, name: str, ranges: Ranges) -> None:
        """Replaces these times of a side table with the rows that are staged for it, or with none."""
        side = self._sides.get(name)
        if side and name not in self._sides_used and side.files(ranges):
            self._stage_nothing()
            self._sides_used.add(name)
            self._open(side)
        if name in self._sides_used:
            self._replaced_in[name] = ranges

    def keep_in_quarantine(self, rows: DataFrame) -> None:
        """Replaces the whole quarantine with `rows`."""
        self._stage_nothing()
        self._replaced_in[QUARANTINE] = ALL_TIME
        self._sides_used.add(QUARANTINE)
        self._stage(self._sides[QUARANTINE], rows, Writers.BY_PARTITION)

    def with_written(self, progress: Progress) -> Progress:
        """Updates the record's `latest` and `changed` from the staged files."""
        if self._table.grain is None:
            return progress
        latest = greatest([progress.latest, *(file.range.end - TICK for file in self.stats)])
        changed = progress.changed or self._table.grain.cover(extent(self.stats)).at_most(MAX_PENDING_RANGES)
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

    def publish_forgetting(self) -> Commit:
        """Commits a snapshot that changes no row, and whose manifests no longer mention files that were removed."""
        return self._publish(self.base.progress.next("advance"), Edit(overwrites=True, forgets=True), self.base)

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
                return self._publish(replace(progress, replaced_in=in_sides), edit, head)
            except LostRace as error:
                head = self._next_head(head, error)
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
        sides = {**progress.sides, **dict.fromkeys(self._sides_used, self.id)}
        warned = warned_after(self._table, progress, self.counts, self._rows_after(head, edit))
        record = records.encode(replace(progress, batch=self.id, sides=sides, warned=warned))
        edit = replace(edit, summary={**self._context.labels, records.SUMMARY_KEY: record})
        stage = self._staged.get(self.base.name)
        fault = self._common_fault()
        state = fence.publish(self._store, head, edit, stage, removal=self._removal, tag=PROGRESS_TAG)
        self._opened, self._written = [], []
        if self._sides_used:
            with suppress(LostRace):  # Another run has published these side tables, or the next batch will.
                settle(self._store, state)
        written = sum(file.record_count for file in edit.added)
        return Commit(self._table, state, written, self._newly_quarantined, self.counts, self.seconds, fault=fault)

    def _rows_after(self, head: TableState, edit: Edit) -> int:
        added, removed = (sum(file.record_count for file in files) for files in (edit.added, edit.removed))
        return head.rows + added - removed - self._removed_rows

    def _common_fault(self) -> str:
        stage = self._staged.get(self._sides[QUARANTINE].name) if self._newly_quarantined else None
        return common_fault(self._sides[QUARANTINE], stage.files[0]) if stage and stage.files else ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if (self._opened or self._written) and kind is not UnknownOutcome:
            # If cleaning up fails too, the branches stay until they are dropped as abandoned.
            with logged(f"Cleaning up a batch of {self._table.name}"):
                self.discard()

    def discard(self) -> None:
        """Drops the batch's branches. The table's own goes first, so that a commit still on its way cannot land."""
        fence.discard(self._store, self.base.name, self.id)
        if not self._store.reload(self.base.name).has_batch(self.id):
            for name in set(self._opened) - {self.base.name}:
                fence.discard(self._store, name, self.id)
            for state, path in self._written:
                fence.delete_files(state, [path])
        self._opened, self._written, self._staged, self._sides_used, self._tips = [], [], {}, set(), {}

    def _use_side(self, side: str, rows: DataFrame | Fetched) -> TableState:
        self._stage_nothing()
        self._sides_used.add(side)
        state = self._sides[side]
        return state if side == QUARANTINE else conform_memory(self._store, self._table, state, rows.schema)

    def _deleting(self, state: TableState, positions: Positions) -> Edit:
        edit = deleting(state, positions)
        self._written += [(state, file.file_path) for file in edit.added]
        return edit

    def _write_small(self, state: TableState, rows: DataFrame | Fetched) -> Sequence[DataFile] | None:
        """Writes the file of fetched rows, or returns None if Spark must."""
        if not isinstance(rows, Fetched):
            return None
        if not len(rows.rows):
            return []
        require_not_stopped()
        if (file := write_small_file(state.iceberg, rows.rows)) is None:
            return None
        self._written.append((state, file.file_path))
        return [file]

    def _stamped(self, rejected: DataFrame) -> DataFrame:
        return rejected.withColumns({"quarantined_at": instant(self._context.clock()), "batch": F.lit(self.id)})

    def conform(self, rows: DataFrame) -> TableState:
        return conform_table(self._store, self._table, self.base, rows.schema)

    def _open(self, state: TableState) -> str:
        if state.name not in self._tips:
            self._opened.append(state.name)
            fence.open_branch(self._store, state, self.id)
            self._tips[state.name] = state.head_id
        return fence.branch_of(self.id)

    def _stage_nothing(self) -> None:
        """Opens an empty branch in the table itself, because `abandon` stops a batch by removing that branch."""
        if self.base.name not in self._staged:
            self._staged[self.base.name] = fence.Staged(self._open(self.base), None, [])

    def _stage(self, state: TableState, rows: DataFrame | Fetched, writers: Writers) -> Sequence[DataFile]:
        """Has Spark write to the branch. Someone may have removed that, and Spark then makes it from a newer head."""
        spark, branch = self._context.spark, self._open(state)
        spark.write(in_spark(spark.session, rows), state.iceberg, branch, fence.staging_summary(self.id), writers)
        self._staged[state.name] = stage = fence.staged(self._store.reload(state.name), self.id)
        if stage is None or (stage.snapshot and stage.snapshot.parent_snapshot_id != self._tips[state.name]):
            raise LostRace("its branch was removed")
        return stage.files
