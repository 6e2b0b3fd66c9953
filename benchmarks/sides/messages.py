"""Numbered messages of 1 KB, as rows of an Iceberg table and as JSON in Kafka. Half of their text is random."""

import json
from hashlib import sha512

from pyspark.sql import DataFrame, SparkSession

from benchmarks.sides.events import START, instant

RATE = 3900
SCHEMA = "id bigint, event_time timestamp, body string"
_PARTS, _FILLER = 4, "x" * 448
_START_MS = round(START.timestamp() * 1000)


def rows(spark: SparkSession, start: int, end: int) -> DataFrame:
    parts = ", ".join(f"sha2(concat(id, ' {part}'), 512)" for part in range(_PARTS))
    time = f"timestamp_millis({_START_MS} + id * 1000 div {RATE}) AS event_time"
    return spark.range(start, end).selectExpr("id", time, f"concat({parts}, '{_FILLER}') AS body")


def as_json(number: int) -> str:
    body = "".join(sha512(f"{number} {part}".encode()).hexdigest() for part in range(_PARTS)) + _FILLER
    time = instant((number * 1000 // RATE) / 1000).isoformat(timespec="milliseconds")
    return json.dumps({"id": number, "event_time": time, "body": body})
