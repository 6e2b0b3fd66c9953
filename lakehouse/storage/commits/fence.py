"""Fenced commits, which move main only if it has not moved, and the private branches on which files may wait."""

import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import takewhile
from typing import NamedTuple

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
from lakehouse.storage.history.state import REMOVED_ROWS, TableState
from lakehouse.storage.records import SUMMARY_KEY

BRANCH_PREFIX = "lakehouse_batch_"
ABANDONED_AFTER = timedelta(days=1)
"""An older batch is never published, so its files can be deleted as orphans."""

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


def require_recent(batch: str) -> None:
    if _begun_at(batch) < time.time() - ABANDONED_AFTER.total_seconds():
        raise LostRace("it began over a day ago")


def _begun_at(batch: str) -> int:
    return int(batch.partition("_")[0])


def branch_of(batch: str) -> str:
    return BRANCH_PREFIX + batch


@dataclass(frozen=True)
class Staged:
    """What a batch has written to its branch."""

    branch: str
    tip: int
    snapshots: Sequence[Snapshot]
    """Its own, the newest first."""

    files: Sequence[DataFile]


class Removal(NamedTuple):
    """Rows that go from a keyed table."""

    rows: Sequence[DataFile]
    """Copies of them, for the table's change feed."""

    edit: Edit


def open_branch(store: Store, state: TableState, batch: str) -> str:
    """Creates the batch's branch at the head that its plan read."""
    assert state.head_id is not None, "every table starts with an empty snapshot"
    retry_collisions(commit)(store, state, [], [_set_ref(branch_of(batch), state.head_id)])
    return branch_of(batch)


@retry_collisions
def stage_files(store: Store, name: str, batch: str, edit: Edit) -> None:
    """Opens the batch's branch, from the present head, with files that were written without Spark."""
    state = store.reload(name)
    snapshot = write_snapshot(state, replace(edit, summary={**edit.summary, **staging_summary(batch)}))
    _add_snapshots(store, state, [snapshot], [], [_set_ref(branch_of(batch), snapshot.snapshot_id)])


@retry_collisions
def stage_edit(store: Store, base: TableState, batch: str, edit: Edit, *, is_open: bool) -> None:
    """Has the batch's branch hold one snapshot, which applies `edit` to `base`. Main must still be there."""
    state, branch = store.reload(base.name), branch_of(batch)
    earlier = staged(state, batch)
    if (state.uuid, state.head_id) != (base.uuid, base.head_id):
        raise LostRace
    if is_open and earlier is None:
        raise LostRace("its branch was removed")
    snapshot = write_snapshot(state, replace(edit, summary={**edit.summary, **staging_summary(batch)}))
    requirements = [
        AssertRefSnapshotId(ref="main", snapshot_id=base.head_id),
        AssertRefSnapshotId(ref=branch, snapshot_id=earlier.tip if earlier else None),
    ]
    replaced = earlier.snapshots if earlier else []
    _add_snapshots(store, state, [snapshot], requirements, [_set_ref(branch, snapshot.snapshot_id), *_expiry(replaced)])
    delete_files(state, metadata_files(state, replaced))


def open_batches(state: TableState, begun_before: datetime) -> list[str]:
    branches = [name for name in state.iceberg.metadata.refs if name.startswith(BRANCH_PREFIX)]
    batches = (branch.removeprefix(BRANCH_PREFIX) for branch in branches)
    return [batch for batch in batches if _begun_at(batch) < begun_before.timestamp()]


def staged(state: TableState, batch: str) -> Staged | None:
    """Returns what the batch has written to its branch, or None if it has no branch in this table."""
    tip = state.iceberg.snapshot_by_name(branch_of(batch))
    if tip is None:
        return None
    own = list(takewhile(lambda each: each.summary and each.summary["lakehouse.staged"] == batch, state.ancestry(tip)))
    entries = (entry for snapshot in own for entry in touched_entries(snapshot, state.iceberg.io))
    files = [entry.data_file for entry in entries if entry.status == ManifestEntryStatus.ADDED]
    return Staged(branch_of(batch), tip.snapshot_id, own, files)


def staging_summary(batch: str) -> dict[str, str]:
    """Returns the summary that marks a snapshot as this batch's, to tell it from the one where the branch started."""
    return {"lakehouse.staged": batch}


def publish(
    store: Store,
    base: TableState,
    edit: Edit,
    stage: Staged | None = None,
    *,
    removal: Removal | None = None,
    tag: str | None = None,
) -> TableState:
    """Applies `edit` to main and removes any branch, in one commit, if main is still at `base`.

    Staged files are committed anew, not fast-forwarded: the record in the summary describes what was written, so it
    can only be made afterwards.
    """

    @retry_collisions
    def attempt() -> TableState:
        state = store.reload(base.name)
        if state.uuid == base.uuid and (landed := next(filter(state.snapshot, sent), None)):
            return state.at(landed)
        if (state.uuid, state.head_id) != (base.uuid, base.head_id):
            raise LostRace
        if stage and stage.branch not in state.iceberg.metadata.refs:
            raise LostRace("its branch was removed")  # It was taken for abandoned, so its files may be gone.
        if edit.schema and state.iceberg.metadata.schemas != base.iceberg.metadata.schemas:
            raise LostRace("another writer changed the columns")
        snapshots = _write_with_removal(state, edit, removal) if removal else [write_snapshot(state, edit)]
        sent.append(head := snapshots[-1].snapshot_id)
        requirements: list[TableRequirement] = [AssertRefSnapshotId(ref="main", snapshot_id=base.head_id)]
        updates = [_set_ref("main", head)]
        if edit.schema:
            requirements.append(AssertCurrentSchemaId(current_schema_id=state.iceberg.metadata.current_schema_id))
            updates += _schema_updates(state, edit.schema)
        if tag:
            updates.append(_set_ref(tag, head, SnapshotRefType.TAG))
        if edit.properties:
            updates.append(SetPropertiesUpdate(updates=dict(edit.properties)))
        if stage:
            requirements.append(AssertRefSnapshotId(ref=stage.branch, snapshot_id=stage.tip))
            updates += [RemoveSnapshotRefUpdate(ref_name=stage.branch), *_expiry(stage.snapshots)]
        return _add_snapshots(store, state, snapshots, requirements, updates)

    sent: list[int] = []  # A commit that seemed to fail may land while the next is tried.
    published = attempt()
    delete_files(published, metadata_files(published, stage.snapshots) if stage else ())
    return published


def _write_with_removal(state: TableState, edit: Edit, removal: Removal) -> list[Snapshot]:
    """One snapshot outside main has the rows that went, the next deletes them, and the last appends the new ones.

    So a range read gives either half of the change. The first expires with the snapshots around it.
    """
    outside = write_snapshot(state, Edit(removal.rows))
    summary = {name: text for name, text in edit.summary.items() if name != SUMMARY_KEY}
    deletion = replace(removal.edit, overwrites=True, summary={**summary, REMOVED_ROWS: str(outside.snapshot_id)})
    deleted = write_snapshot(state, deletion, after=outside)
    return [outside, deleted, write_snapshot(state, edit, parent=deleted, after=deleted)]


def move_main(
    store: Store, base: TableState, snapshot_id: int, properties: Mapping[str, str], branch: str | None = None
) -> TableState:
    """A `branch` at that snapshot is removed in the same commit."""
    requirements = [AssertRefSnapshotId(ref="main", snapshot_id=base.head_id)]
    updates = [_set_ref("main", snapshot_id), SetPropertiesUpdate(updates=dict(properties))]
    if branch:
        requirements.append(AssertRefSnapshotId(ref=branch, snapshot_id=snapshot_id))
        updates.append(RemoveSnapshotRefUpdate(ref_name=branch))
    try:
        return commit(store, base, requirements, updates)
    except Exception as error:
        # The catalog may have taken the commit and lost only its reply.
        if (after := store.reload(base.name)).head_id == snapshot_id:
            return after
        if isinstance(error, CommitFailedException):
            raise LostRace from error
        raise


@retry_collisions
def add_tag(store: Store, state: TableState, tag: str, kept: timedelta) -> None:
    """Names the head of `state`. Expiry removes the tag once that snapshot is older than `kept`."""
    ref = {"ref-name": tag, "type": SnapshotRefType.TAG, "snapshot-id": state.head_id}
    update = SetSnapshotRefUpdate.model_validate(ref | {"max-ref-age-ms": kept // timedelta(milliseconds=1)})
    commit(store, store.reload(state.name), [AssertRefSnapshotId(ref=tag, snapshot_id=None)], [update])


@retry_collisions
def discard(store: Store, name: str, batch: str) -> None:
    """Removes a branch that will never be published, with its files."""
    state = store.load(name)
    if state is None or (stage := staged(state, batch)) is None:
        return
    paths = [*(file.file_path for file in stage.files), *metadata_files(state, stage.snapshots)]
    # Publishing removes the branch, so as long as the branch exists, these files are not in main.
    updates = [RemoveSnapshotRefUpdate(ref_name=stage.branch), *_expiry(stage.snapshots)]
    commit(store, state, [AssertRefSnapshotId(ref=stage.branch, snapshot_id=stage.tip)], updates)
    delete_files(state, paths)


@retry_collisions
def remove_snapshots(store: Store, name: str, older_than_ms: int) -> None:
    """Removes those that no branch or tag names. Their files stay."""
    state = store.reload(name)
    named = {ref.snapshot_id for ref in state.iceberg.refs().values()}
    old = [s for s in state.iceberg.snapshots() if s.timestamp_ms < older_than_ms and s.snapshot_id not in named]
    commit(store, state, [], _expiry(old))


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


def _add_snapshots(
    store: Store,
    state: TableState,
    snapshots: Sequence[Snapshot],
    requirements: Sequence[TableRequirement],
    updates: Sequence[TableUpdate],
) -> TableState:
    try:
        return commit(store, state, requirements, [*(AddSnapshotUpdate(snapshot=each) for each in snapshots), *updates])
    except Exception as error:
        # The catalog may have taken the commit and lost only its reply.
        after = store.reload(state.name)
        if after.snapshot(snapshots[-1].snapshot_id):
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
            delete_files(state, metadata_files(state, snapshots))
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


def _expiry(snapshots: Sequence[Snapshot]) -> list[TableUpdate]:
    return [RemoveSnapshotsUpdate(snapshot_ids=[snapshot.snapshot_id]) for snapshot in snapshots]
