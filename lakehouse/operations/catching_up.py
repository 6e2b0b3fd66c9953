"""Runs tables until each has followed the rows that were removed upstream, while live runs may go on."""

from collections.abc import Mapping, Sequence

from lakehouse.declaring.table import Table
from lakehouse.execution.context import Context
from lakehouse.runtime.family import load
from lakehouse.runtime.listener import Listener
from lakehouse.runtime.pipeline import with_upstream
from lakehouse.runtime.scheduler import Scheduler
from lakehouse.runtime.scheduling.failures import Failures
from lakehouse.storage.history.state import TableState

_ROUNDS_IN_VAIN = 5


def catch_up(context: Context, tables: Sequence[Table], listener: Listener, failures: Failures) -> list[Table]:
    """Returns those of `tables`, which are in dependency order, that have been seen to have followed."""
    done: dict[Table, TableState] = {}
    waiting, rounds_in_vain = list(tables), 0
    while waiting and rounds_in_vain < _ROUNDS_IN_VAIN:
        derived = [table for table in waiting if table.is_computed]
        Scheduler(context, with_upstream(derived), listener, failures).catch_up()
        rounds_in_vain += 1
        for table in list(waiting):
            if table.is_computed and any(other in failures for other in (table, *table.ancestors)):
                waiting.remove(table)
                continue
            state = load(context, table) if table.ancestors.isdisjoint(waiting) else None
            if state and _has_followed(context, table, state, done):
                done[table], rounds_in_vain = state, 0
                waiting.remove(table)
    return list(done)


def _has_followed(context: Context, table: Table, state: TableState, done: Mapping[Table, TableState]) -> bool:
    """Whether nothing is pending, and it has read each input's rewrites up to the state in which that was `done`."""
    for read in done.keys() & set(table.upstream):
        seen, position = done[read], state.progress.inputs.get(read.name)
        if position and seen.head:
            consumed = context.store.reload(read.name).snapshot(position.snapshot)
            is_further = consumed and (consumed.sequence_number or 0) >= (seen.head.sequence_number or 0)
            if not is_further and seen.changes_since(position.snapshot).rewritten:
                return False
    return not state.progress.pending
