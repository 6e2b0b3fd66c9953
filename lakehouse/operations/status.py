"""Where each table stands and what it waits for, from metadata alone."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from lakehouse.declaring.table import Table
from lakehouse.errors import LakehouseError
from lakehouse.execution.context import Context
from lakehouse.logs import logged
from lakehouse.operations.checks import check_warning
from lakehouse.operations.compiled import other_columns
from lakehouse.operations.lag import lag_of, lag_warning
from lakehouse.operations.older_code import backfill_command, by_older_code, older_code_warning
from lakehouse.planning.alignment import PendingWork, global_watermarks, plan_slices
from lakehouse.planning.authors import by_other_logic
from lakehouse.planning.ranges import NOTHING, Ranges
from lakehouse.planning.steps import Step
from lakehouse.planning.times import greatest
from lakehouse.planning.watermarks import clock_warning
from lakehouse.runtime.descriptions import description_warning
from lakehouse.runtime.failing import Failed, failures_noted
from lakehouse.runtime.families.successors.need import old_rows_warning
from lakehouse.runtime.family import family_of
from lakehouse.runtime.holding_back import held_by
from lakehouse.runtime.scheduling.damage import with_missing_file_explained
from lakehouse.runtime.scheduling.failures import describe_failure
from lakehouse.runtime.view import View
from lakehouse.runtime.work import REBUILD, due, pending_work, ready_to_rebuild
from lakehouse.storage.commits.claims import claims_on
from lakehouse.storage.sides import QUARANTINE
from lakehouse.writing.warned import broken_warnings, warning_rules


@dataclass(frozen=True)
class Status:
    table: str
    kind: str
    waits_for: str
    rows: int | None = 0
    """None, as the other counts are, if it cannot be read."""

    snapshot: int | None = None
    watermark: datetime | None = None
    lag: timedelta | None = None
    """How far it is behind the clock."""

    held_by: Sequence[str] = ()
    """The chain of inputs that hold the watermark back, from the table's slowest input to a source."""

    floor: datetime | None = None
    """Below this time the table is empty or frozen."""

    pending: Ranges = NOTHING
    causes: Mapping[str, Ranges] = field(default_factory=dict)
    global_watermarks: Mapping[str, datetime] = field(default_factory=dict)
    """The global watermark of each of the table's causes that has a slice able to run."""

    rebuilding: Ranges = NOTHING
    late_rows: int | None = 0
    quarantined_rows: int | None = 0
    warned_rows: Mapping[str, int] = field(default_factory=dict)
    """For each `lh.warn`, the rows that have broken it."""

    altered_files: Sequence[str] = ()
    warnings: Sequence[str] = ()
    error: str | None = None
    failing_since: datetime | None = None
    """When a run first failed at work that is still not done."""

    is_paused: bool = False
    mixed: Ranges = NOTHING
    """Where a cancelled backfill has left the rows as they were."""

    older_code: Ranges = NOTHING
    """Where rows were written by other code than the table has now."""

    step: Step | None = None
    """What a run would do next."""


@dataclass(frozen=True)
class _Rebuilds:
    """The pending work of all tables, which the global watermark ties together."""

    work: Mapping[str, PendingWork]
    watermarks: Mapping[str, datetime]
    held_back: Collection[str]
    """The tables whose slices could start but for the global watermark."""


def statuses(context: Context) -> list[Status]:
    view, work = View.of(context, context.tables), {}
    for table in view.tables:
        with logged(f"Finding the pending work of {table.name}", logging.INFO):  # its own status shows the error
            if found := pending_work(view, table):
                work[table.name] = found
    held_back: set[str] = set()
    if any(each.claimed for each in work.values()):
        startable = plan_slices(work, context.limits, context.max_drift, room=len(work))
        held_back = {name for name, each in work.items() if each.ready} - {slice_.table for slice_ in startable}
    rebuilds = _Rebuilds(work, global_watermarks(work), held_back)
    found_for = {table: _status(view, table, rebuilds) for table in context.tables}
    moving = [table for table, status in found_for.items() if status.step and status.step.action != REBUILD]
    for table in moving:  # A run lets what is upstream go first, however long that takes.
        if first := next((other for other in moving if other in table.ancestors), None):
            found_for[table] = replace(found_for[table], waits_for=f"{found_for[table].waits_for}, after {first.name}")
    noted = failures_noted(view)
    return [_with_failure(view, table, status, noted.get(table.name)) for table, status in found_for.items()]


def _with_failure(view: View, table: Table, status: Status, failed: Failed | None) -> Status:
    if status.error or not (failed and status.step and failed.stands(view, table)):
        return status
    warning = f"{table.name} has been failing since {failed.since:%Y-%m-%d %H:%M} UTC. The run's log says why."
    warnings = [*status.warnings, warning]
    return replace(status, waits_for="a fix, or another try", failing_since=failed.since, warnings=warnings)


def _status(view: View, table: Table, rebuilds: _Rebuilds) -> Status:
    try:
        waits_for, step = _next_step(view, table, rebuilds)
        status = Status(table.name, table.kind, waits_for, is_paused=table.name in view.paused, step=step)
        return _with_state(view, table, status, rebuilds) if view.state(table) else status
    except Exception as error:
        return _stopped(view, table, with_missing_file_explained(view.context, table, error))


def _next_step(view: View, table: Table, rebuilds: _Rebuilds) -> tuple[str, Step | None]:
    found, work = due(view, table), rebuilds.work.get(table.name)
    step = found.step or (ready_to_rebuild(table, work) if work else None)
    if found.waits_for:
        return found.waits_for, None
    if work and work.claimed:
        return f"{len(work.claimed)} slice{'s' * (len(work.claimed) > 1)} under way", step
    if table.name in rebuilds.held_back:
        return "the global watermark", step
    return f"a run: {step.cause}" if step else family_of(table).waits_for(view, table), step


def _with_state(view: View, table: Table, status: Status, rebuilds: _Rebuilds) -> Status:
    state, family, now = view.built(table), family_of(table), view.context.clock()
    progress, unread = state.progress, family.unread(view, table)
    ahead = clock_warning(table.name, progress.latest, now) if table.is_ours and not table.is_computed else None
    warnings = [
        *family.warnings(view, table).values(),
        ahead,
        check_warning(view, table),
        description_warning(view, table),
        *broken_warnings(table, progress.warned),
        *(f"{table.name}: {why}." for why in unread.waiting[:10]),
    ]
    return replace(
        status,
        rows=state.rows,
        snapshot=state.head_id,
        watermark=progress.watermark,
        lag=lag_of(view, table),
        held_by=held_by(view, table),
        floor=greatest([progress.floor, progress.expired, progress.frozen]),
        pending=progress.pending,
        causes=progress.pending_by_cause,
        global_watermarks={c: time for c, time in rebuilds.watermarks.items() if c in progress.pending_by_cause},
        rebuilding=Ranges.union(claim.ranges for claim in claims_on(state)),
        mixed=_mixed(view, table),
        older_code=by_older_code(view, table),
        late_rows=progress.late_rows,
        quarantined_rows=quarantined_rows(view, table),
        warned_rows={rule.name: progress.warned.get(rule.name, 0) for rule in warning_rules(table)},
        altered_files=unread.altered,
        warnings=list(filter(None, [*warnings, *warnings_about_code(view, table), lag_warning(view, table)])),
    )


def _stopped(view: View, table: Table, error: Exception) -> Status:
    message = str(error) if isinstance(error, LakehouseError) else describe_failure(table, error)
    status = Status(table.name, table.kind, "a fix", error=message, is_paused=table.name in view.paused)
    known = replace(status, rows=None, late_rows=None, quarantined_rows=None)
    with logged(f"Reading the state of {table.name}", logging.INFO):  # that may be what is wrong
        if (state := view.state(table)) is None:
            return status
        known = replace(known, rows=state.rows, snapshot=state.head_id)
        known = replace(known, watermark=state.progress.watermark, late_rows=state.progress.late_rows)
        return replace(known, quarantined_rows=quarantined_rows(view, table))
    return known


def warnings_about_code(view: View, table: Table) -> list[str | None]:
    stale = other_columns(view.context.store, table.compiled_for)
    compiled = stale and f"{table.name} is out of date: {stale} Run: lakehouse dbt compile"
    return [old_rows_warning(view, table), mixed_warning(view, table), older_code_warning(view, table), compiled]


def mixed_warning(view: View, table: Table) -> str | None:
    if not (mixed := _mixed(view, table)):
        return None
    return (
        f"{table.name} is mixed: a backfill was cancelled before it had rebuilt {mixed if table.grain else 'it'}. "
        f"To finish it: {backfill_command(table, mixed)}"
    )


def _mixed(view: View, table: Table) -> Ranges:
    """Where a cancelled backfill has left rows that may differ: by their code, or by its lookups."""
    if not ((progress := view.progress(table)) and (left := (progress.mixed & progress.kept) - progress.pending)):
        return NOTHING
    lookups = {read.name: view.built(read).head_id for read in table.lookups.values() if view.progress(read)}
    if table.is_unchecked or lookups != progress.lookups:
        return left
    return left & (by_other_logic(progress, table.fingerprint) | progress.stale)


def quarantined_rows(view: View, table: Table) -> int:
    return side.rows if (side := view.sides(table).get(QUARANTINE)) else 0
