"""Builds the frames for a computed table's code, pinned to snapshots and filtered to the times that it needs."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from pyiceberg.types import TimestamptzType
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from lakehouse.declaring.table import Frames, Output, Table, Timed, or_placeholder
from lakehouse.errors import LakehouseError
from lakehouse.execution.context import Context
from lakehouse.execution.small_reads import read_snapshot
from lakehouse.operators.past import Past
from lakehouse.operators.results import all_rows, batch_query
from lakehouse.operators.rows import Rows
from lakehouse.planning.inputs import FileStats, extent
from lakehouse.planning.ranges import ALL_TIME, Grain, Ranges
from lakehouse.planning.times import from_micros
from lakehouse.planning.watermarks import watermarks_of
from lakehouse.runtime.families.reads import Reads
from lakehouse.spark.columns import col
from lakehouse.spark.types import to_spark
from lakehouse.spark.undated import lies_within
from lakehouse.storage.history.state import TableState


class OnDemand(Mapping[str, DataFrame]):
    """Frames that are made when they are first used, since each costs Spark a table load and an analysis."""

    def __init__(self, aliases: Collection[str], make: Callable[[str], DataFrame]) -> None:
        self._aliases, self._make = aliases, cache(make)

    def __getitem__(self, alias: str) -> DataFrame:
        return self._make(alias)

    def __contains__(self, alias: object) -> bool:
        return alias in self._aliases

    def __iter__(self) -> Iterator[str]:
        return iter(self._aliases)

    def __len__(self) -> int:
        return len(self._aliases)


def cut(rows: DataFrame, state: TableState, ranges: Ranges, *, with_undated: bool = False) -> DataFrame:
    """Keeps the `rows` whose event time is in `ranges`, or all of them if the table has no event time."""
    if (name := state.event_time) is None:
        return rows
    zoneless = is_zoneless(state)
    rows = rows.where(lies_within(name, ranges, with_undated=with_undated, zoneless=zoneless))
    return rows.withColumn(name, col(name).cast("timestamp")) if zoneless else rows


def is_zoneless(state: TableState) -> bool:
    name = state.event_time
    return name is not None and not isinstance(state.iceberg.schema().find_type(name), TimestamptzType)


def seen_columns(reads: Reads[Any], alias: str) -> list[str]:
    """The columns of an input that the table's plan reads."""
    return [name for name in _columns(reads, alias) if reads.table.root.sees(alias, name)]


def seen(reads: Reads[Any], alias: str, rows: DataFrame) -> DataFrame:
    hidden = [name for name in _columns(reads, alias) if not reads.table.root.sees(alias, name)]
    return rows.drop(*hidden) if hidden else rows


def _columns(reads: Reads[Any], alias: str) -> list[str]:
    return to_spark(reads.upstream[reads.table.reads[alias].name].iceberg.schema()).names


def partitions_of(rows: DataFrame, time: str | None, grain: Grain) -> Ranges:
    """Returns the partitions in which the column `time`, or else the first column, has values."""
    start = F.unix_micros(F.date_trunc(str(grain), col(time) if time else rows[0]))
    starts = (from_micros(row[0]) for row in rows.select(start).dropna().distinct().collect())
    return Ranges((start, start + grain.length) for start in starts)


def lookups_now(context: Context, reads: Reads[Any]) -> Frames:
    states = {alias: reads.upstream[table.name] for alias, table in reads.table.lookups.items()}
    return {alias: read_snapshot(context.spark, state, state.head_id) for alias, state in states.items()}


def from_record(
    context: Context, reads: Reads[Any], ranges: Ranges, past: Past | None = None, stretches: Sequence[Ranges] = ()
) -> Output:
    """Computes what the table should hold in `ranges`, from its recorded inputs. Rebuilds and `verify` share it."""
    inputs = as_recorded(context, reads, ranges)
    return all_rows(reads.table, replace(inputs, summarized=past, stretches=stretches))


def as_recorded(context: Context, reads: Reads[Any], ranges: Ranges) -> Rows:
    """Scans of the inputs that `ranges` need, at their recorded snapshots."""
    table, progress, frames = reads.table, reads.state.progress, dict(lookups_now(context, reads))
    for alias, (read, reach) in table.inputs.items():
        state = reads.upstream[read.name]
        rows = context.spark.at(state.iceberg, progress.inputs[read.name].snapshot)
        frames[alias] = cut(rows, state, reach.needed(ranges), with_undated=table.reads_undated_rows)
    return Rows.given(frames, watermarks_of(progress), ranges)


def output_schema(context: Context, table: Table, upstream: Mapping[str, TableState]) -> StructType:
    frames = {alias: context.spark.empty(upstream[read.name].iceberg) for alias, read in table.lookups.items()}
    for alias, (read, _) in table.inputs.items():
        state = upstream[read.name]
        rows = (
            context.spark.at(state.iceberg, state.head_id)
            if table.may_read_rows
            else context.spark.empty(state.iceberg)
        )
        frames[alias] = cut(rows, state, ALL_TIME)
    return batch_query(table, or_placeholder(frames, context.spark.session), dict.fromkeys(upstream)).rows.schema


def require_inside(written: list[FileStats], ranges: Ranges, table: Timed) -> None:
    """Raises if rows were written outside the planned partitions, where nothing would replace or repair them."""
    if strays := extent(written) - table.grain.cover(ranges):
        raise LakehouseError(
            f"The code at {table.declared_at} moved rows to other times or made {table.event_time} null "
            f"({strays.at_most(1)}). Nothing was published. Correct event times in the source's parse=, "
            "and filter out rows that have none."
        )
