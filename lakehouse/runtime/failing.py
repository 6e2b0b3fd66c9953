"""Notes in the lake that a step has failed, so that `status` can say so from any machine.

A note names the work that failed, and counts until that is done. It has no message, which could quote a row.
"""

import hashlib
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from pydantic import TypeAdapter

from lakehouse.declaring.table import Table
from lakehouse.logs import logged
from lakehouse.planning.ranges import Ranges
from lakehouse.runtime.view import View
from lakehouse.storage.lake.notes import Notes

_NOTES = Notes("lakehouse.failed.")


@dataclass(frozen=True)
class Failed:
    since: datetime
    position: str
    """A digest of how far the table had read, if it was a live step that failed."""

    ranges: Ranges
    """Those of the slice, if it was a slice."""

    def stands(self, view: View, table: Table) -> bool:
        return bool(self.ranges & view.pending(table)) if self.ranges else self.position == _position(view, table)


_FAILED = TypeAdapter(Failed)


def note_failure(view: View, table: Table, ranges: Ranges) -> None:
    with logged(f"Noting that {table.name} has failed", logging.INFO):  # The catalog may be what is wrong.
        if not ((noted := failures_noted(view).get(table.name)) and noted.stands(view, table)):
            failed = Failed(view.context.clock(), "" if ranges else _position(view, table), ranges.longest(1))
            _NOTES.put(view.context.store, [table.name], _FAILED.dump_json(failed).decode())


def failures_noted(view: View) -> Mapping[str, Failed]:
    notes = _NOTES.among(view.context.store, {table.name for table in view.tables})
    return {name: _FAILED.validate_json(text) for name, text in notes.items()}


def _position(view: View, table: Table) -> str:
    record = view.progress(table)
    read = record and (record.version, record.cursor, sorted((n, p.snapshot) for n, p in record.inputs.items()))
    return hashlib.sha256(repr(read).encode()).hexdigest()[:12]
