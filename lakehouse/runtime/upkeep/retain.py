"""Applies `retention`: deletes a table's old partitions, once the tables that read it no longer need them."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from functools import partial

from pyspark.sql import functions as F

from lakehouse.declaring.table import Table
from lakehouse.execution.context import Context
from lakehouse.planning.ranges import Ranges
from lakehouse.planning.retention import plan_retention
from lakehouse.planning.times import EARLIEST, shift
from lakehouse.runtime.create import require_current
from lakehouse.runtime.family import family_of, load
from lakehouse.runtime.precedence import with_precedence
from lakehouse.runtime.view import View
from lakehouse.spark.columns import instant
from lakehouse.spark.tables import Writers
from lakehouse.storage.history.state import TableState
from lakehouse.storage.quarantine import has_older
from lakehouse.storage.sides import QUARANTINE, load_side
from lakehouse.writing.batch import Batch, Commit


def retain(context: Context, table: Table) -> Iterator[Commit]:
    """Deletes the expired files, without Spark, and a source's expired quarantine. Yields no commit if none is due."""
    if not (table.retention and table.grain and (state := load(context, table))):
        return
    require_current(table, state)
    floor = _floor(context, table, state)
    if not table.upstream:  # This comes first, since only a floor that is about to move makes it due.
        kept_since = table.grain.floor(shift(context.clock(), -table.retention))
        side = load_side(context.store, state, QUARANTINE)
        if has_older(side, "quarantined_at", kept_since) or (floor and has_older(side, "event_time", floor)):
            trim = partial(_trim_quarantine, context, table, kept_since, floor or EARLIEST)
            yield from filter(None, [with_precedence(context, table, trim)])
            floor = _floor(context, table, state := context.store.reload(table.name))
    if floor:
        progress, expired = state.progress, Ranges.between(None, floor)
        record = replace(progress.next("retain"), expired=max(floor, progress.expired or floor))
        with Batch(context, table, state) as batch:
            if table.upstream:  # No rebuild will ever replace these quarantined rows, so they are deleted now.
                batch.replace_in_side(QUARANTINE, expired)
            commit = batch.publish(record, list(state.timeline.files(state.head, expired)))
        yield commit


def _floor(context: Context, table: Table, state: TableState) -> datetime | None:
    """The time below which the table's files may go, or None if it has none there."""
    assert table.retention and table.grain  # noqa: PT018
    progress, now = state.progress, context.clock()
    at_most = plan_retention(progress, table.grain, table.retention, now, [])
    if not state.files(Ranges.between(None, at_most)) or (table.upstream and state.changed_by_others):
        return None
    readers = [other for other in context.tables if any(input_.table is table for input_ in other.inputs.values())]
    view, consumers, needed = View.of(context, readers), [], []
    for reader in readers:
        if found := family_of(reader).at_heads(view, reader):
            consumers.append((found, table.name))
        else:
            needed.append(family_of(reader).needs_from(view, reader, table))
    floor = plan_retention(progress, table.grain, table.retention, now, consumers, needed)
    return floor if state.files(Ranges.between(None, floor)) else None


def _trim_quarantine(
    context: Context, table: Table, kept_since: datetime, floor: datetime, state: TableState
) -> Commit:
    """A record may have no event time, or one that is already below the floor. So its time in quarantine counts too."""
    is_expired = (F.col("quarantined_at") < instant(kept_since)) | (F.col("event_time") < instant(floor))
    with Batch(context, table, state) as batch:
        batch.replace_side(QUARANTINE, batch.quarantine.where(~is_expired.eqNullSafe(True)), Writers.BY_PARTITION)
        return batch.publish(state.progress.next("retry"))
