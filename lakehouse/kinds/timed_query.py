"""A query with an event time near which all of a row's input lies. It has partitions, as any timed table."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from lakehouse.declaring.code.statement import Statement
from lakehouse.declaring.code.user_code import require_event_time, result_of
from lakehouse.declaring.held import Held
from lakehouse.declaring.options import micros
from lakehouse.declaring.past import Past
from lakehouse.declaring.screening import judged
from lakehouse.declaring.table import TEXT, Delta, Frames, Input, Naming, Output, Table, Timed
from lakehouse.errors import LakehouseError
from lakehouse.operators.changes import Changes, TooWide
from lakehouse.operators.join_changes import JoinChanges
from lakehouse.operators.join_rows import Join, is_worth_narrowing
from lakehouse.operators.rows import Rows
from lakehouse.operators.totals import UNSURE, Totals, core_sql
from lakehouse.planning.inputs import Watermarks
from lakehouse.planning.ranges import ALL_TIME, Ranges
from lakehouse.planning.reach import Lead
from lakehouse.planning.summaries import Summary
from lakehouse.plans.explanation import Explanation, explain_timing
from lakehouse.plans.plan import tree_of
from lakehouse.plans.timing import Mode, Timing, timing_of
from lakehouse.spark.columns import PERIOD, SIGN, col, union, within
from lakehouse.spark.comparing.difference import copies, netted, with_sign
from lakehouse.spark.keys.listed import remembering, with_added
from lakehouse.spark.keys.sets import LookUp
from lakehouse.spark.undated import lies_within
from lakehouse.sql.columns import Columns
from lakehouse.sql.parsing import Parsed, Unproven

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
    reads_undated_rows = True

    @property
    def oldest_revision(self) -> int:
        """Before revision 1, ties fell any way."""
        return int(self.statement.has_ties)

    @cached_property
    def lead(self) -> Lead:
        return self.timing.time.lead({alias: read.lead for alias, read in self.reads.items()})

    @property
    def builds_on_stored_rows(self) -> bool:
        return self.timing.only_adds_to_totals

    def batch(self, frames: Frames, watermarks: Watermarks, ranges: Ranges = ALL_TIME) -> Output:
        rows = self.statement.run(frames)
        require_event_time(rows.schema, self.event_time, result_of(self.statement.function))
        self._planned_for(frames)
        return self._screened(self._within(rows, ranges))

    @property
    def runs_code(self) -> bool:
        return True

    def code_on(self, frames: Frames, records: Callable[[StructType], DataFrame]) -> DataFrame:
        return self.statement.run(frames)

    def on_append(self, delta: Delta) -> Output:
        statement = self.statement
        added = {alias: statement.visible(rows) for alias, rows in delta.new.items()}
        if self.timing.is_by_row:  # As in an `lh.union`, an input without new rows gives none.
            empty = {alias: delta.old[alias].limit(0) for alias in self.inputs if alias not in added}
            if self._planned_for(empty | added).is_by_row:
                return self._screened(self._within(statement.run(empty | added), delta.ranges))
        old = {alias: statement.visible(rows) for alias, rows in delta.old.items()}
        timing, rows = self._planned_for(old), self._rows(delta, old, added)
        if timing.mode is Mode.COMPARE:
            return self._compare(old, rows.new, delta)
        changes = Changes(rows, {alias: with_sign(each, 1) for alias, each in added.items()}, {})
        if timing.mode is Mode.APPEND:
            # Spark makes up the name of a column without an alias from the text around it.
            came = changes.of(timing.root).drop(SIGN).toDF(*statement.run(old).columns)
            return self._screened(self._within(came, delta.ranges))
        return self._merge(timing, changes, delta) or self._replace(rows.new, delta)

    @property
    def summaries(self) -> Sequence[Summary]:
        return [self.timing.tiled.tiles] if self.timing.tiled else []

    def summarize(self, summary: Summary, past: Past, periods: Ranges) -> DataFrame:
        frames = self._read(past, periods)
        if (found := self._core(frames)) is None:  # Its tiles are then never read.
            return next(iter(frames.values())).limit(0).select(F.lit(None).cast("timestamp").alias(PERIOD))
        core, totals = found
        return totals.grouped(core, PERIOD)

    def from_past(self, past: Past, watermarks: Watermarks, ranges: Ranges) -> Output:
        frames = {alias: past.rows(alias, reach.needed(ranges)) for alias, (_, reach) in self.inputs.items()}
        return self.batch(frames, watermarks, ranges)

    def columns_given(self, reads: Mapping[str, Columns]) -> Columns:
        try:
            return tree_of(self.statement.parsed, self.statement.narrowed(reads)).columns
        except Unproven:
            return self.timing.root.columns

    def explain(self, reads: Mapping[str, Columns]) -> Explanation:
        names = {alias: read.name for alias, read in self.reads.items()}
        timing = self._replanned(self.statement.parsed, self.statement.narrowed(reads))
        return explain_timing(timing or self.timing, names)

    def _rows(self, delta: Delta, old: Frames, added: Frames) -> Rows:
        in_old = {alias: remembering(delta.old_with(alias, ALL_TIME, rows.columns)) for alias, rows in old.items()}

        def rows_with(alias: str, is_new: bool) -> LookUp:
            return with_added(in_old[alias], added[alias]) if is_new and alias in added else in_old[alias]

        new = {alias: union([rows, added[alias]]) if alias in added else rows for alias, rows in old.items()}
        sizes = {alias: delta.count_old(alias, reach.needed(delta.ranges)) for alias, (_, reach) in self.inputs.items()}
        return Rows(next(iter(old.values())).sparkSession, old, new, sizes, _WORTH_NARROWING, rows_with)

    def _compare(self, old: Frames, new: Frames, delta: Delta) -> Output:
        both = with_sign(self.statement.run(new), 1).union(with_sign(self.statement.run(old), -1))
        net = netted(both).localCheckpoint(eager=False)
        came = self._screened(copies(net.where(F.col(SIGN) > 0)).drop(SIGN))
        return Output(came.given, outdated=net.where(F.col(SIGN) < 0).select(col(self.event_time)))

    def _merge(self, timing: Timing, changes: Changes, delta: Delta) -> Output | None:
        """Merges what the core gains and loses into the stored totals, if the rows are such totals."""
        if (sums := timing.sums) is None or self.timing.sums is None:
            return None
        largest = max(changes.rows.sizes.values())
        if not timing.only_adds_to_totals and not is_worth_narrowing(delta.count_new, largest, _WORTH_NARROWING):
            return None
        try:
            core = JoinChanges(sums.select, changes).signed(partial(core_sql, sums))
        except TooWide:
            return None
        names = self.statement.run(changes.rows.old).columns
        if (totals := Totals.of(sums, core.drop(SIGN).schema)) is None or not set(names) <= set(delta.schema.names):
            return None
        time = next(
            f"_k{i}" for i, key in enumerate(sums.keys) if names[sums.select.outputs[key.identity]] == self.event_time
        )
        merged = totals.merged(
            totals.shown_in(delta.stored(), names), core.where(within(time, delta.ranges)), is_counted=False
        )
        if timing.only_adds_to_totals:
            return Output(totals.finish(merged).toDF(*names), replaces=True)
        merged = merged.localCheckpoint(eager=False)
        if not merged.where(UNSURE).coalesce(1).isEmpty():
            return None
        return self._replacing(delta.stored(), totals.finish(merged).toDF(*names))

    def _replace(self, new: Frames, delta: Delta) -> Output:
        stored = delta.stored()
        kept = stored.where(~within(self.event_time, delta.ranges))
        rows = self.statement.run(new)
        if (tiled := self._from_tiles(delta.past, delta.ranges)) is not None:
            rows = tiled.toDF(*rows.columns)
        return self._replacing(stored, union([self._within(rows, delta.ranges), kept]).localCheckpoint(eager=False))

    def _replacing(self, stored: DataFrame, rows: DataFrame) -> Output:
        partitions = (frame.select(F.date_trunc(str(self.grain), col(self.event_time))) for frame in (stored, rows))
        # Writing no row would not replace a partition, so one that has lost all its rows is left to a repair.
        return Output(rows, replaces=True, outdated=next(partitions).subtract(next(partitions)))

    def _from_tiles(self, past: Past, ranges: Ranges) -> DataFrame | None:
        """Finishes the totals of the hours that have tiles together with those of the other rows."""
        times, tiles = past.for_output(self.summaries[0], ranges) if self.summaries else (ranges, None)
        if tiles is None or (found := self._core(self._read(past, times))) is None:
            return None
        core, totals = found
        return totals.finish(union(totals.stored(rows) for rows in (tiles, totals.grouped(core))))

    def _read(self, past: Past, times: Ranges) -> Frames:
        return {alias: self.statement.visible(past.rows(alias, times)) for alias in self.inputs}

    def _core(self, frames: Frames) -> tuple[DataFrame, Totals] | None:
        """The rows to total, each with its hour. None if their columns turn out not to allow tiles."""
        if (tiled := self._planned_for(frames).tiled) is None:
            return None
        rows = Rows(
            next(iter(frames.values())).sparkSession, frames, frames, dict.fromkeys(frames, 0), _WORTH_NARROWING
        )
        sql = core_sql(tiled.sums, f"date_trunc('HOUR', {tiled.time}) AS {PERIOD}")
        core = Join(tiled.sums.select, rows).where(sql, [], True)
        totals = Totals.of(tiled.sums, core.schema)
        return (core, totals) if totals else None

    def _within(self, rows: DataFrame, ranges: Ranges) -> DataFrame:
        """Leaves out the rows for which the frames hold only a part of the input."""
        return rows if ranges == ALL_TIME else rows.where(lies_within(self.event_time, ranges, with_undated=True))

    def _screened(self, rows: DataFrame) -> Output:
        origin = ", ".join(read.name for read in self.upstream)
        return Output(judged(rows, self.expectations, origin, self.event_time) if self.expectations else rows)

    def _replanned(self, parsed: Parsed, columns: Mapping[str, Columns]) -> Timing | None:
        times = {alias: read.event_time for alias, read in self.reads.items()}
        try:
            return timing_of(tree_of(parsed, columns), times, self.event_time, is_screened=bool(self.expectations))
        except Unproven:
            return None

    def _planned_for(self, frames: Frames) -> Timing:
        """Plans again with all the inputs' columns, and checks that this confirms what was declared."""
        columns = {alias: self.statement.columns(frames[alias].schema) for alias in self.inputs}
        timing = self._replanned(self.statement.parsed_for(frames), columns)
        if timing is None or (timing.time, timing.mode) != (self.timing.time, self.timing.mode):
            raise LakehouseError(
                f"With the columns that its inputs have, the query at {self.declared_at} does not keep the event time "
                f"{self.event_time} as it seemed to. Name each column with its table, and write out each star."
            )
        return timing

    def _shape(self, named: Naming) -> dict[str, object]:
        reaches = sorted(
            (named(read), type(r).__name__, micros(r.before), micros(r.after)) for read, r in self.inputs.values()
        )
        # Rows that are updated in place would mix the totals of two queries.
        text = self.statement.digest(self.reads, named) if self.timing.mode is Mode.REPLACE else None
        return {"kind": self.kind, "strategy": self.timing.mode.name, "reach": reaches, TEXT: text}

    def _logic(self) -> tuple[object, ...]:
        return (self.statement.nameless(self.reads),)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class HeldQuery(Held, TimedQuery):
    def batch(self, frames: Frames, watermarks: Watermarks, ranges: Ranges = ALL_TIME) -> Output:
        return super().batch(frames, watermarks, ranges & self.decided(watermarks))

    def on_append(self, delta: Delta) -> Output:
        """The newly decided times are few, so the rows that meet theirs are looked up in the other inputs."""
        whole = {alias: self.statement.visible(rows) for alias, rows in delta.old.items()}
        old = {
            alias: self.statement.visible(delta.old_within(alias, ALL_TIME, rows.columns))
            for alias, rows in whole.items()
        }
        added = {alias: self.statement.visible(rows) for alias, rows in delta.new.items()}
        rows = replace(self._rows(delta, old, added), starts_from_smallest=True)
        # Spark makes up the name of a column without an alias from the text around it.
        result = rows.of(self._planned_for(whole).root, True).toDF(*self.statement.run(whole).columns)
        return self._screened(self._within(result, delta.ranges & self.decided(delta.watermarks)))
