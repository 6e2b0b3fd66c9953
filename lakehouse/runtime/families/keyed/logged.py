"""Keyed tables that fold a log. A live step reads only the new changes, and retention may delete the old ones.

A change whose event time is below the log's `expired` is *frozen*: only the table and its memory still have it.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from lakehouse.column_names import CHANGED_AT, SIGN
from lakehouse.declaring.code.user_code import blaming
from lakehouse.declaring.table import Frames, Output, Table
from lakehouse.errors import LakehouseError, Misfit
from lakehouse.execution.context import Context
from lakehouse.kinds.logged import Logged
from lakehouse.operators.changes import with_key
from lakehouse.operators.folds.folding import from_memory, from_table
from lakehouse.operators.folds.log import changes_in, closings_in, fold_for, folded
from lakehouse.planning.buckets import ALL_BUCKETS
from lakehouse.planning.inputs import Watermarks, extent
from lakehouse.planning.progress import BACKLOG, Progress
from lakehouse.planning.ranges import ALL_TIME, Grain, Ranges
from lakehouse.planning.times import EARLIEST, LATEST, from_micros
from lakehouse.plans.fold import LOG, History
from lakehouse.runtime.families import frames
from lakehouse.runtime.families.clock import at_recorded_time, turning_tests
from lakehouse.runtime.families.keyed import inputs, recorded
from lakehouse.runtime.families.keyed.family import KeyedFamily
from lakehouse.runtime.families.keyed.inputs import Pins
from lakehouse.runtime.families.reads import Reads
from lakehouse.runtime.view import View
from lakehouse.spark.columns import col, instant, union
from lakehouse.spark.keys.sets import KeySet
from lakehouse.spark.keys.values import keys_of
from lakehouse.spark.types import to_iceberg
from lakehouse.storage.commits.schemas import retyped_columns
from lakehouse.storage.history.feed import Feed
from lakehouse.storage.history.state import TableState
from lakehouse.storage.sides import MEMORY, load_side
from lakehouse.writing.batch import Batch, Commit
from lakehouse.writing.merge import Merge


class LoggedFamily(KeyedFamily[Logged], serves=Logged):
    def needs_from(self, view: View, table: Logged, read: Table) -> datetime:
        if view.state(table) is None or view.pending(table) or not inputs.can_go_on(reads := Reads.of(view, table)):
            return EARLIEST
        changes = reads.upstream[read.name].changes_since(reads.state.progress.inputs[read.name].snapshot)
        unread = extent(changes.appended) | (changes.rewritten & reads.upstream[read.name].progress.kept)
        return unread.start if unread else LATEST

    def frozen_input(self, view: View, table: Logged) -> DataFrame | None:
        if view.state(table) is None or (reads := Reads.of(view, table)).must_restart:
            return None
        return _frozen(view.context, reads, view.sides(table)[MEMORY])

    def computed(self, view: View, table: Logged, frames: Frames, watermarks: Watermarks, ranges: Ranges) -> Output:
        frozen, state = self.frozen_input(view, table.declaration), view.state(table.declaration)
        known = recorded.closings(state.progress) if state and frozen is not None else ()
        with blaming(table, Misfit):
            return Output(folded(table.root, frames[LOG], closings_in(table.root, frames[LOG], known), frozen))

    def erase_frozen(self, view: View, table: Logged, condition: Column) -> Commit | None:
        context, frozen = view.context, self.frozen_input(view, table)
        if frozen is None or (keys := keys_of(frozen.where(condition).select(*map(col, table.key)))) is None:
            return None
        if not inputs.can_go_on(reads := at_recorded_time(Reads.of(view, table))):
            raise LakehouseError(f"{table.name} must be rebuilt before it can lose rows. First: lakehouse run")
        record = reads.state.progress
        with Batch(context, table, reads.state) as batch:
            merge = Merge(batch, keys, inputs.input_bytes(reads))
            self._compute(context, reads, record.inputs, keys, merge, unless=condition)
            return batch.publish(merge.with_written(record.next("advance")))

    def _refresh(self, context: Context, reads: Reads[Logged], feeds: Mapping[str, Feed]) -> Iterator[Commit]:
        if not recorded.may_have_new_closing(context, reads, feeds):
            yield from super()._refresh(context, reads, feeds)
            return
        # A closing may end the row of any key, so all are folded again.
        record = replace(reads.state.progress.next("advance"), inputs=inputs.heads_of(context, reads))
        record = record.mark(ALL_TIME, Grain.DAY, BACKLOG) if record.pending else record
        if (buckets := self._next_buckets(context, reads, 0)) != ALL_BUCKETS:
            record = record.mark(ALL_TIME, Grain.DAY, BACKLOG)
        yield self._write_slice(context, reads, record, buckets)

    def _write_slice(self, context: Context, reads: Reads[Logged], record: Progress, buckets: range) -> Commit:
        record = recorded.with_log(context, reads, record)
        _require_whole_log(reads, record)
        return super()._write_slice(context, reads, record, buckets)

    def _compute(
        self,
        context: Context,
        reads: Reads[Logged],
        pins: Pins,
        keys: KeySet | None,
        merge: Merge,
        unless: Column | None = None,
    ) -> None:
        table = reads.table
        rows = with_key(table.root, self._rows(context, reads, pins).new[LOG].all)
        changes = changes_in(table.root, keys.select(rows) if keys else rows)
        closings = recorded.closings_at(context, reads, pins)
        fold = fold_for(table.root, changes, closings, knows_past=not pins[table.log.name].expired)
        merge.fold(fold, changes, kept=_is_frozen(table, pins) if unless is None else _is_frozen(table, pins) & ~unless)

    def _follow(
        self, context: Context, reads: Reads[Logged], pins: Pins, feeds: Mapping[str, Feed], keys: KeySet, merge: Merge
    ) -> None:
        table = reads.table
        if not (feed := feeds[table.log.name]).only_inserts:  # Changes were taken back, so the rest are read again.
            self._compute(context, reads, pins, keys, merge)
            return
        rows = with_key(table.root, inputs.changed_rows(context, reads, table.log, feed).drop(SIGN))
        changes = changes_in(table.root, keys.select(rows) if reads.state.progress.unbuilt else rows)
        merge.fold(fold_for(table.root, changes, recorded.closings(reads.state.progress)), changes)

    def _turning_rows(self, context: Context, reads: Reads[Logged]) -> Iterator[DataFrame]:
        yield from super()._turning_rows(context, reads)
        for test in turning_tests(reads).values():
            if (frozen := _frozen(context, reads, reads.sides[MEMORY])) is not None:
                yield frozen.where(test)

    def _is_tiny(self, context: Context, reads: Reads[Logged], pins: Pins) -> bool:
        return False

    def _is_cheaper_whole(self, reads: Reads[Logged], keys: KeySet) -> bool:
        return False  # The log has all the changes that a batch has, and more.

    def _expected(self, context: Context, reads: Reads[Logged]) -> DataFrame:
        table, progress = reads.table, reads.state.progress
        frozen = _frozen(context, reads, load_side(context.store, reads.state, MEMORY))
        closings = recorded.search(context, reads, progress.inputs, recorded.tally(progress))
        return folded(table.root, inputs.scanned(context, reads).new[LOG].all, closings, frozen)

    def _require_rebuildable(self, context: Context, reads: Reads[Logged]) -> None:
        table, progress = reads.table, reads.state.progress
        if not (reads.upstream[table.log.name].progress.expired or any(p.expired for p in progress.inputs.values())):
            return
        is_gone = "retention has deleted them from its log. Nothing was changed."
        if progress.shape != table.shape and not table.root.can_judge_held_changes:
            raise LakehouseError(
                f"{table.name} cannot judge its older changes by columns that it does not keep, and {is_gone} "
                "In deleted_when, use only the table's own columns."
            )
        if not isinstance(table.root, History) and recorded.has_other_order(table, progress):
            raise LakehouseError(
                f"{table.name} cannot change its key or order_by: it would need all its older changes, and {is_gone} "
                "Restore them, and declare the new table under another name."
            )
        columns = to_iceberg(frames.output_schema(context, table, reads.upstream))
        if retyped := retyped_columns(reads.state, columns):
            raise LakehouseError(
                f"{table.name} cannot change the type of {retyped[0].name}: retention has deleted its older changes, "
                "whose rows would lose that column. Nothing was changed. Give the column a new name."
            )


def _require_whole_log(reads: Reads[Logged], record: Progress) -> None:
    """Refuses to begin on a database's log that has lost its first changes, unless a closing came after them."""
    table, pin = reads.table, record.inputs[reads.table.log.name]
    if not (pin.expired and table.root.captured) or table.is_unchecked or recorded.has_read(reads, pin):
        return
    times = [from_micros(closing.micros) for closing in recorded.closings(record)]
    if not (table.log.event_time == CHANGED_AT and times and times[-1] >= pin.expired):
        raise LakehouseError(
            f"{table.name} would lack rows: retention has deleted the older changes of {table.log.name}. Nothing was "
            "changed. Have Debezium take a new snapshot of the table, and it is built when that has ended. "
            "To build it from the changes that are left, declare unchecked=True."
        )


def _is_frozen(table: Logged, pins: Pins) -> Column:
    expired = pins[table.log.name].expired
    return col(table.log.event_time) < instant(expired) if expired and table.log.event_time else F.lit(False)


def _frozen(context: Context, reads: Reads[Logged], memory: TableState) -> DataFrame | None:
    pins = reads.state.progress.inputs
    if not (pin := pins.get(reads.table.log.name)) or not pin.expired:
        return None
    rows, changes = (context.spark.at(state.iceberg, state.head_id) for state in (reads.state, memory))
    return union([from_table(rows), from_memory(changes)]).where(_is_frozen(reads.table, pins))
