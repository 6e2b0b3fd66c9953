"""Removes the old snapshots and files that still hold rows which were deleted from the tables."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from pyiceberg.table.snapshots import Snapshot

from lakehouse.declaring.table import Table
from lakehouse.errors import LostRace
from lakehouse.execution.context import Context
from lakehouse.planning.ranges import NOTHING
from lakehouse.planning.times import LATEST
from lakehouse.runtime.listener import Listener
from lakehouse.runtime.moments.paths import with_paths
from lakehouse.runtime.races import insist
from lakehouse.runtime.scheduler import Scheduler
from lakehouse.runtime.upkeep.tidy import expire_before
from lakehouse.spark.procedures import Procedures
from lakehouse.storage.commits.claims import claims_on, holding
from lakehouse.storage.commits.fence import BRANCH_PREFIX
from lakehouse.storage.history.state import TableState
from lakehouse.storage.lake import inventory
from lakehouse.storage.lake.orphans import IsClean, delete_orphans, folders_elsewhere, orphans_elsewhere
from lakehouse.storage.sides import abandon, forget_removed_files, settle, side_name
from lakehouse.storage.successors import discard_successor
from lakehouse.writing.batch import Batch


@dataclass
class Purged:
    """A line for each table that keeps old snapshots or files."""

    held: list[str] = field(default_factory=list)
    """A person must remove these."""

    in_use: list[str] = field(default_factory=list)
    """A reader or a run still needs these."""


def purge(context: Context, tables: Sequence[Table], listener: Listener, is_clean: Mapping[str, IsClean]) -> Purged:
    """Purges `tables`, which are given in dependency order. `is_clean` tells for some which orphan files may stay."""
    store, purged = context.store, Purged()
    # What is under way may have read the rows. It must end first, so that all its files are older than the marks.
    _end_batches(context, tables)
    if former := list(inventory.former_sides(store, [store.reload(table.name) for table in tables])):
        inventory.delete_all(store, former, context.projects, [table.name for table in context.tables])
    marks: dict[str, Snapshot] = {}
    for table in tables:
        listener.working(table)
        marks |= insist(store, table.name, partial(_mark, context, table, listener))
    _catch_up(
        context, [t for t in tables if t.is_computed], listener
    )  # so that none still reads a snapshot before a mark
    _end_batches(context, tables)
    for name, mark in marks.items():
        expire_before(context, store.reload(name), mark.timestamp_ms, is_purge=True)
        delete_orphans(store, state := store.reload(name), mark, is_clean.get(name))
        if folders_elsewhere(state.iceberg) and (files := orphans_elsewhere(store, state, mark, _all_tables(context))):
            purged.held.append(
                f"{name} writes to a folder that others may use too, in which no table of lakehouse refers to "
                f"{len(files):,} of the files, such as {files[0]}. Delete those that its failed batches have left."
            )
        if older := {s.snapshot_id for s in state.iceberg.snapshots() if s.timestamp_ms < mark.timestamp_ms}:
            refs = [ref for ref, at in state.iceberg.refs().items() if at.snapshot_id in older]
            if not refs or any(ref.startswith(BRANCH_PREFIX) for ref in refs):
                purged.in_use.append(f"{name} keeps old snapshots for a reader or a run that still needs them.")
            else:
                purged.held.append(f"{name} keeps old snapshots for these tags or branches: {', '.join(refs)}")
    return purged


def _all_tables(context: Context) -> list[str]:
    every = inventory.tables_made(context.store, context.projects, [], [table.name for table in context.tables])
    return [state.name for made in every.values() for state in (made.state, *made.sides)]


def _mark(context: Context, table: Table, listener: Listener) -> dict[str, Snapshot]:
    """Commits to the table and each side table a snapshot whose files hold no deleted row, even in statistics."""
    store, rewritten = context.store, {}
    for state in _with_sides(context, table):
        if state.head and state.head.summary and int(state.head.summary["total-delete-files"] or 0):
            with holding(store, state.name, NOTHING):
                Procedures(context.spark, state.iceberg).apply_deletes()
            rewritten[state.name] = store.reload(state.name).head_id
    owner, *sides = _with_sides(context, table)
    if any(side.snapshots_since(rewritten[side.name]) is None for side in sides if rewritten.get(side.name)):
        raise LostRace("a batch has undone the rewrite of a side table")
    if table.is_computed and owner.changed_by_others & owner.progress.kept:
        _catch_up(context, [table], listener)  # a new record would hide the other writer's change
        raise LostRace("another writer keeps changing it")
    # The table's own mark stops every older batch. It comes last, so that later ones write no file before any mark.
    marked = [forget_removed_files(store, side) for side in sides]
    marked.append(Batch(context, table, owner).publish_forgetting().state)
    return {state.name: state.head for state in marked if state.head}


def _catch_up(context: Context, tables: Sequence[Table], listener: Listener) -> None:
    scheduler = Scheduler(context, with_paths(tables), listener)
    scheduler.catch_up()
    scheduler.failures.raise_any()


def _end_batches(context: Context, tables: Sequence[Table]) -> None:
    for table in tables:
        insist(context.store, table.name, partial(_abandon_all, context, table))
    for table in tables:
        for name in (table.name, *(side_name(table.name, s) for s in context.store.reload(table.name).progress.sides)):
            _await_claims(context, name)


def _abandon_all(context: Context, table: Table) -> None:
    """Drops the branches of the batches under way, which keep their files from being deleted as orphans."""
    abandon(context.store, context.store.reload(table.name), LATEST)
    discard_successor(context.store, table.name)


def _with_sides(context: Context, table: Table) -> list[TableState]:
    owner = context.store.reload(table.name)
    return [owner, *settle(context.store, owner).values()]


def _await_claims(context: Context, name: str) -> None:
    """Waits for the current claims to end: a slice pins its base snapshot, and a compaction has files to commit."""
    earlier = {claim.id for claim in claims_on(context.store.reload(name))}
    while earlier & {claim.id for claim in claims_on(context.store.reload(name))}:
        time.sleep(0.5)
