"""Side tables: a table's quarantine, its ledger of files, and its memory of changes that its rows do not show.

A batch holds their rows on branches, where no tool takes them for orphans, and the owner's progress record names the
batch. A ledger's few entries are in that record itself. So the owner's fenced commit decides for them all, and if a run
dies after it, any later run can publish the side tables.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from pyiceberg.manifest import DataFile
from pyiceberg.schema import Schema
from pyiceberg.table.snapshots import Operation, Snapshot

from lakehouse.errors import LakehouseError, LostRace
from lakehouse.planning.ranges import ALL_TIME, Grain, Ranges
from lakehouse.storage import ledger
from lakehouse.storage.catalogs.store import Store
from lakehouse.storage.commits import fence
from lakehouse.storage.commits.snapshots import Edit
from lakehouse.storage.formats import RETIRED_SIDES
from lakehouse.storage.history.state import TableState, operation_of

QUARANTINE = "quarantine"
LEDGER = "files"
MEMORY = "memory"

_BATCH = "lakehouse.batch"


def side_name(owner: str, side: str) -> str:
    return f"{owner}__{side}"


def create_side(
    store: Store, name: str, schema: Schema, event_time: str | None = None, grain: Grain | None = None
) -> None:
    state = store.load(name) or store.create(name, schema, event_time, grain)
    if state.head is None:
        fence.publish(store, state, Edit())  # A branch needs a snapshot to start from.


def is_settled(owner: TableState, side: str, state: TableState) -> bool:
    return state.iceberg.properties.get(_BATCH, "") == owner.progress.sides[side]


def load_side(store: Store, owner: TableState, side: str) -> TableState:
    if (state := store.load(side_name(owner.name, side))) is None:
        raise LakehouseError(_why_missing(store, owner, side))
    return state


def retired_sides(store: Store, owner: TableState) -> list[TableState]:
    """The indexes that an earlier release has left. Making one set the record's `summarized`."""
    names = (side_name(owner.name, side) for side in RETIRED_SIDES) if owner.progress.summarized else ()
    return [state for name in names if (state := store.load(name))]


def settle(store: Store, owner: TableState) -> dict[str, TableState]:
    """Brings each side table to the batch that the owner's record names. Every commit does so first."""
    settled = {}
    for side in owner.progress.sides:
        state = load_side(store, owner, side)
        if not is_settled(owner, side, state):
            # The owner is reloaded after the side table. If it has not moved, a side that is ahead means a rollback.
            if store.reload(owner.name).head_id != owner.head_id:
                raise LostRace
            try:
                state = _settle(store, owner, side, state)
            except FileNotFoundError:  # Publishing a branch deletes its manifests, so another run may have done it.
                if store.reload(state.name).head_id == state.head_id:
                    raise
                raise LostRace from None
        settled[side] = state
    return settled


def abandon(store: Store, owner: TableState, begun_before: datetime) -> None:
    """Drops the branches of old batches, whose runs may have died. One that still runs loses, and plans again."""
    sides = [load_side(store, owner, side) for side in owner.progress.sides]
    stale = {state.name: fence.open_batches(state, begun_before) for state in (owner, *sides)}
    if any(stale[side.name] for side in sides):
        # No batch can go on top of a snapshot without a record. One that was published first is settled next.
        fence.publish(store, owner, Edit())
        settle(store, store.reload(owner.name))
    for name, batches in stale.items():
        for batch in batches:
            fence.discard(store, name, batch)


def forget_removed_files(store: Store, side: TableState) -> TableState:
    return fence.publish(store, side, Edit(summary={_BATCH: side.iceberg.properties.get(_BATCH, "")}, forgets=True))


def hold_files(store: Store, side: str, batch: str, files: Sequence[DataFile]) -> None:
    fence.stage_files(store, side, batch, Edit(files, summary={_BATCH: batch}))


def hold_edit(store: Store, side: TableState, batch: str, edit: Edit, *, is_open: bool) -> None:
    """Stages a snapshot that becomes the side table's head as it is, since its deletes name positions in certain files.

    That undoes any compaction that comes between now and then.
    """
    fence.stage_edit(store, side, batch, replace(edit, summary={_BATCH: batch}), is_open=is_open)


def _belongs_to(snapshot: Snapshot, batch: str) -> bool:
    return bool(snapshot.summary and snapshot.summary[_BATCH] == batch)


def _why_missing(store: Store, owner: TableState, side: str) -> str:
    # A table keeps its folder when it is renamed, so the folder tells its former name.
    *_, namespace, table = owner.iceberg.location().rstrip("/").split("/")
    former = f"{namespace.removesuffix('.db')}.{table}"
    if store.catalog.table_exists(side_name(former, side)):
        left = (each for each in owner.progress.sides if store.catalog.table_exists(side_name(former, each)))
        renames = (f"ALTER TABLE {side_name(former, each)} RENAME TO {side_name(owner.name, each)}" for each in left)
        return (
            f"{owner.name} was renamed from {former}, and its side tables were not. Nothing was changed. "
            f"Rename each with lakehouse sql: {'; '.join(renames)}"
        )
    lost = (
        "Rows whose input is gone, as by retention, cannot come back."
        if owner.progress.inputs
        else f"Of its {owner.rows:,} rows and those in quarantine, any whose file or message is gone cannot come back."
    )
    return (
        f"{side_name(owner.name, side)} was dropped, and {owner.name} cannot go on without it. Nothing was changed. "
        f"Restore it, or drop {owner.name} too and both will be built again. {lost}"
    )


def _settle(store: Store, owner: TableState, name: str, side: TableState) -> TableState:
    batch, entered = owner.progress.sides[name], owner.progress.entered
    label = {_BATCH: batch}
    if not batch:  # The owner was created again, or rolled back to before its first batch.
        return fence.publish(store, side, Edit(removed=list(side.timeline.files(side.head)), properties=label))
    if name == LEDGER and entered and entered.after == side.iceberg.properties.get(_BATCH, ""):
        return ledger.append(store, side, entered.entries, label)
    if stage := fence.staged(side, batch):
        return _publish_branch(store, side, stage, batch, owner.progress.replaced_in.get(name))
    for snapshot in side.iceberg.snapshots():
        if _belongs_to(snapshot, batch):
            return fence.move_main(store, side, snapshot.snapshot_id, label)
    raise LakehouseError(
        f"{owner.name} was rolled back further than the history of {side.name} goes. Nothing was changed. "
        f"Undo the rollback, or drop {owner.name} to build it again from what input is left."
    )


def _publish_branch(
    store: Store, side: TableState, stage: fence.Staged, batch: str, replaced: Ranges | None
) -> TableState:
    label = {_BATCH: batch}
    if stage.snapshots and _belongs_to(tip := stage.snapshots[0], batch):
        is_next = replaced is None and tip.parent_snapshot_id == side.head_id
        if is_next or operation_of(tip) == Operation.OVERWRITE:
            return fence.move_main(store, side, stage.tip, label, stage.branch)
    edit = Edit(stage.files, summary=label)
    if replaced is not None:
        # A slice may have lost some partitions to another commit, and their staged rows must then stay out.
        added = [f for f in stage.files if replaced == ALL_TIME or replaced.overlaps(side.timeline.range_of(f))]
        edit = Edit(added, list(side.timeline.files(side.head, replaced)), summary=label)
    published = fence.publish(store, side, replace(edit, properties=label), stage)
    fence.delete_files(side, [file.file_path for file in set(stage.files) - set(edit.added)])
    return published
