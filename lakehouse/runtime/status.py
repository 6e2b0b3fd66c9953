"""Where each table stands and what it waits for, from metadata alone."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from lakehouse.errors import LakehouseError
from lakehouse.kinds.external import External
from lakehouse.kinds.ingested import Ingested
from lakehouse.kinds.table import Computed, Derived, Table
from lakehouse.logs import logged
from lakehouse.planning.alignment import Lane, global_watermarks, plan_slices
from lakehouse.planning.inputs import extent
from lakehouse.planning.ranges import NOTHING, Ranges
from lakehouse.planning.times import EARLIEST, LATEST, greatest, show_duration, show_instant
from lakehouse.planning.watermarks import clock_warning, slowest_partition, watermarks_of
from lakehouse.runtime.context import Context
from lakehouse.runtime.damage import with_missing_file_explained
from lakehouse.runtime.failures import describe_failure
from lakehouse.runtime.lanes import lane_of
from lakehouse.runtime.observe import warnings_about
from lakehouse.runtime.survey import load, load_external, load_upstream, require_current, survey, unread_files
from lakehouse.runtime.work import work_for
from lakehouse.storage.claims import claims_on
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

    held_by: Sequence[str] = ()
    """The input whose watermark is the least, then the least of that one's inputs, and so on to a source."""

    floor: datetime | None = None
    """Below it the table is empty or frozen."""

    pending: Ranges = NOTHING
    causes: Mapping[str, Ranges] = field(default_factory=dict)
    global_watermarks: Mapping[str, datetime] = field(default_factory=dict)
    """Of the causes, where any slice can run."""

    rebuilding: Ranges = NOTHING
    late_rows: int = 0
    quarantined_rows: int = 0
    altered_files: Sequence[str] = ()
    warnings: Sequence[str] = ()
    error: str | None = None


def statuses(context: Context) -> list[Status]:
    lanes: dict[str, Lane] = {}
    for table in context.tables:
        with logged(f"Finding the pending work of {table.name}", logging.INFO):  # the table's own status has it
            if isinstance(table, Derived) and (found := lane_of(context, table)):
                lanes[table.name] = found[1]
    return [_status(context, table, lanes) for table in context.tables]


def _status(context: Context, table: Table, lanes: Mapping[str, Lane]) -> Status:
    state = None
    try:
        state = load(context, table)
        if state is None:
            return Status(table.name, table.kind, _waits_for_a_run(context, table, lanes) or "a run")
        warnings: list[str] = []
        if isinstance(table, External):
            warnings += warnings_about(table, load_external(context, table), context.clock()).values()
        else:
            require_current(table, state)
            latest = None if table.upstream else state.progress.latest
            warnings += filter(None, [clock_warning(table.name, latest, context.clock())])
        progress, unread = state.progress, unread_files(context, table, state)
        warnings += (f"{table.name}: {why}." for why in unread.waiting[:10])
        return Status(
            table.name,
            table.kind,
            _waits_for_a_run(context, table, lanes) or waits_for(context, table, state),
            rows=state.rows,
            snapshot=state.head_id,
            watermark=progress.watermark,
            lag=context.clock() - progress.watermark if progress.watermark else None,
            held_by=held_by(context, table, state),
            floor=greatest([progress.floor, progress.expired, progress.frozen]),
            pending=progress.pending,
            causes=progress.pending_by_cause,
            global_watermarks={c: t for c, t in global_watermarks(lanes).items() if c in progress.pending_by_cause},
            rebuilding=Ranges.union(claim.ranges for claim in claims_on(state)),
            late_rows=progress.late_rows,
            quarantined_rows=quarantined_rows(context, state),
            altered_files=unread.altered,
            warnings=[*warnings, *filter(None, [lag_warning(context, table, state)])],
        )
    except Exception as error:
        return _stopped(context, table, state, with_missing_file_explained(context, table, error))


def _stopped(context: Context, table: Table, state: TableState | None, error: Exception) -> Status:
    message = str(error) if isinstance(error, LakehouseError) else describe_failure(table, error)
    status = Status(table.name, table.kind, "a fix", error=message)
    if state:
        status = replace(status, rows=state.rows, snapshot=state.head_id)
        with logged(f"Reading the record of {table.name}", logging.INFO):  # that may be what is wrong
            status = replace(status, watermark=state.progress.watermark, late_rows=state.progress.late_rows)
            status = replace(status, quarantined_rows=quarantined_rows(context, state))
    return status


def undecided(context: Context, table: Table) -> str | None:
    """Says from when on the table holds rows back until a watermark moves, if it does."""
    if not isinstance(table, Derived) or (found := survey(context, table)) is None or found.must_restart:
        return None
    view, watermarks = found.as_recorded(), watermarks_of(found.state.progress)
    waiting = table.released(watermarks, dict.fromkeys(watermarks, LATEST)) & view.progress.kept
    held = {v.table: v for alias, v in zip(table.inputs, view.inputs, strict=True) if alias in table.held_back}
    if not (times := Ranges.union(extent(input_.files(waiting)) for input_ in held.values()) & waiting):
        return None
    slowest = min((table.inputs[alias].table for alias in table.deciding), key=lambda t: watermarks[t.name] or EARLIEST)
    source, watermark = [slowest.name, *held_by(context, slowest, load(context, slowest))][-1], watermarks[slowest.name]
    shown = show_instant(watermark) if watermark else "not set yet"
    return (
        f"{table.name} has undecided rows of {' and '.join(held)} from {show_instant(times.start)} on. They wait for "
        f"later rows in {source}. The watermark of {slowest.name} is {shown}."
    )


def held_by(context: Context, table: Table, state: TableState | None) -> list[str]:
    positions = state.progress.inputs if state else {}
    inputs = [input_.table for input_ in table.inputs.values() if input_.table.name in positions]
    if not (inputs and table.event_time):
        return []
    slowest = min(inputs, key=lambda input_: positions[input_.name].watermark or EARLIEST)
    return [slowest.name, *held_by(context, slowest, load(context, slowest) if slowest.inputs else None)]


def lag_warning(context: Context, table: Table, state: TableState | None) -> str | None:
    """None while the watermark is within `max_lag` of the clock."""
    if table.max_lag is None:
        return None
    watermark = state.progress.watermark if state else None
    if watermark and context.clock() - watermark <= table.max_lag:
        return None
    lag = f"is {show_duration(context.clock() - watermark)} behind" if watermark else "has no watermark yet"
    holders = held_by(context, table, state)
    cause = f" It is held back by {holders[-1]}." if holders else ""
    return f"{table.name} {lag}, and its max_lag is {show_duration(table.max_lag)}.{cause}"


def quarantined_rows(context: Context, state: TableState) -> int:
    return load_side(context.store, state, QUARANTINE).rows if QUARANTINE in state.progress.sides else 0


def waits_for(context: Context, table: Table, state: TableState) -> str:
    """By its record alone."""
    progress = state.progress
    if isinstance(table, Ingested):
        slowest = slowest_partition(progress, table.idle_after)
        return f"new {table.reader.unit}s" + (f" in {slowest}" if slowest else "")
    if not table.inputs:
        return "its writer"
    if rebuilding := [name for name, position in progress.inputs.items() if position.pending]:
        return f"{', '.join(rebuilding)} to be rebuilt"
    if progress.pending or not progress.inputs:
        return "its pending ranges to be rebuilt"
    if not table.event_time:
        return f"changes in {', '.join(progress.inputs)}"
    return f"new rows in {held_by(context, table, state)[-1]}"


def _waits_for_a_run(context: Context, table: Table, lanes: Mapping[str, Lane]) -> str | None:
    if isinstance(table, Computed) and isinstance(missing := load_upstream(context, table), str):
        return f"{missing} to be built"
    lane = lanes.get(table.name)
    if lane and lane.claimed:
        return f"{len(lane.claimed)} slice{'s' * (len(lane.claimed) > 1)} under way"
    if lane and lane.view.progress.pending - lane.view.blocked:
        startable = plan_slices(lanes, context.limits, context.max_drift, room=len(lanes))
        if not any(slice_.table == table.name for slice_ in startable) and any(o.claimed for o in lanes.values()):
            return "the global watermark"
    work = work_for(context, table)
    return work and f"a run: {work.what}"
