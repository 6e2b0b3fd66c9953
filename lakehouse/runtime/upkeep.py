"""Keeps a live table as quick as a new one, with Iceberg's own procedures.

A table that commits every few seconds gathers small files and snapshots, and every step pays for both.
"""

from collections import Counter
from collections.abc import Iterable
from datetime import timedelta

from pyiceberg.table.snapshots import Snapshot

from lakehouse.errors import LostRace
from lakehouse.kinds.table import Table
from lakehouse.planning.ranges import ALL_TIME, Ranges
from lakehouse.runtime.context import Context
from lakehouse.runtime.listener import Listener
from lakehouse.runtime.survey import load
from lakehouse.spark.failures import explain
from lakehouse.storage import fence
from lakehouse.storage.claims import claims_on
from lakehouse.storage.records import record_of
from lakehouse.storage.sides import settle
from lakehouse.storage.state import TableState

_ABANDONED_AFTER = timedelta(days=1)


class Upkeep:
    """Comes after a table's first commit and then every few. Only commits call for it, so an idle lake stays still."""

    def __init__(self, context: Context, listener: Listener) -> None:
        self._context, self._listener = context, listener
        self._commits_to_go: dict[Table, int] = {}

    def count(self, table: Table) -> None:
        self._commits_to_go[table] = self._commits_to_go.get(table, 0) - 1

    def keep_up(self, table: Table) -> None:
        if self._commits_to_go.get(table, 1) > 0:
            return
        self._commits_to_go[table] = max(1, self._context.limits.small_files // 4)
        try:
            _keep_up(self._context, table)
        except LostRace:
            return
        except Exception as error:  # the table is slower for it, but right
            self._listener.warned(f"Upkeep of {table.name} failed, and will be tried again: {explain(error)}")


def _keep_up(context: Context, table: Table) -> None:
    """Does nothing, and needs no Spark, until a limit is passed."""
    store = context.store
    state = store.reload(table.name)
    for stored in (state, *settle(store, state).values()):
        for batch in fence.batches_older_than(stored, context.clock() - _ABANDONED_AFTER):
            fence.discard(store, stored.name, batch)
        _compact(context, stored, ALL_TIME - state.progress.pending if stored is state else ALL_TIME)
        if len(stored.iceberg.snapshots()) > context.limits.snapshots * 3 // 2:
            consumers = [other for other in context.tables if stored is state and table in other.upstream]
            _expire(context, stored, consumers)


def _compact(context: Context, state: TableState, settled: Ranges) -> None:
    """Files outside `settled` are about to be replaced, so they do not count."""
    limits = context.limits
    files = state.timeline.files(state.head, settled)
    small = Counter(file.partition for file in files if file.file_size_in_bytes < limits.small_file_bytes)
    if max(small.values(), default=0) >= limits.small_files:
        context.spark.compact(state.iceberg, limits.small_file_bytes, limits.small_files)


def _expire(context: Context, state: TableState, consumers: Iterable[Table]) -> None:
    """Keeps the newest snapshots, and all from the oldest that a consumer or a slice under way stands on."""
    kept = [*list(state.ancestry())[: context.limits.snapshots], *_bases(state)]
    for consumer in filter(None, (load(context, consumer) for consumer in consumers)):
        for record in (consumer.progress, *(record_of(base, consumer.name) for base in _bases(consumer))):
            position = record.inputs.get(state.name) if record else None
            if position and (consumed := state.snapshot(position.snapshot)):
                kept.append(consumed)
    oldest_ms = min(snapshot.timestamp_ms for snapshot in kept)
    expirable = sum(snapshot.timestamp_ms < oldest_ms for snapshot in state.iceberg.snapshots())
    if expirable >= context.limits.snapshots // 2:
        context.spark.expire(state.iceberg, older_than_ms=oldest_ms)


def _bases(state: TableState) -> list[Snapshot]:
    return [base for claim in claims_on(state) if (base := state.snapshot(claim.base))]
