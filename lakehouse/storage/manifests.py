"""Reads manifests, and tells from them which event times a file holds."""

from collections.abc import Iterator, Sequence
from threading import Lock

from cachetools import LRUCache, cached
from pyiceberg.io import FileIO
from pyiceberg.manifest import DataFile, ManifestEntry, ManifestEntryStatus, ManifestFile
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.transforms import DayTransform, HourTransform

from lakehouse.planning.inputs import FileStats
from lakehouse.planning.ranges import ALL_TIME, Grain, Ranges, TimeRange
from lakehouse.planning.times import EARLIEST, LATEST, TICK, from_micros

ANYWHERE = TimeRange(EARLIEST, LATEST)
GRAINS: dict[type, Grain] = {HourTransform: Grain.HOUR, DayTransform: Grain.DAY}


# Manifests and their lists never change, and each step reads much the same ones as the last.
@cached(LRUCache(256), key=lambda snapshot, io: snapshot.manifest_list, lock=Lock())
def manifests_of(snapshot: Snapshot, io: FileIO) -> Sequence[ManifestFile]:
    return snapshot.manifests(io)


@cached(LRUCache(50_000, getsizeof=len), key=lambda manifest, io: manifest.manifest_path, lock=Lock())
def entries_of(manifest: ManifestFile, io: FileIO) -> Sequence[ManifestEntry]:
    return manifest.fetch_manifest_entry(io, discard_deleted=False)


def live_entries(manifest: ManifestFile, io: FileIO) -> list[ManifestEntry]:
    return [entry for entry in entries_of(manifest, io) if entry.status != ManifestEntryStatus.DELETED]


def touched_entries(snapshot: Snapshot, io: FileIO) -> Iterator[ManifestEntry]:
    """The files that this snapshot itself added or removed."""
    for manifest in manifests_of(snapshot, io):
        if manifest.added_snapshot_id == snapshot.snapshot_id:
            for entry in entries_of(manifest, io):
                if entry.status != ManifestEntryStatus.EXISTING and entry.snapshot_id == snapshot.snapshot_id:
                    yield entry


class Timeline:
    """Places a table's files in event time."""

    def __init__(self, table: Table, event_time: str | None) -> None:
        self._io = table.io
        self._field = table.schema().find_field(event_time).field_id if event_time else None
        self._grains = {
            spec.spec_id: (index, GRAINS[type(field.transform)])
            for spec in table.metadata.partition_specs
            for index, field in enumerate(spec.fields)
            if field.source_id == self._field and type(field.transform) in GRAINS
        }

    def stats(self, file: DataFile) -> FileStats:
        return FileStats(self.range_of(file), file.record_count, file.file_size_in_bytes)

    def range_of(self, file: DataFile) -> TimeRange:
        """From the file's statistics, else from its partition. Without either it may hold any time."""
        if self._field is not None:
            lower, upper = ((b or {}).get(self._field) for b in (file.lower_bounds, file.upper_bounds))
            if lower and upper:
                return TimeRange(from_micros(_number(lower)), from_micros(_number(upper) + 1))
        if file.spec_id in self._grains:
            index, grain = self._grains[file.spec_id]
            if (ordinal := file.partition[index]) is not None:
                return _partitions(grain, ordinal, ordinal)
        return ANYWHERE

    def files(self, snapshot: Snapshot | None, within: Ranges = ALL_TIME) -> Iterator[DataFile]:
        """The data and delete files of a snapshot that may hold rows in `within`."""
        everything = within == ALL_TIME
        for manifest in manifests_of(snapshot, self._io) if snapshot and within else ():
            if everything or within.overlaps(self._range_of_manifest(manifest)):
                for entry in live_entries(manifest, self._io):
                    if everything or within.overlaps(self.range_of(entry.data_file)):
                        yield entry.data_file

    def _range_of_manifest(self, manifest: ManifestFile) -> TimeRange:
        if manifest.partition_spec_id not in self._grains or not manifest.partitions:
            return ANYWHERE
        index, grain = self._grains[manifest.partition_spec_id]
        summary = manifest.partitions[index]
        if summary.contains_null or not summary.lower_bound or not summary.upper_bound:
            return ANYWHERE
        return _partitions(grain, _number(summary.lower_bound), _number(summary.upper_bound))


def _number(bound: bytes) -> int:
    return int.from_bytes(bound, "little", signed=True)


def _partitions(grain: Grain, first: int, last: int) -> TimeRange:
    micros = grain.length // TICK
    return TimeRange(from_micros(first * micros), from_micros((last + 1) * micros))
