"""Tells from metadata where to read the rows that came and went between two snapshots of a table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pyiceberg.manifest import DataFile, DataFileContent
from pyiceberg.table.snapshots import Operation, Snapshot

from lakehouse.errors import LakehouseError
from lakehouse.storage.history.manifests import differing_files
from lakehouse.storage.history.state import TableState, operation_of, removed_rows_of
from lakehouse.storage.history.timeline import may_apply
from lakehouse.storage.records import SUMMARY_KEY, record_of


class Between(NamedTuple):
    after: int | None
    until: int | None


class Rewritten(NamedTuple):
    """Two snapshots that differ only in the rows of these data files."""

    between: Between
    files: Sequence[DataFile]


@dataclass(frozen=True)
class Feed:
    """The changes are the `inserted` rows, less the `removed` ones, plus the difference in what is `rewritten`."""

    inserted: Sequence[Between] = ()
    removed: Sequence[Between] = ()
    """The snapshots, outside main, to which keyed batches have appended the rows that they removed."""

    rewritten: Rewritten | None = None
    size: int = 0
    """The bytes to read."""

    def __bool__(self) -> bool:
        return bool(self.inserted or self.removed or self.rewritten)

    @property
    def only_inserts(self) -> bool:
        return not (self.removed or self.rewritten)


def feed_since(state: TableState, after: int | None, *, with_retention: bool = True) -> Feed:
    """Plans how to read the changes from a snapshot to the head. Without a snapshot, every row is a change."""
    if after == state.head_id:
        return Feed()
    if after is None:
        return Feed([Between(None, state.head_id)], size=state.size)
    start = require_snapshot(state, after)
    if (snapshots := state.snapshots_since(after)) is None:  # The table was rolled back, or its history has a gap.
        return _with_rewritten(state, start, state.head, Feed())

    def is_passed_over(snapshot: Snapshot) -> bool:
        record = None if with_retention else record_of(snapshot, state.name)
        return bool(record and record.operation == "retain") or state.is_compaction(snapshot)

    told = [is_passed_over(s) or state.only_appends(s) or _has_removed_rows(state, s) for s in snapshots]
    if all(told):
        return _told(state, [snapshots])
    first, last = told.index(False), len(told) - 1 - told[::-1].index(False)
    around = _told(state, [snapshots[:first], snapshots[last + 1 :]])
    return _with_rewritten(state, [start, *snapshots][first], snapshots[last], around)


def require_snapshot(state: TableState, snapshot_id: int) -> Snapshot:
    if snapshot := state.snapshot(snapshot_id):
        return snapshot
    oldest = f" The oldest is {[*state.ancestry()][-1].snapshot_id}." if state.head else ""
    raise LakehouseError(f"{state.name} has no snapshot {snapshot_id!r}. It may have expired.{oldest}")


def _has_removed_rows(state: TableState, snapshot: Snapshot) -> bool:
    return state.snapshot(removed_rows_of(snapshot)) is not None


def _told(state: TableState, stretches: Sequence[Sequence[Snapshot]]) -> Feed:
    """The feed of stretches of history in which each snapshot appends, has kept what it removed, or changes no row."""
    inserted, removed, size = [], [], 0
    for snapshots in stretches:
        if appends := [s for s in snapshots if operation_of(s) == Operation.APPEND and _adds_rows(s)]:
            inserted.append(Between(appends[0].parent_snapshot_id, appends[-1].snapshot_id))
        kept = [rows for snapshot in snapshots if (rows := state.snapshot(removed_rows_of(snapshot)))]
        removed += [Between(rows.parent_snapshot_id, rows.snapshot_id) for rows in kept]
        size += sum(int(s.summary["added-files-size"] or 0) for s in (*appends, *kept) if s.summary)
    return Feed(inserted, removed, size=size)


def _adds_rows(append: Snapshot) -> bool:
    """Whether an append may have added rows. Only the summaries that lakehouse wrote are trusted to say no."""
    return not (append.summary and append.summary[SUMMARY_KEY] and not append.summary["added-records"])


def _with_rewritten(state: TableState, old: Snapshot, new: Snapshot | None, rest: Feed) -> Feed:
    if not (files := list({file.file_path: file for file in _affected(state, old, new)}.values())):
        return rest
    rewritten = Rewritten(Between(old.snapshot_id, new.snapshot_id if new else None), files)
    return Feed(rest.inserted, rest.removed, rewritten, rest.size + sum(file.file_size_in_bytes for file in files))


def _affected(state: TableState, old: Snapshot, new: Snapshot | None) -> Iterator[DataFile]:
    """Yields the data files that only one of the snapshots has, and those to which a differing delete file applies."""
    differing = [file for file, _ in differing_files(old, new, state.iceberg.io)]
    yield from (file for file in differing if file.content == DataFileContent.DATA)
    if deletes := [file for file in differing if file.content != DataFileContent.DATA]:
        yield from (file for file in state.timeline.files(new) if any(may_apply(each, file) for each in deletes))
