"""Column expressions in which users' names and values stay text."""

from collections.abc import Iterable
from datetime import datetime

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from lakehouse.planning.ranges import Ranges
from lakehouse.planning.times import to_micros
from lakehouse.spark.evaluation import built_once

# What a source stores beside the declared columns.
RESCUED = "_rescued"
SOURCE_FILE = "_source_file"
SEQUENCE = "_sequence"
KAFKA = "_kafka"
BOOKKEEPING = (RESCUED, SOURCE_FILE, SEQUENCE, KAFKA)

# Starts the name of a source's column while its values are converted to a new type.
FORMER = "_former_"

# Carried by rows on their way to a table or its quarantine, and never stored in the table.
REASON = "_reason"
RECORD = "_record"
ORIGIN = "_origin"
FORM = "_form"
RETRY = "_retry"

_ROW_BITS = 30


def quote(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


@built_once
def col(name: str) -> Column:
    """Exactly this column, even if its name holds a dot or a backtick."""
    return F.col(quote(name))


def sequence_in(block: Column, row: Column | None = None) -> Column:
    """A value of `_sequence`. A source numbers blocks as it reads, and by default a task numbers its rows."""
    row = F.monotonically_increasing_id() % 2**_ROW_BITS if row is None else row
    return F.shiftleft(block.cast("bigint"), _ROW_BITS) + row


def instant(value: datetime) -> Column:
    """Unlike a `datetime` literal, this does not depend on the machine's time zone."""
    return F.expr(f"timestamp_micros({to_micros(value)})")


def within(name: str, ranges: Ranges, *, zoneless: bool = False) -> Column:
    """A filter that Iceberg can prune files with. A `zoneless` column is taken to be in UTC."""
    return F.expr(within_sql(name, ranges, zoneless=zoneless))


def within_sql(name: str, ranges: Ranges, *, zoneless: bool = False) -> str:
    def bound(time: datetime) -> str:
        return f"timestamp_micros({to_micros(time)}){'::timestamp_ntz' * zoneless}"

    tests = (f"({quote(name)} >= {bound(start)} AND {quote(name)} < {bound(end)})" for start, end in ranges)
    return " OR ".join(tests) or "false"


@built_once
def as_json(*names: str) -> Column:
    return to_json(F.struct(*map(col, names)))


def to_json(value: Column) -> Column:
    """With its nulls, and its times to the microsecond."""
    time = "yyyy-MM-dd'T'HH:mm:ss.SSSSSS"
    options = {"timestampFormat": f"{time}XXX", "timestampNTZFormat": time, "ignoreNullFields": "false"}
    return F.to_json(value, options)


def union(frames: Iterable[DataFrame]) -> DataFrame:
    """By name. A column that a frame lacks is null."""
    parts = list(frames)
    if len(parts) == 1:
        return parts[0]
    half = len(parts) // 2  # a chain of hundreds would be too deep for Spark Connect
    return union(parts[:half]).unionByName(union(parts[half:]), allowMissingColumns=True)
