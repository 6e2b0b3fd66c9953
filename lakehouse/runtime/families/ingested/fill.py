"""Backfills a source: fills newly declared columns in its stored rows, without reading any input again."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from lakehouse.column_names import FORMER
from lakehouse.declaring.sources.filling import IS_FILLED, UNFIT, filled
from lakehouse.declaring.sources.ingested import Ingested
from lakehouse.declaring.table import Output
from lakehouse.execution.context import Context
from lakehouse.planning.progress import MAX_PENDING_RANGES
from lakehouse.planning.ranges import ALL_TIME, NOTHING, Ranges
from lakehouse.planning.times import from_micros
from lakehouse.runtime.create import require_current
from lakehouse.runtime.families import frames
from lakehouse.runtime.families.ingested.ingest import former_columns
from lakehouse.runtime.precedence import with_precedence
from lakehouse.spark.columns import col
from lakehouse.spark.types import to_iceberg
from lakehouse.storage.commits.schemas import conform_columns, drop_columns, set_aside_retyped
from lakehouse.storage.history.state import TableState
from lakehouse.writing.appending import Appending
from lakehouse.writing.batch import Batch, Commit


class Fill:
    """One backfill of a source. It writes only partitions with something to fill, so a rerun resumes it."""

    def __init__(self, context: Context, table: Ingested, ranges: Ranges) -> None:
        self._context, self._table = context, table
        self._ranges = table.grain.cover(ranges) if table.grain else ranges
        self.has_retyped = False
        self.unfit: Counter[str] = Counter()
        """How many values stay in `_rescued`, by the reason."""

    def run(self) -> Iterator[Commit]:
        store, table = self._context.store, self._table
        require_current(table, state := store.reload(table.name))
        wanted = table.output_schema(self._context.spark.session)
        if self._ranges == ALL_TIME:
            state = set_aside_retyped(store, state, to_iceberg(wanted), FORMER)
        state = conform_columns(store, state, to_iceberg(wanted), in_order=True)
        if former := former_columns(state):
            # An empty commit makes any batch under way lose its race, or its values would go with the old columns.
            with_precedence(self._context, table, self._move_head)
            state = store.reload(table.name)
        for slice_ in self._slices(state, wanted):
            if commit := with_precedence(self._context, table, partial(self._write, wanted, slice_)):
                yield commit
        if former and self._ranges == ALL_TIME:
            self.has_retyped = True
            drop_columns(store, state, former)

    def _move_head(self, state: TableState) -> Commit:
        return Batch(self._context, self._table, state).publish(state.progress.next("advance"))

    def _slices(self, state: TableState, wanted: StructType) -> list[Ranges]:
        grain, time = self._table.grain, self._table.event_time
        start = F.unix_micros(F.date_trunc(str(grain), col(time))) if time else F.lit(0).cast("bigint")
        found = self._filled(state, wanted, self._ranges).groupBy(start, IS_FILLED, UNFIT).count().collect()
        for _, _, reason, rows in found:
            if reason:
                self.unfit[reason] += rows
        starts = sorted({from_micros(micros) for micros, is_filled, *_ in found if is_filled})
        if grain is None:
            return [ALL_TIME] * len(starts)
        slices, size = [NOTHING], 0
        for partition in (Ranges.between(first, first + grain.length) for first in starts):
            if size > self._context.limits.slice_bytes or len(list(slices[-1])) >= MAX_PENDING_RANGES:
                slices, size = [*slices, NOTHING], 0
            slices[-1] |= partition
            size += sum(file.size for file in state.files(partition))
        return [slice_ for slice_ in slices if slice_]

    def _write(self, wanted: StructType, slice_: Ranges, state: TableState) -> Commit:
        files = list(state.timeline.files(state.head, slice_))
        with Batch(self._context, self._table, state) as batch:
            rows = self._context.spark.conformed(self._filled(state, wanted, slice_), state.iceberg)
            Appending(batch, sum(file.file_size_in_bytes for file in files)).write(Output(rows))
            return batch.publish(batch.with_written(state.progress.next("advance")), files)

    def _filled(self, state: TableState, wanted: StructType, ranges: Ranges) -> DataFrame:
        stored = frames.cut(self._context.spark.at(state.iceberg, state.head_id), state, ranges)
        return filled(self._table, stored, wanted)
