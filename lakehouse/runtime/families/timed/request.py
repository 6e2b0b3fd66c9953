"""Makes a range of a timed table pending for a backfill, or says what that would take."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from lakehouse.declaring.table import Timed
from lakehouse.errors import LakehouseError, LostRace
from lakehouse.planning.alignment import PendingWork
from lakehouse.planning.backfill import after_request, already_rebuilt, requested_partitions
from lakehouse.planning.inputs import InputView, TableView
from lakehouse.planning.progress import BACKFILL, Progress
from lakehouse.planning.ranges import ALL_TIME, NOTHING, Ranges
from lakehouse.planning.rebuild import slices
from lakehouse.planning.steps import Step
from lakehouse.planning.times import greatest, show_instant
from lakehouse.runtime.create import floor_of, require_current
from lakehouse.runtime.families import frames
from lakehouse.runtime.families.reads import Reads, unready_input, upstream_states
from lakehouse.runtime.families.timed.advance import restart
from lakehouse.runtime.families.timed.inputs import as_recorded, at_heads
from lakehouse.runtime.families.timed.summaries import Summaries
from lakehouse.runtime.family import Asked
from lakehouse.runtime.moments.choosing import require_moment
from lakehouse.runtime.view import View
from lakehouse.runtime.work import rebuild_step, step_beside_runs, step_now
from lakehouse.spark.types import to_iceberg
from lakehouse.storage.commits.schemas import dropped_columns, schema_for_rebuild
from lakehouse.writing.batch import Batch, Commit


def mark(view: View, table: Timed, asked: Asked) -> Iterator[Commit]:
    if unready_input(view, table):
        raise LakehouseError(f"{table.name} cannot be built before what it reads. Start with: lakehouse run")
    require_moment(view, table)
    is_whole = asked.ranges == ALL_TIME
    yield from _catch_up_or_restart(view, table, asked) if is_whole else step_beside_runs(view, table)
    context, reads = view.context, Reads.of(view.reloaded([table]), table)
    reads.require_continuity()
    if not reads.is_intact:
        raise LostRace("another writer keeps changing it or expiring its inputs")
    progress, warnings = reads.state.progress, []
    if (floor := greatest([progress.expired, progress.frozen])) and asked.ranges.start < floor:
        warnings.append(f"Because of retention, {table.name} is not rebuilt before {show_instant(floor)}.")
    done = already_rebuilt(progress, asked.resumed) if progress.lookups == reads.lookups else NOTHING
    record = after_request(as_recorded(reads), asked.ranges, asked.cause, asked.request, done)
    columns = None
    if is_whole and asked.cause not in progress.requests:
        columns = schema_for_rebuild(reads.state, to_iceberg(frames.output_schema(context, table, reads.upstream)))
    if record or columns or warnings:
        commit = Batch(context, table, reads.state).publish(record or progress.next("request"), schema=columns)
        yield replace(commit, warnings=warnings)


def _catch_up_or_restart(view: View, table: Timed, asked: Asked) -> Iterator[Commit]:
    """Advances the table if it can, and else restarts it. Only a backfill of up-to-date rows can be cancelled."""
    if (state := view.state(table)) is None:
        yield from step_now(view, table)
        return
    require_current(table, state)
    reads = Reads.of(view, table)
    columns = to_iceberg(frames.output_schema(view.context, table, reads.upstream))
    if reads.is_continuous and not reads.must_restart and not dropped_columns(state, columns):
        with suppress(LakehouseError):  # A restart mends what else may stop it.
            yield from step_beside_runs(view, table)
            return
    moment = require_moment(view.reloaded([table]), table)
    reads = Reads.of(moment, table)
    yield restart(view.context, reads, at_heads(moment, reads, with_changes=False), asked.cause)


def forecast(view: View, table: Timed, ranges: Ranges, is_asked: bool) -> list[Step]:
    """Plans a backfill's slices from the current inputs, without writing. Each step's `plan` is where it has rows."""
    if missing := unready_input(view, table):
        raise LakehouseError(f"{table.name} reads {missing}, which is not built yet. Start with: lakehouse run")
    state, upstream = view.state(table), upstream_states(view, table)
    progress = state.progress if state else Progress(table.version, table.shape)
    progress = replace(progress, floor=floor_of(view.context, table, progress.floor))
    inputs = [
        InputView(read.name, reach, upstream[read.name].position, upstream[read.name].files)
        for read, reach in table.inputs.values()
    ]
    now = TableView(progress, table.grain, state.files if state else lambda _: [], inputs, table.root.released)
    if state and table.root.summaries:
        now = replace(now, summarized_bytes=Summaries.of(Reads.of(view, table), inputs).bytes_for)
    pending = requested_partitions(now, ranges) if is_asked else table.grain.cover(ranges & progress.kept)
    return [
        replace(rebuild_step(table.name, BACKFILL.strip(), PendingWork(now, {}), part), plan=now.occupied(part))
        for part in slices(now, pending, view.context.limits)
    ]
