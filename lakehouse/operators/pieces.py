"""Computes a function's table in parts, as a pipeline might. If it keeps its contract, they add up to the whole."""

from collections.abc import Iterator
from itertools import pairwise

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from lakehouse.declaring.code.user_code import ROWS
from lakehouse.declaring.table import Frames, Table
from lakehouse.operators.results import batch_query
from lakehouse.planning.inputs import Watermarks
from lakehouse.planning.ranges import Ranges
from lakehouse.planning.times import EARLIEST, LATEST, TICK, from_micros
from lakehouse.plans.functions import ByChangedRow, ByKey, ByRow, ByTime
from lakehouse.spark.columns import col, union, within
from lakehouse.spark.keys.sets import split_keys, with_keys

_CHECKED_TIMES = 6


def pieces(table: Table, frames: Frames, watermarks: Watermarks) -> Iterator[DataFrame]:
    """Gives none for a table that has no function."""

    def given(own: Frames) -> DataFrame:
        # Spark fails on a correlated subquery in a frame that one plan has twice.
        return batch_query(table, {**frames, **own}, watermarks).rows.localCheckpoint()

    match root := table.root:
        case ByRow():  # Like a rebuild, each piece keeps only the output in the partitions of its input.
            partition = F.date_trunc(str(table.grain), col(root.event_time)).alias("_partition")
            for group in split_keys(frames[ROWS], [root.event_time, *(root.dedupe_by or frames[ROWS].columns)]):
                yield with_keys(given({ROWS: group}).select("*", partition), group.select(partition)).drop("_partition")
        case ByChangedRow():
            yield from (given({ROWS: group}) for group in split_keys(frames[ROWS], frames[ROWS].columns))
        case ByKey():
            keys = union(frames[name].select(*map(col, root.by)) for name in root.scans).distinct()
            for group in split_keys(keys, root.by):
                yield with_keys(given({name: with_keys(frames[name], group) for name in root.scans}), group)
        case ByTime():
            for ranges in _around_some_times(batch_query(table, frames, watermarks).rows, root.event_time):
                needed = root.reach.needed(ranges)
                cut = {name: frames[name].where(within(scan.time, needed)) for name, scan in root.scans.items()}
                yield batch_query(table, {**frames, **cut}, watermarks, ranges).rows


def _around_some_times(rows: DataFrame, event_time: str) -> list[Ranges]:
    """Cuts time so that a sample of the rows' times stand alone."""
    times = sorted(row[0] for row in rows.select(F.unix_micros(col(event_time))).dropna().distinct().collect())
    sample = {from_micros(times[i * (len(times) - 1) // (_CHECKED_TIMES - 1)]) for i in range(_CHECKED_TIMES) if times}
    return [Ranges([pair]) for pair in pairwise(sorted({EARLIEST, LATEST, *sample, *(time + TICK for time in sample)}))]
