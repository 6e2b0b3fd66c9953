"""One table as it stood when it was loaded: its head, its progress record and its history."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from pyiceberg.manifest import DataFile
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Operation, Snapshot

from lakehouse.errors import LakehouseError
from lakehouse.planning.inputs import Changes, FileStats
from lakehouse.planning.progress import Position, Progress
from lakehouse.planning.ranges import ALL_TIME, NOTHING, Ranges
from lakehouse.storage.manifests import Timeline, touched_entries
from lakehouse.storage.records import SUMMARY_KEY, record_of

FORMAT_PROPERTY = "lakehouse.format"
EVENT_TIME_PROPERTY = "lakehouse.event-time"
PROGRESS_TAG = "lakehouse_progress"

_MAX_SNAPSHOTS_BEHIND = 50


class TableState:
    def __init__(self, name: str, iceberg: Table) -> None:
        self.name = name
        self.iceberg = iceberg
        self._snapshots = {snapshot.snapshot_id: snapshot for snapshot in iceberg.metadata.snapshots}
        self.head_id = iceberg.metadata.current_snapshot_id
        self.head = self.snapshot(self.head_id)

    @property
    def uuid(self) -> str:
        return str(self.iceberg.metadata.table_uuid)

    @property
    def rows(self) -> int:
        return int(self.head.summary["total-records"] or 0) if self.head and self.head.summary else 0

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline(self.iceberg, self.iceberg.properties.get(EVENT_TIME_PROPERTY))

    @cached_property
    def recorded(self) -> Snapshot | None:
        """The newest snapshot with a record. It comes from main's ancestry, so a rollback restores it."""
        for snapshot in self.ancestry():
            if snapshot.summary and snapshot.summary[SUMMARY_KEY]:
                return snapshot
        # Someone's compaction and expiry have cut the ancestry.
        return self.iceberg.snapshot_by_name(PROGRESS_TAG)

    @cached_property
    def progress(self) -> Progress:
        if self.recorded and (record := record_of(self.recorded, self.name)):
            return record
        raise LakehouseError(
            f"{self.name} has lost its progress record: its snapshots were expired and the tag "
            f"{PROGRESS_TAG} was removed. Nothing was changed. Drop the table to build it again."
        )

    @property
    def position(self) -> Position:
        return Position(self.uuid, self.head_id, self.progress.watermark, self.progress.pending)

    def snapshot(self, snapshot_id: int | None) -> Snapshot | None:
        return None if snapshot_id is None else self._snapshots.get(snapshot_id)

    def ancestry(self, of: Snapshot | None = None) -> Iterable[Snapshot]:
        """From the head backwards, as far as history is kept."""
        snapshot = of or self.head
        while snapshot:
            yield snapshot
            snapshot = self.snapshot(snapshot.parent_snapshot_id)

    def snapshots_since(self, snapshot_id_exclusive: int | None) -> list[Snapshot] | None:
        """Oldest first. None if that snapshot is no ancestor: it was rolled back, or history is gone."""
        since: list[Snapshot] = []
        for snapshot in self.ancestry():
            if snapshot.snapshot_id == snapshot_id_exclusive:
                return since[::-1]
            since.append(snapshot)
        return None

    def has_batch(self, batch: str) -> bool:
        records = (record_of(snapshot, self.name) for snapshot in self._snapshots.values())
        return any(record and record.batch == batch for record in records)

    def files(self, within: Ranges, at: int | None = None) -> Sequence[FileStats]:
        snapshot = self.head if at is None else self.snapshot(at)
        return [self.timeline.stats(file) for file in self.timeline.files(snapshot, within)]

    def changes_since(self, snapshot_id_exclusive: int | None) -> Changes:
        """Iceberg's range reads skip all but appends, so every other change must show up here."""
        if snapshot_id_exclusive == self.head_id:
            return Changes()
        snapshots = self.snapshots_since(snapshot_id_exclusive)
        if snapshots is None:
            return Changes(rewritten=self._difference(self.snapshot(snapshot_id_exclusive)), at_risk=True)
        appended: list[FileStats] = []
        rewritten: list[DataFile] = []
        at_risk = len(snapshots) >= _MAX_SNAPSHOTS_BEHIND
        for snapshot in snapshots:
            operation = snapshot.summary.operation if snapshot.summary else None
            if operation == Operation.REPLACE:  # compaction: other files, the same rows
                at_risk = True
                continue
            files = [entry.data_file for entry in touched_entries(snapshot, self.iceberg.io)]
            # Another writer's rows have no place in the order of ingestion, on which deduplication relies.
            if operation == Operation.APPEND and snapshot.summary and snapshot.summary[SUMMARY_KEY]:
                appended += map(self.timeline.stats, files)
            else:
                rewritten += files
        return Changes(tuple(appended), self._extent(rewritten), at_risk)

    def touched_by(self, snapshot: Snapshot) -> Ranges:
        return self._extent(entry.data_file for entry in touched_entries(snapshot, self.iceberg.io))

    @property
    def tampered(self) -> Ranges:
        """Where other writers have changed rows since the last record."""
        return self.changes_since(self.recorded.snapshot_id).extent if self.recorded else NOTHING

    def _difference(self, other: Snapshot | None) -> Ranges:
        if other is None:
            return ALL_TIME
        return self._extent(set(self.timeline.files(other)) ^ set(self.timeline.files(self.head)))

    def _extent(self, files: Iterable[DataFile]) -> Ranges:
        return Ranges(map(self.timeline.range_of, files))
