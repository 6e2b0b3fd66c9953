"""The ledger: one row for each time that a source took in a landed file."""

from collections.abc import Iterable, Sequence
from operator import attrgetter
from threading import Lock
from typing import NamedTuple
from uuid import uuid4

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from cachetools import LRUCache
from pyiceberg.schema import Schema
from pyiceberg.typedef import Record
from pyiceberg.types import LongType, NestedField, StringType

from lakehouse.errors import LostRace
from lakehouse.planning.arrivals import Ledger
from lakehouse.planning.entries import LedgerEntry
from lakehouse.storage.catalogs.store import Store
from lakehouse.storage.commits import fence
from lakehouse.storage.commits.schemas import conform_columns
from lakehouse.storage.commits.small_files import write_data_file
from lakehouse.storage.commits.snapshots import Edit
from lakehouse.storage.history.state import TableState

SCHEMA = Schema(
    NestedField(1, "name", StringType()),
    NestedField(2, "size", LongType()),
    NestedField(3, "modified_ns", LongType()),
    NestedField(4, "ordinal", LongType(), doc="Rises with every entry, in the order of ingestion."),
    NestedField(5, "block", LongType(), doc="Where its rows start in the order of `_sequence`."),
    NestedField(6, "refused_under", StringType(), doc="If set, no row was read, under these settings."),
    NestedField(7, "read_size", LongType(), doc="How many of its first bytes have given their records."),
    NestedField(8, "checksum", LongType(), doc="The CRC-32 of those bytes."),
)


class _Known(NamedTuple):
    """A ledger as it was last read, so that a poll reads only what is new in it."""

    files: frozenset[str] = frozenset()
    rows: int = 0
    last: LedgerEntry | None = None
    ledger: Ledger = Ledger()


_known: LRUCache[str, _Known] = LRUCache(256)
_lock = Lock()


def read_ledger(state: TableState) -> Ledger:
    rows = {file.file_path: file.record_count for file in state.timeline.files(state.head)}
    with _lock:
        known = _known.get(state.uuid, _Known())
    if rows.keys() == known.files:
        return known.ledger
    # A compaction brings known entries back in new files.
    added = _entries_in(state, rows.keys() - known.files, known.last.ordinal if known.last else 0)
    repeated = [entry for entry in added[:1] if known.last and entry.ordinal == known.last.ordinal]
    added = added[len(repeated) :]
    if repeated not in ([], [known.last]) or known.rows + len(added) != sum(rows.values()):  # It was rolled back.
        known, added = _Known(), _entries_in(state, rows, 0)
    last = added[-1] if added else known.last
    known = _Known(frozenset(rows), sum(rows.values()), last, known.ledger.with_entries(added))
    with _lock:
        _known[state.uuid] = known
    return known.ledger


def _entries_in(state: TableState, paths: Iterable[str], from_ordinal: int) -> list[LedgerEntry]:
    """In the order of their ordinals."""
    entries: list[LedgerEntry] = []
    for path in paths:
        with state.iceberg.io.new_input(path).open() as stream:
            rows = pq.ParquetFile(stream).read(use_threads=False)
        rows = rows.filter(pc.greater_equal(rows["ordinal"], from_ordinal))
        stored, nulls = rows.column_names, [None] * len(rows)  # A ledger gains columns as it is next written.
        columns = (rows[name].to_pylist() if name in stored else nulls for name in LedgerEntry._fields)
        entries += map(LedgerEntry._make, zip(*columns, strict=True))
    return sorted(entries, key=attrgetter("ordinal"))


def append(store: Store, ledger: TableState, entries: Sequence[LedgerEntry], label: dict[str, str]) -> TableState:
    """Commits the entries. `label` goes in the snapshot's summary and the table's properties."""
    table, buffer = conform_columns(store, ledger, SCHEMA).iceberg, pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist([entry._asdict() for entry in entries], table.schema().as_arrow()), buffer)
    content, path = buffer.getvalue().to_pybytes(), table.location_provider().new_data_location(f"{uuid4()}.parquet")
    file = write_data_file(table, path, content, Record(), {"record_count": len(entries)})
    try:
        return fence.publish(store, ledger, Edit([file], summary=label, properties=label))
    except LostRace:
        fence.delete_files(ledger, [path])
        raise
