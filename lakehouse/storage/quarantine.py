"""Defines a quarantine's columns, and summarizes its rows without Spark."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice
from statistics import mode
from threading import Lock
from typing import Any, NamedTuple

import pyarrow.parquet as pq
from cachetools import LRUCache, cached
from pyiceberg.manifest import DataFile
from pyiceberg.schema import Schema
from pyiceberg.types import NestedField, StringType, TimestamptzType

from lakehouse.errors import VALUE_FOLLOWS
from lakehouse.planning.times import to_micros
from lakehouse.storage.history.state import TableState

SCHEMA = Schema(
    NestedField(1, "reason", StringType()),
    NestedField(2, "origin", StringType(), doc="The landed file, the message as topic-partition@offset, or the input."),
    NestedField(3, "record", StringType(), doc="The record as it arrived, or the row as JSON."),
    NestedField(4, "event_time", TimestamptzType()),
    NestedField(5, "quarantined_at", TimestamptzType()),
    NestedField(6, "batch", StringType()),
    NestedField(7, "retry", StringType(), doc="What a source needs to read the record again, as JSON."),
)

_AT = "quarantined_at"
_ROWS_A_READ, _MAX_READS, _MAX_CHARACTERS = 8192, 32, 300
_START = 1000


class Recent(NamedTuple):
    at: datetime
    origin: str
    reason: str
    record: str
    """Only its start."""


@dataclass
class Reason:
    reason: str
    rows: int = 0
    samples: list[dict[str, Any]] = field(default_factory=list)
    """A few of the rows, each with an `origin` and a `record`."""


def without_value(reason: str) -> str:
    return reason.partition(VALUE_FOLLOWS)[0]


def by_reason(quarantine: TableState, samples: int) -> list[Reason]:
    """Counts the quarantined rows by reason, with the most frequent reason first."""
    found: dict[str, Reason] = {}
    for row in _rows(quarantine):
        text = without_value(row.pop("reason"))
        reason = found.get(text) or found.setdefault(text, Reason(text))
        reason.rows += 1
        if len(reason.samples) < samples:
            reason.samples.append(row)
    return sorted(found.values(), key=lambda reason: (-reason.rows, reason.reason))


def most_recent(quarantine: TableState, count: int) -> list[Recent]:
    """Returns the newest rows first. It reads part of at most `count` files, however large the quarantine is."""
    files = heapq.nlargest(count, quarantine.timeline.files(quarantine.head), key=_last_quarantined)
    rows = (row for file in files for row in _newest_in(quarantine, file, count))
    return heapq.nlargest(count, rows, key=lambda row: row.at)


def common_fault(quarantine: TableState, file: DataFile) -> str:
    """Returns the most common origin and reason among the file's first rows. It goes to logs, so it has no value."""
    with quarantine.iceberg.io.new_input(file.file_path).open() as stream:
        rows = next(pq.ParquetFile(stream).iter_batches(100, columns=["origin", "reason"])).to_pylist()
    return mode(f"{row['origin']}: {without_value(row['reason'])}" for row in rows)


def has_older(quarantine: TableState, column: str, time: datetime) -> bool:
    """Whether a row has an earlier time in this column, by the statistics of the files."""
    field_id, files = SCHEMA.find_field(column).field_id, quarantine.timeline.files(quarantine.head)
    bounds = filter(None, ((file.lower_bounds or {}).get(field_id) for file in files))
    return any(int.from_bytes(bound, "little", signed=True) < to_micros(time) for bound in bounds)


def _last_quarantined(file: DataFile) -> int:
    bound = (file.upper_bounds or {}).get(SCHEMA.find_field(_AT).field_id, b"")
    return int.from_bytes(bound, "little", signed=True)


@cached(LRUCache(1024), key=lambda _, file, count: (file.file_path, count), lock=Lock())  # Files never change.
def _newest_in(quarantine: TableState, file: DataFile, count: int) -> list[Recent]:
    with quarantine.iceberg.io.new_input(file.file_path).open() as stream:
        parquet = pq.ParquetFile(stream)
        groups, column = range(parquet.num_row_groups), parquet.schema.names.index(_AT)
        statistics = {group: parquet.metadata.row_group(group).column(column).statistics for group in groups}
        newest = max(groups, key=lambda group: statistics[group].max_raw if statistics[group] else 0)
        batches = parquet.iter_batches(_ROWS_A_READ, [newest], [_AT, "origin", "reason", "record"])
        tops = (batch.sort_by([(_AT, "descending")]).slice(0, count) for batch in islice(batches, _MAX_READS))
        rows = [row for top in tops for row in top.to_pylist() if row[_AT]]
    recent = (
        Recent(row[_AT], _cut(row["origin"]), _cut(row["reason"]), (row["record"] or "")[:_START]) for row in rows
    )
    return heapq.nlargest(count, recent, key=lambda row: row.at)


def _cut(text: str | None) -> str:
    return (text or "")[:_MAX_CHARACTERS] + "…" * (len(text or "") > _MAX_CHARACTERS)


def _rows(quarantine: TableState) -> Iterator[dict[str, Any]]:
    for batch in quarantine.iceberg.scan(selected_fields=("reason", "origin", "record")).to_arrow_batch_reader():
        yield from batch.to_pylist()
