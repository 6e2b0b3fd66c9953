"""Has PyIceberg share a table's history between versions of its metadata, rather than copy it for each commit."""

from pyiceberg.table.snapshots import MetadataLogEntry, Snapshot, SnapshotLogEntry


def share_history() -> None:
    """These never change. With 200 snapshots, copying them takes most of a commit's time."""
    for kind in (Snapshot, SnapshotLogEntry, MetadataLogEntry):
        kind.__deepcopy__ = lambda self, memo=None: self  # type: ignore[method-assign]
