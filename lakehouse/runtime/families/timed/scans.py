"""Reads the rows of a timed table or its inputs at some event times, in the quickest way for their size."""

from collections.abc import Sequence

from pyiceberg.manifest import DataFile
from pyspark.sql import DataFrame

from lakehouse.declaring.table import Timed
from lakehouse.execution.context import Context
from lakehouse.execution.small_reads import read_small, small_files
from lakehouse.planning.inputs import FileStats, InputView
from lakehouse.planning.ranges import UNDATED, Ranges
from lakehouse.runtime.families import frames
from lakehouse.runtime.families.reads import Reads
from lakehouse.spark.evaluation import coalesced
from lakehouse.spark.types import to_spark
from lakehouse.storage.history.state import TableState


def appended_rows(
    context: Context, reads: Reads[Timed], input_: InputView, ranges: Ranges, columns: Sequence[str] | None = None
) -> DataFrame:
    """An input's new rows in `ranges`. A few are in one task."""
    state, consumed = reads.upstream[input_.table], reads.state.progress.inputs[input_.table].snapshot
    files = files_appended(reads, input_)
    if files and (rows := _read_small(context, state, files, ranges, columns)) is not None:
        return rows
    rows = context.spark.appended(state.iceberg, consumed, input_.position.snapshot)
    # The times in a filter would have Spark compile the query anew for each batch.
    if not (files and _need_no_cut(state, files, ranges)):
        rows = frames.cut(rows, state, ranges)
    return _in_columns(rows, state, columns, input_.changes.appended)


def files_appended(reads: Reads[Timed], input_: InputView) -> Sequence[DataFile] | None:
    consumed = reads.state.progress.inputs[input_.table].snapshot
    return reads.upstream[input_.table].files_appended(consumed, input_.position.snapshot)


def rows_at(
    context: Context,
    state: TableState,
    snapshot: int | None,
    times: Ranges,
    columns: Sequence[str] | None = None,
    *,
    with_undated: bool = False,
) -> DataFrame:
    """A snapshot's rows at these `times`. A few are in one task."""
    files = None if with_undated and times.overlaps(UNDATED) else small_files(context.spark, state, snapshot, times)
    if files and (rows := _read_small(context, state, files, times, columns)) is not None:
        return rows
    rows = frames.cut(context.spark.at(state.iceberg, snapshot), state, times, with_undated=with_undated)
    return _in_columns(rows, state, columns, state.files_at(snapshot, times))


def _read_small(
    context: Context, state: TableState, files: Sequence[DataFile], times: Ranges, columns: Sequence[str] | None
) -> DataFrame | None:
    if _need_no_cut(state, files, times):
        return read_small(context.spark, state, files, columns)
    rows = read_small(context.spark, state, files)
    return None if rows is None else _without_others(frames.cut(rows, state, times), state, columns)


def _need_no_cut(state: TableState, files: Sequence[DataFile], times: Ranges) -> bool:
    return not frames.is_zoneless(state) and state.timeline.lie_within(files, times)


def _in_columns(
    rows: DataFrame, state: TableState, columns: Sequence[str] | None, files: Sequence[FileStats]
) -> DataFrame:
    return coalesced(_without_others(rows, state, columns), sum(file.size for file in files))


def _without_others(rows: DataFrame, state: TableState, columns: Sequence[str] | None) -> DataFrame:
    others = [name for name in to_spark(state.iceberg.schema()).names if columns is not None and name not in columns]
    return rows.drop(*others) if others else rows
