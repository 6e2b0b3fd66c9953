"""Runs the `text` package in Spark's executors, for files that are large, remote, or that Spark cannot read."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import filetype
import pyarrow as pa
from pyspark import cloudpickle
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from lakehouse.column_names import REASON, SEQUENCE, SOURCE_FILE
from lakehouse.readers import text
from lakehouse.readers.text.content import File, Refused, TooLong
from lakehouse.readers.text.layout import Hints, Layout, examine, glance, records, refusing
from lakehouse.spark.columns import sequence_in

for package in (text, filetype):  # so that executors need PyArrow alone
    cloudpickle.register_pickle_by_value(package)  # type: ignore[no-untyped-call]

# A file may have columns named `_source_file` and `_sequence` of its own, so those come under these names at first.
FILE, ORDER = "_landed_in", "_landed_at"

_BATCH_BYTES = _BYTES_A_TASK = 4 * 2**20


class Job(NamedTuple):
    file: File
    hints: Hints
    name: str
    first_block: int
    layout: Layout = Layout()


def examine_all(spark: SparkSession, jobs: Sequence[Job], *, in_full: bool) -> list[Layout]:
    def examine_one(file: File, hints: Hints, _: Layout) -> Iterator[pa.RecordBatch]:
        try:
            with refusing():
                layout = (not in_full and glance(file, hints)) or examine(file, hints)
        except Refused as reason:
            layout = Layout(refusal=str(reason))
        yield pa.record_batch({"layout": [pickle.dumps(tuple(layout))]})

    found = {row[FILE]: row[0] for row in for_each(spark, jobs, examine_one, [("layout", pa.binary())]).collect()}
    return [Layout(*pickle.loads(found[job.name])) for job in jobs]


def records_of_all(spark: SparkSession, jobs: Sequence[Job]) -> DataFrame:
    """Reads the files' records in executors, as the rows that `json_parser` and `csv_parser` take."""

    def records_of_one(file: File, hints: Hints, layout: Layout) -> Iterator[pa.RecordBatch]:
        values, too_long, size = [], [], 0
        for record in records(file, layout, hints):
            values.append(record.encode(errors="surrogateescape"))
            too_long.append(isinstance(record, TooLong))
            if (size := size + len(record) + len(file.path) + 32) > _BATCH_BYTES:
                yield pa.record_batch({"value": values, "too_long": too_long})
                values, too_long, size = [], [], 0
        if values:
            yield pa.record_batch({"value": values, "too_long": too_long})

    reason = F.when(F.col("too_long"), "the line is longer than 16 MiB; only its start is kept here").alias(REASON)
    rows = for_each(spark, jobs, records_of_one, [("value", pa.binary()), ("too_long", pa.bool_())])
    return rows.select(F.col("value").cast("string"), reason, *place())


def place() -> list[Column]:
    return [F.col(FILE).alias(SOURCE_FILE), F.col(ORDER).alias(SEQUENCE)]


def for_each(
    spark: SparkSession, jobs: Sequence[Job], work: Callable[..., Iterator[Any]], columns: list[Any]
) -> DataFrame:
    """Runs `work(file, hints, layout)` in executors for each job, and adds `FILE` and `ORDER` to its batches."""
    arguments, schema = [tuple(job) for job in jobs], pa.schema([*columns, (FILE, pa.string()), (ORDER, pa.int64())])

    def task(indexes: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for file, hints, name, block, layout in (arguments[i] for batch in indexes for i in batch["id"].to_pylist()):
            for batch in work(file, hints, layout):
                repeated = [pa.repeat(value, len(batch)) for value in (name, block)]
                yield pa.record_batch([*batch.columns, *repeated], schema.names)

    tasks = spark.range(0, len(jobs), numPartitions=min(len(jobs), sum(j.file.size for j in jobs) // _BYTES_A_TASK + 1))
    rows = tasks.mapInArrow(task, from_arrow_schema(schema, prefer_timestamp_ntz=True))  # type: ignore[arg-type]
    return rows.withColumn(ORDER, sequence_in(F.col(ORDER)))
