"""Finds the event times at which a timed table's conditions give another verdict, now that the clock has moved."""

from collections.abc import Iterator

from pyspark.sql import DataFrame

from lakehouse.declaring.table import Timed
from lakehouse.execution.context import Context
from lakehouse.planning.ranges import ALL_TIME, UNDATED, Grain, Ranges
from lakehouse.plans.roots import RESULT
from lakehouse.runtime.families import frames
from lakehouse.runtime.families.clock import turning_tests
from lakehouse.runtime.families.reads import Reads
from lakehouse.spark.undated import lies_within


def turned(context: Context, reads: Reads[Timed]) -> Ranges:
    return Ranges.union(_turned(context, reads))


def _turned(context: Context, reads: Reads[Timed]) -> Iterator[Ranges]:
    for alias, test in turning_tests(reads).items():
        table, rows = reads.table, frames.as_recorded(context, reads, ALL_TIME)
        if alias == RESULT:
            yield _times_in(rows.of(table.root, True).where(test), table.event_time, table)
        else:
            read, reach = table.inputs[alias]
            yield reach.affected(frames.partitions_of(rows.new[alias].all.where(test), read.event_time, Grain.HOUR))


def _times_in(rows: DataFrame, event_time: str, table: Timed) -> Ranges:
    undated = Ranges([UNDATED])
    is_undated = lies_within(event_time, undated, with_undated=True)
    if table.reads_undated_rows and not rows.where(is_undated).isEmpty():
        return undated | frames.partitions_of(rows.where(~is_undated), event_time, table.grain)
    return frames.partitions_of(rows, event_time, table.grain)
