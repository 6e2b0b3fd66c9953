"""The inputs that a row looks up are turned into facts, which have the keys and their date `AT`.

The left rows are packed in the same way, each with its own columns in the struct `l`.
"""

from collections.abc import Sequence
from datetime import datetime
from functools import singledispatch

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from lakehouse.declaring.code.user_code import require_fitting, require_key
from lakehouse.declaring.table import Frames
from lakehouse.operators.past import Past
from lakehouse.planning.ranges import Ranges
from lakehouse.planning.times import micros
from lakehouse.plans.pairs import LEFT, Paired, users_columns
from lakehouse.plans.point_in_time import PointInTime
from lakehouse.spark.columns import col, union, within
from lakehouse.spark.keys.sets import probe

AT = "_at"


@singledispatch
def facts_in(node: PointInTime, alias: str, rows: DataFrame, *beside: str) -> DataFrame:
    """Turns rows of a looked-up input into facts, keeping the columns `beside`."""
    raise TypeError(f"{type(node).__name__} has no rule for its facts")


@singledispatch
def outdated(node: PointInTime, changed: DataFrame, since: datetime, before: Past, ranges: Ranges) -> DataFrame | None:
    """The times in `ranges` of the rows that changes to facts may have made wrong, or None for all of them.

    Each of the `changed` facts has a `SIGN`, and none is dated before `since`.
    """
    return None


def facts(node: PointInTime, past: Past, dates: Ranges, left: DataFrame | None = None) -> DataFrame:
    """The facts of these dates. If there are `left` rows, it checks that the keys fit."""
    frames = {alias: past.rows(alias, node.times_to_read(alias, dates)) for alias in node.lookbacks}
    _require_keys(node, frames if left is None else {LEFT: left, **frames})
    return union(facts_in(node, alias, rows) for alias, rows in frames.items()).where(within(AT, dates))


def keyed(node: PointInTime, rows: DataFrame, date: Column, *values: Column | str) -> DataFrame:
    keys = (col(name).alias(alias) for name, alias in zip(node.right_key, node.keys, strict=True))
    return rows.select(*keys, date.alias(AT), *values).where(node.has_key)


def date_in(node: PointInTime, alias: str) -> Column:
    """The date of the fact that a row gives, by the rule of `Lookback`."""
    time, lead = col(node.scans[alias].time), node.lookbacks[alias].lead
    if windows := lead.windows:
        start = F.from_utc_timestamp(time, windows.zone) if windows.zone else time
        end = F.timestamp_micros(F.unix_micros(start) + micros(windows.after))
        time = F.to_utc_timestamp(end, windows.zone) if windows.zone else end
    return F.timestamp_micros(F.unix_micros(time) + micros(lead.delay) - 1) if lead else time


def packed(node: PointInTime, left: DataFrame) -> DataFrame:
    keys = (col(name).alias(alias) for name, alias in zip(node.left_key, node.keys, strict=True))
    row = F.struct(*map(col, users_columns(left.columns)))
    return left.select(*keys, col(node.event_time).alias(AT), row.alias("l"))


def unpacked(node: Paired, rows: DataFrame, left: Sequence[str], right: Sequence[str]) -> DataFrame:
    """The columns of the structs `l` and `r`."""
    origins = node.joined_names(left, right)
    return rows.select(*(F.col(side[0])[name].alias(alias) for alias, (side, name) in origins.items()))


def near(node: PointInTime, rows: DataFrame, left: DataFrame, past: Past) -> DataFrame:
    """Leaves out the facts of other keys than those of `left`, if that pays."""
    return probe(rows, node.keys, left.select(*map(col, node.left_key))) if past.is_worth_probing else rows


def _require_keys(node: PointInTime, frames: Frames) -> None:
    sides = [
        (node.scans[alias].table.name, rows.schema, node.left_key if alias == LEFT else node.right_key)
        for alias, rows in frames.items()
    ]
    for table, schema, key in sides:
        require_key(schema, key, "key", table)
    for index in range(len(node.keys)):
        require_fitting([(table, schema[key[index]]) for table, schema, key in sides])
