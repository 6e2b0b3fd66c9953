"""Writes the manifests of a snapshot that adds and removes given files.

PyIceberg's own snapshot producers commit as they finish and retry on a newer head. A fenced commit
must do neither, so this builds the snapshot from PyIceberg's manifest writers and commits nothing.
"""

import uuid
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    ManifestContent,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestFile,
    ManifestWriter,
    write_manifest,
    write_manifest_list,
)
from pyiceberg.schema import Schema
from pyiceberg.table.snapshots import Operation, Snapshot, SnapshotSummaryCollector, Summary, update_snapshot_summaries

from lakehouse.storage.manifests import live_entries, manifests_of
from lakehouse.storage.state import TableState

# Every commit adds a manifest and every read opens them all, so the small ones are merged.
_SMALL_MANIFEST_FILES = 200
_MAX_SMALL_MANIFESTS = 12


@dataclass(frozen=True)
class Edit:
    """A change to a table's files. Only an append may be read incrementally."""

    added: Sequence[DataFile] = ()
    removed: Collection[DataFile] = ()
    overwrites: bool = False
    summary: dict[str, str] = field(default_factory=dict)
    forgets: bool = False
    """Whether to drop the manifest entries of files removed earlier, whose statistics still hold row values."""

    schema: Schema | None = None
    """New columns for the table, which take effect in the same commit."""


def write_snapshot(state: TableState, edit: Edit) -> Snapshot:
    """Writes the manifests for a child of the table's head, and returns that snapshot without committing it."""
    state.require_writable()
    table, metadata = state.iceberg, state.iceberg.metadata
    snapshot_id, sequence = metadata.new_snapshot_id(), metadata.next_sequence_number()
    removed = {file for file in edit.removed if file.content == DataFileContent.DATA}
    kept, rewritten = _sort_manifests(state, removed, edit.forgets)

    def new_writer(spec_id: int) -> ManifestWriter:
        path = table.location_provider().new_metadata_location(f"{uuid.uuid4()}-m0.avro")
        spec = metadata.specs()[spec_id]
        return write_manifest(2, spec, table.schema(), table.io.new_output(path), snapshot_id, "deflate")

    written = []
    if edit.added:
        with new_writer(edit.added[0].spec_id) as writer:
            for file in edit.added:
                writer.add(ManifestEntry.from_args(status=ManifestEntryStatus.ADDED, data_file=file))
        written.append(writer.to_manifest_file())
    for manifests in rewritten:
        with new_writer(manifests[0].partition_spec_id) as writer:
            for entry in (entry for manifest in manifests for entry in live_entries(manifest, table.io)):
                (writer.delete if entry.data_file in removed else writer.existing)(entry)
        written.append(writer.to_manifest_file())

    path = table.location_provider().new_metadata_location(f"snap-{snapshot_id}-{uuid.uuid4()}.avro")
    output = table.io.new_output(path)
    with write_manifest_list(2, output, snapshot_id, state.head_id, sequence, "deflate") as manifest_list:
        manifest_list.add_manifests(written + kept)
    return Snapshot(
        snapshot_id=snapshot_id,
        parent_snapshot_id=state.head_id,
        sequence_number=sequence,
        manifest_list=path,
        summary=_summary(state, replace(edit, removed=removed)),
        schema_id=metadata.current_schema_id,
    )


def metadata_files(state: TableState, snapshot: Snapshot) -> list[str]:
    """Returns the paths of the manifests that this snapshot wrote, and of its manifest list."""
    manifests = manifests_of(snapshot, state.iceberg.io)
    own = [m.manifest_path for m in manifests if m.added_snapshot_id == snapshot.snapshot_id]
    return [*own, snapshot.manifest_list]


def _sort_manifests(
    state: TableState, removed: set[DataFile], forgets: bool
) -> tuple[list[ManifestFile], list[list[ManifestFile]]]:
    """Splits the head's manifests into those to keep as they are, and groups that are each rewritten as one."""
    io, spec_id = state.iceberg.io, state.iceberg.metadata.default_spec_id
    kept, small, rewritten = [], [], []
    for manifest in manifests_of(state.head, io) if state.head else ():
        files = (manifest.added_files_count or 0) + (manifest.existing_files_count or 0)
        if not files:
            continue
        if manifest.content != ManifestContent.DATA:
            # This lists delete files. They apply only to older data, so they are harmless to keep.
            kept.append(manifest)
        elif (forgets and manifest.deleted_files_count) or (
            removed and any(entry.data_file in removed for entry in live_entries(manifest, io))
        ):
            rewritten.append([manifest])
        elif files < _SMALL_MANIFEST_FILES and manifest.partition_spec_id == spec_id:
            small.append(manifest)
        else:
            kept.append(manifest)
    if len(small) > _MAX_SMALL_MANIFESTS:
        return kept, [*rewritten, small]
    return small + kept, rewritten


def _summary(state: TableState, edit: Edit) -> Summary:
    specs, schema = state.iceberg.specs(), state.iceberg.schema()
    counts = SnapshotSummaryCollector()
    for file in edit.added:
        counts.add_file(file, schema, specs[file.spec_id])
    for file in edit.removed:
        counts.remove_file(file, schema, specs[file.spec_id])
    operation = Operation.OVERWRITE if edit.overwrites or edit.removed else Operation.APPEND
    summary = Summary(operation=operation, **counts.build(), **edit.summary)
    return update_snapshot_summaries(summary, state.head.summary if state.head else None)
