"""Turns the states of a timed table and its inputs into what the pure planner takes."""

from dataclasses import replace
from functools import partial

from lakehouse.declaring.table import Table, Timed
from lakehouse.planning.inputs import Changes, InputView, ListFiles, TableView
from lakehouse.planning.progress import Position, is_history
from lakehouse.planning.ranges import Ranges
from lakehouse.planning.reach import Lookback
from lakehouse.planning.watermarks import lift_idle
from lakehouse.runtime.families.reads import Reads, expired_in
from lakehouse.runtime.families.timed.summaries import Summaries
from lakehouse.runtime.moments.paths import paths_to
from lakehouse.runtime.view import View
from lakehouse.storage.history.feed import feed_since
from lakehouse.storage.history.state import TableState
from lakehouse.storage.history.undated import changes_with_undated, files_with_undated


def at_heads(view: View, reads: Reads[Timed], *, with_changes: bool = True) -> TableView:
    """Returns the planner's view for an advance, with each input where `view` has it."""
    inputs = []
    for table, reach in reads.table.inputs.values():
        state, consumed = reads.upstream[table.name], reads.state.progress.inputs.get(table.name)
        changes = state.changes_since(consumed.snapshot) if consumed and with_changes else Changes()
        if consumed and with_changes and reads.table.reads_undated_rows:
            changes = changes_with_undated(state, consumed.snapshot, changes)
        position = replace(state.position, expired=expired_in(view.context, table, state, consumed))
        causes, is_traced = state.progress.causes if position.pending else {}, False
        if isinstance(reach, Lookback):
            is_traced = consumed is not None and _can_trace(view, state, consumed, changes)
            if _is_only_looked_up(reads.table, table):  # Its repairs are traced when they come.
                position = replace(position, pending=position.pending & state.progress.history)
                causes = {cause: ranges for cause, ranges in causes.items() if is_history(cause)}
        requests, files = state.progress.requests, _files(reads.table, state, state.head_id)
        inputs.append(InputView(table.name, reach, position, files, changes, causes, requests, is_traced))
    idle = {table.name for table in may_be_idle(reads.table) if view.is_at_head(table) and _is_idle(view.at({}), table)}
    now = _table_view(reads, list(lift_idle(inputs, idle)))
    on_paths = {table.name for table, reads_others in paths_to(reads.table).inputs.items() if reads_others}
    outdated = (now.affected_by(input_, input_.under_repair) for input_ in now.inputs if input_.table in on_paths)
    return replace(now, awaits_repairs=Ranges.union(outdated)) if on_paths else now


def as_recorded(reads: Reads[Timed]) -> TableView:
    """Returns the planner's view for a rebuild or a check, with each input at the snapshot that the record pins."""
    inputs = []
    for table, reach in reads.table.inputs.values():
        position = reads.state.progress.inputs[table.name]
        files = _files(reads.table, reads.upstream[table.name], position.snapshot)
        inputs.append(InputView(table.name, reach, position, files))
    return _table_view(reads, inputs)


def may_be_idle(table: Table) -> list[Table]:
    """The inputs that stop holding the others back once all their sources have been silent for `idle_after`."""
    inputs = [input_.table for input_ in table.inputs.values()] if len(table.inputs) > 1 else []
    return [read for read in inputs if all(source.idle_after is not None for source in read.sources)]


def _files(reader: Table, state: TableState, snapshot: int | None) -> ListFiles:
    if reader.reads_undated_rows:
        return partial(files_with_undated, state, snapshot)
    return partial(state.files_at, snapshot)


def _table_view(reads: Reads[Timed], inputs: list[InputView]) -> TableView:
    state, table = reads.state, reads.table
    size = Summaries.of(reads, inputs).bytes_for if table.root.summaries else None
    return TableView(
        state.progress, table.grain, state.files, inputs, table.root.released, state.changed_by_others, size
    )


def _can_trace(view: View, state: TableState, consumed: Position, changes: Changes) -> bool:
    """Whether to read the rows that came and went. If many were rewritten, it is cheaper to rebuild by their times."""
    if not changes.rewritten:
        return True
    if changes.lost_consumed or consumed.snapshot is None or consumed.pending & changes.rewritten:
        return False
    return feed_since(state, consumed.snapshot, with_retention=False).size <= view.context.limits.advance_bytes


def _is_only_looked_up(table: Table, read: Table) -> bool:
    return all(isinstance(reach, Lookback) for other, reach in table.inputs.values() if other is read)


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
