"""A query with an event time near which all of a row's input lies. It has partitions, as any timed table."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from lakehouse.declaring.held import Held
from lakehouse.declaring.options import micros
from lakehouse.declaring.screening import judged
from lakehouse.declaring.statement import Statement
from lakehouse.declaring.table import Delta, Frames, Input, Output, Table, Timed
from lakehouse.declaring.user_code import require_event_time, result_of
from lakehouse.deltas.changes import Changes
from lakehouse.deltas.rows import Rows
from lakehouse.deltas.totals import Totals, core_sql
from lakehouse.errors import LakehouseError
from lakehouse.planning.inputs import Watermarks
from lakehouse.planning.ranges import ALL_TIME, Ranges
from lakehouse.querying.explanation import Explanation, explain_timing
from lakehouse.querying.nodes import Columns
from lakehouse.querying.parsing import Unproven
from lakehouse.querying.plan import tree_of
from lakehouse.querying.timing import Mode, Timing, timing_of
from lakehouse.spark.columns import SIGN, col, union, within
from lakehouse.spark.difference import copies, netted, with_sign

# Frames are cut by time already. Below this many old rows, narrowing them by key too costs more than it saves.
_WORTH_NARROWING = 200_000


def timed_query(timing: Timing, reads: Mapping[str, Table], fields: Mapping[str, Any]) -> Table:
    inputs = {alias: Input(read, timing.time.reach(alias)) for alias, read in reads.items()}
    kind = HeldQuery if timing.mode is Mode.HOLD else TimedQuery
    return kind(**fields, event_time=timing.column, inputs=inputs, timing=timing)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class TimedQuery(Timed):
    statement: Statement
    timing: Timing
    """As planned from the declared columns."""

    passes_columns = True

    @property
    def builds_on_stored_rows(self) -> bool:
        return self.timing.sums is not None

    def batch(self, frames: Frames, watermarks: Watermarks, ranges: Ranges = ALL_TIME) -> Output:
        rows = self.statement.run(frames)
        require_event_time(rows.schema, self.event_time, result_of(self.statement.function))
        self._planned({alias: self.statement.columns(frames[alias].schema) for alias in self.inputs})
        return self._screened(self._within(rows, ranges))

    def on_append(self, delta: Delta) -> Output:
        statement = self.statement
        old = {alias: statement.visible(rows) for alias, rows in delta.old.items()}
        added = {alias: statement.visible(rows) for alias, rows in delta.new.items()}
        new = {alias: union([rows, added[alias]]) if alias in added else rows for alias, rows in old.items()}
        timing = self._planned({alias: statement.columns(rows.schema) for alias, rows in old.items()})
        if timing.mode is Mode.COMPARE:
            return self._compare(old, new, delta)
        if timing.is_by_row and added.keys() == old.keys():
            return self._screened(self._within(statement.run(added), delta.ranges))
        sizes = {alias: delta.count_old(alias, reach.needed(delta.ranges)) for alias, (_, reach) in self.inputs.items()}
        rows = Rows(next(iter(old.values())).sparkSession, old, new, sizes, _WORTH_NARROWING)
        changes = Changes(rows, {alias: with_sign(each, 1) for alias, each in added.items()}, {})
        if timing.mode is Mode.APPEND:
            # Spark makes up the name of a column without an alias from the text around it.
            came = changes.of(timing.root).drop(SIGN).toDF(*statement.run(old).columns)
            return self._screened(self._within(came, delta.ranges))
        return self._merge(timing, changes, delta) or self._replace(new, delta)

    def columns_given(self, reads: Mapping[str, Columns]) -> Columns:
        try:
            return tree_of(self.statement.parsed, self.statement.narrowed(reads)).columns
        except Unproven:
            return self.timing.root.columns

    def explain(self, reads: Mapping[str, Columns]) -> Explanation:
        names = {alias: read.name for alias, read in self.reads.items()}
        return explain_timing(self._replanned(self.statement.narrowed(reads)) or self.timing, names)

    def _compare(self, old: Frames, new: Frames, delta: Delta) -> Output:
        both = with_sign(self.statement.run(new), 1).union(with_sign(self.statement.run(old), -1))
        net = netted(both).localCheckpoint(eager=False)
        came = self._screened(copies(net.where(F.col(SIGN) > 0)).drop(SIGN))
        return Output(came.given, outdated=net.where(F.col(SIGN) < 0).select(col(self.event_time)))

    def _merge(self, timing: Timing, changes: Changes, delta: Delta) -> Output | None:
        """Adds the new rows to the stored totals, if the rows are such totals."""
        if (sums := timing.sums) is None or self.timing.sums is None:
            return None
        core = changes.of_core(sums.select, partial(core_sql, sums))
        names = self.statement.run(changes.rows.old).columns
        if (totals := Totals.of(sums, core.drop(SIGN).schema)) is None or not set(names) <= set(delta.schema.names):
            return None
        time = next(
            f"_k{i}" for i, key in enumerate(sums.keys) if names[sums.select.outputs[key.identity]] == self.event_time
        )
        merged = totals.merged(
            totals.shown_in(delta.stored(), names), core.where(within(time, delta.ranges)), is_counted=False
        )
        return Output(totals.finish(merged).toDF(*names), replaces=True)

    def _replace(self, new: Frames, delta: Delta) -> Output:
        stored, time = delta.stored(), col(self.event_time)
        kept = stored.where(~within(self.event_time, delta.ranges))
        rows = union([self._within(self.statement.run(new), delta.ranges), kept]).localCheckpoint(eager=False)
        partitions = (frame.select(F.date_trunc(str(self.grain), time)) for frame in (stored, rows))
        # Writing no row would not replace a partition, so one that has lost all its rows is left to a repair.
        return Output(rows, replaces=True, outdated=next(partitions).subtract(next(partitions)))

    def _within(self, rows: DataFrame, ranges: Ranges) -> DataFrame:
        """Leaves out the rows for which the frames hold only a part of the input."""
        return rows if ranges == ALL_TIME else rows.where(within(self.event_time, ranges))

    def _screened(self, rows: DataFrame) -> Output:
        origin = ", ".join(read.name for read in self.upstream)
        return Output(judged(rows, self.expectations, origin, self.event_time) if self.expectations else rows)

    def _replanned(self, columns: Mapping[str, Columns]) -> Timing | None:
        times = {alias: read.event_time for alias, read in self.reads.items()}
        try:
            return timing_of(
                tree_of(self.statement.parsed, columns), times, self.event_time, is_screened=bool(self.expectations)
            )
        except Unproven:
            return None

    def _planned(self, columns: Mapping[str, Columns]) -> Timing:
        """Plans again with all the inputs' columns, and checks that this confirms what was declared."""
        timing = self._replanned(columns)
        if timing is None or (timing.time, timing.mode) != (self.timing.time, self.timing.mode):
            raise LakehouseError(
                f"With the columns that its inputs have, the query at {self.declared_at} does not keep the event time "
                f"{self.event_time} as it seemed to. Name each column with its table, and write out each star."
            )
        return timing

    def _shape(self) -> tuple[object, ...]:
        reaches = sorted(
            (read.name, type(r).__name__, micros(r.before), micros(r.after)) for read, r in self.inputs.values()
        )
        # Rows that are updated in place would mix the totals of two queries.
        text = self.statement.digest if self.timing.mode is Mode.REPLACE else None
        return (self.kind, self.timing.mode.name, reaches, text)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class HeldQuery(Held, TimedQuery):
    def batch(self, frames: Frames, watermarks: Watermarks, ranges: Ranges = ALL_TIME) -> Output:
        return super().batch(frames, watermarks, ranges & self.decided(watermarks))
