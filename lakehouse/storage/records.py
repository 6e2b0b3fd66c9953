"""The stored form of a progress record: one JSON value in a snapshot's summary."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from datetime import datetime
from typing import Any

from pyiceberg.table.snapshots import Snapshot

from lakehouse.errors import LakehouseError
from lakehouse.planning.progress import Heard, Position, Progress, Request
from lakehouse.planning.ranges import Ranges
from lakehouse.planning.times import EARLIEST

FORMAT = 1
SUMMARY_KEY = "lakehouse.progress"

_INSTANTS = {"watermark", "latest", "floor", "expired", "frozen", "arrived", "at"}
_RANGES = {"pending", "unbuilt", "stale", "changed", "marked", "ranges"}
_BLANK = {Progress: Progress(-1, "?"), Position: Position("?", -1), Request: Request(EARLIEST, "?", "?")}


def encode(progress: Progress) -> str:
    return to_json({"format": FORMAT, **_fields(progress)})


def to_json(values: Mapping[str, Any]) -> str:
    return json.dumps(values, default=_plain, separators=(",", ":"))


def to_ranges(stored: Iterable[Sequence[str]]) -> Ranges:
    return Ranges((datetime.fromisoformat(start), datetime.fromisoformat(end)) for start, end in stored)


def decode(text: str, table: str) -> Progress:
    stored = json.loads(text)
    require_known_format(stored.pop("format"), table)
    inputs = {name: Position(**_typed(position)) for name, position in stored.pop("inputs", {}).items()}
    requests = {cause: Request(**_typed(request)) for cause, request in stored.pop("requests", {}).items()}
    causes = {cause: to_ranges(ranges) for cause, ranges in stored.pop("causes", {}).items()}
    heard = {name: Heard(*map(datetime.fromisoformat, times)) for name, times in stored.pop("heard", {}).items()}
    return Progress(inputs=inputs, requests=requests, causes=causes, heard=heard, **_typed(stored))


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


def _fields(record: Progress | Position | Request) -> dict[str, Any]:
    """Fields at their default are left out: every snapshot carries a record."""
    blank = _BLANK[type(record)]
    values = {field.name: getattr(record, field.name) for field in fields(record)}
    return {name: value for name, value in values.items() if value != getattr(blank, name)}


def _plain(value: Position | Request | Ranges | datetime) -> object:
    if isinstance(value, Position | Request):
        return _fields(value)
    if isinstance(value, Ranges):
        return list(value)
    return value.isoformat().replace("+00:00", "Z")


def _typed(stored: Mapping[str, Any]) -> dict[str, Any]:
    typed = dict(stored)
    for name in _INSTANTS & stored.keys():
        typed[name] = datetime.fromisoformat(stored[name])
    for name in _RANGES & stored.keys():
        typed[name] = to_ranges(stored[name])
    return typed
