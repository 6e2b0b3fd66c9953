"""Turns the states of a timed table and its inputs into what the pure planner takes."""

from dataclasses import replace
from functools import partial

from lakehouse.declaring.table import Table, Timed
from lakehouse.planning.inputs import Changes, InputView, TableView
from lakehouse.planning.watermarks import lift_idle
from lakehouse.runtime.families.reads import Reads, expired_in
from lakehouse.runtime.view import View


def at_heads(view: View, reads: Reads[Timed], *, with_changes: bool = True) -> TableView:
    """Returns the planner's view for an advance, with each input at its latest snapshot."""
    inputs = []
    for table, reach in reads.table.inputs.values():
        state, consumed = reads.upstream[table.name], reads.state.progress.inputs.get(table.name)
        changes = state.changes_since(consumed.snapshot) if consumed and with_changes else Changes()
        position = replace(state.position, expired=expired_in(view.context, table, state, consumed))
        causes = state.progress.causes if position.pending else {}
        inputs.append(InputView(table.name, reach, position, state.files, changes, causes, state.progress.requests))
    idle = {table.name for table in may_be_idle(reads.table) if _is_idle(view, table)}
    return _table_view(reads, list(lift_idle(inputs, idle)))


def as_recorded(reads: Reads[Timed]) -> TableView:
    """Returns the planner's view for a rebuild or a check, with each input at the snapshot that the record pins."""
    inputs = []
    for table, reach in reads.table.inputs.values():
        position = reads.state.progress.inputs[table.name]
        files = partial(reads.upstream[table.name].files_at, position.snapshot)
        inputs.append(InputView(table.name, reach, position, files))
    return _table_view(reads, inputs)


def may_be_idle(table: Table) -> list[Table]:
    """The inputs that stop holding the others back once all their sources have been silent for `idle_after`."""
    inputs = [input_.table for input_ in table.inputs.values()] if len(table.inputs) > 1 else []
    return [read for read in inputs if all(source.idle_after is not None for source in read.sources)]


def _table_view(reads: Reads[Timed], inputs: list[InputView]) -> TableView:
    state, table = reads.state, reads.table
    return TableView(state.progress, table.grain, state.files, inputs, table.released, state.changed_by_others)


def _is_idle(view: View, table: Table) -> bool:
    """Whether every source behind `table` is silent, and no row is on its way from there."""
    waiting, seen = [table], {table}
    while waiting:
        if not _is_at_rest(view, other := waiting.pop()):
            return False
        waiting += (unseen := {input_.table for input_ in other.inputs.values()} - seen)
        seen |= unseen
    return True


def _is_at_rest(view: View, table: Table) -> bool:
    if (state := view.state(table)) is None or table.name in view.paused:
        return False
    progress = state.progress
    if table.idle_after is not None:
        is_silent = progress.arrived is not None and view.context.clock() - progress.arrived >= table.idle_after
        return is_silent and progress.backlog_end is None
    for input_, _ in table.inputs.values():
        read, consumed = view.state(input_), progress.inputs.get(input_.name)
        if not (read and consumed) or read.changes_since(consumed.snapshot).extent:
            return False
    return not progress.unbuilt
