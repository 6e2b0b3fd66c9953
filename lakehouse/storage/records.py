"""The stored form of a progress record: one JSON value in a snapshot's summary."""

import base64
import json
import zlib

from pydantic import TypeAdapter
from pyiceberg.table.snapshots import Snapshot

from lakehouse.planning.progress import Progress
from lakehouse.storage.formats import migrated, record_format

SUMMARY_KEY = "lakehouse.progress"

# The fields that grow with a topic's partitions, or with a batch's files, are compressed once they take more than this.
_GROWING, _PACKED, _PLAIN_BYTES = ("cursor", "partitions", "entered"), "packed", 4096

_RECORD = TypeAdapter(Progress)


def encode(progress: Progress) -> str:
    """Serializes a record to JSON. Fields at their default are left out, since every snapshot carries a record."""
    fields = _RECORD.dump_python(progress, mode="json", exclude_defaults=True)
    if len(growing := _as_json({name: fields[name] for name in _GROWING if name in fields})) > _PLAIN_BYTES:
        fields = {name: value for name, value in fields.items() if name not in _GROWING}
        fields[_PACKED] = base64.b64encode(zlib.compress(growing.encode())).decode()
    return _as_json({"format": record_format(), **fields})


def decode(text: str, table: str) -> Progress:
    fields = migrated(json.loads(text), table)
    if packed := fields.pop(_PACKED, None):
        fields |= json.loads(zlib.decompress(base64.b64decode(packed)))
    return _RECORD.validate_python(fields)


def record_bytes(snapshot: Snapshot) -> int:
    return len((snapshot.summary and snapshot.summary[SUMMARY_KEY]) or "")


def _as_json(fields: object) -> str:
    return json.dumps(fields, separators=(",", ":"))


def record_of(snapshot: Snapshot, table: str) -> Progress | None:
    """Returns the snapshot's progress record, or None if another writer made the snapshot."""
    text = snapshot.summary[SUMMARY_KEY] if snapshot.summary else None
    return decode(text, table) if text else None
