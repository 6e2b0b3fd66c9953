"""Writes a keyed table: compares the wanted rows of some keys with the stored ones, and stages what differs."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from datetime import datetime
from functools import partial

import numpy as np
import pyarrow as pa
from pyiceberg.manifest import DataFile
from pyspark.sql import Column, DataFrame, Observation
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from lakehouse.declaring.screening import REJECTED
from lakehouse.declaring.table import KeyedRows
from lakehouse.execution.context import Context
from lakehouse.execution.look_ups import look_up, rows_of_keys
from lakehouse.execution.small_reads import read_snapshot
from lakehouse.operators.folds.folding import REMEMBERED, Fold, from_memory, from_table
from lakehouse.planning.progress import MAX_PENDING_RANGES, Progress
from lakehouse.planning.ranges import NOTHING, Grain, Ranges
from lakehouse.planning.times import EARLIEST, LATEST, TICK, from_micros, greatest, to_micros
from lakehouse.readers.quarantined import RETRY_COLUMN
from lakehouse.spark.columns import col, instant, union
from lakehouse.spark.comparing.rewrite import rewritten
from lakehouse.spark.evaluation import SMALL_BYTES, coalesced, kept_on_disk, observed
from lakehouse.spark.fetching import Fetched, fetch
from lakehouse.spark.keys.sets import FILE, HAS_KEY, POSITION, KeySet, edits
from lakehouse.spark.tables import Writers
from lakehouse.spark.types import to_spark
from lakehouse.sql.stamps import UNSTAMPED
from lakehouse.storage.history.state import TableState
from lakehouse.storage.sides import MEMORY, QUARANTINE
from lakehouse.writing.batch import Batch
from lakehouse.writing.edits import Part, computed

# A table of up to this many rows is written again whole, rather than merged into.
FEW_ROWS = 1000
_IS_NEW, _OWN = "_is_new", "own"


def _is_tiny(context: Context, state: TableState) -> bool:
    return state.rows <= FEW_ROWS and state.size < context.limits.tiny_bytes and not state.has_delete_files


class Merge:
    """Replaces the rows of `keys`, or of all keys, within a batch. If `is_new`, the table has no rows for them yet."""

    def __init__(self, batch: Batch, keys: KeySet | None, size: int, *, is_new: bool = False) -> None:
        """`size` is the bytes of input that the rows are computed from."""
        self.replaced: list[DataFile] | None = None
        """The files to replace when the batch is published, if the table was written again whole."""

        self._context, self._table, self.batch, self._keys = batch.context, batch.table, batch, keys
        self._is_small = size + batch.base.size < SMALL_BYTES
        self._is_few = self._is_small or bool(keys and keys.is_few)
        self._is_new, self._hours = is_new or not batch.base.size, NOTHING
        self._stored: DataFrame | None = None

    def fold(self, fold: Fold, changes: DataFrame, kept: Column | None = None) -> None:
        """Applies a log's `changes` to those that the table and its memory hold, or only to those that are `kept`."""
        known, memory = [changes.withColumn(_IS_NEW, F.lit(True))], self.batch.side(MEMORY)
        if not self._is_new:
            known.append(from_table(self._located()))
        if memory and memory.size:
            known.append(from_memory(self._read(memory)).withColumn(REMEMBERED, F.lit(kept is None)))
        rows = self._coalesced(union(known))
        rows = rows if kept is None else rows.where(F.col(_IS_NEW) | kept)

        def keep(folded: DataFrame) -> DataFrame:
            return folded.localCheckpoint(eager=False).coalesce(1) if self._is_few else kept_on_disk(folded)

        self.write(fold.apply(rows, changes.schema, keep), replaces_sides=kept is not None)

    def write(self, wanted: KeyedRows, *, replaces_sides: bool = True) -> None:
        """Stages the `wanted` rows. Those for the side tables are added, or else replace those of the same keys."""
        batch, spark = self.batch, self._context.spark
        state = batch.conform(wanted.rows.schema)
        rows = spark.conformed(self._stamped(wanted.rows, self._context.time_for_sql()), state.iceberg)
        sides = self._sides(wanted)
        batch.counts = wanted.counts or batch.counts
        max_fetched = self._context.limits.fetched_rows if self._is_few else 0
        if self._is_new and not (sides and self._is_few):
            # With nothing to remove, its rows go straight to their files.
            self._write_timed(fetch(rows, max_fetched) or rows, partial(batch.append, writers=self._direct_writers))
            parts = computed(sides, max_fetched) if sides else {}
        elif (
            not (sides or self._table.event_time or self._table.stamps)
            and _is_tiny(self._context, state)
            and self._rewrite(state, rows)
        ):
            return
        else:
            parts = computed({_OWN: self._edits(state, rows), **sides}, max_fetched)
            self._write_own(parts.pop(_OWN))
        if QUARANTINE in parts and not wanted.counts:
            batch.counts = {REJECTED: parts[QUARANTINE].number_added}
        for side, part in parts.items():
            self._write_side(side, part, replaces_sides)

    def held(self) -> DataFrame:
        """The stored rows of the keys, for a caller that derives the wanted rows from them."""
        if _is_tiny(self._context, base := self.batch.base):
            return self._stamped(coalesced(self._read(base), 0), UNSTAMPED)
        return self._stamped(self._located().drop(FILE, POSITION), UNSTAMPED)

    def with_written(self, progress: Progress) -> Progress:
        """Notes in the record the event times at which rows came and went."""
        if not (changed := self._hours.at_most(MAX_PENDING_RANGES)):
            return progress
        ends = (min(file.range.end, changed.end) - TICK for file in self.batch.stats)
        spans = (progress.spans | changed).at_most(MAX_PENDING_RANGES)
        return replace(progress, changed=changed, spans=spans, latest=greatest([progress.latest, *ends]))

    @property
    def _writers(self) -> Writers:
        return Writers.ONE if self._is_few else Writers.AS_COMPUTED

    @property
    def _direct_writers(self) -> Writers:
        """For rows that are written as they are computed, where one writer would leave the scan to one task too."""
        return Writers.ONE if self._is_small else Writers.AS_COMPUTED

    def _stamped(self, rows: DataFrame, time: datetime) -> DataFrame:
        return rows.withColumns(dict.fromkeys(self._table.stamps, instant(time))) if self._table.stamps else rows

    def _coalesced(self, rows: DataFrame) -> DataFrame:
        return coalesced(rows, 0) if self._is_few else rows

    def _located(self) -> DataFrame:
        """The stored rows of the keys with their positions, which Spark keeps for comparing the wanted ones."""
        if self._keys:
            rows = rows_of_keys(self._context, self.batch.base, self._keys, located=True)
        else:
            rows = self._read(self.batch.base, located=True).localCheckpoint(eager=False)
        self._stored = self._coalesced(rows)
        return self._stored

    def _read(self, state: TableState, *, located: bool = False) -> DataFrame:
        if self._keys:
            found = self._keys.look_up(partial(look_up, self._context, state, state.head_id, located=located))
            if found is not None:
                return found
        rows = self._context.spark.at(state.iceberg, state.head_id, located=located)
        return self._keys.select(rows) if self._keys else rows

    def _write_own(self, part: Part) -> None:
        if part.positions:
            self._write_timed(part.removed, partial(self.batch.remove, positions=part.positions, writers=self._writers))
        if part.number_added:
            self._write_timed(part.added, partial(self.batch.append, writers=self._writers))

    def _sides(self, wanted: KeyedRows) -> Mapping[str, DataFrame]:
        sides = {MEMORY: wanted.remembered, QUARANTINE: wanted.rejected}
        return {side: rows for side, rows in sides.items() if rows is not None and self.batch.side(side)}

    def _edits(self, state: TableState, rows: DataFrame) -> DataFrame:
        if self._is_new:
            return rows
        if self._stored is None:
            stored = self._read(state, located=True)
        else:
            stored = self._context.spark.conformed(self._stored, state.iceberg, beside=[FILE, POSITION])
        # A large scan must keep all its tasks.
        both = union([stored, rows])
        compared = StructType([field for field in rows.schema if field.name not in self._table.stamps])
        return edits(self._coalesced(both) if self._stored is not None or self._is_small else both, compared)

    def _rewrite(self, state: TableState, rows: DataFrame) -> bool:
        """Writes a tiny table again whole, and returns whether its rows have stayed few enough for that."""
        base = self.batch.base
        stored = coalesced(read_snapshot(self._context.spark, state, base.head_id), 0)
        rewrite = rewritten(stored, rows, self._keys, self._context.limits.fetched_rows)
        if rewrite and rewrite.changes_rows:
            self.batch.append(rewrite.rows, Writers.ONE)
            self.replaced = list(base.timeline.files(base.head))
        return rewrite is not None

    def _write_timed(self, rows: DataFrame | Fetched, write: Callable[[DataFrame | Fetched], None]) -> None:
        """Writes `rows`, and notes the hours in which their event times lie."""
        if not (name := self._table.event_time):
            write(rows)
            return
        if isinstance(rows, Fetched):
            write(rows)
            self._hours |= _hours_in_arrow(rows.rows, name)
            return
        write(rows.observe(observation := Observation(), _hours_of(name)))
        # Spark observes nothing if it can tell beforehand that there are no rows.
        hours = observed(observation).get("hours")
        self._hours |= hours_in(rows, name) if hours is None else _as_ranges(hours)

    def _write_side(self, side: str, part: Part, replaces: bool) -> None:
        state, kept = self.batch.side(side), None
        if replaces and state and state.size:
            old = self._context.spark.at(state.iceberg, state.head_id)
            flagged = self._flagged(old, side)
            kept = None if flagged.where(HAS_KEY).isEmpty() else flagged.where(~F.col(HAS_KEY)).drop(HAS_KEY)
        if part.number_added or kept is not None:
            self.batch.write_side(side, part.added, part.number_added, kept, self._writers)

    def _flagged(self, rows: DataFrame, side: str) -> DataFrame:
        """Adds `HAS_KEY` to the rows of a side table. A quarantined row has its key, as JSON, in the column `retry`."""
        if self._keys is None:
            return rows.withColumn(HAS_KEY, F.lit(True))
        if side != QUARANTINE:
            return self._keys.flag(rows)
        columns = to_spark(self.batch.base.iceberg.schema())
        key = F.from_json(RETRY_COLUMN, StructType([columns[name] for name in self._table.row_key]))
        keyed = rows.select(F.struct("*").alias("_row"), F.inline(F.array(key)))
        return self._keys.flag(keyed).select("_row.*", HAS_KEY)


def hours_in(rows: DataFrame, time: str) -> Ranges:
    """The hours in which the column `time` has values."""
    return _as_ranges(rows.agg(_hours_of(time)).collect()[0][0])


def _hours_of(time: str) -> Column:
    hour = F.when(col(time).between(instant(EARLIEST), instant(LATEST - TICK)), F.date_trunc("hour", col(time)))
    return F.collect_set(F.unix_micros(hour)).alias("hours")


def _as_ranges(hours: Iterable[int]) -> Ranges:
    return Ranges((start, start + Grain.HOUR.length) for start in map(from_micros, hours))


def _hours_in_arrow(rows: pa.Table, time: str) -> Ranges:
    column = next(rows[name] for name in rows.column_names if name.lower() == time.lower())
    micros, hour = column.drop_null().cast(pa.int64()).to_numpy(), Grain.HOUR.length // TICK
    dated = micros[(micros >= to_micros(EARLIEST)) & (micros < to_micros(LATEST))]
    return _as_ranges(np.unique(dated // hour * hour).tolist())
