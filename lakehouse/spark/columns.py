"""Column expressions in which users' names and values stay text."""

from collections.abc import Iterable
from datetime import datetime
from functools import reduce

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from lakehouse.planning.ranges import Ranges
from lakehouse.planning.times import to_micros

# What a source stores beside the declared columns.
RESCUED = "_rescued"
SOURCE_FILE = "_source_file"
SEQUENCE = "_sequence"
BOOKKEEPING = (RESCUED, SOURCE_FILE, SEQUENCE)

# Carried by rows on their way to a table or its quarantine, and never stored in the table.
REASON = "_reason"
RECORD = "_record"
ORIGIN = "_origin"


def quote(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def col(name: str) -> Column:
    """Exactly this column, even if its name holds a dot or a backtick."""
    return F.col(quote(name))


def instant(value: datetime) -> Column:
    """Unlike a `datetime` literal, this does not depend on the machine's time zone."""
    return F.timestamp_micros(F.lit(to_micros(value)))


def within(name: str, ranges: Ranges, *, zoneless: bool = False) -> Column:
    """A filter that Iceberg can prune files with. A `zoneless` column is taken to be in UTC."""

    def bound(time: datetime) -> str:
        return f"timestamp_micros({to_micros(time)}){'::timestamp_ntz' * zoneless}"

    tests = (f"({quote(name)} >= {bound(start)} AND {quote(name)} < {bound(end)})" for start, end in ranges)
    return F.expr(" OR ".join(tests) or "false")


def as_json(*names: str) -> Column:
    options = {"timestampFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX", "ignoreNullFields": "false"}
    return F.to_json(F.struct(*map(col, names)), options)


def union(frames: Iterable[DataFrame]) -> DataFrame:
    """By name. A column that a frame lacks is null."""
    return reduce(lambda left, right: left.unionByName(right, allowMissingColumns=True), frames)
