"""Where each table stands and what it waits for, from metadata alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from lakehouse.errors import LakehouseError
from lakehouse.kinds.ingested import Ingested
from lakehouse.kinds.table import Derived, Table
from lakehouse.planning.ranges import NOTHING, Ranges
from lakehouse.planning.times import EARLIEST
from lakehouse.runtime.survey import load, load_upstream, peek_arrivals, require_current, work_for
from lakehouse.storage.catalog import Store
from lakehouse.storage.sides import QUARANTINE, load_side
from lakehouse.storage.state import TableState


@dataclass(frozen=True)
class Status:
    table: str
    kind: str
    waits_for: str
    rows: int = 0
    snapshot: int | None = None
    watermark: datetime | None = None
    lag: timedelta | None = None
    """How far the watermark is behind the clock."""

    held_by: str | None = None
    """The input whose watermark is the least."""

    pending: Ranges = NOTHING
    late_rows: int = 0
    quarantined_rows: int = 0
    altered_files: Sequence[str] = ()
    error: str | None = None


def status(store: Store, table: Table, now: datetime) -> Status:
    try:
        state = load(store, table)
        if state is None:
            return Status(table.name, table.kind, _waits_for(store, table, None))
        require_current(table, state)
        progress = state.progress
        return Status(
            table.name,
            table.kind,
            _waits_for(store, table, state),
            rows=state.rows,
            snapshot=state.head_id,
            watermark=progress.watermark,
            lag=now - progress.watermark if progress.watermark else None,
            held_by=held_by(state),
            pending=progress.pending,
            late_rows=progress.late_rows,
            quarantined_rows=quarantined_rows(store, state),
            altered_files=peek_arrivals(store, table, state).altered if isinstance(table, Ingested) else (),
        )
    except LakehouseError as error:
        return Status(table.name, table.kind, "a fix", error=str(error))


def held_by(state: TableState) -> str | None:
    inputs = state.progress.inputs
    return min(inputs, key=lambda name: inputs[name].watermark or EARLIEST, default=None)


def quarantined_rows(store: Store, state: TableState) -> int:
    return load_side(store, state, QUARANTINE).rows if QUARANTINE in state.progress.sides else 0


def _waits_for(store: Store, table: Table, state: TableState | None) -> str:
    if isinstance(table, Derived) and isinstance(missing := load_upstream(store, table), str):
        return f"{missing} to be built"
    if work := work_for(store, table):
        return f"a run: {work.what}"
    if state is None or not table.upstream:
        return "new files"
    if rebuilding := [name for name, position in state.progress.inputs.items() if position.pending]:
        return f"{', '.join(rebuilding)} to be rebuilt"
    return f"new rows in {held_by(state)}"
