"""A computed table together with the states of the tables that it reads, for the timed and the keyed family."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Generic

from lakehouse.declaring.edits import is_edited, is_redeclared, what_changed
from lakehouse.declaring.table import Table
from lakehouse.errors import Discontinuity, Redeclared
from lakehouse.execution.context import Context
from lakehouse.planning.progress import Position
from lakehouse.planning.retention import expired_by_owner
from lakehouse.planning.steps import Due
from lakehouse.runtime.create import creation, require_current
from lakehouse.runtime.families.successors.need import is_superseded
from lakehouse.runtime.family import Kind
from lakehouse.runtime.view import View
from lakehouse.spark.types import to_spark
from lakehouse.sql.columns import Column, Columns
from lakehouse.storage.history.state import TableState


def unready_input(view: View, table: Table) -> str | None:
    """The name of a table that must be built before `table` can be."""
    for read in table.upstream:
        state = view.state(read)
        # A lookup is read whole, so half of one would give wrong rows that nothing repairs.
        # A keyed table would write each key again for every slice of time, and a timed one each time for every bucket.
        is_read_whole = not (table.grain and read.grain) or read in table.lookups.values()
        if state is None or (is_read_whole and _is_being_built(read, state)):
            return read.name
    return None


def due_first(view: View, table: Table) -> Due | None:
    """What comes before a table's own steps: its inputs' builds, then its creation. Raises if the code does not fit."""
    if missing := unready_input(view, table):
        return Due(waits_for=f"{missing} to be built")
    state = view.state(table)
    # New code may need the columns that a rebuild upstream brings.
    if state is None or is_edited(table, state.progress) or is_redeclared(table, state.progress):
        for name in sorted(other.name for other in table.ancestors if is_superseded(view, other)):
            return Due(waits_for=f"{name} to be rebuilt")
    if state is None:
        return creation(table)
    require_current(table, state)
    return None


def _is_being_built(table: Table, state: TableState) -> bool:
    progress = state.progress
    return bool((table.is_computed and not progress.has_begun) or progress.unbuilt) or progress.backlog_end is not None


def expired_in(context: Context, read: Table, state: TableState, consumed: Position | None) -> datetime | None:
    """The time before which retention has deleted an input's rows. Another engine's does not say, but shows."""
    if read.is_ours or not consumed or consumed.uuid != state.uuid:
        return state.progress.expired
    if not read.retention:
        return consumed.expired
    return expired_by_owner(consumed, state.changes_since(consumed.snapshot), context.clock() - read.retention)


def columns_of(state: TableState) -> Columns:
    fields = to_spark(state.iceberg.schema())
    return Columns([Column(field.name, field.dataType.simpleString()) for field in fields], is_open=False)


def upstream_states(view: View, table: Table) -> dict[str, TableState]:
    return {read.name: view.built(read) for read in table.upstream}


@dataclass(frozen=True)
class Reads(Generic[Kind]):
    table: Kind
    state: TableState
    upstream: Mapping[str, TableState]
    sides: Mapping[str, TableState] = field(default_factory=dict)

    @classmethod
    def of(cls, view: View, table: Kind) -> "Reads[Kind]":
        return cls(table, view.built(table), upstream_states(view, table), view.sides(table))

    @property
    def must_restart(self) -> bool:
        progress = self.state.progress
        if not progress.has_begun or progress.version < self.table.version:
            return True
        if self.table.restarts_on_edit and not self.is_continuous:
            return True
        # Before revision 1, no table had rows without event time from its inputs.
        takes_undated = not progress.revision and self.table.reads_undated_rows
        lacks_rows = takes_undated and any(read.rows_without_time for read in self.upstream.values())
        lacks_time = bool(self.table.readings) and progress.clock is None  # Its rows saw no time, or many.
        return (progress.revision < self.table.oldest_revision or lacks_rows or lacks_time) and self.is_continuous

    @property
    def has_ticked(self) -> bool:
        """Whether the table is to see another time than its stored rows did."""
        return bool(self.table.readings) and self.table.now != self.state.progress.clock

    @property
    def is_intact(self) -> bool:
        """Whether the record still describes the table, and its input snapshots can still be read."""
        pins = self.state.progress.inputs.items()
        readable = all(pin.snapshot is None or self.upstream[name].snapshot(pin.snapshot) for name, pin in pins)
        return readable and not self.state.changed_by_others

    @property
    def lookups(self) -> dict[str, int | None]:
        return {lookup.name: self.upstream[lookup.name].head_id for lookup in self.table.lookups.values()}

    @property
    def lookup_bytes(self) -> int:
        return sum(self.upstream[name].size for name in self.lookups)

    @property
    def is_continuous(self) -> bool:
        try:
            self.require_continuity()
        except Discontinuity:
            return False
        return True

    @property
    def loss_in_rebuild(self) -> str:
        """Describes, for a message, the rows that a rebuild would lose because an input was replaced or removed."""
        inputs = {read.name: self.upstream.get(read.name) for read, _ in self.table.inputs.values()}
        uuids = {state.uuid for state in inputs.values() if state}
        if not (gone := [name for name, pin in self.state.progress.inputs.items() if pin.uuid not in uuids]):
            return ""
        sizes = {name: f"{s.rows:,} row{'s' * (s.rows != 1)}" if s else "new" for name, s in inputs.items()}
        now = " and ".join(f"{name} ({size})" for name, size in sizes.items())
        return (
            f"A rebuild replaces its {self.state.rows:,} rows with what {now} can give, so rows that only the "
            f"former {' and '.join(gone)} had are lost. "
        )

    @property
    def warnings_of_restart(self) -> list[str]:
        undo = f"To undo it, restore the code and roll the table back to snapshot {self.state.head_id}."
        return [f"{self.table.name} now reads other tables. {loss}{undo}"] if (loss := self.loss_in_rebuild) else []

    def require_continuity(self) -> None:
        """Raises unless the stored rows were built by the same declaration from the same input tables."""
        name, progress = self.table.name, self.state.progress
        restart = f"lakehouse backfill {name} --all"
        if is_redeclared(self.table, progress):
            change = what_changed(self.table, progress)
            raise Redeclared(
                f"{name} cannot go on from its stored rows: {change}. Nothing was changed. "
                f"{self.loss_in_rebuild}To rebuild it as declared, raise its version= or run: {restart}"
            )
        for input_, position in progress.inputs.items():
            if input_ not in self.upstream or position.uuid != self.upstream[input_].uuid:
                raise Discontinuity(
                    f"{name} reads {input_}, which was dropped and created again. Nothing was changed. "
                    f"{self.loss_in_rebuild}To start over from the new table: {restart}"
                )
