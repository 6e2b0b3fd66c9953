"""Writes the manifests of a snapshot that adds and removes given files.

PyIceberg's own snapshot producers commit as they finish and retry on a newer head. A fenced commit
must do neither, so this builds the snapshot from PyIceberg's manifest writers and commits nothing.
"""

import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from pyiceberg.manifest import (
    UNASSIGNED_SEQ,
    DataFile,
    DataFileContent,
    ManifestContent,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestFile,
    ManifestWriter,
    ManifestWriterV2,
    write_manifest_list,
)
from pyiceberg.schema import Schema
from pyiceberg.table.snapshots import Operation, Snapshot, SnapshotSummaryCollector, Summary, update_snapshot_summaries
from pyiceberg.typedef import TableVersion

from lakehouse.storage.history.manifests import live_entries, manifests_of, remember_entries, remember_list
from lakehouse.storage.history.state import TableState
from lakehouse.storage.history.timeline import delete_files_of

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

    properties: Mapping[str, str] = field(default_factory=dict)
    """Properties to set in the same commit."""


class _DeleteManifestWriter(ManifestWriterV2):
    """PyIceberg writes manifests only of data files."""

    def content(self) -> ManifestContent:
        return ManifestContent.DELETES

    @property
    def _meta(self) -> dict[str, str]:
        return {**super()._meta, "content": "deletes"}

    def _with_partition(self, format_version: TableVersion) -> Schema:
        """PyIceberg declares `equality_ids` a list of longs, and Iceberg's Java reads only one of ints."""
        text = super()._with_partition(format_version).model_dump_json()
        return Schema.model_validate_json(
            text.replace('"element-id":136,"element":"long"', '"element-id":136,"element":"int"')
        )


def write_snapshot(
    state: TableState, edit: Edit, parent: Snapshot | None = None, after: Snapshot | None = None
) -> Snapshot:
    """Writes the manifests for a child of `parent`, or else of the head. `after` comes before it in the same commit."""
    state.require_writable()
    table, metadata = state.iceberg, state.iceberg.metadata
    sequence = (after.sequence_number or 0) + 1 if after else metadata.next_sequence_number()
    snapshot_id, parent, removed = metadata.new_snapshot_id(), parent or state.head, set(edit.removed)
    if removed and (deletes := delete_files_of(parent, table.io)) and removed.issuperset(state.timeline.files(parent)):
        removed.update(deletes)  # They would delete nothing, but count against the table's rows.
    kept, rewritten = _sort_manifests(state, parent, removed, edit.forgets)

    def new_writer(spec_id: int, has_data: bool) -> ManifestWriter:
        output = table.io.new_output(table.location_provider().new_metadata_location(f"{uuid.uuid4()}-m0.avro"))
        writer = ManifestWriterV2 if has_data else _DeleteManifestWriter
        return writer(metadata.specs()[spec_id], table.schema(), output, snapshot_id, "deflate")

    written = []
    for has_data in (True, False):
        if not (added := [file for file in edit.added if (file.content == DataFileContent.DATA) == has_data]):
            continue
        with new_writer(added[0].spec_id, has_data) as writer:
            for file in added:
                writer.add(ManifestEntry.from_args(status=ManifestEntryStatus.ADDED, data_file=file))
        written.append(writer.to_manifest_file())
        remember_entries(written[-1], [_as_read(file, snapshot_id, sequence) for file in added])
    for manifests in rewritten:
        with new_writer(manifests[0].partition_spec_id, manifests[0].content == ManifestContent.DATA) as writer:
            for entry in (entry for manifest in manifests for entry in live_entries(manifest, table.io)):
                (writer.delete if entry.data_file in removed else writer.existing)(entry)
        written.append(writer.to_manifest_file())

    path = table.location_provider().new_metadata_location(f"snap-{snapshot_id}-1-{uuid.uuid4()}.avro")
    output, parent_id = table.io.new_output(path), parent.snapshot_id if parent else None
    for manifest in written:
        manifest.sequence_number = sequence
        if manifest.min_sequence_number == UNASSIGNED_SEQ:
            manifest.min_sequence_number = sequence
    with write_manifest_list(2, output, snapshot_id, parent_id, sequence, "deflate") as manifest_list:
        manifest_list.add_manifests(written + kept)
    remember_list(path, written + kept)
    return Snapshot(
        snapshot_id=snapshot_id,
        parent_snapshot_id=parent_id,
        sequence_number=sequence,
        manifest_list=path,
        summary=_summary(state, parent, replace(edit, removed=removed)),
        schema_id=edit.schema.schema_id if edit.schema else metadata.current_schema_id,
    )


def _as_read(file: DataFile, snapshot_id: int, sequence: int) -> ManifestEntry:
    """The entry of an added file, with the numbers that a reader takes from the manifest list."""
    return ManifestEntry.from_args(
        status=ManifestEntryStatus.ADDED,
        snapshot_id=snapshot_id,
        sequence_number=sequence,
        file_sequence_number=sequence,
        data_file=file,
    )


def metadata_files(state: TableState, snapshots: Iterable[Snapshot]) -> Iterator[str]:
    """Yields the paths of the manifests that these snapshots wrote, and of their manifest lists."""
    for snapshot in snapshots:
        manifests = manifests_of(snapshot, state.iceberg.io)
        yield from (each.manifest_path for each in manifests if each.added_snapshot_id == snapshot.snapshot_id)
        yield snapshot.manifest_list


def _sort_manifests(
    state: TableState, parent: Snapshot | None, removed: set[DataFile], forgets: bool
) -> tuple[list[ManifestFile], list[list[ManifestFile]]]:
    """Splits the parent's manifests into those to keep as they are, and groups that are each rewritten as one."""
    io, spec_id = state.iceberg.io, state.iceberg.metadata.default_spec_id
    kept, small, rewritten = [], [], []
    for manifest in manifests_of(parent, io) if parent else ():
        files = (manifest.added_files_count or 0) + (manifest.existing_files_count or 0)
        if not files:
            continue
        if (forgets and manifest.deleted_files_count) or (
            removed and any(entry.data_file in removed for entry in live_entries(manifest, io))
        ):
            rewritten.append([manifest])
        elif files < _SMALL_MANIFEST_FILES and (manifest.partition_spec_id, manifest.content) == (
            spec_id,
            ManifestContent.DATA,
        ):
            small.append(manifest)
        else:
            kept.append(manifest)
    if len(small) > _MAX_SMALL_MANIFESTS:
        return kept, [*rewritten, small]
    return small + kept, rewritten


def _summary(state: TableState, parent: Snapshot | None, edit: Edit) -> Summary:
    specs, schema = state.iceberg.specs(), state.iceberg.schema()
    counts = SnapshotSummaryCollector()
    for file in edit.added:
        counts.add_file(file, schema, specs[file.spec_id])
    for file in edit.removed:
        counts.remove_file(file, schema, specs[file.spec_id])
    operation = Operation.OVERWRITE if edit.overwrites or edit.removed else Operation.APPEND
    summary = Summary(operation=operation, **counts.build(), **edit.summary)
    return update_snapshot_summaries(summary, parent.summary if parent else None)
