"""The one place that says whether a table has work, for runs, sensors and `status` alike."""

import logging
from collections.abc import Iterator
from dataclasses import replace

from lakehouse.declaring.code.user_code import blaming
from lakehouse.declaring.table import Table
from lakehouse.errors import LostRace, Misfit
from lakehouse.execution.garbage import collecting
from lakehouse.logs import logged
from lakehouse.planning.alignment import PendingWork
from lakehouse.planning.ranges import ALL_TIME, Ranges
from lakehouse.planning.steps import Due, Step
from lakehouse.runtime.contracts import require_contract
from lakehouse.runtime.create import CREATE
from lakehouse.runtime.family import family_of
from lakehouse.runtime.moments.choosing import at_one_moment, held_back_by
from lakehouse.runtime.reading import for_step
from lakehouse.runtime.renaming import RENAME, rename, rename_due
from lakehouse.runtime.view import View
from lakehouse.storage.sides import is_settled, settle
from lakehouse.writing.batch import Commit

_FINISH = "finish"
REBUILD, BESIDE = "rebuild", "rebuild beside"


def due(view: View, table: Table) -> Due:
    """The table's next step, or why it has none. Raises what stops the table."""
    state, sides = view.state(table), view.sides(table)
    if table.name in view.paused:
        return Due(waits_for=f"lakehouse resume {table.name}")
    if state and not all(is_settled(state, name, side) for name, side in sides.items()):
        return Due(Step(table.name, _FINISH, "a batch to finish", {table.name: state.head_id}, role="preparation"))
    if step := rename_due(view, table):
        return Due(step)
    moment = at_one_moment(view, table)
    found = family_of(table).due(moment or view, table)
    if moment is None and found.step and found.step.action != CREATE:
        found = Due(is_polled=found.is_polled)
    if moment is view or found.step or found.waits_for or ((work := pending_work(view, table)) and work.ready):
        return found
    return replace(found, waits_for=held_back_by(view, table))


def pending_work(view: View, table: Table) -> PendingWork | None:
    """What can be rebuilt in slices now."""
    # A source's backlog comes in any order, so a slice that is rebuilt before its end may be needed again.
    if not view.pending(table) or table.name in view.paused or view.is_behind(table) or rename_due(view, table):
        return None
    return family_of(table).pending_work(view, table)


def rebuild_step(table: str, cause: str, work: PendingWork, ranges: Ranges) -> Step:
    inputs = {input_.table: input_.position.snapshot for input_ in work.view.inputs}
    return Step(table, REBUILD, cause, inputs, ranges, work.view.bytes_for(ranges), role="history")


def ready_to_rebuild(table: Table, work: PendingWork, within: Ranges = ALL_TIME) -> Step | None:
    """All that could be rebuilt now, as one step. A run cuts it into slices."""
    ready = work.ready & within
    return rebuild_step(table.name, "pending ranges to rebuild", work, ready) if ready else None


def execute(view: View, table: Table, step: Step) -> Iterator[Commit]:
    """Takes a step that was planned in this view."""
    if step.action != REBUILD:  # A slice reads the snapshots that the record names.
        view = at_one_moment(view, table) or view
    if step.action == _FINISH:
        settle(view.context.store, view.built(table))
    elif step.action == RENAME:
        yield from rename(view, table)
    elif step.size == 0 and step.action != CREATE:  # It reads no row, and may need no Spark.
        yield from _run(view, table, step)
    else:
        require_contract(view, table)
        with collecting(), blaming(table, Misfit):
            yield from _run(view, table, step)


def _run(view: View, table: Table, step: Step) -> Iterator[Commit]:
    """A family may work with a copy of the table, which has the step's time or plan."""
    for commit in family_of(table).run(view, table, step):
        yield replace(commit, table=table, read=commit.read or for_step(step))


def step_now(view: View, table: Table) -> Iterator[Commit]:
    """Takes the table's next step and its preparations, on this thread and without a scheduler."""
    while (found := due(view, table)).step and not found.is_claimed:
        yield from execute(view, table, found.step)
        if found.step.role != "preparation":
            return
        view = view.reloaded([table])


def step_beside_runs(view: View, table: Table) -> Iterator[Commit]:
    """Like `step_now`. A live run may win every race, so it is enough if that has consumed all that this view has."""
    try:
        yield from step_now(view, table)
    except LostRace:
        if not _has_consumed(view.reloaded([table]), table, view):
            raise


def _has_consumed(now: View, table: Table, earlier: View) -> bool:
    record = now.progress(table)
    if record is None or record.version != table.version or now.head(table) == earlier.head(table):
        return False
    for read, _ in table.inputs.values():
        pin = record.inputs.get(read.name)
        if pin is None or now.built(read).at(pin.snapshot).snapshots_since(earlier.built(read).head_id) is None:
            return False
    return True


def finish_renames(view: View) -> View:
    """Takes the renames that are due, for work that does not go through a scheduler first."""
    for table in view.tables:
        with logged(f"Renaming {table.name}", logging.INFO):  # Its next step reports the error.
            while table.name not in view.paused and (step := rename_due(view, table)):
                list(execute(view, table, step))
                view = view.reloaded([table])
    return view
