"""A table's rows from its plan, with its expectations applied."""

from dataclasses import replace
from functools import partial

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from lakehouse.column_names import ORIGIN, REASON, RECORD, SEQUENCE, SOURCE_FILE
from lakehouse.declaring.code.user_code import ROWS, blaming
from lakehouse.declaring.screening import Screened, judged
from lakehouse.declaring.table import Frames, Output, Table
from lakehouse.errors import Misfit
from lakehouse.operators.appends import Appends, on_append
from lakehouse.operators.dedupe import null_key
from lakehouse.operators.rows import Rows
from lakehouse.planning.inputs import Watermarks
from lakehouse.planning.ranges import ALL_TIME, Ranges
from lakehouse.plans.functions import ByRow
from lakehouse.plans.roots import TimedRoot
from lakehouse.spark.columns import as_json, col, no_text, union
from lakehouse.spark.evaluation import built_once


def batch_query(table: Table, frames: Frames, watermarks: Watermarks, ranges: Ranges = ALL_TIME) -> Output:
    """Every row that the watermarks have decided. `frames` are keyed like `reads`, and hold all that `ranges` needs."""
    return all_rows(table, Rows.given(frames, watermarks, ranges, table.now))


def all_rows(table: Table, rows: Rows) -> Output:
    with blaming(table, Misfit):
        result = rows.of(table.root, True)
    if isinstance(table.root, TimedRoot) and table.root.sketches:
        return Output(result.drop(*table.root.sketches), with_sketches=result)
    if isinstance(table.root, ByRow):
        return Output(_screened_by_row(table, table.root, result, rows.new[ROWS].all))
    return screened(table, result)


def after_appends(table: Table, appends: Appends) -> Output:
    """What to write so that the table equals its batch query again."""
    assert isinstance(table.root, TimedRoot)
    with blaming(table, Misfit):
        output = on_append(table.root, appends)
    if isinstance(table.root, ByRow):
        has_all_keys = set(table.root.dedupe_by) <= appends.without_nulls.get(ROWS, set())
        given = _screened_by_row(table, table.root, output.rows, appends.added[ROWS], has_all_keys=has_all_keys)
        return replace(output, given=given)
    return replace(output, given=screened(table, output.rows).given)


def screened(table: Table, rows: DataFrame) -> Output:
    if not table.expectations:
        return Output(rows)
    origin = ", ".join(dict.fromkeys(read.name for read, _ in table.inputs.values()))
    key = None if table.grain else table.row_key
    return Output(judged(rows, table.expectations, origin, table.event_time, key))


def _screened_by_row(
    table: Table, node: ByRow, result: DataFrame, rows: DataFrame, *, has_all_keys: bool = False
) -> Screened | DataFrame:
    """Its rejected rows name the files that they came from. Input `rows` without a key to dedupe by are among them."""
    if not (table.expectations or node.dedupe_by):
        return result
    name = node.scans[ROWS].table.name
    is_traced = SOURCE_FILE in rows.columns and SOURCE_FILE not in result.columns
    frame = result.withColumns(_labels(None if is_traced else name, SOURCE_FILE in result.columns))
    if node.dedupe_by and not has_all_keys:
        origin, record = _labels(name, SOURCE_FILE in rows.columns)[ORIGIN], as_json(*_recorded(rows))
        labels = null_key(node).alias(REASON), record.alias(RECORD), origin.alias(ORIGIN)
        frame = union([frame, rows.where(null_key(node).isNotNull()).select(col(node.event_time), *labels)])
    return Screened(
        frame,
        table.expectations,
        event_time=node.event_time,
        trace=partial(_with_origin, node, rows) if is_traced else None,
        recorded=_recorded(result),
        is_costly=bool(node.dedupe_by),
    )


def _with_origin(node: ByRow, rows: DataFrame, rejected: DataFrame) -> DataFrame:
    """The function has dropped `_source_file`, so that is looked up by event time."""
    files = F.concat_ws(" or ", F.slice(F.array_sort(F.collect_set(SOURCE_FILE)), 1, 5))
    by_time = rows.groupBy(col(node.event_time).alias("_time")).agg(files.alias("_files"))
    origin = F.coalesce("origin", "_files", F.lit(node.scans[ROWS].table.name))
    traced = rejected.join(by_time, F.col("event_time") == F.col("_time"), "left")
    return traced.withColumn("origin", origin).drop("_time", "_files")


def _recorded(rows: DataFrame) -> list[str]:
    return [name for name in rows.columns if name not in (SOURCE_FILE, SEQUENCE)]


@built_once
def _labels(table: str | None, has_file: bool) -> dict[str, Column]:
    """Those of a row that has yet to be judged. Its origin is its file, or else the `table`."""
    origin = F.lit(table).cast("string")
    return {REASON: no_text(), RECORD: no_text(), ORIGIN: F.coalesce(SOURCE_FILE, origin) if has_file else origin}
