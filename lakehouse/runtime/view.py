"""A view: an immutable picture of some tables and all that they read. All planning reads one."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from lakehouse.declaring.table import Table
from lakehouse.execution.context import Context
from lakehouse.logs import logged
from lakehouse.planning.progress import Progress
from lakehouse.planning.ranges import NOTHING, Ranges
from lakehouse.runtime.family import load
from lakehouse.runtime.pipeline import with_upstream
from lakehouse.storage.history.state import TableState
from lakehouse.storage.lake.pauses import paused_among
from lakehouse.storage.sides import load_side, side_name

# If the catalog cannot tell which tables have changed, each refresh reloads this many in rotation.
_QUIET_TABLES_A_REFRESH = 20


class _Entry(NamedTuple):
    state: TableState | None
    sides: Mapping[str, TableState]
    error: Exception | None
    """Why the table, its record or a side table could not be read."""

    locations: Mapping[str, str | None]
    """The metadata files that were read, by table."""


@dataclass(frozen=True, eq=False)
class View:
    """A consistent picture of the lake: no table in it has read a newer snapshot of an input than the view holds."""

    context: Context
    tables: Sequence[Table]
    """The tables, in dependency order."""

    paused: frozenset[str] = frozenset()
    is_final: bool = False
    """Whether no more input is expected, so that a file which looks unfinished is read as it is."""

    _entries: Mapping[Table, _Entry] = field(default_factory=dict)
    _earlier: Mapping[Table, TableState] = field(default_factory=dict)
    _turn: int = 0

    @classmethod
    def of(cls, context: Context, tables: Iterable[Table], *, is_final: bool = False) -> "View":
        view = cls(context, with_upstream(tables), is_final=is_final)
        return replace(view.reloaded(view.tables), paused=view._paused_now())

    def state(self, table: Table) -> TableState | None:
        """Returns the table's state, or None until its first commit. Raises the error if loading it failed."""
        entry = self._entries[table]
        if entry.state is None and entry.error:
            raise entry.error.with_traceback(None)
        return self._earlier.get(table, entry.state)

    def at(self, snapshots: Mapping[Table, int | None]) -> "View":
        """A view for one step, in which these tables stand at these snapshots, and all others at their heads."""
        heads = {table: self._entries[table].state for table in snapshots}
        earlier = {t: head.at(snapshots[t]) for t, head in heads.items() if head and head.head_id != snapshots[t]}
        return replace(self, _earlier=earlier) if earlier or self._earlier else self

    def with_table(self, table: Table) -> "View":
        """A view of the heads that also has this table, all of whose inputs it has already."""
        return replace(self, tables=[*self.tables, table]).reloaded([table])

    def is_at_head(self, table: Table) -> bool:
        return table not in self._earlier

    def built(self, table: Table) -> TableState:
        """The state of a table that is known to exist."""
        state = self.state(table)
        assert state is not None
        return state

    def sides(self, table: Table) -> Mapping[str, TableState]:
        if error := self._entries[table].error:
            raise error.with_traceback(None)
        return self._entries[table].sides

    def progress(self, table: Table) -> Progress | None:
        """Returns the table's record, or None if it is unbuilt or unreadable. Planning its step reports the error."""
        entry = self._entries[table]
        return self.built(table).progress if entry.state and not entry.error else None

    def pending(self, table: Table) -> Ranges:
        return progress.pending if (progress := self.progress(table)) else NOTHING

    def is_behind(self, table: Table) -> bool:
        """Whether the table, or a source that it depends on, is in the middle of a backlog."""
        records = (self.progress(other) for other in (table, *table.ancestors))
        return any(record and record.backlog_end is not None for record in records)

    def moved_since(self, earlier: "View") -> list[Table]:
        """The tables whose metadata differs, or that were paused or resumed."""
        toggled, before = self.paused ^ earlier.paused, earlier._entries
        if self._entries is before and not toggled:
            return []
        return [table for table in self.tables if self._entries[table] is not before[table] or table.name in toggled]

    def head(self, table: Table) -> tuple[object, ...]:
        """Returns a value that differs between two views if the table's readers may have something to do."""
        state, _, error, _ = self._entries[table]
        return state and (state.uuid, state.head_id, state.iceberg.metadata.current_schema_id), str(error)

    def refreshed(self) -> "View":
        """Returns an up-to-date view. If one query can tell which tables have changed, only those are loaded."""
        locations, paused = None, self.paused
        with logged("Asking the catalog what has changed"):  # loading each table then says what is wrong
            locations, paused = self.context.store.locations(), self._paused_now()
        if locations is None:
            first = self._turn % len(self.tables) if self.tables else 0
            due = [table for table in self.tables if not table.is_ours or self.pending(table)]
            due += [*self.tables, *self.tables][first : first + _QUIET_TABLES_A_REFRESH]
        else:
            due = [
                table
                for table, entry in self._entries.items()
                if entry.error or any(locations.get(name) != at for name, at in entry.locations.items())
            ]
        return replace(self, paused=paused, _turn=self._turn + _QUIET_TABLES_A_REFRESH).reloaded(due)

    def reloaded(self, tables: Collection[Table]) -> "View":
        """Returns a view with these tables reloaded, along with any input of which they have read a newer state."""
        if not (due := set(tables)):
            return self
        entries = dict(self._entries)
        for table in reversed(self.tables):  # an input that is loaded later is never behind its reader
            if table in due:
                entry, known = _load(self.context, table), entries.get(table)
                if not (known and (known.locations, str(known.error)) == (entry.locations, str(entry.error))):
                    entries[table] = entry
                due.update(read for read in table.upstream if _is_ahead(entry, read, entries.get(read)))
        # A rename brings its pause along.
        absent = (table for table in due if table in self._entries and not self._entries[table].state)
        arrived = {table.name for table in absent if table.renamed_from and entries[table].state}
        paused = self.paused | paused_among(self.context.store, arrived) if arrived else self.paused
        return replace(self, _entries=entries, _earlier={}, paused=paused)

    def _paused_now(self) -> frozenset[str]:
        return paused_among(self.context.store, {table.name for table in self.tables if table.is_ours})


def _load(context: Context, table: Table) -> _Entry:
    state, sides, error = None, {}, None
    try:
        if state := load(context, table):
            sides = {side: load_side(context.store, state, side) for side in state.progress.sides}
    except Exception as fault:  # it is raised again for whoever needs this table
        error = fault
    locations = {side_name(table.name, side): each.iceberg.metadata_location for side, each in sides.items()}
    return _Entry(state, sides, error, {table.name: state.iceberg.metadata_location if state else None, **locations})


def _is_ahead(reader: _Entry, read: Table, known: _Entry | None) -> bool:
    """Whether `reader` has consumed a state of its input that the view lacks, and would mistake for expired."""
    if known is None or known.state is None:
        return True
    with suppress(KeyError):  # it has not read that table yet, or only as a lookup
        if reader.state and not reader.error:
            position = reader.state.progress.inputs[read.name]
            is_unknown = position.snapshot is not None and known.state.snapshot(position.snapshot) is None
            is_reshaped = position.schema not in (None, known.state.iceberg.metadata.current_schema_id)
            return is_unknown or is_reshaped or position.uuid != known.state.uuid
    return False
