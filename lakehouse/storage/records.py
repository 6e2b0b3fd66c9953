"""The stored form of a progress record: one JSON value in a snapshot's summary."""

import json

from pydantic import TypeAdapter
from pyiceberg.table.snapshots import Snapshot

from lakehouse.planning.progress import Progress
from lakehouse.storage.formats import migrated, record_format

SUMMARY_KEY = "lakehouse.progress"

_RECORD = TypeAdapter(Progress)


def encode(progress: Progress) -> str:
    """Serializes a record to JSON. Fields at their default are left out, since every snapshot carries a record."""
    fields = _RECORD.dump_python(progress, mode="json", exclude_defaults=True)
    return json.dumps({"format": record_format(), **fields}, separators=(",", ":"))


def decode(text: str, table: str) -> Progress:
    return _RECORD.validate_python(migrated(json.loads(text), table))


def record_of(snapshot: Snapshot, table: str) -> Progress | None:
    """Returns the snapshot's progress record, or None if another writer made the snapshot."""
    text = snapshot.summary[SUMMARY_KEY] if snapshot.summary else None
    return decode(text, table) if text else None
