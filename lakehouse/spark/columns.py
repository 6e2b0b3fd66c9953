"""Builds expressions in which users' names and values are never parsed as SQL."""

from collections.abc import Iterable
from datetime import datetime

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from lakehouse.column_names import quote
from lakehouse.planning.ranges import Ranges
from lakehouse.planning.times import to_micros
from lakehouse.spark.evaluation import built_once

# With a column's name and the value "false", this table property has the column written without a dictionary.
NO_DICTIONARY = "write.parquet.dict-encoding-enabled.column."

_ROW_BITS = 30


@built_once
def col(name: str) -> Column:
    """Refers to the column of exactly this name, even if the name holds a dot or a backtick."""
    return F.col(quote(name))


@built_once
def no_text() -> Column:
    return F.lit(None).cast("string")


def sequence_in(block: Column, row: Column | None = None) -> Column:
    """Builds a `_sequence` value from a block number and a row number, by default the row's position in its task."""
    row = F.monotonically_increasing_id() % 2**_ROW_BITS if row is None else row
    return F.shiftleft(block.cast("bigint"), _ROW_BITS) + row


def instant(value: datetime) -> Column:
    """Builds a timestamp literal which, unlike a `datetime` literal, does not depend on the machine's time zone."""
    return F.expr(instant_sql(value))


def instant_sql(value: datetime) -> str:
    return f"timestamp_micros({to_micros(value)})"


def steady(value: str, beside: str) -> str:
    """Keeps a constant out of the code that Spark generates, so that the next batch can run the same compiled code.

    `value` is SQL, and `beside` names any column that may be null. Iceberg cannot prune files by such a constant.
    """
    return f"array({value}, {value})[int({quote(beside)} IS NULL)]"


def steady_instant(value: datetime, beside: str) -> Column:
    return F.expr(steady(instant_sql(value), beside))


def within(name: str, ranges: Ranges, *, zoneless: bool = False) -> Column:
    """Tests that a column is in `ranges`, so that Iceberg can prune files. A `zoneless` column is taken as UTC."""
    return F.expr(within_sql(name, ranges, zoneless=zoneless))


def within_sql(name: str, ranges: Ranges, *, zoneless: bool = False) -> str:
    def bound(time: datetime) -> str:
        return f"{instant_sql(time)}::timestamp_ntz" if zoneless else instant_sql(time)

    tests = (f"({quote(name)} >= {bound(start)} AND {quote(name)} < {bound(end)})" for start, end in ranges)
    return " OR ".join(tests) or "false"


@built_once
def as_json(*names: str) -> Column:
    return to_json(F.struct(*map(col, names)))


def to_json(value: Column) -> Column:
    """Writes a value as JSON, keeping its nulls and the microseconds of its times."""
    time = "yyyy-MM-dd'T'HH:mm:ss.SSSSSS"
    options = {"timestampFormat": f"{time}XXX", "timestampNTZFormat": time, "ignoreNullFields": "false"}
    return F.to_json(value, options)


def union(frames: Iterable[DataFrame]) -> DataFrame:
    """Unions the frames by column name. A column that a frame lacks is null."""
    parts = list(frames)
    if len(parts) == 1:
        return parts[0]
    half = len(parts) // 2  # A chain of hundreds of unions would nest too deeply for Spark Connect.
    return union(parts[:half]).unionByName(union(parts[half:]), allowMissingColumns=True)
