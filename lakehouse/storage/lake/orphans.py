"""Deletes files that no snapshot refers to, however young. Iceberg's procedure refuses those of the last day."""

import logging
from collections.abc import Callable, Collection, Iterator

import pyarrow.parquet as pq
from pyarrow import fs
from pyiceberg.io import FileIO
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.manifest import ManifestFile
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Snapshot
from tenacity import retry, retry_if_exception_type, stop_after_attempt

from lakehouse.errors import LakehouseError
from lakehouse.logs import logged
from lakehouse.storage.catalogs.store import Store
from lakehouse.storage.commits.fence import delete_files, remove_snapshots
from lakehouse.storage.history.manifests import differing_files, live_entries, manifests_of
from lakehouse.storage.history.state import PROGRESS_TAG, TableState

IsClean = Callable[[pq.ParquetFile], bool]

_PARQUET = b"PAR1"
_POSITIONS = ["file_path", "pos"]


def file_system(table: Table) -> tuple[fs.FileSystem, str]:
    """The storage that holds the table, and its folder there."""
    io = PyArrowFileIO(table.io.properties)
    scheme, netloc, root = io.parse_location(table.location(), io.properties)
    return io.fs_by_scheme(scheme, netloc), root


def folders_elsewhere(table: Table) -> list[str]:
    """The folders outside its own to which it writes files. Other tables may write there too."""
    folders = (table.properties.get(f"write.{what}.path", "") for what in ("data", "metadata"))
    return [folder for folder in folders if folder and not folder.startswith(f"{table.location().rstrip('/')}/")]


def delete_orphans(store: Store, state: TableState, older_than: Snapshot, is_clean: IsClean | None = None) -> None:
    """Deletes unreferenced files older than `older_than`, by the storage's clock. No older batch may still commit.

    Another engine may be about to commit one. So a data file that `is_clean` stays, with the manifests that list it.
    """
    system, root = file_system(state.iceberg)
    unlisted = _unlisted(store, state, [f"{root}/data", f"{root}/metadata"], older_than, [state.name])
    for info in sorted(unlisted, key=lambda info: info.path.startswith(f"{root}/metadata/")):
        path = state.iceberg.location() + info.path.removeprefix(root)
        if not (is_clean and _is_harmless(state.iceberg.io, path, is_clean)):
            delete_files(state, [path])
            if system.get_file_info(info.path).is_file:
                raise LakehouseError(f"{path} cannot be deleted.")


def can_expire_here(state: TableState) -> bool:
    """Whether the table has nothing that only Iceberg's procedure honours, such as a branch with its own retention."""
    metadata = state.iceberg.metadata
    has_statistics = metadata.statistics or metadata.partition_statistics
    is_collected = metadata.properties.get("gc.enabled", "true").lower() == "true"
    return is_collected and not has_statistics and metadata.refs.keys() <= {"main", PROGRESS_TAG}


def expire_here(store: Store, name: str, older_than_ms: int) -> None:
    """Removes old snapshots, and the files that only they use. It reads all manifests, as `delete_orphans` does."""
    before = _paths_in_use(store, name)
    remove_snapshots(store, name, older_than_ms)
    used = _names_in_use(store, name)
    delete_files(store.reload(name), [path for path in before if _base_name(path) not in used])


def _is_harmless(io: FileIO, path: str, is_clean: IsClean) -> bool:
    """A manifest holds values of the files that it lists. If all those are still there, it tells nothing more."""
    with logged(f"Reading {path}", logging.INFO), io.new_input(path).open() as stream:  # It may be cut off.
        if len(stream.read(len(_PARQUET) + 1)) <= len(_PARQUET):  # Its writer has yet to write a row.
            return True
        if path.endswith(".parquet"):
            file = pq.ParquetFile(stream)
            return file.schema_arrow.names == _POSITIONS or is_clean(file)
        if path.rpartition("/")[2].startswith("snap-"):  # A list of manifests holds only the bounds of partitions.
            return True
        entries = ManifestFile.from_args(manifest_path=path).fetch_manifest_entry(io, discard_deleted=False)
        return all(io.new_input(entry.data_file.file_path).exists() for entry in entries)
    return False


def orphans_elsewhere(store: Store, state: TableState, older_than: Snapshot, tables: Collection[str]) -> list[str]:
    """The files in its `folders_elsewhere` to which none of `tables` refers. They may be those of any other writer."""
    properties = state.iceberg.io.properties
    folders = [PyArrowFileIO.parse_location(folder, properties)[2] for folder in folders_elsewhere(state.iceberg)]
    return [info.path for info in _unlisted(store, state, folders, older_than, tables)] if folders else []


def has_removed_rows(state: TableState) -> bool:
    """Whether any snapshot still has a file with rows that the head may lack."""
    io, snapshots = state.iceberg.io, state.iceberg.snapshots()
    older = (owner for each in snapshots for _, owner in differing_files(each, state.head, io))
    return state.has_delete_files or any(owner is not state.head for owner in older)


def _unlisted(
    store: Store, state: TableState, folders: Collection[str], older_than: Snapshot, tables: Collection[str]
) -> list[fs.FileInfo]:
    system, _ = file_system(state.iceberg)
    mark = PyArrowFileIO.parse_location(older_than.manifest_list, state.iceberg.io.properties)[2]
    cutoff = system.get_file_info(mark).mtime_ns
    selectors = (fs.FileSelector(folder, allow_not_found=True, recursive=True) for folder in folders)
    listed = [info for selector in selectors for info in system.get_file_info(selector) if info.is_file]
    used = {name for table in tables for name in _names_in_use(store, table)}
    old = (info for info in listed if info.mtime_ns < cutoff and info.base_name.endswith((".parquet", ".orc", ".avro")))
    return [info for info in old if info.base_name not in used]


def _names_in_use(store: Store, table: str) -> set[str]:
    """Returns the base names of the files in use. Those are unique, whereas clients spell folders differently."""
    return set(map(_base_name, _paths_in_use(store, table)))


def _base_name(path: str) -> str:
    return path.rpartition("/")[2]


# A live run deletes the manifests of a branch as it publishes it.
@retry(retry=retry_if_exception_type(FileNotFoundError), stop=stop_after_attempt(10), reraise=True)
def _paths_in_use(store: Store, table: str) -> set[str]:
    return set(_referenced(store.reload(table)))


def _referenced(state: TableState) -> Iterator[str]:
    io, snapshots = state.iceberg.io, state.iceberg.snapshots()
    yield from (snapshot.manifest_list for snapshot in snapshots)
    for manifest in {manifest for snapshot in snapshots for manifest in manifests_of(snapshot, io)}:
        yield manifest.manifest_path
        yield from (entry.data_file.file_path for entry in live_entries(manifest, io))
