"""`retention`: deletes a table's old partitions, as far as its consumers have done with them."""

from collections.abc import Iterator
from dataclasses import replace

from lakehouse.kinds.table import Derived, Table
from lakehouse.planning.ranges import Ranges
from lakehouse.planning.retention import plan_retention
from lakehouse.runtime.batch import Batch, Commit
from lakehouse.runtime.context import Context
from lakehouse.runtime.survey import load, require_current, survey


def retain(context: Context, table: Table) -> Iterator[Commit]:
    """Nothing unless a file is to go. It needs no Spark."""
    if not (table.retention and table.grain and (state := load(context, table))):
        return
    require_current(table, state)
    progress, now = state.progress, context.clock()
    at_most = plan_retention(progress, table.grain, table.retention, now, [])
    if not state.files(Ranges.between(None, at_most)) or (table.upstream and state.tampered):
        return
    consumers = []
    for other in context.tables:
        if isinstance(other, Derived) and any(input_.table is table for input_ in other.inputs.values()):
            found = survey(context, other)
            if found is None or found.must_restart or not found.is_continuous:
                return  # it may need all history
            consumers.append((found.at_heads(context), table.name))
    floor = plan_retention(progress, table.grain, table.retention, now, consumers)
    if files := list(state.timeline.files(state.head, Ranges.between(None, floor))):
        record = replace(progress.next("retain"), expired=max(floor, progress.expired or floor))
        with Batch(context, table, state) as batch:
            if table.upstream:  # no rebuild will come to these rows again
                batch.replace_quarantine(Ranges.between(None, floor))
            commit = batch.publish(record, files)
        yield commit
