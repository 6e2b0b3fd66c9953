"""A table that another engine writes. It has no progress record, so its files stand in for one."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from threading import Lock
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from cachetools import LRUCache, cached
from pyiceberg.expressions import AlwaysTrue
from pyiceberg.io.pyarrow import ArrowScan
from pyiceberg.manifest import DataFile, FileFormat, ManifestFile
from pyiceberg.schema import prune_columns
from pyiceberg.table import FileScanTask, Table
from pyiceberg.table.snapshots import Operation, Snapshot
from pyiceberg.types import TimestampType, TimestamptzType

from lakehouse.caching import cached_property
from lakehouse.errors import LakehouseError
from lakehouse.planning.inputs import FileStats
from lakehouse.planning.progress import Progress
from lakehouse.planning.ranges import ALL_TIME, NOTHING, Grain, Ranges, TimeRange
from lakehouse.planning.times import TICK, from_micros, greatest
from lakehouse.planning.watermarks import watermark_at
from lakehouse.storage.history.manifests import live_entries
from lakehouse.storage.history.state import TableState, operation_of
from lakehouse.storage.history.timeline import ANYWHERE, Timeline

# Statistics that span more than this come from a stray row, and say nothing of the others.
_IMPLAUSIBLE_SPAN = timedelta(days=3650)


@dataclass(frozen=True)
class Reading:
    """How to read event time from a table's files."""

    event_time: str | None
    watermark_delay: timedelta
    now: datetime
    cutoff: datetime
    """Rows dated after this move no watermark."""

    reads_columns: bool
    """Whether to read the event times of a file whose statistics do not tell them."""

    assumed: datetime | None = None
    """A lower bound for the watermark, which `--assume-complete` sets."""


class TimeSummary(NamedTuple):
    latest: datetime | None = None
    rows_without_time: int = 0
    files_without_statistics: int = 0


class ExternalState(TableState):
    _max_snapshots_behind = 1  # its owner expires history without asking who has read it

    def __init__(self, name: str, iceberg: Table, reading: Reading) -> None:
        super().__init__(name, iceberg)
        self._reading = reading
        columns = {field.name: field.field_type for field in iceberg.schema().fields}
        type_ = columns.get(reading.event_time or "")
        if reading.event_time and not isinstance(type_, TimestampType | TimestamptzType):
            times = [name for name, other in columns.items() if isinstance(other, TimestampType | TimestamptzType)]
            fault = f"stores {reading.event_time} as {type_}" if type_ else f"has no column {reading.event_time}"
            raise LakehouseError(
                f"{name} {fault}. As its event_time, name a timestamp column: {', '.join(times) or 'it has none'}."
            )

    @property
    def event_time(self) -> str | None:
        return self._reading.event_time

    @cached_property
    def timeline(self) -> "ExternalTimeline":
        return ExternalTimeline(self.iceberg, self._reading)

    @cached_property
    def time_summary(self) -> TimeSummary:
        return self.timeline.time_summary(self.head) if self._reading.event_time else TimeSummary()

    @property
    def rows_without_time(self) -> int:
        return self.time_summary.rows_without_time

    @cached_property
    def progress(self) -> Progress:
        latest, reading = self.time_summary.latest, self._reading
        arrived = self._arrived()
        # Cap at the commit's time, not the clock's, or the watermark would keep moving without new data.
        by_rows = watermark_at(latest, min(arrived, reading.now), reading.watermark_delay)
        watermark = greatest([by_rows, reading.assumed])
        return Progress(version=0, shape="", watermark=watermark, latest=latest, arrived=arrived)

    @cached_property
    def changed_by_others(self) -> Ranges:
        return NOTHING

    @cached_property
    def spans(self) -> Ranges:
        return ALL_TIME

    def _changed_by_key(self, snapshot: Snapshot) -> Ranges:
        return ALL_TIME

    def _is_streamable(self, snapshot: Snapshot) -> bool:
        return self.only_appends(snapshot)

    def _arrived(self) -> datetime:
        """When rows were last added, as far as the history that is kept tells."""
        millis = self.iceberg.metadata.last_updated_ms
        for snapshot in self.ancestry():
            millis = snapshot.timestamp_ms
            added = int(snapshot.summary["added-records"] or 0) if snapshot.summary else 1
            if added and operation_of(snapshot) != Operation.REPLACE:
                break
        return datetime.fromtimestamp(millis / 1000, UTC)


class ExternalTimeline(Timeline):
    """Other writers' files may lack statistics, or have them stretched by one row that is dated next century."""

    def __init__(self, table: Table, reading: Reading) -> None:
        super().__init__(table, reading.event_time)
        self._table, self._reading = table, reading

    def parts(self, file: DataFile) -> Sequence[FileStats]:
        if self._nulls(file) == file.record_count:
            return []
        start, end = self.range_of(file)
        if self._can_read and (end - start > _IMPLAUSIBLE_SPAN or (self.bounds(file) and end > self._reading.cutoff)):
            return self._read(file)
        return super().parts(file)

    def time_summary(self, snapshot: Snapshot | None) -> TimeSummary:
        counts = [self._summary_of(manifest) for manifest in self._data_manifests(snapshot)]
        return TimeSummary(
            greatest(count.latest for count in counts),
            sum(count.rows_without_time for count in counts),
            sum(count.files_without_statistics for count in counts),
        )

    def _summary_of(self, manifest: ManifestFile) -> TimeSummary:
        key = manifest.manifest_path, self._field, self._can_read
        with _lock:
            if known := _summaries.get(key):
                return known
        files = [entry.data_file for entry in live_entries(manifest, self._io)]
        ends = [end for file in self._newest(files) for end in self._exact_ends(file)]
        time_summary = TimeSummary(
            greatest(end - TICK for end in ends if end <= self._reading.cutoff),
            sum(map(self._rows_without_time, files)),
            sum(not self.bounds(file) and self._nulls(file) != file.record_count for file in files),
        )
        if all(end <= self._reading.cutoff for end in ends):  # else it changes with the clock
            with _lock:
                _summaries[key] = time_summary
        return time_summary

    def _newest(self, files: Sequence[DataFile]) -> list[DataFile]:
        """Returns the files that may hold the latest event time, so that old partitions need not be read."""
        starts = (start for start, end in map(self.range_of, files) if end <= self._reading.cutoff)
        passed = greatest(starts)
        return [file for file in files if passed is None or self.range_of(file).end > passed]

    def _exact_ends(self, file: DataFile) -> list[datetime]:
        if self.bounds(file):
            return [part.range.end for part in self.parts(file)]
        return [part.range.end for part in self._read(file)] if self._can_read else []

    def _rows_without_time(self, file: DataFile) -> int:
        if (nulls := self._nulls(file)) is not None:
            return nulls
        if self._can_read and self.range_of(file) == ANYWHERE:
            return file.record_count - sum(part.rows for part in self._read(file))
        return 0

    def _nulls(self, file: DataFile) -> int | None:
        return None if self._field is None else (file.null_value_counts or {}).get(self._field)

    @property
    def _can_read(self) -> bool:
        return self._reading.reads_columns and self._field is not None

    def _read(self, file: DataFile) -> Sequence[FileStats]:
        assert self._field is not None
        return _days_in(self._table, file, self._field)


_summaries: LRUCache[tuple[str, int | None, bool], TimeSummary] = LRUCache(20_000)
_lock = Lock()


@cached(LRUCache(200_000), key=lambda table, file, field: (file.file_path, field), lock=Lock())
def _days_in(table: Table, file: DataFile, field: int) -> Sequence[FileStats]:
    """Reads one column of one file, and gives the statistics of each day in it. Deleted rows count too."""
    if file.file_format == FileFormat.AVRO:
        raise LakehouseError(
            f"{'.'.join(table.name())} has Avro data files, which carry no statistics of event time. "
            "Rewrite them as Parquet or ORC."
        )
    scan = ArrowScan(table.metadata, table.io, prune_columns(table.schema(), {field}), AlwaysTrue())
    micros = scan.to_table([FileScanTask(file)]).column(0).drop_null().cast(pa.int64())
    times = pa.table({"time": micros, "day": pc.divide(micros, Grain.DAY.length // TICK)})
    days = times.group_by("day").aggregate([("time", "min"), ("time", "max"), ("time", "count")]).to_pylist()
    return [
        FileStats(
            TimeRange(from_micros(day["time_min"]), from_micros(day["time_max"] + 1)),
            day["time_count"],
            max(1, file.file_size_in_bytes * day["time_count"] // len(micros)),
        )
        for day in days
    ]
