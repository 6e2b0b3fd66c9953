"""Runs the `text` package in Spark's executors, for files that are large, far away, or beyond Spark's own readers."""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa
from pyspark import cloudpickle
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from lakehouse.readers import text
from lakehouse.readers.text.content import File, Refused, TooLong
from lakehouse.readers.text.layout import Hints, Layout, examine, glance, records
from lakehouse.spark.columns import REASON, SEQUENCE, SOURCE_FILE, sequence_in

# So that executors need PyArrow alone, and not lakehouse.
cloudpickle.register_pickle_by_value(text)  # type: ignore[no-untyped-call]

_BATCH_BYTES = 4 * 2**20
_BYTES_A_TASK = 4 * 2**20


class Job(NamedTuple):
    file: File
    hints: Hints


def examine_all(spark: SparkSession, jobs: Sequence[Job]) -> list[Layout | str]:
    """Each file's layout, or the reason that it is refused."""
    arguments = [tuple(job) for job in jobs]

    def examine_one(index: int) -> Iterator[pa.RecordBatch]:
        found: object
        try:
            found = glance(*arguments[index]) or examine(*arguments[index])  # type: ignore[arg-type]
        except Refused as reason:
            found = str(reason)
        yield pa.record_batch({"index": [index], "found": [json.dumps(found)]})

    rows = _for_each(spark, jobs, examine_one, "index bigint, found string").collect()
    return [found if isinstance(found, str) else Layout(*found) for found in (json.loads(r[1]) for r in sorted(rows))]


def records_of_all(spark: SparkSession, cuts: Sequence[tuple[Job, Layout, str, int]]) -> DataFrame:
    """`cuts` has each file's layout, name and first block. Gives what `parse_json` and `parse_csv` take."""
    arguments = [(job.file, layout, job.hints, name, block) for job, layout, name, block in cuts]

    def records_of_one(index: int) -> Iterator[pa.RecordBatch]:
        file, layout, hints, name, block = arguments[index]
        found = records(file, layout, hints)
        while True:
            values, too_long, size = [], [], 0
            for record in found:
                values.append(record.encode(errors="surrogateescape"))
                too_long.append(isinstance(record, TooLong))
                if (size := size + len(record) + len(name) + 32) > _BATCH_BYTES:
                    break
            if not values:
                return
            place = {"name": pa.repeat(name, len(values)), "block": pa.repeat(block, len(values))}
            yield pa.record_batch({"value": values, "too_long": too_long, **place})

    schema = "value binary, too_long boolean, name string, block bigint"
    return _for_each(spark, [job for job, *_ in cuts], records_of_one, schema).select(
        F.col("value").cast("string"),
        F.when(F.col("too_long"), "the line is longer than 16 MiB; only its start is kept here").alias(REASON),
        F.col("name").alias(SOURCE_FILE),
        sequence_in(F.col("block")).alias(SEQUENCE),
    )


def _for_each(
    spark: SparkSession, jobs: Sequence[Job], work: Callable[[int], Iterator[pa.RecordBatch]], schema: str
) -> DataFrame:
    def task(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for index in batch["id"].to_pylist():
                yield from work(index)

    tasks = min(len(jobs), sum(job.file.size for job in jobs) // _BYTES_A_TASK + 1)
    return spark.range(0, len(jobs), numPartitions=tasks).mapInArrow(task, schema)  # type: ignore[arg-type]
