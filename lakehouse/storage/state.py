"""One table as it stood when it was loaded: its head, its progress record and its history."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from pyiceberg.manifest import DataFile, DataFileContent, ManifestContent, ManifestEntryStatus
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Operation, Snapshot

from lakehouse.errors import LakehouseError
from lakehouse.planning.inputs import Changes, FileStats
from lakehouse.planning.progress import Position, Progress
from lakehouse.planning.ranges import ALL_TIME, NOTHING, Ranges
from lakehouse.storage.formats import ICEBERG_FORMAT
from lakehouse.storage.manifests import differing_files, manifests_of, touched_entries
from lakehouse.storage.records import SUMMARY_KEY, record_of
from lakehouse.storage.timeline import Timeline

FORMAT_PROPERTY = "lakehouse.format"
EVENT_TIME_PROPERTY = "lakehouse.event-time"
PROGRESS_TAG = "lakehouse_progress"


class TableState:
    _max_snapshots_behind = 50

    def __init__(self, name: str, iceberg: Table, head_id: int | None = None) -> None:
        """`head_id` gives a view of a branch."""
        self.name = name
        self.iceberg = iceberg
        self._snapshots = {snapshot.snapshot_id: snapshot for snapshot in iceberg.metadata.snapshots}
        self.head_id = head_id or iceberg.metadata.current_snapshot_id
        self.head = self.snapshot(self.head_id)

    @property
    def uuid(self) -> str:
        return str(self.iceberg.metadata.table_uuid)

    @property
    def rows(self) -> int:
        if not (summary := self.head and self.head.summary):
            return 0
        return int(summary["total-records"] or 0) - int(summary["total-position-deletes"] or 0)

    @property
    def rows_without_time(self) -> int:
        """Only another writer can store a row whose event time is null."""
        return 0

    @property
    def size(self) -> int:
        """Of its files, in bytes."""
        return size_of(self.head)

    @property
    def has_delete_files(self) -> bool:
        manifests = manifests_of(self.head, self.iceberg.io) if self.head else ()
        return any(
            m.content != ManifestContent.DATA and (m.added_files_count or m.existing_files_count) for m in manifests
        )

    @property
    def event_time(self) -> str | None:
        return self.iceberg.properties.get(EVENT_TIME_PROPERTY)

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline(self.iceberg, self.event_time)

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
            f"{PROGRESS_TAG} was removed. Nothing was changed. Drop it to build it from what input is left."
        )

    @property
    def position(self) -> Position:
        progress = self.progress
        return Position(self.uuid, self.head_id, progress.watermark, progress.pending, expired=progress.expired)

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

    def files(self, within: Ranges) -> Sequence[FileStats]:
        return self.files_at(self.head_id, within)

    def files_at(self, snapshot_id: int | None, within: Ranges) -> Sequence[FileStats]:
        files = self.timeline.files(self.snapshot(snapshot_id), within)
        return [part for file in files for part in self.timeline.parts(file) if within.overlaps(part.range)]

    def changes_since(self, snapshot_id_exclusive: int | None) -> Changes:
        """Iceberg's range reads skip all but appends, so every other change must show up here."""
        if snapshot_id_exclusive == self.head_id:
            return Changes()
        snapshots, consumed = self.snapshots_since(snapshot_id_exclusive), self.snapshot(snapshot_id_exclusive)
        if snapshots is None and (consumed or snapshot_id_exclusive is None):
            oldest = [None, *self.ancestry()][-1]
            has_gap = bool(consumed and oldest and oldest.timestamp_ms > consumed.timestamp_ms)
            return Changes(rewritten=self._difference(consumed, self.head), at_risk=True, lost_history=has_gap)
        if snapshots is None:
            return self._changes_after_expired(snapshot_id_exclusive)
        appended: list[FileStats] = []
        rewritten: list[Ranges] = []
        at_risk = len(snapshots) >= self._max_snapshots_behind
        for snapshot in snapshots:
            if self.is_compaction(snapshot):
                at_risk = True
            elif self._is_streamable(snapshot):
                files = (entry.data_file for entry in touched_entries(snapshot, self.iceberg.io))
                appended += (part for file in files for part in self.timeline.parts(file))
            else:
                rewritten.append(self.touched_by(snapshot))
                at_risk |= not rewritten[-1]  # as after an erasure, whose earlier snapshots are to go
        return Changes(tuple(appended), Ranges.union(rewritten), at_risk)

    def is_compaction(self, snapshot: Snapshot) -> bool:
        """Whether it holds the same rows in other files. It must say so, and the counts of its files must agree."""
        if operation_of(snapshot) != Operation.REPLACE:
            return False
        added, removed = self._added_and_removed(snapshot)
        if not all(map(_is_data, added)) and all(map(_is_data, removed)):
            return False
        rows_added, rows_removed = (sum(f.record_count for f in files if _is_data(f)) for files in (added, removed))
        if rows_added >= rows_removed:
            return rows_added == rows_removed
        # Compaction leaves out the rows that delete files hid.
        parent = self.snapshot(snapshot.parent_snapshot_id)
        return parent is None or any(m.content != ManifestContent.DATA for m in manifests_of(parent, self.iceberg.io))

    def is_only_compacted_since(self, base: "TableState") -> bool:
        snapshots = self.snapshots_since(base.head_id) if self.uuid == base.uuid else None
        return snapshots is not None and all(map(self.is_compaction, snapshots))

    def only_appends(self, snapshot: Snapshot) -> bool:
        """Whether Iceberg's range read gives all that the snapshot did. Its label alone does not tell."""
        if operation_of(snapshot) != Operation.APPEND:
            return False
        added, removed = self._added_and_removed(snapshot)
        listed = {entry.data_file for entry in touched_entries(snapshot, self.iceberg.io)}
        return not removed and all(map(_is_data, added)) and set(added) == listed

    def require_writable(self) -> None:
        if (version := self.iceberg.metadata.format_version) != ICEBERG_FORMAT:
            raise LakehouseError(
                f"{self.name} was upgraded to Iceberg format {version}, and lakehouse writes only format "
                f"{ICEBERG_FORMAT}. Nothing was changed. Register its metadata file from before the upgrade, "
                "or drop it to build it again from what input is left."
            )

    def touched_by(self, snapshot: Snapshot) -> Ranges:
        """By comparing with its parent. Without one, only an append is known to have removed nothing."""
        if parent := self.snapshot(snapshot.parent_snapshot_id):
            return self._difference(parent, snapshot)
        if operation_of(snapshot) != Operation.APPEND:
            return ALL_TIME
        return self.timeline.extent((entry.data_file, snapshot) for entry in touched_entries(snapshot, self.iceberg.io))

    @cached_property
    def changed_by_others(self) -> Ranges:
        """Where other writers have changed rows since the last record."""
        return self.changes_since(self.recorded.snapshot_id).extent if self.recorded else NOTHING

    def _is_streamable(self, snapshot: Snapshot) -> bool:
        """Another writer's rows have no place in the order of ingestion, on which deduplication relies."""
        return operation_of(snapshot) == Operation.APPEND and bool(snapshot.summary and snapshot.summary[SUMMARY_KEY])

    def _changes_after_expired(self, snapshot_id: int | None) -> Changes:
        """If the snapshot's child is still there, nothing that came after it is lost."""
        history = list(self.ancestry())
        touched = ALL_TIME
        if history and history[-1].parent_snapshot_id == snapshot_id:
            touched = Ranges.union(self.touched_by(s) for s in history if not self.is_compaction(s))
        return Changes(rewritten=touched, at_risk=True, lost_consumed=True, lost_history=touched == ALL_TIME)

    def _added_and_removed(self, snapshot: Snapshot) -> tuple[list[DataFile], list[DataFile]]:
        """By comparing with its parent, or else by its own manifests."""
        if parent := self.snapshot(snapshot.parent_snapshot_id):
            files = [(file, owner is snapshot) for file, owner in differing_files(parent, snapshot, self.iceberg.io)]
        else:
            entries = touched_entries(snapshot, self.iceberg.io)
            files = [(entry.data_file, entry.status == ManifestEntryStatus.ADDED) for entry in entries]
        return [file for file, is_added in files if is_added], [file for file, is_added in files if not is_added]

    def _difference(self, one: Snapshot | None, other: Snapshot | None) -> Ranges:
        return self.timeline.extent(differing_files(one, other, self.iceberg.io))


def _is_data(file: DataFile) -> bool:
    return file.content == DataFileContent.DATA


def operation_of(snapshot: Snapshot) -> Operation | None:
    return snapshot.summary.operation if snapshot.summary else None


def size_of(snapshot: Snapshot | None) -> int:
    return int(snapshot.summary["total-files-size"] or 0) if snapshot and snapshot.summary else 0
