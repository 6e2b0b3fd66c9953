"""Reads and caches manifests, and compares the files of snapshots."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from threading import Lock

from cachetools import LRUCache, TTLCache, cached
from pyiceberg.io import FileIO
from pyiceberg.manifest import DataFile, DataFileContent, ManifestEntry, ManifestEntryStatus, ManifestFile
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.typedef import Record

# Manifests and their lists never change, and each step reads much the same ones as the last.
_lists: LRUCache[str, Sequence[ManifestFile]] = LRUCache(1024)
# Each use renews an entry. Manifests that were merged or published expire, so a long run does not accumulate them.
_entries: TTLCache[str, Sequence[ManifestEntry]] = TTLCache(200_000, ttl=60, getsizeof=len)
_lock = Lock()


@cached(_lists, key=lambda snapshot, io: snapshot.manifest_list, lock=_lock)
def manifests_of(snapshot: Snapshot, io: FileIO) -> Sequence[ManifestFile]:
    return snapshot.manifests(io)


def remember_list(path: str, manifests: Sequence[ManifestFile]) -> None:
    """Spares the run from reading what it has just written."""
    with _lock:
        _lists[path] = manifests


def remember_entries(manifest: ManifestFile, entries: Sequence[ManifestEntry]) -> None:
    with _lock, suppress(ValueError):  # A manifest may be too large for the cache.
        _entries[manifest.manifest_path] = entries


def entries_of(manifest: ManifestFile, io: FileIO) -> Sequence[ManifestEntry]:
    with _lock:
        known = _entries.get(manifest.manifest_path)
    entries = manifest.fetch_manifest_entry(io, discard_deleted=False) if known is None else known
    remember_entries(manifest, entries)
    return entries


def live_entries(manifest: ManifestFile, io: FileIO) -> list[ManifestEntry]:
    return [entry for entry in entries_of(manifest, io) if entry.status != ManifestEntryStatus.DELETED]


def touched_entries(snapshot: Snapshot, io: FileIO) -> Iterator[ManifestEntry]:
    """Yields the entries of the files that this snapshot itself added or removed."""
    for manifest in manifests_of(snapshot, io):
        if manifest.added_snapshot_id == snapshot.snapshot_id:
            for entry in entries_of(manifest, io):
                if entry.status != ManifestEntryStatus.EXISTING and entry.snapshot_id == snapshot.snapshot_id:
                    yield entry


def differing_files(one: Snapshot | None, other: Snapshot | None, io: FileIO) -> list[tuple[DataFile, Snapshot]]:
    """Lists the data and delete files that only one of two snapshots has, each with that snapshot."""
    manifests = [set(manifests_of(snapshot, io) if snapshot else []) for snapshot in (one, other)]
    shared = manifests[0] & manifests[1]
    first, second = (
        {_identity(e.data_file): e.data_file for m in own - shared for e in live_entries(m, io)} for own in manifests
    )
    sides = ((one, first, second), (other, second, first))
    return [(own[key], snapshot) for snapshot, own, others in sides if snapshot for key in own.keys() - others.keys()]


def _identity(file: DataFile) -> tuple[str, Record | None]:
    """Identifies a file by its path, and a delete file by its partition too, since one Puffin file serves many."""
    return file.file_path, None if file.content == DataFileContent.DATA else file.partition
