"""A quarantine's columns, and what is in one. No Spark is needed to look."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow.parquet as pq
from pyiceberg.manifest import DataFile
from pyiceberg.schema import Schema
from pyiceberg.types import NestedField, StringType, TimestamptzType

from lakehouse.errors import VALUE_FOLLOWS
from lakehouse.storage.state import TableState

SCHEMA = Schema(
    NestedField(1, "reason", StringType()),
    NestedField(2, "origin", StringType(), doc="The landed file, the message as topic-partition@offset, or the input."),
    NestedField(3, "record", StringType(), doc="The record as it arrived, or the row as JSON."),
    NestedField(4, "event_time", TimestamptzType()),
    NestedField(5, "quarantined_at", TimestamptzType()),
    NestedField(6, "batch", StringType()),
    NestedField(7, "retry", StringType(), doc="What a source needs to read the record again, as JSON."),
)


@dataclass
class Reason:
    reason: str
    rows: int = 0
    samples: list[dict[str, Any]] = field(default_factory=list)
    """Each has an `origin` and a `record`."""


def by_reason(quarantine: TableState, samples: int) -> list[Reason]:
    """The most frequent first."""
    found: dict[str, Reason] = {}
    for row in _rows(quarantine):
        text = row.pop("reason").partition(VALUE_FOLLOWS)[0]
        reason = found.get(text) or found.setdefault(text, Reason(text))
        reason.rows += 1
        if len(reason.samples) < samples:
            reason.samples.append(row)
    return sorted(found.values(), key=lambda reason: (-reason.rows, reason.reason))


def first_fault(quarantine: TableState, file: DataFile) -> str:
    with quarantine.iceberg.io.new_input(file.file_path).open() as stream:
        (row,) = next(pq.ParquetFile(stream).iter_batches(1, columns=["origin", "reason"])).to_pylist()
    return f"{row['origin']}: {row['reason']}"


def _rows(quarantine: TableState) -> Iterator[dict[str, Any]]:
    for batch in quarantine.iceberg.scan(selected_fields=("reason", "origin", "record")).to_arrow_batch_reader():
        yield from batch.to_pylist()
