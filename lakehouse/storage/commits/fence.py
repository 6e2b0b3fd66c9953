"""Fenced commits: stage files on a private branch, then move main only if it has not moved."""

import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime

from pyiceberg.exceptions import CommitFailedException
from pyiceberg.manifest import DataFile, ManifestEntryStatus
from pyiceberg.schema import Schema
from pyiceberg.table.refs import SnapshotRefType
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.table.update import (
    AddSchemaUpdate,
    AddSnapshotUpdate,
    AssertCurrentSchemaId,
    AssertRefSnapshotId,
    AssertTableUUID,
    RemoveSnapshotRefUpdate,
    RemoveSnapshotsUpdate,
    SetCurrentSchemaUpdate,
    SetPropertiesUpdate,
    SetSnapshotRefUpdate,
    TableRequirement,
    TableUpdate,
)
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_random_exponential

from lakehouse.errors import LakehouseError, LostRace, UnknownOutcome
from lakehouse.logs import logged
from lakehouse.storage.catalogs.store import Store
from lakehouse.storage.commits.snapshots import Edit, metadata_files, write_snapshot
from lakehouse.storage.durable import is_local
from lakehouse.storage.history.manifests import touched_entries
from lakehouse.storage.history.state import TableState

BRANCH_PREFIX = "lakehouse_batch_"

# A commit to another branch of the table can make ours fail although main has not moved, so ours is retried.
retry_collisions = retry(
    retry=retry_if_exception_type(CommitFailedException),
    wait=wait_random_exponential(0.02, max=2),
    stop=stop_after_attempt(20),
    reraise=True,
)


def new_batch_id() -> str:
    """Makes a batch id that starts with the current time, so that abandoned branches can be found by their age."""
    return f"{int(time.time())}_{uuid.uuid4().hex[:12]}"


def branch_of(batch: str) -> str:
    return BRANCH_PREFIX + batch


@dataclass(frozen=True)
class Staged:
    """What a batch has written to its branch."""

    branch: str
    snapshot: Snapshot | None
    files: Sequence[DataFile]


def open_branch(store: Store, state: TableState, batch: str) -> str:
    """Creates the batch's branch at the head that its plan read."""
    assert state.head_id is not None, "every table starts with an empty snapshot"
    retry_collisions(commit)(store, state, [], [_set_ref(branch_of(batch), state.head_id)])
    return branch_of(batch)


@retry_collisions
def stage_files(store: Store, name: str, batch: str, files: Sequence[DataFile]) -> None:
    """Opens the batch's branch with files that were written without Spark."""
    state = store.reload(name)
    snapshot = write_snapshot(state, Edit(files, summary=staging_summary(batch)))
    updates = [AddSnapshotUpdate(snapshot=snapshot), _set_ref(branch_of(batch), snapshot.snapshot_id)]
    _add_snapshot(store, state, snapshot, [], updates)


@retry_collisions
def stage_edit(store: Store, base: TableState, batch: str, edit: Edit, *, is_open: bool) -> Staged:
    """Has the batch's branch hold one snapshot, which applies `edit` to `base`. Main must still be there."""
    state, branch = store.reload(base.name), branch_of(batch)
    earlier = staged(state, batch)
    if (state.uuid, state.head_id) != (base.uuid, base.head_id):
        raise LostRace
    if is_open and earlier is None:
        raise LostRace("its branch was removed")
    snapshot = write_snapshot(state, replace(edit, summary={**edit.summary, **staging_summary(batch)}))
    tip = state.iceberg.metadata.refs[branch].snapshot_id if earlier else None
    requirements = [
        AssertRefSnapshotId(ref="main", snapshot_id=base.head_id),
        AssertRefSnapshotId(ref=branch, snapshot_id=tip),
    ]
    updates = [AddSnapshotUpdate(snapshot=snapshot), _set_ref(branch, snapshot.snapshot_id)]
    if earlier and earlier.snapshot:
        updates.append(RemoveSnapshotsUpdate(snapshot_ids=[earlier.snapshot.snapshot_id]))
    _add_snapshot(store, state, snapshot, requirements, updates)
    if earlier and earlier.snapshot:
        delete_files(state, metadata_files(state, earlier.snapshot))
    return Staged(branch, snapshot, edit.added)


def open_batches(state: TableState, begun_before: datetime) -> list[str]:
    branches = [name for name in state.iceberg.metadata.refs if name.startswith(BRANCH_PREFIX)]
    batches = (branch.removeprefix(BRANCH_PREFIX) for branch in branches)
    return [batch for batch in batches if int(batch.partition("_")[0]) < begun_before.timestamp()]


def staged(state: TableState, batch: str) -> Staged | None:
    """Returns what the batch has written to its branch, or None if it has no branch in this table."""
    tip = state.iceberg.snapshot_by_name(branch_of(batch))
    if tip is None:
        return None
    if not (tip.summary and tip.summary["lakehouse.staged"] == batch):
        return Staged(branch_of(batch), None, [])
    entries = touched_entries(tip, state.iceberg.io)
    return Staged(branch_of(batch), tip, [e.data_file for e in entries if e.status == ManifestEntryStatus.ADDED])


def staging_summary(batch: str) -> dict[str, str]:
    """Returns the summary that marks a snapshot as this batch's, to tell it from the one where the branch started."""
    return {"lakehouse.staged": batch}


def publish(
    store: Store,
    base: TableState,
    edit: Edit,
    stage: Staged | None = None,
    *,
    removal: Edit | None = None,
    tag: str | None = None,
    properties: Mapping[str, str] | None = None,
) -> TableState:
    """Applies `edit` to main and removes the branch, in one commit, if main is still at `base`.

    The staged files are committed anew, not fast-forwarded: the record in the summary describes what
    was written, so it can only be made afterwards. A `removal` gets a snapshot of its own, before that of
    `edit`, so that a range read can give the rows that were added.
    """

    @retry_collisions
    def attempt() -> TableState:
        state = store.reload(base.name)
        if (state.uuid, state.head_id) != (base.uuid, base.head_id):
            raise LostRace
        if stage and stage.branch not in state.iceberg.metadata.refs:
            raise LostRace("its branch was removed")  # It was taken for abandoned, so its files may be gone.
        if edit.schema and state.iceberg.metadata.schemas != base.iceberg.metadata.schemas:
            raise LostRace("another writer changed the columns")
        earlier = [write_snapshot(state, removal)] if removal else []
        snapshot = write_snapshot(state, edit, *earlier)
        requirements: list[TableRequirement] = [AssertRefSnapshotId(ref="main", snapshot_id=base.head_id)]
        updates: list[TableUpdate] = [AddSnapshotUpdate(snapshot=each) for each in (*earlier, snapshot)]
        updates.append(_set_ref("main", snapshot.snapshot_id))
        if edit.schema:
            requirements.append(AssertCurrentSchemaId(current_schema_id=state.iceberg.metadata.current_schema_id))
            updates += _schema_updates(state, edit.schema)
        if tag:
            updates.append(_set_ref(tag, snapshot.snapshot_id, SnapshotRefType.TAG))
        if properties:
            updates.append(SetPropertiesUpdate(updates=dict(properties)))
        if stage:
            tip = state.iceberg.metadata.refs[stage.branch].snapshot_id
            requirements.append(AssertRefSnapshotId(ref=stage.branch, snapshot_id=tip))
            updates += _removal(stage)
        return _add_snapshot(store, state, snapshot, requirements, updates)

    published = attempt()
    if stage and stage.snapshot:
        left_out = {file.file_path for file in stage.files} - {file.file_path for file in edit.added}
        delete_files(published, [*left_out, *metadata_files(published, stage.snapshot)])
    return published


def move_main(
    store: Store, base: TableState, snapshot_id: int, properties: Mapping[str, str], branch: str | None = None
) -> None:
    """A `branch` at that snapshot is removed in the same commit."""
    requirements = [AssertRefSnapshotId(ref="main", snapshot_id=base.head_id)]
    updates = [_set_ref("main", snapshot_id), SetPropertiesUpdate(updates=dict(properties))]
    if branch:
        requirements.append(AssertRefSnapshotId(ref=branch, snapshot_id=snapshot_id))
        updates.append(RemoveSnapshotRefUpdate(ref_name=branch))
    try:
        commit(store, base, requirements, updates)
    except CommitFailedException as error:
        raise LostRace from error


@retry_collisions
def discard(store: Store, name: str, batch: str) -> None:
    """Removes a branch that will never be published, with its files."""
    state = store.load(name)
    if state is None or (stage := staged(state, batch)) is None:
        return
    paths = [file.file_path for file in stage.files]
    paths += metadata_files(state, stage.snapshot) if stage.snapshot else []
    # Publishing removes the branch, so as long as the branch exists, these files are not in main.
    tip = state.iceberg.metadata.refs[stage.branch].snapshot_id
    commit(store, state, [AssertRefSnapshotId(ref=stage.branch, snapshot_id=tip)], _removal(stage))
    delete_files(state, paths)


def commit(
    store: Store, state: TableState, requirements: Sequence[TableRequirement], updates: Sequence[TableUpdate]
) -> TableState:
    """Makes one catalog commit with exactly these requirements. PyIceberg's transactions would merge them."""
    state.require_writable()
    table = state.iceberg
    same_table = AssertTableUUID(uuid=table.metadata.table_uuid)
    response = store.catalog.commit_table(table, (same_table, *requirements), tuple(updates))
    if table.properties.get("write.metadata.delete-after-commit.enabled") == "true":
        logged = {entry.metadata_file for entry in response.metadata.metadata_log}
        delete_files(state, {entry.metadata_file for entry in table.metadata.metadata_log} - logged)
    after = type(table)(table.name(), response.metadata, response.metadata_location, table.io, store.catalog)
    return TableState(state.name, after)


def _add_snapshot(
    store: Store,
    state: TableState,
    snapshot: Snapshot,
    requirements: Sequence[TableRequirement],
    updates: Sequence[TableUpdate],
) -> TableState:
    try:
        return commit(store, state, requirements, updates)
    except Exception as error:
        # The catalog may have taken the commit and lost only its reply.
        after = store.reload(state.name)
        if after.snapshot(snapshot.snapshot_id):
            return after
        is_refusal = isinstance(error, CommitFailedException) or type(error) is ValueError
        if after.iceberg.metadata_location == state.iceberg.metadata_location:
            if is_refusal or isinstance(error, LakehouseError):
                raise
            raise UnknownOutcome(
                f"The catalog did not say whether it took a commit to {state.name}: {error}. "
                "Either way no row is lost or doubled, and the next try goes on from there."
            ) from error
        # Another commit came first. PyIceberg reports that with several kinds of error.
        if is_refusal:
            delete_files(state, metadata_files(state, snapshot))
        raise CommitFailedException(str(error)) from error


def delete_files(state: TableState, paths: Iterable[str]) -> None:
    for path in paths:
        # Nothing refers to the file, so a failure only leaves an orphan. Another run may have deleted it first.
        with logged(f"Deleting {path}"), suppress(FileNotFoundError):
            state.iceberg.io.delete(path)
            if is_local(path):  # Spark leaves a hidden checksum file, which orphan clean-up misses.
                folder, _, name = path.rpartition("/")
                state.iceberg.io.delete(f"{folder}/.{name}.crc")


def _set_ref(name: str, snapshot_id: int, kind: SnapshotRefType = SnapshotRefType.BRANCH) -> TableUpdate:
    return SetSnapshotRefUpdate.model_validate({"ref-name": name, "type": kind, "snapshot-id": snapshot_id})


def _schema_updates(state: TableState, schema: Schema) -> list[TableUpdate]:
    if schema.schema_id in state.iceberg.schemas():
        return [SetCurrentSchemaUpdate(schema_id=schema.schema_id)]
    return [AddSchemaUpdate.model_validate({"schema": schema}), SetCurrentSchemaUpdate(schema_id=-1)]


def _removal(stage: Staged) -> list[TableUpdate]:
    updates: list[TableUpdate] = [RemoveSnapshotRefUpdate(ref_name=stage.branch)]
    if stage.snapshot:
        updates.append(RemoveSnapshotsUpdate(snapshot_ids=[stage.snapshot.snapshot_id]))
    return updates
