"""Chooses the snapshots at which a table takes its inputs, and names the table that holds it back."""

import math
from collections.abc import Iterator
from itertools import takewhile

from lakehouse.declaring.table import Table
from lakehouse.errors import LakehouseError
from lakehouse.planning.moments import Version, latest_moment
from lakehouse.runtime.moments.histories import Histories, outdated_ranges, states_back
from lakehouse.runtime.moments.paths import Paths, inputs_of, paths_to
from lakehouse.runtime.view import View
from lakehouse.storage.history.state import TableState


def at_one_moment(view: View, reader: Table) -> View | None:
    """The view in which `reader` takes its next step. It is None while its inputs have no moment in common."""
    if not paths_to(reader):
        return view
    if (moment := common_moment(view, reader)) is None:
        return None
    inputs = [read for read in inputs_of(reader) if view.state(read)]
    return view.at({read: moment.get(read, view.built(read).head_id) for read in inputs})


def require_moment(view: View, reader: Table) -> View:
    if (moment := at_one_moment(view, reader)) is None:
        raise LakehouseError(f"{reader.name} waits for {held_back_by(view, reader)}. First: lakehouse run")
    return moment


def common_moment(view: View, reader: Table) -> dict[Table, int | None] | None:
    """A snapshot of each table on the paths to `reader`. None is older than what it has already read."""
    tables, histories = paths_to(reader).inputs, Histories(view)
    if not all(map(view.state, tables)):
        return None
    chosen = latest_moment({table.name: _unread_versions(view, histories, reader, table) for table in tables})
    return None if chosen is None else {table: chosen[table.name].snapshot for table in tables}


def held_back_by(view: View, reader: Table) -> str:
    """Says which table keeps the reader from its inputs' newest rows, in words that complete "waits for"."""
    paths, histories = paths_to(reader), Histories(view)
    built = [table for table in paths.inputs if view.state(table)]
    for table in sorted(built, key=lambda table: table.name not in view.paused):
        state, pause = histories.view.built(table), ", which is paused," if table.name in view.paused else ""
        for read in paths.inputs[table]:
            if read in built and histories.age_read(state, read):
                return f"{table.name}{pause} to catch up with {read.name}"
        if table in paths.repaired_first and outdated_ranges(state):
            return f"{table.name}{pause} to be repaired"
    return ""


def snapshots_of_moment(view: View, reader: Table, table: Table) -> Iterator[int | None]:
    """The snapshots of `table` without which the reader's latest common moment could no longer be told."""
    if (moment := common_moment(view, reader)) is None:
        return
    then = view.at(moment)
    yield moment[table]
    if table.is_ours and (recorded := then.built(table).recorded):
        yield recorded.snapshot_id
    for other, inputs in paths_to(reader).inputs.items():
        if table in inputs and (position := then.built(other).position_in(view.built(table))):
            yield position.snapshot


def mixes_moments(view: View, reader: Table) -> bool:
    """Whether the snapshots that the reader's record names are known to be of different moments."""
    paths, histories, ages_met = paths_to(reader), Histories(view), set[float]()

    def as_recorded(table: Table) -> Iterator[Version]:
        versions = versions_of(histories, paths, table, view.built(table), until=None)
        if table in inputs_of(reader):
            ages_met.add(age := histories.age_read(view.built(reader), table))
            versions = (version for version in takewhile(lambda v: v.age <= age, versions) if version.age == age)
        for version in versions:
            ages_met.update(version.read.values())
            yield version

    if not (paths and all(map(view.progress, (reader, *paths.inputs)))):
        return False
    chosen = latest_moment({table.name: as_recorded(table) for table in paths.inputs})
    return chosen is None and math.inf not in ages_met  # With a snapshot gone, nothing can be told.


def _unread_versions(view: View, histories: Histories, reader: Table, table: Table) -> Iterator[Version]:
    state, own = view.built(table), view.state(reader)
    consumed = own.position_in(state) if own else None
    return versions_of(histories, paths_to(reader), table, state, consumed.snapshot if consumed else None)


def versions_of(
    histories: Histories, paths: Paths, table: Table, newest: TableState, until: int | None
) -> Iterator[Version]:
    for state in states_back(table, newest, until):
        if not (table in paths.repaired_first and outdated_ranges(state)):
            read = {input_.name: histories.age_read(state, input_) for input_ in paths.inputs[table]}
            yield Version(state.head_id, histories.age(table, state.head_id), read)
