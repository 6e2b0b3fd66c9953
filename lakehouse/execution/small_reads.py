"""Hands Spark the rows of a few small files, which the run decodes sooner than Spark can plan a scan."""

import logging
from collections.abc import Iterable, Sequence
from itertools import islice

import pyarrow as pa
from pyiceberg.manifest import DataFile, FileFormat
from pyspark.sql import DataFrame
from pyspark.sql.types import StructType

from lakehouse.execution.columns import decodable
from lakehouse.logs import logged
from lakehouse.lookup.files import Column, open_parquet, read_columns
from lakehouse.planning.ranges import ALL_TIME, Ranges
from lakehouse.spark.tables import Tables
from lakehouse.spark.types import to_spark
from lakehouse.storage.history.state import TableState

_MAX_FILES, _MAX_ROWS = 8, 5000
# From 1 MiB on, Connect stores the rows for as long as the session lasts.
_MAX_DECODED_BYTES = 1_000_000


def read_snapshot(spark: Tables, state: TableState, snapshot_id: int | None) -> DataFrame:
    files = small_files(spark, state, snapshot_id)
    rows = read_small(spark, state, files) if files else None
    return spark.at(state.iceberg, snapshot_id) if rows is None else rows


def read_appended(spark: Tables, state: TableState, after: int | None, until: int | None) -> DataFrame:
    files = state.files_appended(after, until)
    rows = read_small(spark, state, files) if files else None
    return spark.appended(state.iceberg, after, until) if rows is None else rows


def small_files(
    spark: Tables, state: TableState, snapshot_id: int | None, within: Ranges = ALL_TIME
) -> list[DataFile] | None:
    """A snapshot's files that may have rows `within`, if they are small and no delete file may hide any of those."""
    then = state.at(snapshot_id)
    if then.has_delete_files or (within == ALL_TIME and then.rows > _MAX_ROWS):
        return None
    files = list(islice(state.timeline.files(then.head, within), _MAX_FILES + 1))
    return files if _are_small(spark, files) else None


def read_small(
    spark: Tables, state: TableState, files: Sequence[DataFile], names: Iterable[str] | None = None
) -> DataFrame | None:
    """All rows of these files, in one task and in the columns `names`, by default all. None means: let Spark scan."""
    if not _are_small(spark, files) or not (columns := decodable(state, names)):
        return None
    fields = to_spark(state.iceberg.schema())
    with logged(f"Decoding files of {state.name}", logging.DEBUG):  # If one is damaged, Spark's scan will say so.
        if (rows := _decoded(state, files, columns)) is not None:
            frame = spark.session.createDataFrame(rows, StructType([fields[name] for name in rows.column_names]))
            # Spark would evaluate a select directly above such rows at once, even for those that a filter leaves out.
            return frame.coalesce(1)
    return None


def _are_small(spark: Tables, files: Sequence[DataFile]) -> bool:
    if len(files) > _MAX_FILES or any(file.file_format != FileFormat.PARQUET for file in files):
        return False
    rows, size = sum(file.record_count for file in files), sum(file.file_size_in_bytes for file in files)
    return 0 < rows <= _MAX_ROWS and spark.is_tiny(size)


def _decoded(state: TableState, files: Sequence[DataFile], columns: Sequence[Column]) -> pa.Table | None:
    schema, parts, room = pa.schema((column.name, column.type) for column in columns), [], _MAX_DECODED_BYTES
    for file in files:
        with state.iceberg.io.new_input(file.file_path).open() as stream:
            parquet = open_parquet(pa.BufferReader(stream.read()))
        if sum(parquet.metadata.row_group(n).total_byte_size for n in range(parquet.num_row_groups)) > room:
            return None
        parts.append(pa.table(read_columns(parquet, file.file_path, columns), schema.names).cast(schema))
        if (room := room - parts[-1].nbytes) < 0:
            return None
    return pa.concat_tables(parts)
