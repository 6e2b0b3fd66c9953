"""Gathers what planning needs to know about a table, from metadata alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from lakehouse.errors import LakehouseError
from lakehouse.kinds.ingested import Ingested
from lakehouse.kinds.table import Derived, Table
from lakehouse.planning.advance import TableView, plan_advance
from lakehouse.planning.arrivals import Arrivals, LedgerEntry, compare
from lakehouse.planning.inputs import Changes, InputView, Limits
from lakehouse.storage.catalog import Store
from lakehouse.storage.ledger import read_ledger
from lakehouse.storage.schemas import require_layout
from lakehouse.storage.sides import LEDGER, is_settled, load_side
from lakehouse.storage.state import TableState


def load(store: Store, table: Table) -> TableState | None:
    """None until the table has its first commit."""
    state = store.load(table.name)
    return state if state and state.head else None


def require_current(table: Table, state: TableState) -> None:
    """Refuses to write a table on behalf of a declaration that does not fit it."""
    require_layout(state, table.event_time, table.grain)
    if table.version < state.progress.version:
        raise LakehouseError(
            f"{table.name} is at version {state.progress.version}, and this code declares {table.version}. "
            "Nothing was changed. Run the newer code, or give this one a higher version."
        )


def arrivals(table: Ingested, ledger: Mapping[str, LedgerEntry]) -> Arrivals:
    return compare(table.reader.list(), ledger, table.read_settings)


def peek_arrivals(store: Store, table: Ingested, state: TableState | None) -> Arrivals:
    """Without committing anything, so the last batch's files may still show as new."""
    return arrivals(table, read_ledger(load_side(store, state, LEDGER)) if state else {})


@dataclass(frozen=True)
class Survey:
    """A derived table and the tables that it reads, each loaded once."""

    table: Derived
    state: TableState
    upstream: Mapping[str, TableState]

    @property
    def must_restart(self) -> bool:
        progress = self.state.progress
        return not progress.inputs or progress.version < self.table.version

    @property
    def lookups(self) -> dict[str, int | None]:
        return {lookup.name: self.upstream[lookup.name].head_id for lookup in self.table.lookups.values()}

    def require_continuity(self) -> None:
        """Rows can be added only to those that the same declaration made from the same tables."""
        name, progress = self.table.name, self.state.progress
        restart = f"lakehouse backfill {name} --all"
        reads = {input_.table.name for input_ in self.table.inputs.values()}
        if progress.shape != self.table.shape or reads != progress.inputs.keys():
            raise LakehouseError(
                f"{name} was built with other inputs or settings than it now declares. Nothing was changed. "
                f"To rebuild it as declared, raise its version= or run: {restart}"
            )
        for input_, position in progress.inputs.items():
            if position.uuid != self.upstream[input_].uuid:
                raise LakehouseError(
                    f"{name} reads {input_}, which was dropped and created again. Nothing was changed. "
                    f"To start over from the new table: {restart}"
                )

    def at_heads(self, *, with_changes: bool = True) -> TableView:
        """For an advance: each input as it is now."""
        views = []
        for table, reach in self.table.inputs.values():
            state = self.upstream[table.name]
            consumed = self.state.progress.inputs.get(table.name)
            changes = state.changes_since(consumed.snapshot) if consumed and with_changes else Changes()
            views.append(InputView(table.name, reach, state.position, state.files, changes))
        return self._view(views)

    def as_recorded(self) -> TableView:
        """For a rebuild or a check: each input as the record pins it."""
        views = []
        for table, reach in self.table.inputs.values():
            position = self.state.progress.inputs[table.name]
            files = partial(self.upstream[table.name].files, at=position.snapshot)
            views.append(InputView(table.name, reach, position, files))
        return self._view(views)

    def _view(self, inputs: list[InputView]) -> TableView:
        state, table = self.state, self.table
        return TableView(state.progress, table.grain, state.files, inputs, table.released, state.tampered)


def load_upstream(store: Store, table: Derived) -> dict[str, TableState] | str:
    """The tables that `table` reads, or the name of one that it must wait for."""
    states = {}
    for upstream in table.upstream:
        state = load(store, upstream)
        # A lookup is read whole, so half of one would give wrong rows that nothing repairs.
        if state is None or (upstream in table.lookups.values() and _is_building(upstream, state)):
            return upstream.name
        states[upstream.name] = state
    return states


def _is_building(table: Table, state: TableState) -> bool:
    progress = state.progress
    unplanned = isinstance(table, Derived) and not progress.inputs
    return unplanned or bool(progress.unbuilt) or progress.backlog_end is not None


def survey(store: Store, table: Derived) -> Survey | None:
    """None if the table, or one that it reads, is not there yet."""
    state, upstream = load(store, table), load_upstream(store, table)
    return None if state is None or isinstance(upstream, str) else Survey(table, state, upstream)


class Work(NamedTuple):
    what: str
    token: str = ""
    """Differs when there is more to it than before."""


def work_for(store: Store, table: Table) -> Work | None:
    """What a run could do for this table now."""
    state = load(store, table)
    if state and not all(is_settled(state, side, load_side(store, state, side)) for side in state.progress.sides):
        return Work("a batch to finish", str(state.head_id))
    if isinstance(table, Ingested):
        if new := peek_arrivals(store, table, state).new:
            return Work(f"{len(new):,} new file{'s' * (len(new) > 1)}", str(new[-1]))
        if state and state.progress.backlog_end is not None:
            return Work("a backlog to finish")
        return None if state else Work("the table to create")
    assert isinstance(table, Derived)
    upstream = load_upstream(store, table)
    if isinstance(upstream, str):
        return None
    if state is None:
        return Work("the table to create")
    found = Survey(table, state, upstream)
    if found.must_restart:
        return Work("history to build")
    found.require_continuity()
    view = found.at_heads()
    if plan_advance(view, Limits()):
        return Work("changes to consume", str([input_.position.snapshot for input_ in view.inputs]))
    ready = state.progress.pending - view.blocked
    return Work("pending ranges to rebuild", str(ready)) if ready else None
