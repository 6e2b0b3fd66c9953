"""Applies `retention`: deletes a table's old partitions, once the tables that read it no longer need them."""

from collections.abc import Iterator
from dataclasses import replace

from lakehouse.declaring.table import Table
from lakehouse.planning.ranges import Ranges
from lakehouse.planning.retention import plan_retention
from lakehouse.runtime.commit.batch import Batch, Commit
from lakehouse.runtime.commit.create import require_current
from lakehouse.runtime.context import Context
from lakehouse.runtime.family import family_of, load
from lakehouse.runtime.view import View


def retain(context: Context, table: Table) -> Iterator[Commit]:
    """Deletes the expired files, without Spark. Yields no commit if there are none."""
    if not (table.retention and table.grain and (state := load(context, table))):
        return
    require_current(table, state)
    progress, now = state.progress, context.clock()
    at_most = plan_retention(progress, table.grain, table.retention, now, [])
    if not state.files(Ranges.between(None, at_most)) or (table.upstream and state.changed_by_others):
        return
    readers = [other for other in context.tables if any(input_.table is table for input_ in other.inputs.values())]
    view, consumers, needed = View.of(context, readers), [], []
    for reader in readers:
        if found := family_of(reader).at_heads(view, reader):
            consumers.append((found, table.name))
        else:
            needed.append(family_of(reader).needs_from(view, reader, table))
    floor = plan_retention(progress, table.grain, table.retention, now, consumers, needed)
    if files := list(state.timeline.files(state.head, Ranges.between(None, floor))):
        record = replace(progress.next("retain"), expired=max(floor, progress.expired or floor))
        with Batch(context, table, state) as batch:
            if table.upstream:  # No rebuild will ever replace these quarantined rows, so they are deleted now.
                batch.replace_quarantine(Ranges.between(None, floor))
            commit = batch.publish(record, files)
        yield commit
