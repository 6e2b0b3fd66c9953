"""A query with an event time near which all of a row's input lies. Its mode says how it follows appends."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from lakehouse.column_names import PERIOD, SIGN
from lakehouse.declaring.code.statement import Statement
from lakehouse.declaring.table import Frames, Output
from lakehouse.errors import LakehouseError
from lakehouse.operators.appends import Appends, on_append
from lakehouse.operators.changes import TooWide
from lakehouse.operators.functions import code_on
from lakehouse.operators.join_changes import JoinChanges
from lakehouse.operators.join_rows import Join, is_worth_narrowing
from lakehouse.operators.past import Past, summarize
from lakehouse.operators.queries import Query
from lakehouse.operators.rows import Rows, Wanted, rows_of
from lakehouse.operators.totals import UNSURE, Totals, core_sql
from lakehouse.planning.ranges import ALL_TIME, Ranges
from lakehouse.planning.summaries import Summary
from lakehouse.plans.plan import tree_of
from lakehouse.plans.roots import Mode, TimedRoot
from lakehouse.plans.timing import Timing, timing_of
from lakehouse.spark.columns import col, union, within
from lakehouse.spark.comparing.difference import copies, netted, with_sign
from lakehouse.spark.undated import lies_within
from lakehouse.sql.columns import Columns
from lakehouse.sql.parsing import Parsed, Unproven


@dataclass(frozen=True, eq=False, kw_only=True)
class QueryByTime(TimedRoot, Query):
    statement: Statement
    timing: Timing
    """As planned from the declared columns."""

    is_screened: bool

    @property
    def builds_on_stored_rows(self) -> bool:
        return self.timing.only_adds_to_totals

    @property
    def summaries(self) -> Sequence[Summary]:
        return [self.timing.tiled.tiles] if self.timing.tiled else []

    def replanned(self, parsed: Parsed, columns: Mapping[str, Columns]) -> Timing | None:
        times = {alias: scan.table.event_time for alias, scan in self.scans.items()}
        try:
            return timing_of(tree_of(parsed, columns), times, self.event_time, is_screened=self.is_screened)
        except Unproven:
            return None


@rows_of.register
def _rows(query: QueryByTime, rows: Rows, is_new: bool, wanted: Wanted) -> DataFrame:
    result = code_on(query, frames := rows.frames(is_new))
    _planned(query, frames)
    return _decided(query, result, rows)


@on_append.register
def _appended(query: QueryByTime, appends: Appends) -> Output:
    rows, added, run = appends.rows, appends.added, query.statement.run
    # As in an `lh.union`, an input without new rows gives none.
    only_added = {alias: added[alias] if alias in added else rows.old[alias].all.limit(0) for alias in query.scans}
    timing = _planned(query, only_added)
    if timing.is_by_row:
        return Output(_decided(query, run(only_added), rows))
    if timing.mode is Mode.COMPARE:
        both = with_sign(run(rows.frames(True)), 1).union(with_sign(run(rows.frames(False)), -1))
        net = netted(both).localCheckpoint(eager=False)
        went = net.where(F.col(SIGN) < 0).select(col(query.event_time))
        return Output(copies(net.where(F.col(SIGN) > 0)).drop(SIGN), outdated=went)
    names = [column.name or "" for column in timing.root.columns.known]
    if timing.root.columns.is_open or not set(names) <= set(appends.schema.names):
        names = run(only_added).columns  # Spark makes up the name of a column without an alias from the text around it.
    if timing.mode is Mode.REPLACE:
        return _merged(query, timing, appends, names) or _replaced(query, appends, names)
    if timing.mode is Mode.HOLD:  # The newly decided times are few, so the rows that meet theirs are looked up.
        result = replace(rows, is_short=True).of(timing.root, True)
    else:
        result = appends.as_changes().of(timing.root).drop(SIGN)
    return Output(_decided(query, result.toDF(*names), rows))


@summarize.register
def _tiles(query: QueryByTime, summary: Summary, past: Past, periods: Ranges) -> DataFrame:
    if (found := _core(query, past, periods)) is None:  # Its tiles are then never read.
        return past.rows(next(iter(query.scans)), periods).limit(0).selectExpr(f"timestamp(NULL) AS {PERIOD}")
    core, totals = found
    return totals.grouped(core, PERIOD)


def _merged(query: QueryByTime, timing: Timing, appends: Appends, names: Sequence[str]) -> Output | None:
    """Merges what the core gains and loses into the stored totals, if the rows are such totals."""
    if (sums := timing.sums) is None or query.timing.sums is None:
        return None
    rows, largest = appends.rows, max(table.size for table in appends.rows.old.values())
    if not timing.only_adds_to_totals and not is_worth_narrowing(appends.count_added, largest, rows.large):
        return None
    try:
        core = JoinChanges(sums.select, appends.as_changes()).signed(partial(core_sql, sums))
    except TooWide:
        return None
    if (totals := Totals.of(sums, core.drop(SIGN).schema)) is None or not set(names) <= set(appends.schema.names):
        return None
    shown = {names[sums.select.outputs[key.identity]]: name for key, name in zip(sums.keys, totals.keys, strict=True)}
    core = rows.in_one_task(core.where(within(shown[query.event_time], rows.ranges)))
    merged = totals.merged(totals.shown_in(appends.stored(), names), core, is_counted=False)
    if timing.only_adds_to_totals:
        return Output(totals.finish(merged).toDF(*names), replaces=True)
    merged = rows.kept(merged)
    if totals.doubts(is_counted=False) and not merged.where(UNSURE).isEmpty():
        return None
    return _replacing(query, appends, totals.finish(merged).toDF(*names))


def _replaced(query: QueryByTime, appends: Appends, names: Sequence[str]) -> Output:
    """Computes the touched windows again, from the totals of the hours that have tiles and from the other rows."""
    rows = appends.rows
    times, tiles = rows.past.for_output(query.summaries[0], rows.ranges) if query.summaries else (rows.ranges, None)
    if tiles is not None and (found := _core(query, rows.past, times)):
        core, totals = found
        result = totals.finish(union(totals.stored(each) for each in (tiles, totals.grouped(core)))).toDF(*names)
    else:
        result = query.statement.run(rows.frames(True))
    kept = appends.stored().where(~within(query.event_time, rows.ranges))
    return _replacing(query, appends, union([_decided(query, result, rows), kept]).localCheckpoint(eager=False))


def _replacing(query: QueryByTime, appends: Appends, rows: DataFrame) -> Output:
    """Writing no row would not replace a partition, so one that has lost all its rows is left to a repair."""
    partition = F.date_trunc(str(appends.grain), col(query.event_time))
    both = appends.stored().select(partition, F.lit(False)).union(rows.select(partition, F.lit(True)))
    partitions = (
        both.toDF("start", "is_written").coalesce(1).groupBy("start").agg(F.max("is_written").alias("is_written"))
    )
    return Output(rows, replaces=True, outdated=partitions.where("NOT is_written").select("start"))


def _core(query: QueryByTime, past: Past, times: Ranges) -> tuple[DataFrame, Totals] | None:
    """The rows to total, each with its hour. None if their columns turn out not to allow tiles."""
    frames = {alias: query.statement.visible(past.rows(alias, times)) for alias in query.scans}
    if (tiled := _planned(query, frames).tiled) is None:
        return None
    sql = core_sql(tiled.sums, f"date_trunc('HOUR', {tiled.time}) AS {PERIOD}")
    core = Join(tiled.sums.select, Rows.given(frames)).where(sql, [], True)
    totals = Totals.of(tiled.sums, core.schema)
    return (core, totals) if totals else None


def _decided(query: QueryByTime, result: DataFrame, rows: Rows) -> DataFrame:
    """Leaves out the rows for which the batch has only a part of the input."""
    ranges = rows.ranges & query.decided(rows.watermarks) if query.mode is Mode.HOLD else rows.ranges
    return result if ranges == ALL_TIME else result.where(lies_within(query.event_time, ranges, with_undated=True))


def _planned(query: QueryByTime, frames: Frames) -> Timing:
    """Plans again with all the inputs' columns, and checks that this confirms what was declared."""
    statement = query.statement
    columns = {alias: statement.columns(frames[alias].schema) for alias in query.scans}
    timing = query.replanned(statement.parsed_for(frames), columns)
    if timing is None or (timing.time, timing.mode) != (query.timing.time, query.mode):
        raise LakehouseError(
            f"With the columns that its inputs have, the query at {statement.place} does not keep the event time "
            f"{query.event_time} as it seemed to. Name each column with its table, and write out each star."
        )
    return timing
