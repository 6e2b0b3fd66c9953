"""Describes one table as it was when it was loaded: its head, its progress record and its history."""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from itertools import zip_longest
from typing import Self

from pyiceberg.manifest import DataFile, DataFileContent, ManifestContent, ManifestEntryStatus
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Operation, Snapshot

from lakehouse.caching import cached_property
from lakehouse.errors import LakehouseError
from lakehouse.planning.inputs import Changes, FileStats
from lakehouse.planning.progress import Position, Progress
from lakehouse.planning.ranges import ALL_TIME, NOTHING, Ranges
from lakehouse.storage.formats import ICEBERG_FORMAT
from lakehouse.storage.history.manifests import differing_files, manifests_of, touched_entries
from lakehouse.storage.history.timeline import Timeline
from lakehouse.storage.records import SUMMARY_KEY, record_of

CLAIM_PREFIX = "lakehouse.claim."
FORMAT_PROPERTY = "lakehouse.format"
EVENT_TIME_PROPERTY = "lakehouse.event-time"
PROGRESS_TAG = "lakehouse_progress"
REMOVED_ROWS = "lakehouse.removed-rows"


class TableState:
    _max_snapshots_behind = 50

    def __init__(self, name: str, iceberg: Table, head_id: int | None = None) -> None:
        """Pass `head_id` to see the table from a snapshot other than main's head, such as the tip of a branch."""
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
        return _total(self.head, "records") - self.hidden_rows

    @property
    def hidden_rows(self) -> int:
        """The number of rows that position delete files hide."""
        return _total(self.head, "position-deletes")

    @property
    def rows_without_time(self) -> int:
        """The number of rows whose event time is null. Only another writer can store such a row."""
        return 0

    @property
    def size(self) -> int:
        """The total size of its files, in bytes."""
        return _total(self.head, "files-size")

    @property
    def has_delete_files(self) -> bool:
        manifests = manifests_of(self.head, self.iceberg.io) if self.head else ()
        return any(
            m.content != ManifestContent.DATA and (m.added_files_count or m.existing_files_count) for m in manifests
        )

    @property
    def event_time(self) -> str | None:
        return self.iceberg.properties.get(EVENT_TIME_PROPERTY) or None

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline(self.iceberg, self.event_time)

    @cached_property
    def recorded(self) -> Snapshot | None:
        """The newest snapshot with a progress record. It is sought in main's ancestry, so a rollback restores it."""
        for snapshot in self.ancestry():
            if snapshot.summary and snapshot.summary[SUMMARY_KEY]:
                return snapshot
        # Another tool's compaction and expiry have removed every record from the ancestry, but the tag keeps the last.
        return self.iceberg.snapshot_by_name(PROGRESS_TAG)

    @cached_property
    def progress(self) -> Progress:
        if self.recorded and (record := record_of(self.recorded, self.name)):
            return record
        raise LakehouseError(
            f"{self.name} has lost its progress record: its snapshots were expired and the tag "
            f"{PROGRESS_TAG} was removed. Nothing was changed. Drop it to build it from what input is left."
        )

    def with_progress(self, progress: Progress) -> Self:
        """A copy that has this record, as it would after a commit that changes nothing else."""
        other = copy(self)
        other.progress = progress
        return other

    def at(self, snapshot_id: int | None) -> Self:
        """The table as it was at an earlier snapshot, in its present columns."""
        other = copy(self)
        for name in vars(self):
            if isinstance(getattr(type(self), name, None), cached_property):
                delattr(other, name)
        other.head_id, other.head = snapshot_id, self.snapshot(snapshot_id)
        return other

    @property
    def has_own_record(self) -> bool:
        """Whether its record is from no later than its head. The tag's may be later, after `at`."""
        return bool(self.recorded and self.head and self.recorded.timestamp_ms <= self.head.timestamp_ms)

    def position_in(self, read: "TableState") -> Position | None:
        return self.progress.position_of(read.uuid)

    @property
    def position(self) -> Position:
        # A keyed table is rebuilt by key and writes only what differs, so its readers follow rather than wait.
        progress = self.progress
        pending = progress.pending if self.timeline.grain else NOTHING
        schema = self.iceberg.metadata.current_schema_id
        return Position(self.uuid, self.head_id, progress.watermark, pending, schema, progress.expired)

    @cached_property
    def spans(self) -> Ranges:
        """The event times outside which the table has never had a row."""
        is_keyed = self.event_time and not self.timeline.grain
        return self.progress.spans if is_keyed and not self.changed_by_others else ALL_TIME

    def snapshot(self, snapshot_id: int | None) -> Snapshot | None:
        return None if snapshot_id is None else self._snapshots.get(snapshot_id)

    def ancestry(self, of: Snapshot | None = None) -> Iterable[Snapshot]:
        """Yields snapshots from `of`, or else the head, back through their parents as far as history is kept."""
        snapshot = of or self.head
        while snapshot:
            yield snapshot
            snapshot = self.snapshot(snapshot.parent_snapshot_id)

    def snapshots_since(self, snapshot_id_exclusive: int | None) -> list[Snapshot] | None:
        """Lists the later snapshots, oldest first, or returns None if that one was rolled back or history is gone."""
        since: list[Snapshot] = []
        for snapshot in self.ancestry():
            if snapshot.snapshot_id == snapshot_id_exclusive:
                return since[::-1]
            since.append(snapshot)
        return None

    def files_appended(self, after: int | None, until: int | None) -> list[DataFile] | None:
        """The files that Iceberg's range read takes. None if the history between the two snapshots is not all kept."""
        snapshots = self.at(until).snapshots_since(after)
        if snapshots is None:
            return None
        appends = (snapshot for snapshot in snapshots if operation_of(snapshot) == Operation.APPEND)
        entries = (entry for snapshot in appends for entry in touched_entries(snapshot, self.iceberg.io))
        return [e.data_file for e in entries if e.status == ManifestEntryStatus.ADDED and _is_data(e.data_file)]

    def files(self, within: Ranges) -> Sequence[FileStats]:
        return self.files_at(self.head_id, within)

    def files_at(self, snapshot_id: int | None, within: Ranges) -> Sequence[FileStats]:
        files = self.timeline.files(self.snapshot(snapshot_id), within)
        return [part for part in self._parts(files, self.spans) if within.overlaps(part.range)]

    def changes_since(self, snapshot_id_exclusive: int | None) -> Changes:
        """Finds what changed after a snapshot. Iceberg's range reads see only appends, so the rest must show here."""
        changes = self._changes_since(snapshot_id_exclusive)
        if changes.rewritten:
            changes = replace(changes, rewritten=changes.rewritten & self.spans)
        # Rows without event time have changed. A reader must record that it has seen them, to share a later moment.
        if changes == Changes() and any(map(self.changes_rows, self.snapshots_since(snapshot_id_exclusive) or ())):
            return Changes(at_risk=True)
        return changes

    def changes_rows(self, snapshot: Snapshot) -> bool:
        """Whether the snapshot may have other rows than its parent. Only our own summaries are trusted to say no."""
        if snapshot.summary and snapshot.summary[SUMMARY_KEY]:
            return bool(snapshot.summary["added-data-files"] or snapshot.summary["deleted-data-files"])
        return not self.is_compaction(snapshot)

    def _changes_since(self, snapshot_id_exclusive: int | None) -> Changes:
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
        for snapshot, child in zip_longest(snapshots, snapshots[1:]):
            if self.is_compaction(snapshot):
                at_risk = True
            elif self._is_streamable(snapshot):
                files = (entry.data_file for entry in touched_entries(snapshot, self.iceberg.io))
                appended += self._parts(files, self._changed_by_key(snapshot))
            elif child and removed_rows_of(snapshot) and self._is_streamable(child):
                rewritten.append(self._changed_by_key(child))
            else:
                rewritten.append(self.touched_by(snapshot))
                at_risk |= not rewritten[-1]  # No row changed, as after an erasure, which expires older snapshots.
        return Changes(tuple(appended), Ranges.union(rewritten), at_risk)

    def is_compaction(self, snapshot: Snapshot) -> bool:
        """Whether the snapshot only moved rows to other files. It must be a `replace` whose row counts agree."""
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
        """Whether Iceberg's range read returns all that the snapshot changed. The label `append` does not prove it."""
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
        """Returns the event times that a snapshot changed.

        If its parent is gone, it is taken to have changed all times, unless it is an append.
        """
        if parent := self.snapshot(snapshot.parent_snapshot_id):
            return self._difference(parent, snapshot)
        if operation_of(snapshot) != Operation.APPEND:
            return ALL_TIME
        return self.timeline.extent((entry.data_file, snapshot) for entry in touched_entries(snapshot, self.iceberg.io))

    @cached_property
    def changed_by_others(self) -> Ranges:
        """The event times at which other writers have changed rows since the last progress record."""
        return self._changes_since(self.recorded.snapshot_id).extent if self.recorded else NOTHING

    def _changed_by_key(self, snapshot: Snapshot) -> Ranges:
        """The event times at which a keyed table's batch changed rows, by its record. All time for any other table."""
        record = record_of(snapshot, self.name) if self.event_time and not self.timeline.grain else None
        return record.changed if record else ALL_TIME

    def _parts(self, files: Iterable[DataFile], spans: Ranges) -> Iterator[FileStats]:
        """Places files in event time, given that their rows lie in `spans`."""
        for part in (part for file in files for part in self.timeline.parts(file)):
            ranges = [part.range] if spans == ALL_TIME else Ranges([part.range]) & spans
            yield from (FileStats(each, -(-part.rows // len(ranges)), part.size // len(ranges)) for each in ranges)

    def _is_streamable(self, snapshot: Snapshot) -> bool:
        """Whether it is an append by lakehouse. Others' rows lack the ingestion order that deduplication relies on."""
        return operation_of(snapshot) == Operation.APPEND and bool(snapshot.summary and snapshot.summary[SUMMARY_KEY])

    def _changes_after_expired(self, snapshot_id: int | None) -> Changes:
        """Finds what changed after an expired snapshot. Unless its child is still there, anything may have changed."""
        history = list(self.ancestry())
        touched = ALL_TIME
        if history and history[-1].parent_snapshot_id == snapshot_id:
            touched = Ranges.union(self.touched_by(s) for s in history if not self.is_compaction(s))
        return Changes(rewritten=touched, at_risk=True, lost_consumed=True, lost_history=touched == ALL_TIME)

    def _added_and_removed(self, snapshot: Snapshot) -> tuple[list[DataFile], list[DataFile]]:
        """Lists the files that a snapshot added and removed, by comparison with its parent if that still exists."""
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


def removed_rows_of(snapshot: Snapshot) -> int | None:
    """The id of the snapshot, outside main, that holds the rows which this one removed. Only a keyed batch has one."""
    text = snapshot.summary[REMOVED_ROWS] if snapshot.summary else None
    return int(text) if text else None


def operation_of(snapshot: Snapshot) -> Operation | None:
    return snapshot.summary.operation if snapshot.summary else None


def _total(snapshot: Snapshot | None, what: str) -> int:
    return int(snapshot.summary[f"total-{what}"] or 0) if snapshot and snapshot.summary else 0
