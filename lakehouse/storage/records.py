"""The stored form of a progress record: one JSON value in a snapshot's summary."""

import json
from collections.abc import Mapping
from dataclasses import fields
from datetime import datetime
from typing import Any

from pyiceberg.table.snapshots import Snapshot

from lakehouse.errors import LakehouseError
from lakehouse.planning.progress import Position, Progress
from lakehouse.planning.ranges import Ranges

FORMAT = 1
SUMMARY_KEY = "lakehouse.progress"

_INSTANTS = {"watermark", "latest", "floor"}
_RANGES = {"pending", "unbuilt", "stale", "changed", "marked"}


def encode(progress: Progress) -> str:
    return json.dumps({"format": FORMAT, **_fields(progress)}, default=_plain, separators=(",", ":"))


def decode(text: str, table: str) -> Progress:
    stored = json.loads(text)
    require_known_format(stored.pop("format"), table)
    inputs = {name: Position(**_typed(position)) for name, position in stored.pop("inputs", {}).items()}
    return Progress(inputs=inputs, **_typed(stored))


def record_of(snapshot: Snapshot, table: str) -> Progress | None:
    """None for a snapshot that another writer made."""
    text = snapshot.summary[SUMMARY_KEY] if snapshot.summary else None
    return decode(text, table) if text else None


def require_known_format(format_: int, table: str) -> None:
    if format_ > FORMAT:
        raise LakehouseError(
            f"{table} was written by a newer lakehouse (format {format_}; this one reads up to {FORMAT}). "
            "Nothing was changed. Upgrade lakehouse."
        )


def _fields(record: Progress | Position) -> dict[str, Any]:
    """Fields at their default are left out: every snapshot carries a record."""
    blank = Progress(version=-1, shape="?") if isinstance(record, Progress) else Position("?", -1)
    values = {field.name: getattr(record, field.name) for field in fields(record)}
    return {name: value for name, value in values.items() if value != getattr(blank, name)}


def _plain(value: Position | Ranges | datetime) -> object:
    if isinstance(value, Position):
        return _fields(value)
    if isinstance(value, Ranges):
        return list(value)
    return value.isoformat().replace("+00:00", "Z")


def _typed(stored: Mapping[str, Any]) -> dict[str, Any]:
    typed = dict(stored)
    for name in _INSTANTS & stored.keys():
        typed[name] = datetime.fromisoformat(stored[name])
    for name in _RANGES & stored.keys():
        typed[name] = Ranges((datetime.fromisoformat(a), datetime.fromisoformat(b)) for a, b in stored[name])
    return typed
