"""Pause, resume and cancel. They are stored in the lake, so that every run sees them."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial

from lakehouse.declaring.table import Table
from lakehouse.errors import LakehouseError
from lakehouse.execution.context import Context
from lakehouse.planning.backfill import with_cancelled
from lakehouse.planning.progress import Progress, Request
from lakehouse.planning.ranges import NOTHING, Ranges
from lakehouse.runtime.races import insist
from lakehouse.runtime.view import View
from lakehouse.storage.lake import pauses
from lakehouse.writing.batch import Batch, Commit


def pause(context: Context, tables: Iterable[Table]) -> None:
    pauses.pause(context.store, [table.name for table in tables if table.is_ours])


def resume(context: Context, tables: Iterable[Table]) -> list[str]:
    """Resumes the tables, and returns the names of those that were paused."""
    names = sorted(pauses.paused_among(context.store, {table.name for table in tables if table.is_ours}))
    pauses.resume(context.store, names)
    return names


def require_not_paused(context: Context, tables: Iterable[Table]) -> None:
    if paused := sorted(pauses.paused_among(context.store, {table.name for table in tables if table.is_ours})):
        raise LakehouseError(f"{paused[0]} is paused. Nothing was changed. First: lakehouse resume {paused[0]}")


def open_backfills(view: View, table: Table, picks: Callable[[Request], bool] = lambda _: True) -> set[str]:
    """The causes of the backfills that have ranges pending in the table, and are not cancelled."""
    record = view.progress(table)
    requests = record.requests.items() if record else ()
    return {
        c for c, request in requests if record and c in record.causes and not request.is_cancelled and picks(request)
    }


def cancel(view: View, causes: Collection[str]) -> Iterator[Commit]:
    """Cancels these backfills in every table of the view. It needs no Spark.

    A table that waits for an input drops its own ranges with its next step, once it has seen what the input rebuilt.
    """
    for table in view.tables:
        if open_backfills(view, table) & set(causes):
            yield insist(view.context.store, table.name, partial(_cancel, view.context, table, causes))


def _cancel(context: Context, table: Table, causes: Collection[str]) -> Commit:
    state = context.store.reload(table.name)
    if state.changed_by_others:  # a record on top would hide the change
        raise LakehouseError(
            f"Another writer has changed {table.name}, so it cannot be cancelled yet. First: lakehouse run"
        )
    record = with_cancelled(state.progress.next("request"), causes, _blocked(table, state.progress))
    return Batch(context, table, state).publish(record)


def _blocked(table: Table, progress: Progress) -> Ranges:
    pins = ((reach, progress.inputs.get(read.name)) for read, reach in table.inputs.values())
    return (
        table.grain.cover(Ranges.union(r.affected(pin.pending) for r, pin in pins if pin)) if table.grain else NOTHING
    )
