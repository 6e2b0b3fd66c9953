"""Keyed tables that fold a log. A live step reads only the new changes, and retention may delete the old ones.

A change whose event time is below the log's `expired` is *frozen*: only the table and its memory still have it.
"""

from collections.abc import Mapping
from datetime import datetime

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from lakehouse.declaring.logged import LOG, Logged
from lakehouse.declaring.table import Frames, Output, Table
from lakehouse.errors import LakehouseError
from lakehouse.planning.inputs import Watermarks, extent
from lakehouse.planning.ranges import Ranges
from lakehouse.planning.times import EARLIEST, LATEST
from lakehouse.runtime.changes import signed
from lakehouse.runtime.commit.batch import Batch, Commit
from lakehouse.runtime.commit.merge import Merge
from lakehouse.runtime.context import Context
from lakehouse.runtime.families import frames
from lakehouse.runtime.families.keyed import inputs
from lakehouse.runtime.families.keyed.family import KeyedFamily
from lakehouse.runtime.families.keyed.inputs import Pins
from lakehouse.runtime.families.reads import Reads
from lakehouse.runtime.view import View
from lakehouse.spark.columns import SIGN, col, instant, union
from lakehouse.spark.keys import KeySet
from lakehouse.spark.types import to_iceberg
from lakehouse.storage.feed import Feed
from lakehouse.storage.schemas import retyped_columns
from lakehouse.storage.sides import MEMORY, load_side
from lakehouse.storage.state import TableState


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
        return Output(_folded(table, frames, self.frozen_input(view, table)))

    def erase_frozen(self, view: View, table: Logged, condition: Column) -> Commit | None:
        context, frozen = view.context, self.frozen_input(view, table)
        if frozen is None or (keys := KeySet.of(frozen.where(condition).select(*map(col, table.key)))) is None:
            return None
        if not inputs.can_go_on(reads := Reads.of(view, table)):
            raise LakehouseError(f"{table.name} must be rebuilt before it can lose rows. First: lakehouse run")
        record = reads.state.progress
        with Batch(context, table, reads.state) as batch:
            merge = Merge(context, table, batch, keys, inputs.input_bytes(reads))
            self._compute(context, reads, record.inputs, keys, merge, unless=condition)
            return batch.publish(merge.with_written(record.next("advance")))

    def _compute(
        self,
        context: Context,
        reads: Reads[Logged],
        pins: Pins,
        keys: KeySet | None,
        merge: Merge,
        unless: Column | None = None,
    ) -> None:
        changes = reads.table.changes_in(self._frames(context, reads, pins, keys)[LOG])
        is_kept = _is_frozen(reads.table, pins) if unless is None else _is_frozen(reads.table, pins) & ~unless
        merge.fold(reads.table.fold(changes.schema), changes, kept=is_kept)

    def _follow(
        self, context: Context, reads: Reads[Logged], pins: Pins, feeds: Mapping[str, Feed], keys: KeySet, merge: Merge
    ) -> None:
        table, state = reads.table, reads.upstream[reads.table.log.name]
        if not (feed := feeds[state.name]).only_inserts:  # Changes were taken back, so the rest are read again.
            self._compute(context, reads, pins, keys, merge)
            return
        rows = inputs.usable(table.log, state, signed(context.spark, state, feed).drop(SIGN))
        changes = table.changes_in(keys.select(rows) if reads.state.progress.unbuilt else rows)
        merge.fold(table.fold(changes.schema), changes)

    def _is_cheaper_whole(self, reads: Reads[Logged], keys: KeySet) -> bool:
        return False  # The log has all the changes that a batch has, and more.

    def _expected(self, context: Context, reads: Reads[Logged]) -> DataFrame:
        frozen = _frozen(context, reads, load_side(context.store, reads.state, MEMORY))
        return _folded(reads.table, self._frames(context, reads, reads.state.progress.inputs, None), frozen)

    def _require_rebuildable(self, context: Context, reads: Reads[Logged]) -> None:
        table, progress = reads.table, reads.state.progress
        if not any(pin.expired for pin in progress.inputs.values()):
            return
        columns = to_iceberg(frames.output_schema(context, table, reads.upstream))
        if retyped := retyped_columns(reads.state, columns):
            raise LakehouseError(
                f"{table.name} cannot change the type of {retyped[0].name}: retention has deleted its older changes, "
                "whose rows would lose that column. Nothing was changed. Give the column a new name."
            )


def _folded(table: Logged, frames: Frames, frozen: DataFrame | None) -> DataFrame:
    changes = table.changes_in(frames[LOG])
    return (
        table.fold(changes.schema).apply(changes if frozen is None else union([changes, frozen]), changes.schema).rows
    )


def _is_frozen(table: Logged, pins: Pins) -> Column:
    expired = pins[table.log.name].expired
    return col(table.log.event_time) < instant(expired) if expired and table.log.event_time else F.lit(False)


def _frozen(context: Context, reads: Reads[Logged], memory: TableState) -> DataFrame | None:
    pins = reads.state.progress.inputs
    if not (pin := pins.get(reads.table.log.name)) or not pin.expired:
        return None
    held = union(context.spark.at(state.iceberg, state.head_id) for state in (reads.state, memory))
    return held.where(_is_frozen(reads.table, pins))
