"""`lakehouse status`."""

import json

from rich import box
from rich.table import Column
from rich.table import Table as Grid

from lakehouse.cli.project import open_project
from lakehouse.cli.terminal import out
from lakehouse.operations.drop import Undeclared, undeclared
from lakehouse.operations.status import Status, statuses
from lakehouse.planning.ranges import Ranges
from lakehouse.planning.times import show_duration, show_instant


def show_status(module: str | None, format_: str) -> None:
    with open_project(module) as (_, context):
        items, left = statuses(context), [_undeclared(made) for made in undeclared(context)]
    if format_ == "prometheus":
        from lakehouse.cli.prometheus import as_prometheus

        print(as_prometheus(items), end="")
        return
    if format_ == "json":
        print(json.dumps([_as_json(item) for item in (*items, *left)], indent=2))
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
    for item in items:
        counts = (
            "?" if count is None else f"{count:,}" for count in (item.rows, item.late_rows, item.quarantined_rows)
        )
        lag = "" if item.lag is None else show_duration(item.lag)
        grid.add_row(item.table, *counts, lag, show_instant(item.watermark) if item.watermark else "", item.waits_for)
    out.print(grid)
    for item in items:
        for cause, ranges in item.causes.items():
            mark = item.global_watermarks.get(cause)
            aligned = f", global watermark {show_instant(mark)}" if mark else ""
            out.print(f"{item.table} is pending for {ranges} ({cause}{aligned})")
        for warning in item.warnings:
            out.print(warning, style="yellow")
        if item.altered_files:
            out.print(
                f"{item.table} will not read these changed files again: {', '.join(item.altered_files[:10])}",
                style="yellow",
            )
        if item.error:
            out.print(item.error, style="red")
    for item in left:
        out.print(*item.warnings, style="yellow")


def _undeclared(made: Undeclared) -> Status:
    name, rows = made.state.name, made.state.rows
    warning = f"{name} is not declared, and keeps {rows:,} rows. {made.way_out}"
    return Status(name, "undeclared", "nothing", rows, made.state.head_id, warnings=[warning])


def _as_json(item: Status) -> dict[str, object]:
    return {
        "table": item.table,
        "kind": item.kind,
        "rows": item.rows,
        "snapshot": item.snapshot,
        "watermark": item.watermark.isoformat() if item.watermark else None,
        "lag_seconds": None if item.lag is None else item.lag.total_seconds(),
        "held_by": item.held_by[0] if item.held_by else None,
        "held_by_source": item.held_by[-1] if item.held_by else None,
        "floor": item.floor.isoformat() if item.floor else None,
        "pending": _pairs(item.pending),
        "pending_by_cause": {cause: _pairs(ranges) for cause, ranges in item.causes.items()},
        "global_watermarks": {cause: mark.isoformat() for cause, mark in item.global_watermarks.items()},
        "rebuilding": _pairs(item.rebuilding),
        "late_rows": item.late_rows,
        "quarantined_rows": item.quarantined_rows,
        "warned_rows": dict(item.warned_rows),
        "altered_files": list(item.altered_files),
        "waits_for": item.waits_for,
        "paused": item.is_paused,
        "mixed": _pairs(item.mixed),
        "older_code": _pairs(item.older_code),
        "next_step": item.step
        and {"cause": item.step.cause, "ranges": _pairs(item.step.ranges), "bytes": item.step.size},
        "warnings": list(item.warnings),
        "error": item.error,
        "failing_since": item.failing_since.isoformat() if item.failing_since else None,
    }


def _pairs(ranges: Ranges) -> list[list[str]]:
    return [[start.isoformat(), end.isoformat()] for start, end in ranges]
