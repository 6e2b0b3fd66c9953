"""`lakehouse status`."""

import json
from datetime import UTC, datetime

from rich import box
from rich.table import Column
from rich.table import Table as Grid

from lakehouse.cli.project import open_project
from lakehouse.cli.terminal import out
from lakehouse.planning.times import show_duration, show_instant
from lakehouse.runtime.status import Status, status


def show_status(module: str | None, as_json: bool) -> None:
    with open_project(module) as (project, context):
        statuses = [status(context.store, table, datetime.now(UTC)) for table in project.tables]
    if as_json:
        print(json.dumps([_as_json(item) for item in statuses], indent=2))
        return
    numbers = (Column(name, justify="right", no_wrap=True) for name in ("rows", "late", "quarantined", "lag"))
    grid = Grid(
        Column("table", no_wrap=True),
        *numbers,
        "watermark (UTC)",
        "waits for",
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        show_edge=False,
    )
    for item in statuses:
        counts = (f"{count:,}" for count in (item.rows, item.late_rows, item.quarantined_rows))
        lag = "" if item.lag is None else show_duration(item.lag)
        grid.add_row(item.table, *counts, lag, show_instant(item.watermark) if item.watermark else "", item.waits_for)
    out.print(grid)
    for item in statuses:
        if item.pending:
            out.print(f"{item.table} is pending for {item.pending}")
        if item.altered_files:
            out.print(
                f"{item.table} will not read these changed files again: {', '.join(item.altered_files[:10])}",
                style="yellow",
            )
        if item.error:
            out.print(item.error, style="red")


def _as_json(item: Status) -> dict[str, object]:
    return {
        "table": item.table,
        "kind": item.kind,
        "rows": item.rows,
        "snapshot": item.snapshot,
        "watermark": item.watermark.isoformat() if item.watermark else None,
        "lag_seconds": None if item.lag is None else item.lag.total_seconds(),
        "held_by": item.held_by,
        "pending": [[start.isoformat(), end.isoformat()] for start, end in item.pending],
        "late_rows": item.late_rows,
        "quarantined_rows": item.quarantined_rows,
        "altered_files": list(item.altered_files),
        "waits_for": item.waits_for,
        "error": item.error,
    }
