"""What a keyed table reads: where its inputs stand, what has changed in them, and their rows."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame

from lakehouse.declaring.table import Keyed, Table, or_placeholder
from lakehouse.execution.context import Context
from lakehouse.execution.look_ups import look_up
from lakehouse.execution.small_reads import read_snapshot
from lakehouse.operators.inputs import InputRows, given
from lakehouse.operators.rows import Rows
from lakehouse.planning.progress import Position, Progress
from lakehouse.planning.ranges import ALL_TIME, Ranges
from lakehouse.planning.times import EARLIEST, greatest
from lakehouse.runtime.changes import signed
from lakehouse.runtime.families import frames
from lakehouse.runtime.families.reads import Reads, expired_in
from lakehouse.spark.columns import col
from lakehouse.spark.evaluation import coalesced
from lakehouse.storage.commits.column_order import is_in_order
from lakehouse.storage.commits.schemas import has_same_columns, lost_columns
from lakehouse.storage.history.feed import Feed, feed_since
from lakehouse.storage.history.state import TableState

Pins = Mapping[str, Position]

# Rows that compress well are no quicker to join. By this, 200,000 of them count as a large input.
_LEAST_BYTES_A_ROW = 42


def input_bytes(reads: Reads[Any]) -> int:
    return sum(reads.upstream[name].size for name in _inputs(reads.table))


def can_go_on(reads: Reads[Any]) -> bool:
    """Whether the changes since the recorded snapshots tell which keys to compute."""
    if reads.must_restart or not (reads.is_continuous and reads.is_intact):
        return False
    pins = reads.state.progress.inputs
    return not any(_has_other_columns(reads, read, pins[name].schema) for name, read in _inputs(reads.table).items())


def _has_other_columns(reads: Reads[Any], read: Table, schema_id: int | None) -> bool:
    """Whether an input's columns have changed since that schema, in a way that may change the table's rows."""
    state = reads.upstream[read.name]
    if schema_id is None or has_same_columns(state, schema_id):
        return False
    if reads.table.has_hashed_key or lost_columns(state, schema_id):
        return True
    schemas = state.iceberg.schemas().get(schema_id, state.iceberg.schema()), state.iceberg.schema()
    if not is_in_order(*schemas):  # Ties are broken column by column.
        return True
    # A user's code may go by the position of a column, or use all that there are.
    then, now = ([field for field in schema.fields if field.name not in read.state_columns] for schema in schemas)
    return reads.table.has_contract and then != now


def feeds_of(reads: Reads[Any]) -> dict[str, Feed]:
    """The changes in each input that has any. Only to a check is it one that retention has deleted rows."""
    pins, is_check = reads.state.progress.inputs.items(), bool(reads.table.checked)
    feeds = {name: feed_since(reads.upstream[name], pin.snapshot, with_retention=is_check) for name, pin in pins}
    return {name: feed for name, feed in feeds.items() if feed}


def heads_of(context: Context, reads: Reads[Any]) -> Pins:
    table, pins = reads.table, {}
    for name, read in _inputs(table).items():
        state, consumed = reads.upstream[name], reads.state.progress.inputs.get(name)
        watermark = state.progress.watermark if table.event_time else None
        expired, schema = expired_in(context, read, state, consumed), state.iceberg.metadata.current_schema_id
        pins[name] = Position(state.uuid, state.head_id, watermark, schema=schema, expired=expired)
    return pins


def with_watermark(table: Keyed, progress: Progress, now: datetime) -> Progress:
    """Moves the watermark to that of the slowest input with event time. If none has any, to the latest row."""
    if not table.event_time or progress.pending:
        return progress
    times = [progress.inputs[name].watermark for name, read in _inputs(table).items() if read.event_time]
    least = min(time or EARLIEST for time in times or [progress.latest and min(progress.latest, now)])
    return progress if least == EARLIEST else replace(progress, watermark=greatest([progress.watermark, least]))


def rows_at(context: Context, reads: Reads[Any], read: Table, snapshot: int | None) -> DataFrame:
    state = reads.upstream[read.name]
    return usable(
        read, state, read_snapshot(context.spark, state, snapshot), with_undated=reads.table.reads_undated_rows
    )


def scanned(context: Context, reads: Reads[Any]) -> Rows:
    """The inputs as recorded, all read by Spark itself. So `verify` shares no fault of a batch's quicker ways."""
    table, pins, found = reads.table, reads.state.progress.inputs, {}
    for alias, read in table.reads.items():
        state = reads.upstream[read.name]
        rows = context.spark.at(state.iceberg, pins[read.name].snapshot if alias in table.inputs else state.head_id)
        found[alias] = (
            usable(read, state, rows, with_undated=table.reads_undated_rows) if alias in table.inputs else rows
        )
    return Rows.given(or_placeholder(found, context.spark.session), now=table.now)


def rows_between(context: Context, reads: Reads[Any], pins: Pins, size: int) -> Rows:
    """The inputs at the recorded snapshots and at `pins`. A step that reads a small `size` has each in one task."""
    before, old = reads.state.progress.inputs, given(frames.lookups_now(context, reads))
    new = dict(old)
    for alias, (read, _) in reads.table.inputs.items():
        old[alias] = new[alias] = _Pinned(context, reads, alias, pins[read.name].snapshot, size)
        if read.name in before and before[read.name] != pins[read.name]:
            old[alias] = _Pinned(context, reads, alias, before[read.name].snapshot, size)
    return Rows(
        context.spark.session,
        old,
        new,
        8 * context.limits.tiny_bytes,
        now=reads.table.now,
        before=reads.state.progress.clock or reads.table.now,
    )


class _Pinned(InputRows):
    def __init__(self, context: Context, reads: Reads[Any], alias: str, snapshot: int | None, size: int) -> None:
        self._context, self._reads, self._alias, self._snapshot, self._of_step = context, reads, alias, snapshot, size
        self._table = reads.table.reads[alias]
        self._state = reads.upstream[self._table.name]
        super().__init__(max(self._state.size, self._state.rows * _LEAST_BYTES_A_ROW))

    def count(self, times: Ranges = ALL_TIME) -> int:
        return self._state.rows

    def _read(self) -> DataFrame:
        rows = rows_at(self._context, self._reads, self._table, self._snapshot)
        return coalesced(frames.seen(self._reads, self._alias, rows), self._of_step)

    def _look_up(self, keys: pa.Table, times: Ranges) -> DataFrame | None:
        columns = frames.seen_columns(self._reads, self._alias)
        found = look_up(self._context, self._state, self._snapshot, keys, columns=columns)
        if found is None or self._table.event_time not in columns:
            return found
        return usable(self._table, self._state, found, with_undated=self._reads.table.reads_undated_rows)


def changed_rows(context: Context, reads: Reads[Any], read: Table, feed: Feed) -> DataFrame:
    """The rows of an input's feed, with their signs."""
    state = reads.upstream[read.name]
    return usable(read, state, signed(context.spark, state, feed), with_undated=reads.table.reads_undated_rows)


def usable(read: Table, state: TableState, rows: DataFrame, *, with_undated: bool) -> DataFrame:
    """Gives an external table's event times a zone, and leaves out the rows without one unless `with_undated`."""
    if read.is_ours or not read.event_time:
        return rows
    if with_undated:
        return rows.withColumn(read.event_time, col(read.event_time).cast("timestamp"))
    return frames.cut(rows, state, ALL_TIME)


def _inputs(table: Table) -> dict[str, Table]:
    return {input_.table.name: input_.table for input_ in table.inputs.values()}
