"""Notes on each table the project that runs it, so that projects which share a catalog can tell their own."""

import hashlib
import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

from pyiceberg.table.update import SetPropertiesUpdate

from lakehouse.execution.context import Context
from lakehouse.logs import logged
from lakehouse.runtime.view import View
from lakehouse.storage.commits.fence import commit, retry_collisions
from lakehouse.storage.history.state import TableState
from lakehouse.storage.lake.owners import Owner

_ASKED_FOR_A_NEW_TABLE = 5


def owner_of(context: Context, noted: Iterable[Owner]) -> Owner:
    """This project, given what its tables say. Most of them decide, since one may have come from another project."""
    code, known = context.code, [owner for owner in noted if owner.project]
    votes = Counter(owner.project for owner in [owner for owner in known if owner.place == code.place] or known)
    # The first tables of a project are created at once, and must get the same id.
    fresh = hashlib.sha256(f"{code.place} {code.loaded_at.isoformat()}".encode()).hexdigest()[:16]
    return Owner(context.projects[-1], max(sorted(votes), key=votes.__getitem__, default=fresh), code.place)


def owner_of_new_table(context: Context) -> Owner:
    return owner_of(context, islice(noted_on_declared(context), _ASKED_FOR_A_NEW_TABLE))


def noted_on_declared(context: Context) -> Iterator[Owner]:
    """What the stored tables of the project say, of those that say anything."""
    for name in (name for table in context.tables if table.is_ours for name in (table.name, table.renamed_from)):
        noted = Owner()
        with logged(f"Loading {name}", logging.INFO):  # Its own step reports that.
            if name and (state := context.store.load(name)):
                noted = Owner.of(state.iceberg.properties)
        if noted.project:
            yield noted


def note_owner(view: View) -> View:
    """Takes over the tables that say nothing of their project, or name another. Usually none does."""
    context = view.context
    states = {table: view.built(table) for table in view.tables if table.is_ours and view.progress(table)}
    noted = {table: Owner.of(state.iceberg.properties) for table, state in states.items()}
    unnamed = [table for table, each in noted.items() if not (each.is_named and each.pipeline in context.projects)]
    owner = owner_of(context, noted.values())
    if all(noted[table] == owner for table in unnamed):
        return view
    owner = owner_of(context, noted_on_declared(context))  # The view may hold only some of the project.
    for table in (stale := [table for table in unnamed if noted[table] != owner]):
        with logged(f"Noting the project of {table.name}", logging.INFO):
            _note(context, states[table], owner)
    return view.reloaded(stale)


@retry_collisions
def _note(context: Context, state: TableState, owner: Owner) -> None:
    store = context.store
    if Owner.of(state.iceberg.properties).pipeline != owner.pipeline:
        store.mark_namespace(state.name.rpartition(".")[0], owner.pipeline)
    commit(store, store.reload(state.name), [], [SetPropertiesUpdate(updates=owner.properties)])
