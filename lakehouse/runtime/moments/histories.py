"""Reads, from a view's metadata, which rows each snapshot of a table was made from."""

import math
from collections.abc import Iterator

from lakehouse.declaring.table import Table
from lakehouse.planning.ranges import Ranges
from lakehouse.runtime.view import View
from lakehouse.storage.history.state import TableState, removed_rows_of


class Histories:
    """A snapshot's *age* is how many commits have changed its table's rows since, up to the head."""

    def __init__(self, view: View) -> None:
        self.view = view.at({})
        self._ages: dict[Table, dict[int | None, int]] = {}
        self._walks: dict[Table, Iterator[tuple[int, int]]] = {}

    def age(self, table: Table, snapshot: int | None) -> float:
        state = self.view.built(table)
        if snapshot == state.head_id:
            return 0
        if state.snapshot(snapshot):
            ages, walk = self._ages.setdefault(table, {}), self._walks.setdefault(table, _ages(state))
            if snapshot in ages:
                return ages[snapshot]
            for found, age in walk:
                ages[found] = age
                if found == snapshot:
                    return age
        return math.inf

    def age_read(self, reader: TableState, read: Table) -> float:
        """The age of the snapshot of an input that a record names."""
        position = reader.position_in(self.view.built(read))
        return self.age(read, position.snapshot) if position else math.inf


def states_back(table: Table, state: TableState, until: int | None) -> Iterator[TableState]:
    """Yields this state and the earlier ones that a reader could have seen, back to the snapshot `until`."""
    yield state
    for snapshot in state.ancestry():
        if snapshot is not state.head and not removed_rows_of(snapshot):  # That is only half of a commit.
            earlier = state.at(snapshot.snapshot_id)
            if earlier.has_own_record or not table.is_ours:
                yield earlier
        if snapshot.snapshot_id == until:
            return


def outdated_ranges(state: TableState) -> Ranges:
    """Where a table's rows are not those of the inputs that its record names."""
    return (state.progress.pending - state.progress.droppable) | state.changed_by_others


def _ages(state: TableState) -> Iterator[tuple[int, int]]:
    age = 0
    for snapshot in state.ancestry():
        yield snapshot.snapshot_id, age
        age += state.changes_rows(snapshot)
