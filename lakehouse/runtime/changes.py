"""Reads the rows that came and went between two snapshots of any table."""

from collections.abc import Iterator

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from lakehouse.column_names import CHANGE, DELETE, INSERT, SIGN
from lakehouse.errors import LakehouseError
from lakehouse.execution.small_reads import read_appended, read_snapshot
from lakehouse.spark.columns import union
from lakehouse.spark.comparing.difference import copies, netted
from lakehouse.spark.evaluation import coalesced
from lakehouse.spark.keys.bounds import like_files, literal
from lakehouse.spark.keys.sets import FILE, POSITION
from lakehouse.spark.tables import Tables
from lakehouse.storage.history.feed import Feed, Rewritten
from lakehouse.storage.history.state import TableState

_MAX_NAMED_FILES = 1000


def changes(spark: Tables, state: TableState, feed: Feed) -> DataFrame:
    """The net changes: the table's columns and `_change`, with a row for each copy that came or went."""
    names = [column.name for column in state.iceberg.schema().fields]
    if CHANGE in map(str.lower, names):
        raise LakehouseError(f"{state.name} has a column {CHANGE}, which its changes need for themselves. Rename it.")
    rows = signed(spark, state, feed)
    if feed.only_inserts:
        return rows.drop(SIGN).withColumn(CHANGE, F.lit(INSERT))
    label = F.when(F.col(SIGN) > 0, INSERT).otherwise(DELETE)
    return copies(netted(coalesced(rows, feed.size))).withColumn(CHANGE, label).drop(SIGN)


def signed(spark: Tables, state: TableState, feed: Feed) -> DataFrame:
    """The feed's rows with a `SIGN` of 1 or -1. Rows that stayed may appear with both, until they are `netted`."""

    def parts() -> Iterator[tuple[DataFrame, int]]:
        for after, until in feed.inserted:
            if after is None:
                yield read_snapshot(spark, state, until), 1
            else:
                yield read_appended(spark, state, after, until), 1
        for between in feed.removed:
            yield read_appended(spark, state, *between), -1
        if rewritten := feed.rewritten:
            yield _in_files(spark, state, rewritten, rewritten.between.after), -1
            yield _in_files(spark, state, rewritten, rewritten.between.until), 1

    found = list(parts()) or [(spark.empty(state.iceberg), 1)]
    return union(rows.withColumn(SIGN, F.lit(sign)) for rows, sign in found)


def _in_files(spark: Tables, state: TableState, rewritten: Rewritten, snapshot: int | None) -> DataFrame:
    if snapshot is None:
        return spark.empty(state.iceberg)
    rows = spark.at(state.iceberg, snapshot, located=True).where(like_files(state.iceberg, rewritten.files))
    if len(rewritten.files) <= _MAX_NAMED_FILES:  # This skips no file, but keeps other files' rows out of the shuffle.
        rows = rows.where(f"{FILE} IN ({', '.join(literal(file.file_path) for file in rewritten.files)})")
    return rows.drop(FILE, POSITION)
