"""`renamed_from`: carries a table, its side tables and its readers' positions over to a new name.

Each part can be repeated, and the table itself goes last of its own. So a run that is killed leaves a step due.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from lakehouse.declaring.edits import recognized
from lakehouse.declaring.table import Table
from lakehouse.errors import LakehouseError, LostRace
from lakehouse.planning.progress import CHANGE, UNKNOWN_CHANGE, Progress
from lakehouse.planning.ranges import ALL_TIME, Grain
from lakehouse.planning.steps import Step
from lakehouse.runtime.view import View
from lakehouse.storage.catalogs.store import Store
from lakehouse.storage.history.state import TableState
from lakehouse.storage.lake import pauses, renames
from lakehouse.storage.sides import retired_sides, side_name
from lakehouse.writing.batch import Batch, Commit

RENAME = "rename"


def under_former_name(store: Store, table: Table) -> TableState | None:
    state = store.load(table.renamed_from) if table.renamed_from and table.is_ours else None
    return state if state and state.head else None


def rename_due(view: View, table: Table) -> Step | None:
    if not table.is_ours:
        return None
    if (state := view.state(table)) is None:
        is_due, cause = (
            under_former_name(view.context.store, table) is not None,
            f"its rename from {table.renamed_from}",
        )
    else:
        is_due, cause = _followed(view, table, state.progress) is not state.progress, "an input's new name"
    return Step(table.name, RENAME, cause, size=0, role="preparation") if is_due else None


def rename(view: View, table: Table) -> Iterator[Commit]:
    if (state := view.state(table)) is None:
        _rename(view.context.store, table)
        return
    record = _followed(view, table, state.progress).next("request")
    if changed := state.changed_by_others:  # The new record would hide that change.
        record = (
            record.mark(changed, table.grain, CHANGE)
            if table.grain
            else record.mark(ALL_TIME, Grain.DAY, UNKNOWN_CHANGE)
        )
    yield Batch(view.context, table, state).publish(record)


def with_new_names(table: Table, progress: Progress, upstream: Mapping[str, TableState]) -> Progress:
    """The record with the names that the tables in it have now, or the same object if those have not changed.

    They are told by their identity, so this follows a rename by another tool too.
    """
    inputs = {upstream[read.name].uuid: read.name for read, _ in table.inputs.values() if read.name in upstream}
    names = {old: inputs.get(position.uuid, old) for old, position in progress.inputs.items()}
    for old, snapshot in progress.lookups.items():
        lookups = (read.name for read in table.lookups.values() if read.name in upstream)
        names.setdefault(old, next((name for name in lookups if upstream[name].snapshot(snapshot)), old))
    if not (formerly := {new: old for old, new in names.items() if new != old}):
        return progress
    return replace(
        recognized(table, progress, formerly),
        inputs={names[old]: position for old, position in progress.inputs.items()},
        lookups={names[old]: snapshot for old, snapshot in progress.lookups.items()},
    )


def _followed(view: View, table: Table, progress: Progress) -> Progress:
    if {*progress.inputs, *progress.lookups} <= {read.name for read in table.upstream}:
        return progress
    # Renaming in two commits would compare the shape under a mix of names, so it waits for all the inputs.
    states = {read.name: state for read in table.upstream if (state := view.state(read))}
    return with_new_names(table, progress, states) if len(states) == len(table.upstream) else progress


def _rename(store: Store, table: Table) -> None:
    if (state := under_former_name(store, table)) is None:
        raise LostRace
    sides = [*state.progress.sides, *(side.name.rpartition("__")[2] for side in retired_sides(store, state))]
    names = [(side_name(state.name, side), side_name(table.name, side)) for side in sides]
    for old, new in (*names, (state.name, table.name)):
        if store.catalog.table_exists(new) and store.catalog.table_exists(old):
            raise LakehouseError(f"{old} cannot be renamed, because {new} exists. Drop that, or choose another name.")
    store.create_namespace(table.name.rpartition(".")[0])
    if is_paused := pauses.paused_among(store, [state.name]):
        pauses.pause(store, [table.name])
    for old, new in (*names, (state.name, table.name)):
        try:
            renames.rename(store.catalog, old, new)
        except Exception:
            if store.catalog.table_exists(old):  # Otherwise another run has just done it.
                raise
    pauses.resume(store, is_paused)
