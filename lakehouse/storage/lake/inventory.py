"""Lists the tables that lakehouse has made in a lake, and deletes one with its files."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from pyarrow import fs
from pyiceberg.table import Table

from lakehouse.errors import LakehouseError
from lakehouse.logs import logged
from lakehouse.storage.catalogs.sql import CachingSqlCatalog
from lakehouse.storage.catalogs.store import Store
from lakehouse.storage.formats import SUCCESSOR, SUCCESSOR_PROPERTY
from lakehouse.storage.history.state import FORMAT_PROPERTY, PROGRESS_TAG, TableState
from lakehouse.storage.lake.orphans import file_system, folders_elsewhere
from lakehouse.storage.lake.owners import Owner, namespace_mark


@dataclass(frozen=True)
class Made:
    """A table that is no side table, with those that are named after it."""

    state: TableState
    sides: tuple[TableState, ...]

    @property
    def owner(self) -> Owner:
        return Owner.of(self.state.iceberg.properties)

    @property
    def size(self) -> int:
        return sum(state.size for state in (self.state, *self.sides))

    @property
    def has_had_files(self) -> bool:
        return any(map(_has_had_files, (self.state, *self.sides)))


def tables_made(
    store: Store, projects: Collection[str] | None, declared: Collection[str], beside: Collection[str] = ()
) -> Mapping[str, Made]:
    """Those that are not `declared`, of any project.

    A catalog service is searched only where these projects work, and in the namespaces of the tables `beside`.
    Without `projects`, all of it is.
    """
    known, states = {name.lower() + ending for name in declared for ending in ("", f"__{SUCCESSOR}")}, {}
    for name in sorted(_names(store, projects, [*declared, *beside])):
        if name.lower() not in known and name.lower().rpartition("__")[0] not in known:
            with logged(f"Loading {name}"):
                if FORMAT_PROPERTY in (table := store.catalog.load_table(name)).properties:
                    states[name] = TableState(name, table)
    owners = {name: state for name, state in states.items() if not _is_side(name, state, states)}
    sides = [state for name, state in states.items() if name not in owners]
    return {
        name: Made(state, tuple(side for side in sides if side.name.rpartition("__")[0] == name))
        for name, state in owners.items()
    }


def former_sides(store: Store, owners: Sequence[TableState]) -> Iterator[TableState]:
    """The side tables that have had rows, and that their owner's record does not name, as when it was made anew."""
    by_name = {owner.name: owner for owner in owners}
    for namespace in {name.rpartition(".")[0] for name in by_name}:
        for name in map(".".join, store.catalog.list_tables(namespace)):
            owner, _, side = name.rpartition("__")
            if owner in by_name and side not in by_name[owner].progress.sides:
                state = TableState(name, table := store.catalog.load_table(name))
                is_side = FORMAT_PROPERTY in table.properties and _is_side(name, state, by_name)
                if is_side and _has_had_files(state) and side not in store.reload(owner).progress.sides:
                    yield state


def delete_all(
    store: Store, states: Sequence[TableState], projects: Collection[str], declared: Collection[str]
) -> None:
    """Deletes the tables in this order. A folder in which another table lies stays."""
    folders = {}
    for name in _names(store, projects, [*declared, *(state.name for state in states)]):
        # A table that has lost its metadata must not keep others from being dropped.
        with suppress(FileNotFoundError, LakehouseError):
            folders[name] = store.catalog.load_table(name).location().rstrip("/") + "/"
    for state in states:
        own = state.iceberg.location().rstrip("/") + "/"
        is_shared = any(folder.startswith(own) for name, folder in folders.items() if name != state.name)
        delete(store, state.iceberg, owns_folder=not is_shared)


def delete(store: Store, table: Table, *, owns_folder: bool) -> None:
    """Drops the table. Its data goes first, so that it is still listed if this is stopped before that is done."""
    # The files that a successor has written elsewhere may be those of its table by now.
    if SUCCESSOR_PROPERTY not in table.properties and (not owns_folder or folders_elsewhere(table)):
        store.catalog.purge_table(table.name())
        return
    system, root = file_system(table)
    _delete_folder(system, f"{root}/data")
    store.catalog.drop_table(table.name())
    _delete_folder(system, root)


def _delete_folder(system: fs.FileSystem, path: str) -> None:
    with suppress(FileNotFoundError):
        if isinstance(system, fs.S3FileSystem):  # A catalog's own bucket may refuse every name but those of files.
            files = (info.path for info in system.get_file_info(fs.FileSelector(path, recursive=True)) if info.is_file)
            with ThreadPoolExecutor(16) as pool:
                list(pool.map(system.delete_file, files))
            with logged(f"Deleting the markers of {path}", logging.INFO):
                system.delete_dir(path)
        else:
            system.delete_dir(path)


def _has_had_files(state: TableState) -> bool:
    return any(TableState(state.name, state.iceberg, each.snapshot_id).size for each in state.iceberg.snapshots())


def _is_side(name: str, state: TableState, states: Mapping[str, TableState]) -> bool:
    return name.rpartition("__")[0] in states and PROGRESS_TAG not in state.iceberg.refs()


def _names(store: Store, projects: Collection[str] | None, declared: Collection[str]) -> Iterator[str]:
    catalog = store.catalog
    if isinstance(catalog, CachingSqlCatalog):
        yield from catalog.metadata_locations()
        return
    used, marks = {name.rpartition(".")[0] for name in declared}, set(map(namespace_mark, projects or ()))
    namespaces: list[tuple[str, ...]] = [tuple(name.split(".")) for name in used]
    with logged("Listing the namespaces", logging.INFO):
        namespaces = catalog.list_namespaces()
    for namespace in namespaces:
        with logged(f"Listing the tables of {'.'.join(namespace)}", logging.INFO):  # It may be closed to us.
            is_wanted = projects is None or ".".join(namespace) in used
            if is_wanted or marks & catalog.load_namespace_properties(namespace).keys():
                yield from map(".".join, catalog.list_tables(namespace))
