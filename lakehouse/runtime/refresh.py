"""`refresh`: brings a keyed table up to date, by computing its changed keys again and writing what differs."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from pyspark.sql import DataFrame

from lakehouse.errors import LostRace, OutdatedCode
from lakehouse.kinds.table import Keyed
from lakehouse.planning.inputs import Changes
from lakehouse.planning.progress import NEW_VERSION, Position, Progress
from lakehouse.planning.ranges import ALL_TIME, NOTHING, Grain
from lakehouse.runtime import frames
from lakehouse.runtime.batch import Batch, Commit
from lakehouse.runtime.context import Context
from lakehouse.runtime.create import open_computed
from lakehouse.runtime.survey import Reads
from lakehouse.spark.columns import BOOKKEEPING, col, union
from lakehouse.spark.keys import KeySet, changed_keys
from lakehouse.spark.types import to_iceberg
from lakehouse.storage.schemas import conform_columns, lost_columns


def refresh(context: Context, table: Keyed) -> Iterator[Commit]:
    """Nothing if the inputs have not changed. While one of them is being built, it waits for the whole."""
    if (reads := (yield from open_computed(context, table))) is None:
        return
    if needs_every_key(reads):
        _require_newest_code(context, reads)
        yield from _write_every_key(context, table, reads)
    elif changes := changes_of(reads):
        _require_newest_code(context, reads)
        keys = [keys for name, change in changes.items() for keys in _keys_in(context, table, reads, name, change)]
        if keys and not (changed := KeySet.of(union(keys))).is_empty:
            yield _write_keys(context, table, reads, changed)
        else:
            yield Batch(context, table, reads.state).publish(_moved_on(reads))


def needs_every_key(reads: Reads) -> bool:
    """It is new or was asked for, or there is no telling which keys have changed."""
    if reads.must_restart or reads.state.progress.pending:
        return True
    reads.require_continuity()
    pins = reads.state.progress.inputs.items()
    reshaped = any(pin.schema is not None and lost_columns(reads.upstream[name], pin.schema) for name, pin in pins)
    return reshaped or not reads.is_intact


def changes_of(reads: Reads) -> Mapping[str, Changes]:
    pins = reads.state.progress.inputs.items()
    return {name: c for name, pin in pins if (c := reads.upstream[name].changes_since(pin.snapshot)) != Changes()}


def _require_newest_code(context: Context, reads: Reads) -> None:
    code = context.code
    if any(request.supersedes(code.digest, code.loaded_at) for request in reads.state.progress.requests.values()):
        raise OutdatedCode(
            f"{reads.table.name} was backfilled by code that has changed since this run began. Start it again."
        )


def _keys_in(context: Context, table: Keyed, reads: Reads, name: str, changes: Changes) -> Iterator[DataFrame]:
    state, consumed = reads.upstream[name], reads.state.progress.inputs[name].snapshot
    if changes.appended:
        rows = context.spark.appended(state.iceberg, consumed, state.head_id)
        yield frames.cut(rows, state, ALL_TIME).select(*map(col, table.key))
    if changes.rewritten:
        old, new = (
            frames.cut(context.spark.at(state.iceberg, snapshot), state, changes.rewritten).drop(*BOOKKEEPING)
            for snapshot in (consumed, state.head_id)
        )
        yield changed_keys(old, new, table.key)


def _moved_on(reads: Reads) -> Progress:
    table, states = reads.table, (reads.upstream[input_.table.name] for input_ in reads.table.inputs.values())
    positions = {
        state.name: Position(state.uuid, state.head_id, schema=state.iceberg.schema().schema_id) for state in states
    }
    return replace(reads.state.progress.next("advance"), version=table.version, shape=table.shape, inputs=positions)


def _rows(context: Context, table: Keyed, reads: Reads, keys: KeySet | None) -> DataFrame:
    whole = frames.inputs_as_recorded(context, reads, ALL_TIME, _moved_on(reads))
    inputs = {alias: keys.select(rows) if keys else rows for alias, rows in whole.items()}
    return table.batch({**inputs, **frames.lookups_now(context, reads)}, {}).rows


def _write_keys(context: Context, table: Keyed, reads: Reads, keys: KeySet) -> Commit:
    before = reads.state.progress
    fault = f"The code at {table.declared_at} gave a row whose key is not among its input's. Keep the key."
    with Batch(context, table, reads.state) as batch:
        batch.merge(keys.require(_rows(context, table, reads, keys), fault), keys)
        stale = before.stale if before.lookups == reads.lookups else ALL_TIME
        return batch.publish(replace(_moved_on(reads), lookups=reads.lookups, stale=stale))


def _write_every_key(context: Context, table: Keyed, reads: Reads) -> Iterator[Commit]:
    rows, state = _rows(context, table, reads, None), reads.state
    if reads.must_restart and state.progress.inputs and not state.progress.pending:
        # Columns may go next, and the record must say so even if the merge then fails.
        pending = state.progress.next("request").mark(ALL_TIME, Grain.DAY, NEW_VERSION)
        yield (commit := Batch(context, table, state).publish(pending))
        state = commit.state
    if state.progress.pending or not state.progress.inputs:
        head_id, state = state.head_id, conform_columns(context.store, state, to_iceberg(rows.schema), anew=True)
        if state.head_id != head_id:
            raise LostRace
    progress = _moved_on(replace(reads, state=state)).clear(ALL_TIME)
    with Batch(context, table, state) as batch:
        batch.merge(rows, None)
        commit = batch.publish(replace(progress, lookups=reads.lookups, stale=NOTHING))
    yield replace(commit, warnings=reads.warnings_of_restart)
