"""An as-of join sorts left rows and facts together, so that a hot key makes no pairs.

A fact has the right row in the struct `r`, which is null for the end of a version, and its `_ARRIVAL` if it has one.
"""

from collections.abc import Sequence
from datetime import datetime

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from lakehouse.column_names import PERIOD, SEQUENCE, SIGN, VALID_FROM, VALID_TO
from lakehouse.declaring.table import Output
from lakehouse.operators.appends import Appends, on_append
from lakehouse.operators.past import Past, summarize
from lakehouse.operators.point_in_time import AT, date_in, facts, facts_in, keyed, near, outdated, packed, unpacked
from lakehouse.operators.rows import Rows, Wanted, rows_of
from lakehouse.planning.ranges import Ranges
from lakehouse.planning.summaries import Summary
from lakehouse.planning.times import micros
from lakehouse.plans.as_of_join import AsOfJoin
from lakehouse.plans.pairs import LEFT, users_columns
from lakehouse.spark.columns import col, instant, union, within
from lakehouse.spark.keys.sets import probe
from lakehouse.spark.types import canonical

_ARRIVAL = "_arrival"


@rows_of.register
def _rows(join: AsOfJoin, rows: Rows, is_new: bool, wanted: Wanted) -> DataFrame:
    return _joined(join, rows.past.rows(LEFT, rows.ranges), rows.past, rows.ranges)


@on_append.register
def _appended(join: AsOfJoin, appends: Appends) -> Output:
    return Output(_joined(join, appends.added[LEFT], appends.rows.past, appends.rows.ranges))


@summarize.register
def _last_facts(join: AsOfJoin, summary: Summary, past: Past, periods: Ranges) -> DataFrame:
    dates, earlier = past.for_making(summary, periods)
    found = union([facts(join, past, dates), *([] if earlier is None else [earlier.drop(PERIOD)])])
    period = instant(periods.start) if join.reach.is_endless else F.date_trunc(str(summary.grain), AT)
    last = F.max_by(F.struct(AT, _ARRIVAL, "r"), F.struct(AT, _ARRIVAL, _value(found).alias("r")))
    lasts = found.groupBy(*join.keys, period.alias(PERIOD)).agg(last.alias("_last"))
    return lasts.select(*join.keys, PERIOD, "_last.*")


@facts_in.register
def _facts(join: AsOfJoin, alias: str, rows: DataFrame, *beside: str) -> DataFrame:
    shown = join.shown([name for name in users_columns(rows.columns) if name not in beside])
    row, no_arrival = F.struct(*map(col, shown)).alias("r"), F.lit(None).cast("bigint")
    if not join.versions:
        arrival = col(SEQUENCE) if SEQUENCE in rows.columns else no_arrival
        return keyed(join, rows, date_in(join, alias), arrival.alias(_ARRIVAL), row, *beside)
    rows = rows.where(~F.col(VALID_FROM).eqNullSafe(F.col(VALID_TO)))
    ends = keyed(join, rows.where(F.col(VALID_TO).isNotNull()), F.col(VALID_TO), *beside)
    return union([keyed(join, rows, F.col(VALID_FROM), row, *beside), ends]).withColumn(_ARRIVAL, no_arrival)


@outdated.register
def _outdated(join: AsOfJoin, changed: DataFrame, since: datetime, before: Past, ranges: Ranges) -> DataFrame:
    """Finds the left rows whose last fact is a change. A copy of a fact that is already there changes nothing."""
    keys = changed.select(*join.keys).distinct()
    lefts = probe(packed(join, before.rows(LEFT, ranges)).withColumn("l", F.lit(True)), join.keys, keys)
    # No older fact can come between a change and a left row.
    dates = join.reach.seen_by(ranges) & Ranges.between(since, None)
    both = union([probe(facts(join, before, dates), join.keys, keys).withColumn(SIGN, F.lit(0)), changed])
    fact, order = F.struct(AT, SIGN, _value(both).alias("r")), _order(join, both, F.col(SIGN).desc())
    rows = _matched(join, lefts, both, order, now=fact, then=F.when(F.col(SIGN) == 0, fact))
    is_copy = (F.col("now")[SIGN] == 1) & F.col("now").dropFields(SIGN).eqNullSafe(F.col("then").dropFields(SIGN))
    return rows.where((F.col("now")[SIGN] != 0) & ~is_copy).select(AT)


def _joined(join: AsOfJoin, left: DataFrame, past: Past, ranges: Ranges) -> DataFrame:
    dates, summaries = past.for_output(join.ways[0], ranges)
    found = facts(join, past, dates, left)
    shown = found.schema["r"].dataType.names  # type: ignore[attr-defined]
    found = near(join, union([found, *([] if summaries is None else [summaries.drop(PERIOD)])]), left, past)
    lefts = packed(join, left.where(within(join.event_time, ranges)))
    rows = _matched(join, lefts, found, _order(join, found), last=F.struct(AT, "r")).select("l", "last.r")
    return unpacked(join, rows.where("r IS NOT NULL") if join.how == "inner" else rows, left.columns, shown)


def _matched(
    join: AsOfJoin, lefts: DataFrame, found: DataFrame, order: Sequence[Column], **wanted: Column
) -> DataFrame:
    """Gives each left row the `wanted` structs of its last fact that has them."""
    is_left = F.col("l").isNotNull()
    so_far = Window.partitionBy(*join.keys).orderBy(*order).rowsBetween(Window.unboundedPreceding, 0)
    lasts = (F.last(F.when(~is_left, fact), ignorenulls=True).over(so_far).alias(n) for n, fact in wanted.items())
    rows = union([lefts, found]).select("l", AT, *lasts).where(is_left)
    if join.reach.is_endless:
        return rows
    oldest = F.unix_micros(AT) - micros(join.reach.before)
    return rows.withColumns({n: F.when(F.unix_micros(F.col(n)[AT]) >= oldest, F.col(n)) for n in wanted})


def _order(join: AsOfJoin, found: DataFrame, *further: Column) -> list[Column]:
    is_left = F.col("l").isNotNull()
    return [F.col(AT), ~is_left if join.reach.lead else is_left, F.col(_ARRIVAL), _value(found), *further]


def _value(found: DataFrame) -> Column:
    """The right row, in a form that can be ordered."""
    return canonical(F.col("r"), found.schema["r"].dataType)
