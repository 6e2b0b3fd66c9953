"""Gathers what planning needs to know about a table, from metadata alone."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

from lakehouse.errors import Discontinuity, OutdatedCode
from lakehouse.kinds.external import External
from lakehouse.kinds.ingested import Ingested
from lakehouse.kinds.table import Computed, Derived, Keyed, Table
from lakehouse.planning.arrivals import Ledger
from lakehouse.planning.inputs import Changes, InputView, TableView
from lakehouse.planning.progress import Progress
from lakehouse.planning.retention import expired_by_owner
from lakehouse.planning.times import EARLIEST
from lakehouse.planning.watermarks import lift_idle
from lakehouse.readers.reader import Standing, Unread
from lakehouse.runtime.context import Context
from lakehouse.storage.external import ExternalState, Reading
from lakehouse.storage.ledger import read_ledger
from lakehouse.storage.schemas import require_layout
from lakehouse.storage.sides import LEDGER, load_side
from lakehouse.storage.state import TableState


def load(context: Context, table: Table) -> TableState | None:
    """None until the table has its first commit."""
    if isinstance(table, External):
        return load_external(context, table)
    state = context.store.load(table.name)
    return state if state and state.head else None


def load_external(context: Context, table: External) -> ExternalState:
    now, assumed = context.clock(), context.assumed_watermarks.get(table.name)
    reading = Reading(
        table.event_time, table.watermark_delay, now, now + table.max_future, context.may_read_rows, assumed
    )
    return ExternalState(table.name, context.store.load_foreign(table.name), reading)


def require_current(table: Table, state: TableState) -> None:
    """Refuses to write a table on behalf of a declaration that does not fit it."""
    if table.version < state.progress.version:
        raise OutdatedCode(
            f"{table.name} is at version {state.progress.version}, and this code declares {table.version}. "
            "Nothing was changed. Run the newer code, or give this one a higher version."
        )
    state.require_writable()
    require_layout(state, table.event_time, table.grain)


def standing_of(context: Context, table: Ingested, state: TableState | None) -> Standing:
    """It commits nothing, so the files of a batch whose ledger is not settled still count as new."""
    progress = state.progress if state else Progress(table.version, table.shape)
    has_ledger = state and table.reader.keeps_ledger and LEDGER in progress.sides
    ledger = read_ledger(load_side(context.store, state, LEDGER)) if state and has_ledger else Ledger()
    settings, storage = table.read_settings, context.store.properties
    return Standing(progress, ledger, settings, context.clock(), table.retries_in_place, storage)


def unread_files(context: Context, table: Table, state: TableState | None) -> Unread:
    return table.reader.unread(standing_of(context, table, state)) if isinstance(table, Ingested) else Unread()


@dataclass(frozen=True)
class Reads:
    """A computed table and the tables that it reads, each loaded once."""

    table: Computed
    state: TableState
    upstream: Mapping[str, TableState]

    @property
    def must_restart(self) -> bool:
        progress = self.state.progress
        return not progress.inputs or progress.version < self.table.version

    @property
    def is_intact(self) -> bool:
        """Whether the record still describes the table, and its input snapshots can still be read."""
        pins = self.state.progress.inputs.items()
        readable = all(pin.snapshot is None or self.upstream[name].snapshot(pin.snapshot) for name, pin in pins)
        return readable and not self.state.tampered

    @property
    def lookups(self) -> dict[str, int | None]:
        return {lookup.name: self.upstream[lookup.name].head_id for lookup in self.table.lookups.values()}

    @property
    def is_continuous(self) -> bool:
        try:
            self.require_continuity()
        except Discontinuity:
            return False
        return True

    @property
    def loss_in_rebuild(self) -> str:
        """Says what a rebuild would lose with the inputs that it no longer reads, whatever their names now are."""
        inputs = [self.upstream[input_.table.name] for input_ in self.table.inputs.values()]
        uuids = {state.uuid for state in inputs}
        if not (gone := [name for name, pin in self.state.progress.inputs.items() if pin.uuid not in uuids]):
            return ""
        sizes = {state.name: f"{state.rows:,} row{'s' * (state.rows != 1)}" for state in inputs}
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
        """Rows can be added only to those that the same declaration made from the same tables."""
        name, progress = self.table.name, self.state.progress
        restart = f"lakehouse backfill {name} --all"
        reads = {input_.table.name for input_ in self.table.inputs.values()}
        if progress.shape != self.table.shape or reads != progress.inputs.keys():
            raise Discontinuity(
                f"{name} was built with other inputs or settings than it now declares. Nothing was changed. "
                f"{self.loss_in_rebuild}To rebuild it as declared, raise its version= or run: {restart}"
            )
        for input_, position in progress.inputs.items():
            if position.uuid != self.upstream[input_].uuid:
                raise Discontinuity(
                    f"{name} reads {input_}, which was dropped and created again. Nothing was changed. "
                    f"{self.loss_in_rebuild}To start over from the new table: {restart}"
                )


@dataclass(frozen=True)
class Survey(Reads):
    """Of a table with event time, for planning in ranges."""

    table: Derived

    def at_heads(self, context: Context, *, with_changes: bool = True) -> TableView:
        """For an advance: each input as it is now."""
        views = []
        for table, reach in self.table.inputs.values():
            state, consumed = self.upstream[table.name], self.state.progress.inputs.get(table.name)
            changes = state.changes_since(consumed.snapshot) if consumed and with_changes else Changes()
            position, causes, requests = state.position, state.progress.causes, state.progress.requests
            if isinstance(table, External) and consumed and consumed.uuid == state.uuid:
                since = changes if with_changes or not table.retention else state.changes_since(consumed.snapshot)
                horizon = context.clock() - table.retention if table.retention else EARLIEST
                position = replace(position, expired=expired_by_owner(consumed, since, horizon))
            views.append(InputView(table.name, reach, position, state.files, changes, causes, requests))
        inputs = [input_.table for input_ in self.table.inputs.values()]
        idle = {
            table.name for table in inputs if len(inputs) > 1 and _is_idle(context, table, self.upstream[table.name])
        }
        return self._view(list(lift_idle(views, idle)))

    def as_recorded(self) -> TableView:
        """For a rebuild or a check: each input as the record pins it."""
        views = []
        for table, reach in self.table.inputs.values():
            position = self.state.progress.inputs[table.name]
            files = partial(self.upstream[table.name].files_at, position.snapshot)
            views.append(InputView(table.name, reach, position, files))
        return self._view(views)

    def _view(self, inputs: list[InputView]) -> TableView:
        state, table = self.state, self.table
        return TableView(state.progress, table.grain, state.files, inputs, table.released, state.tampered)


def _is_idle(context: Context, table: Table, state: TableState | None) -> bool:
    """Whether every source behind `table` has been silent for its `idle_after`, with nothing on the way from it."""
    if state is None or any(source.idle_after is None for source in sources_of(table)):
        return False
    progress = state.progress
    if table.idle_after is not None:
        silent = progress.arrived is not None and context.clock() - progress.arrived >= table.idle_after
        return silent and progress.backlog_end is None
    for input_, _ in table.inputs.values():
        read, consumed = load(context, input_), progress.inputs.get(input_.name)
        if not (read and consumed and _is_idle(context, input_, read)) or read.changes_since(consumed.snapshot).extent:
            return False
    return not progress.unbuilt


def sources_of(table: Table) -> Iterator[Table]:
    """The sources and external tables whose rows flow into `table`."""
    if not table.inputs:
        yield table
    for input_ in table.inputs.values():
        yield from sources_of(input_.table)


def load_upstream(context: Context, table: Computed) -> dict[str, TableState] | str:
    """The tables that `table` reads, or the name of one that it must wait for."""
    states = {}
    for upstream in table.upstream:
        state = load(context, upstream)
        # A lookup is read whole, so half of one would give wrong rows that nothing repairs.
        # A keyed table would write each key again for every slice.
        is_whole = isinstance(table, Keyed) or upstream in table.lookups.values()
        if state is None or (is_whole and _is_building(upstream, state)):
            return upstream.name
        states[upstream.name] = state
    return states


def _is_building(table: Table, state: TableState) -> bool:
    progress = state.progress
    unplanned = isinstance(table, Computed) and not progress.inputs
    return unplanned or bool(progress.unbuilt) or progress.backlog_end is not None


def survey(context: Context, table: Derived) -> Survey | None:
    """None if the table, or one that it reads, is not there yet."""
    state, upstream = load(context, table), load_upstream(context, table)
    return None if state is None or isinstance(upstream, str) else Survey(table, state, upstream)


def is_behind(context: Context, table: Table) -> bool:
    """Whether a source that `table` depends on is in the middle of a backlog."""
    if not isinstance(table, Ingested):
        return any(is_behind(context, upstream) for upstream in table.upstream)
    state = load(context, table)
    return state is not None and state.progress.backlog_end is not None
