"""Finds the rows whose event time is null or out of range, for readers that take them. They lie at `UNDATED`."""

from dataclasses import replace

from pyiceberg.manifest import DataFile, DataFileContent

from lakehouse.planning.inputs import Changes, FileStats
from lakehouse.planning.ranges import UNDATED, Ranges
from lakehouse.storage.history.manifests import differing_files
from lakehouse.storage.history.state import TableState


def files_with_undated(state: TableState, snapshot: int | None, within: Ranges) -> list[FileStats]:
    """Like `TableState.files_at`, with one more part for each file that may have such rows."""
    files = list(state.files_at(snapshot, within))
    if within.overlaps(UNDATED):
        files += (FileStats(UNDATED, file.record_count, file.file_size_in_bytes) for file in _undated(state, snapshot))
    return files


def changes_with_undated(state: TableState, after: int | None, changes: Changes) -> Changes:
    """Counts any change to such rows as a rewrite, so that only rebuilds have to deal with them."""
    if after == state.head_id or not _may_have_any(state):
        return changes
    differing = [file for file, _ in differing_files(state.snapshot(after), state.head, state.iceberg.io)]
    has_deletes = any(file.content != DataFileContent.DATA for file in differing)
    has_changed = changes.lost_consumed or any(map(state.timeline.may_be_undated, differing))
    if has_changed or (has_deletes and _undated(state, state.head_id)):
        return replace(changes, rewritten=changes.rewritten | Ranges([UNDATED]))
    return changes


def _undated(state: TableState, snapshot: int | None) -> list[DataFile]:
    files = state.timeline.files(state.snapshot(snapshot)) if _may_have_any(state) else ()
    return [file for file in files if state.timeline.may_be_undated(file)]


def _may_have_any(state: TableState) -> bool:
    """Our own tables with partitions have none, or else have them in files that lie at `UNDATED` already."""
    return not (state.timeline.grain and state.progress.version)
