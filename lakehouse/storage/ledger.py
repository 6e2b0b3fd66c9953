"""The ledger: one row for each time that a source took in a landed file."""

from collections.abc import Sequence
from dataclasses import asdict
from threading import Lock

import pyarrow as pa
import pyarrow.parquet as pq
from cachetools import LRUCache
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.schema import Schema
from pyiceberg.typedef import Record
from pyiceberg.types import LongType, NestedField, StringType

from lakehouse.planning.arrivals import Ledger, LedgerEntry
from lakehouse.storage.catalog import Store
from lakehouse.storage.fence import stage_files
from lakehouse.storage.state import TableState

SCHEMA = Schema(
    NestedField(1, "name", StringType()),
    NestedField(2, "size", LongType()),
    NestedField(3, "modified_ns", LongType()),
    NestedField(4, "ordinal", LongType(), doc="Rises with every entry, in the order of ingestion."),
    NestedField(5, "block", LongType(), doc="Where its rows start in the order of `_sequence`."),
    NestedField(6, "refused_under", StringType(), doc="If set, no row was read, under these settings."),
)

# This caches each ledger's entries and the data files that they came from, so that a poll reads only new files.
_read: LRUCache[str, tuple[frozenset[str], Ledger]] = LRUCache(256)
_lock = Lock()


def read_ledger(state: TableState) -> Ledger:
    paths = frozenset(file.file_path for file in state.timeline.files(state.head))
    with _lock:
        known, ledger = _read.get(state.uuid, (frozenset(), Ledger()))
    if paths == known:
        return ledger
    if not known <= paths:
        known, ledger = frozenset(), Ledger()
    ledger = ledger.with_entries(entry for path in paths - known for entry in _entries_in(state, path))
    with _lock:
        _read[state.uuid] = (paths, ledger)
    return ledger


def _entries_in(state: TableState, path: str) -> list[LedgerEntry]:
    with state.iceberg.io.new_input(path).open() as stream:
        return [LedgerEntry(**row) for row in pq.ParquetFile(stream).read(use_threads=False).to_pylist()]


def stage_entries(store: Store, ledger: TableState, batch: str, entries: Sequence[LedgerEntry]) -> None:
    table, buffer = ledger.iceberg, pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist([asdict(entry) for entry in entries], schema=SCHEMA.as_arrow()), buffer)
    content, path = buffer.getvalue().to_pybytes(), table.location_provider().new_data_location(f"{batch}.parquet")
    with table.io.new_output(path).create() as stream:
        stream.write(content)
    file = DataFile.from_args(
        content=DataFileContent.DATA,
        file_path=path,
        file_format=FileFormat.PARQUET,
        partition=Record(),
        record_count=len(entries),
        file_size_in_bytes=len(content),
    )
    file.spec_id = table.metadata.default_spec_id
    stage_files(store, ledger.name, batch, [file])
