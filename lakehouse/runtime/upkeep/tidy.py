"""Compaction and snapshot expiry of one table. Metadata tells what is due, and Iceberg's procedures do it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import timedelta

from pyiceberg.table.snapshots import Snapshot

from lakehouse.declaring.edits import is_redeclared
from lakehouse.declaring.table import Table
from lakehouse.execution.context import Context
from lakehouse.planning.progress import MAX_PENDING_RANGES, Progress
from lakehouse.planning.ranges import ALL_TIME, NOTHING, Ranges
from lakehouse.planning.times import EARLIEST, to_micros
from lakehouse.runtime.family import load
from lakehouse.runtime.moments.choosing import snapshots_of_moment
from lakehouse.runtime.moments.paths import paths_to
from lakehouse.runtime.moments.together import behind_since
from lakehouse.runtime.view import View
from lakehouse.spark.columns import within_sql
from lakehouse.spark.procedures import Procedures
from lakehouse.storage.commits.claims import claims_on, holding
from lakehouse.storage.history.state import TableState
from lakehouse.storage.lake import inventory
from lakehouse.storage.lake.orphans import can_expire_here, expire_here
from lakehouse.storage.records import record_bytes, record_of
from lakehouse.storage.sides import retired_sides
from lakehouse.storage.successors import discard_successor, successor_name

_MAX_AGE, _MIN_KEPT = "history.expire.max-snapshot-age-ms", "history.expire.min-snapshots-to-keep"
_DEFAULT_MAX_AGE = timedelta(days=5)  # as Iceberg's
_FEW_HIDDEN_ROWS = 1000
# Each commit writes every snapshot's record again, so a table with large records keeps fewer snapshots.
_BYTES_OF_RECORDS, _FEWEST_SNAPSHOTS = 900_000, 20
# So a table that stays paused does not slow the others down for ever.
_TIMES_AS_MANY = 5


def compact(context: Context, state: TableState, owner: Progress, *, in_closed: int) -> int:
    """Compacts the partitions with many small files. Once the watermark has passed one, `in_closed` are enough.

    A keyed table's files are also written again once delete files hide a fifth of their rows.
    """
    limits, grain = context.limits, state.timeline.grain
    # A pending partition is about to be replaced, and compacting it would make its slice lose the race.
    files = state.timeline.files(state.head, ALL_TIME - owner.pending if grain else ALL_TIME)
    small = (file for file in files if file.file_size_in_bytes < limits.small_file_bytes)
    if grain and state.event_time:
        closed = grain.floor(owner.watermark or EARLIEST)
        counts = Counter(grain.floor(state.timeline.range_of(file).start) for file in small)
        starts = (at for at, count in counts.items() if count >= (in_closed if at < closed else limits.small_files))
        due = Ranges((at, at + grain.length) for at in starts).at_most(MAX_PENDING_RANGES) - owner.pending
        where = within_sql(state.event_time, due) if due else None
    else:
        where = "true" if sum(1 for _ in small) >= limits.small_files else None
    is_holey = not grain and state.hidden_rows > max(_FEW_HIDDEN_ROWS, state.rows // 4)
    if where is None and not is_holey:
        return 0
    procedures = Procedures(context.spark, state.iceberg)
    with holding(context.store, state.name, NOTHING):
        return procedures.compact(limits.small_file_bytes, where) if where else procedures.apply_deletes()


def expire(context: Context, state: TableState, *, at_least: int) -> int:
    """Expires old snapshots. It keeps the newest, and those that the table's `history.expire` properties ask for."""
    properties, now_ms = state.iceberg.properties, to_micros(context.clock()) // 1000
    history, least = list(state.ancestry()), int(properties.get(_MIN_KEPT, 1))
    cutoff_ms = now_ms - int(properties.get(_MAX_AGE, _DEFAULT_MAX_AGE / timedelta(milliseconds=1)))
    if _MAX_AGE not in properties:
        fitting = max(_FEWEST_SNAPSHOTS, _BYTES_OF_RECORDS // max([1, *map(record_bytes, history[:3])]))
        cutoff_ms = max(cutoff_ms, history[: min(context.limits.snapshots, fitting)][-1].timestamp_ms)
        at_least = min(at_least, fitting // 2)
        if sum(snapshot.timestamp_ms < cutoff_ms for snapshot in history) >= at_least:
            most = _TIMES_AS_MANY * min(context.limits.snapshots, fitting)
            cutoff_ms = min(cutoff_ms, _oldest_for_a_moment(context, state.name, history[:most]))
    return expire_before(context, state, min(cutoff_ms, history[:least][-1].timestamp_ms), at_least)


def _oldest_for_a_moment(context: Context, name: str, history: Sequence[Snapshot]) -> int:
    """While another table from the same source lags, it keeps the snapshots at which the two can be read together."""
    sources = {source for table in context.tables if table.name == name and table.inputs for source in table.sources}
    related = [table for table in context.tables if table.inputs and table.is_asset and table.sources & sources]
    if len(related) < 2 or (since := behind_since(View.of(context, related), related)) is None:
        return history[0].timestamp_ms
    return next((snapshot for snapshot in history if snapshot.timestamp_ms <= since), history[-1]).timestamp_ms


def expire_before(
    context: Context, state: TableState, cutoff_ms: int, at_least: int = 1, *, is_purge: bool = False
) -> int:
    """Expires snapshots before the cutoff that no consumer or running slice needs, if there are `at_least` so many."""
    named = {ref.snapshot_id for ref in state.iceberg.refs().values()}
    times = [snapshot.timestamp_ms for snapshot in state.iceberg.snapshots() if snapshot.snapshot_id not in named]
    if sum(time < cutoff_ms for time in times) < at_least:
        return 0
    cutoff_ms = min([cutoff_ms, *(snapshot.timestamp_ms for snapshot in _in_use(context, state))])
    if (expirable := sum(time < cutoff_ms for time in times)) < at_least:
        return 0
    if is_purge and can_expire_here(state):  # Iceberg's procedure takes half a second, however small the table.
        expire_here(context.store, state.name, cutoff_ms)
    else:
        Procedures(context.spark, state.iceberg).expire(cutoff_ms)
    return expirable


def _in_use(context: Context, state: TableState) -> Iterator[Snapshot]:
    yield from _bases(state)
    if state.recorded:  # what others have committed since is compared with it
        yield state.recorded
    consumers = (table for table in context.tables if any(read.name == state.name for read in table.upstream))
    for consumer in (each for table in consumers for each in _with_successor(context, table)):
        for record in (consumer.progress, *(record_of(base, consumer.name) for base in _bases(consumer))):
            position = record.position_of(state.uuid) if record else None
            if position and (consumed := state.snapshot(position.snapshot)):
                yield consumed
        if (delivery := consumer.progress.delivery) and (delivered := state.snapshot(delivery.snapshot)):
            yield delivered
    for reader in context.tables:
        for table in (table for table in paths_to(reader).inputs if table.name == state.name):
            needed = snapshots_of_moment(View.of(context, [reader]), reader, table)
            yield from filter(None, map(state.snapshot, needed))


def _with_successor(context: Context, table: Table) -> Iterator[TableState]:
    if state := load(context, table):
        yield state
        successor = context.store.load(successor_name(table.name)) if is_redeclared(table, state.progress) else None
        if successor and successor.head:
            yield successor


def drop_needless_successor(context: Context, table: Table) -> int:
    """One is left if the old code has come back, or if a run was killed right after the swap."""
    if not (table.can_be_replaced and (successor := context.store.load(successor_name(table.name)))):
        return 0
    is_newer = successor.head and successor.progress.supersedes(context.code.digest, context.code.loaded_at)
    if is_newer or ((state := load(context, table)) and is_redeclared(table, state.progress)):
        return 0
    discard_successor(context.store, table.name)
    return 1


def _bases(state: TableState) -> list[Snapshot]:
    return [base for claim in claims_on(state) if (base := state.snapshot(claim.base))]


def drop_retired_sides(context: Context, owner: TableState) -> int:
    if sides := retired_sides(context.store, owner):
        inventory.delete_all(context.store, sides, context.projects, [table.name for table in context.tables])
    return len(sides)
