"""Tells from a table's manifests which event times each file holds."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from pyiceberg.io import FileIO
from pyiceberg.manifest import DataFile, DataFileContent, ManifestContent, ManifestEntry, ManifestFile
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.transforms import DayTransform, HourTransform

from lakehouse.planning.inputs import FileStats
from lakehouse.planning.ranges import ALL_TIME, UNDATED, Grain, Ranges, TimeRange
from lakehouse.planning.times import EARLIEST, LATEST, TICK, from_micros
from lakehouse.storage.history.manifests import live_entries, manifests_of

ANYWHERE = TimeRange(EARLIEST, LATEST)
GRAINS: dict[type, Grain] = {HourTransform: Grain.HOUR, DayTransform: Grain.DAY}

HOLDS_UNDATED = "lakehouse.holds-undated-rows"
"""A table with this property has the null partition, and any outside `ALL_TIME`, lie at `UNDATED`."""

DELETED_FROM = 2147483546  # the field id of `file_path` in a position delete file


class Timeline:
    """Places a table's files in event time."""

    def __init__(self, table: Table, event_time: str | None) -> None:
        self._io, self._holds_undated = table.io, HOLDS_UNDATED in table.properties
        self._field = table.schema().find_field(event_time).field_id if event_time else None
        self._grains = {
            spec.spec_id: (index, GRAINS[type(field.transform)])
            for spec in table.metadata.partition_specs
            for index, field in enumerate(spec.fields)
            if field.source_id == self._field and type(field.transform) in GRAINS
        }
        self.grain = self._grains.get(table.metadata.default_spec_id, (0, None))[1]

    def parts(self, file: DataFile) -> Sequence[FileStats]:
        """Returns the time range, rows and size of a data file. A subclass may split it into several parts."""
        return [FileStats(self.range_of(file), file.record_count, file.file_size_in_bytes)]

    def range_of(self, file: DataFile) -> TimeRange:
        """Returns a file's time range from its statistics, else from its partition, else all time."""
        if self._holds_undated and self.may_be_undated(file):
            return UNDATED
        if bounds := self.bounds(file):
            return bounds
        if file.spec_id in self._grains:
            index, grain = self._grains[file.spec_id]
            if (ordinal := file.partition[index]) is not None:
                return _partitions(grain, ordinal, ordinal)
        return ANYWHERE

    def may_be_undated(self, file: DataFile) -> bool:
        """Whether it is a data file that may have rows whose event time is null, or outside `ALL_TIME`."""
        if file.content != DataFileContent.DATA or self._field is None:
            return False
        if (bounds := self.bounds(file)) and (bounds.start == EARLIEST or bounds.end == LATEST):
            return True
        if (nulls := (file.null_value_counts or {}).get(self._field)) is not None:
            return nulls > 0
        return file.spec_id not in self._grains or file.partition[self._grains[file.spec_id][0]] is None

    def lie_within(self, files: Iterable[DataFile], ranges: Ranges) -> bool:
        """Whether statistics prove that every row of these files has an event time in `ranges`."""
        for file in files:
            if self.may_be_undated(file) or not (bounds := self.bounds(file)) or Ranges([bounds]) - ranges:
                return False
        return True

    def files(self, snapshot: Snapshot | None, within: Ranges = ALL_TIME) -> Iterator[DataFile]:
        """The data files of a snapshot that may hold rows in `within`."""
        return (entry.data_file for entry in self.entries(snapshot, within))

    def entries(self, snapshot: Snapshot | None, within: Ranges) -> Iterator[ManifestEntry]:
        everything = within == ALL_TIME
        for manifest in self._data_manifests(snapshot) if within else ():
            if everything or within.overlaps(self._range_of_manifest(manifest)):
                for entry in live_entries(manifest, self._io):
                    if everything or within.overlaps(self.range_of(entry.data_file)):
                        yield entry

    def extent(self, files: Iterable[tuple[DataFile, Snapshot]]) -> Ranges:
        """Returns the event times of the rows that these files hold or, for delete files, delete in their snapshot."""
        ranges: list[TimeRange] = []
        deletes: defaultdict[int, list[DataFile]] = defaultdict(list)
        snapshots = {}
        for file, snapshot in files:
            if file.content == DataFileContent.DATA:
                ranges += (part.range for part in self.parts(file))
            elif self._field in (file.equality_ids or ()) and (bounds := self.bounds(file)):
                ranges.append(bounds)
            else:
                deletes[snapshot.snapshot_id].append(file)
                snapshots[snapshot.snapshot_id] = snapshot
        for snapshot_id, own in deletes.items():
            for file in self.files(snapshots[snapshot_id]):
                if any(may_apply(delete, file) for delete in own):
                    ranges += (part.range for part in self.parts(file))
        return Ranges(ranges)

    def bounds(self, file: DataFile) -> TimeRange | None:
        if self._field is None:
            return None
        lower, upper = ((bounds or {}).get(self._field) for bounds in (file.lower_bounds, file.upper_bounds))
        return TimeRange(from_micros(_number(lower)), from_micros(_number(upper) + 1)) if lower and upper else None

    def _data_manifests(self, snapshot: Snapshot | None) -> Iterator[ManifestFile]:
        manifests = manifests_of(snapshot, self._io) if snapshot else ()
        return (manifest for manifest in manifests if manifest.content == ManifestContent.DATA)

    def _range_of_manifest(self, manifest: ManifestFile) -> TimeRange:
        if manifest.partition_spec_id not in self._grains or not manifest.partitions:
            return ANYWHERE
        index, grain = self._grains[manifest.partition_spec_id]
        summary = manifest.partitions[index]
        if summary.contains_null or not summary.lower_bound or not summary.upper_bound:
            return ANYWHERE
        start, end = _partitions(grain, _number(summary.lower_bound), _number(summary.upper_bound))
        return ANYWHERE if self._holds_undated and (start == EARLIEST or end == LATEST) else TimeRange(start, end)


def delete_files_of(snapshot: Snapshot | None, io: FileIO) -> list[DataFile]:
    return [entry.data_file for entry in delete_entries_of(snapshot, io)]


def delete_entries_of(snapshot: Snapshot | None, io: FileIO) -> list[ManifestEntry]:
    manifests = [m for m in manifests_of(snapshot, io) if m.content != ManifestContent.DATA] if snapshot else []
    return [entry for manifest in manifests for entry in live_entries(manifest, io)]


def may_apply(delete: DataFile, data: DataFile) -> bool:
    """A delete file applies within its partition, or everywhere if it has none, and may name its data files."""
    if len(delete.partition) and (delete.spec_id, delete.partition) != (data.spec_id, data.partition):
        return False
    first, last = _targets(delete)
    return not (first and last) or first <= data.file_path.encode() <= last


def sole_target(delete: DataFile) -> str | None:
    """The path of the data file that a position delete file applies to, if there is only one."""
    first, last = _targets(delete)
    return first.decode() if first and first == last else None


def _targets(delete: DataFile) -> tuple[bytes | None, bytes | None]:
    return (delete.lower_bounds or {}).get(DELETED_FROM), (delete.upper_bounds or {}).get(DELETED_FROM)


def _number(bound: bytes) -> int:
    return int.from_bytes(bound, "little", signed=True)


def _partitions(grain: Grain, first: int, last: int) -> TimeRange:
    micros = grain.length // TICK
    return TimeRange(from_micros(first * micros), from_micros((last + 1) * micros))
