"""Brings the versions of some keys in line with the rows that those keys have at one time."""

from datetime import datetime

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from lakehouse.column_names import ADDED_COLUMNS, VALID_FROM, VALID_TO
from lakehouse.declaring.code.user_code import require_columns, require_key
from lakehouse.errors import Misfit
from lakehouse.operators.rows import Rows, Wanted, rows_of
from lakehouse.planning.times import EARLIEST, TICK
from lakehouse.plans.fold import LOG, Snapshots
from lakehouse.spark.columns import as_json, col, instant, union
from lakehouse.spark.types import canonical

_IS_NOW, _TIME = "_is_now", "_time"


@rows_of.register
def _rows(node: Snapshots, rows: Rows, is_new: bool, wanted: Wanted) -> DataFrame:
    return first_versions(node, rows.of(node.scans[LOG], is_new), EARLIEST + TICK)


def first_versions(node: Snapshots, rows: DataFrame, time: datetime) -> DataFrame:
    name = node.log.name
    require_key(rows.schema, node.by, "key", name)
    require_columns(rows.schema, node.track, "track", name)
    if taken := {column.lower() for column in rows.columns} & {VALID_FROM, VALID_TO}:
        raise Misfit(f"{name} has a column {min(taken)}, as versions do. Rename it there.")
    bounds = {VALID_FROM: instant(time), VALID_TO: F.lit(None).cast("timestamp")}
    return rows.drop(*ADDED_COLUMNS, *node.hidden).withColumns(bounds)


def versions_at(node: Snapshots, held: DataFrame, rows: DataFrame, time: datetime) -> DataFrame:
    """All the versions of the keys, given those that are `held` and the `rows` that the keys have at `time`."""
    now = first_versions(node, rows, time)
    of_key, is_now, start, end = Window.partitionBy(*map(col, node.by)), F.col(_IS_NOW), col(VALID_FROM), col(VALID_TO)
    both = union([held.withColumn(_IS_NOW, F.lit(False)), now.withColumn(_IS_NOW, F.lit(True))])

    # A time that goes back counts as just after the key's last change.
    last = F.max(F.when(~is_now, F.greatest(start, end))).over(of_key)
    both = both.withColumn(_TIME, F.when(last > instant(time), last + F.lit(TICK)).otherwise(instant(time)))
    # A dump that is corrected replaces what it said before, so that is undone first.
    both = both.where(is_now | (start < F.col(_TIME))).withColumn(VALID_TO, F.nullif(end, F.col(_TIME)))

    tracked = [field for field in now.schema if field.name in node.tracked(now.columns) and field.name != VALID_FROM]
    state = F.struct(F.lit(True), *(canonical(col(field.name), field.dataType).alias(field.name) for field in tracked))
    is_open = ~is_now & end.isNull()
    facts = {
        "_old": F.first(F.when(is_open, state), True).over(of_key),
        "_new": F.first(F.when(is_now, state), True).over(of_key),
        "_since": F.max(F.when(is_open, start)).over(of_key),
        "_copies": F.count_if(is_now).over(of_key),
    }
    goes_on = F.col("_old").eqNullSafe(F.col("_new"))
    stop = F.concat(F.lit(f"{node.log.name} has several rows with the key "), as_json(*node.by))
    stop = F.concat(stop, F.lit(". Nothing was changed. Name the columns that tell them apart as key=."))
    is_kept = F.when(F.col("_copies") > 1, F.raise_error(stop)).otherwise(~(is_open & goes_on))
    bounds = {
        VALID_FROM: F.when(is_now & goes_on, F.col("_since")).when(is_now, F.col(_TIME)).otherwise(start),
        VALID_TO: F.when(is_open, F.col(_TIME)).otherwise(end),
    }
    return both.withColumns(facts).where(is_kept).withColumns(bounds).select(*map(col, now.columns))
