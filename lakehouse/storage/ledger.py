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

from lakehouse.planning.arrivals import LedgerEntry
from lakehouse.storage.catalog import Store
from lakehouse.storage.fence import stage_files
from lakehouse.storage.state import TableState

SCHEMA = Schema(
    NestedField(1, "name", StringType()),
    NestedField(2, "size", LongType()),
    NestedField(3, "modified_ns", LongType()),
    NestedField(4, "ordinal", LongType(), doc="Rises with every entry, in the order of ingestion."),
    NestedField(5, "refused_under", StringType(), doc="If set, no row was read, under these settings."),
)

# For each ledger, the data files read so far and their entries, so a poll reads only what is new.
_read: LRUCache[str, tuple[frozenset[str], dict[str, LedgerEntry]]] = LRUCache(256)
_lock = Lock()


def read_ledger(ledger: TableState) -> dict[str, LedgerEntry]:
    """The newest entry for each file name."""
    paths = frozenset(file.file_path for file in ledger.timeline.files(ledger.head))
    with _lock:
        known, entries = _read.get(ledger.uuid, (frozenset(), {}))
    if paths == known:
        return entries
    known, entries = (known, dict(entries)) if known <= paths else (frozenset(), {})
    for path in paths - known:
        with ledger.iceberg.io.new_input(path).open() as stream:
            rows = pq.ParquetFile(stream).read(use_threads=False).to_pylist()
        for entry in (LedgerEntry(**row) for row in rows):
            if entry.name not in entries or entries[entry.name].ordinal < entry.ordinal:
                entries[entry.name] = entry
    with _lock:
        _read[ledger.uuid] = (paths, entries)
    return entries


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
