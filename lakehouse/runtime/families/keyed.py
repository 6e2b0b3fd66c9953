"""The family of keyed tables: a step computes the changed keys again, and writes the rows that differ."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from pyspark.sql import DataFrame

from lakehouse.declaring.table import Keyed
from lakehouse.errors import LostRace, OutdatedCode
from lakehouse.planning.inputs import Changes
from lakehouse.planning.progress import NEW_VERSION, Position, Progress
from lakehouse.planning.ranges import ALL_TIME, NOTHING, Grain, Ranges
from lakehouse.planning.steps import Due, Step
from lakehouse.runtime.commit.batch import Batch, Commit
from lakehouse.runtime.commit.create import CREATE, create, creation, require_current
from lakehouse.runtime.context import Context
from lakehouse.runtime.families import frames
from lakehouse.runtime.families.comparison import compare
from lakehouse.runtime.families.reads import Reads, unready_input, upstream_states
from lakehouse.runtime.family import Asked, Family, Verdict
from lakehouse.runtime.view import View
from lakehouse.spark.columns import BOOKKEEPING, col, union
from lakehouse.spark.keys import KeySet, changed_keys
from lakehouse.spark.types import to_iceberg
from lakehouse.storage.schemas import conform_columns, dropped_columns, lost_columns
from lakehouse.storage.state import size_of


class KeyedFamily(Family[Keyed], serves=Keyed):
    def due(self, view: View, table: Keyed) -> Due:
        if missing := unready_input(view, table):
            return Due(waits_for=f"{missing} to be built")
        if (state := view.state(table)) is None:
            return creation(table)
        require_current(table, state)
        reads = Reads.of(view, table)
        changes = None if _needs_every_key(reads) else _changes_of(reads)
        if changes == {}:
            return Due()
        heads = {name: read.head_id for name, read in reads.upstream.items()}
        step = Step(table.name, "refresh", "keys to compute", heads, size=_size(reads), plan=changes)
        return Due(replace(step, role="history") if changes is None else step)

    def run(self, view: View, table: Keyed, step: Step) -> Iterator[Commit]:
        context = view.context
        if step.action == CREATE:
            yield create(context, table, frames.output_schema(context, table, upstream_states(view, table)))
            return
        _require_newest_code(context, reads := Reads.of(view, table))
        if (changes := step.plan) is None:
            yield from _write_every_key(context, table, reads)
            return
        keys = [keys for name, change in changes.items() for keys in _keys_in(context, table, reads, name, change)]
        if keys and (changed := KeySet.of(frames.gathered(union(keys), _size(reads)))):
            yield _write_keys(context, table, reads, changed)
        else:
            yield Batch(context, table, reads.state).publish(_moved_on(reads))

    def verify(self, view: View, table: Keyed, ranges: Ranges) -> Verdict:
        return compare(view, table, ALL_TIME)

    def mark(self, view: View, table: Keyed, asked: Asked) -> Iterator[Commit]:
        if (state := view.state(table)) and asked.cause not in state.progress.requests:
            require_current(table, state)
            record = state.progress.next("request").mark(ALL_TIME, Grain.DAY, asked.cause, droppable=True)
            yield Batch(view.context, table, state).publish(record.remember(asked.cause, asked.request, ALL_TIME))

    def waits_for(self, view: View, table: Keyed) -> str:
        progress = view.built(table).progress
        is_rebuilt = progress.pending or not progress.inputs
        return "its pending ranges to be rebuilt" if is_rebuilt else f"changes in {', '.join(progress.inputs)}"


def _size(reads: Reads[Keyed]) -> int:
    return reads.state.size + sum(read.size for read in reads.upstream.values())


def _needs_every_key(reads: Reads[Keyed]) -> bool:
    """Whether all keys must be computed: the table is new or being rebuilt, or its changed keys cannot be found."""
    if reads.must_restart or reads.state.progress.pending:
        return True
    reads.require_continuity()
    pins = reads.state.progress.inputs.items()
    reshaped = any(pin.schema is not None and lost_columns(reads.upstream[name], pin.schema) for name, pin in pins)
    return reshaped or not reads.is_intact


def _changes_of(reads: Reads[Keyed]) -> Mapping[str, Changes]:
    pins = reads.state.progress.inputs.items()
    return {name: c for name, pin in pins if (c := reads.upstream[name].changes_since(pin.snapshot)) != Changes()}


def _require_newest_code(context: Context, reads: Reads[Keyed]) -> None:
    code = context.code
    if any(request.supersedes(code.digest, code.loaded_at) for request in reads.state.progress.requests.values()):
        raise OutdatedCode(
            f"{reads.table.name} was backfilled by code that has changed since this run began. Start it again."
        )


def _keys_in(context: Context, table: Keyed, reads: Reads[Keyed], name: str, changes: Changes) -> Iterator[DataFrame]:
    state, consumed = reads.upstream[name], reads.state.progress.inputs[name].snapshot
    if changes.appended:
        rows = context.spark.appended(state.iceberg, consumed, state.head_id)
        yield frames.cut(rows, state, ALL_TIME).select(*map(col, table.key))
    if changes.rewritten:
        size = max(state.size, size_of(state.snapshot(consumed)))
        versions = (context.spark.at(state.iceberg, snapshot) for snapshot in (consumed, state.head_id))
        old, new = (
            frames.gathered(frames.cut(rows, state, changes.rewritten).drop(*BOOKKEEPING), size) for rows in versions
        )
        yield changed_keys(old, new, table.key)


def _moved_on(reads: Reads[Keyed]) -> Progress:
    table, states = reads.table, (reads.upstream[input_.table.name] for input_ in reads.table.inputs.values())
    positions = {
        state.name: Position(state.uuid, state.head_id, schema=state.iceberg.schema().schema_id) for state in states
    }
    return replace(reads.state.progress.next("advance"), version=table.version, shape=table.shape, inputs=positions)


def _rows(context: Context, table: Keyed, reads: Reads[Keyed], keys: KeySet | None) -> DataFrame:
    whole = frames.inputs_as_recorded(context, reads, ALL_TIME, _moved_on(reads))
    inputs = {
        alias: frames.gathered(keys.select(rows) if keys else rows, _size(reads)) for alias, rows in whole.items()
    }
    return table.batch({**inputs, **frames.lookups_now(context, reads)}, {}).rows


def _write_keys(context: Context, table: Keyed, reads: Reads[Keyed], keys: KeySet) -> Commit:
    before = reads.state.progress
    fault = f"The code at {table.declared_at} gave a row whose key is not among its input's. Keep the key."
    with Batch(context, table, reads.state) as batch:
        replaced = batch.merge(keys.require(_rows(context, table, reads, keys), fault), keys, _size(reads))
        stale = before.stale if before.lookups == reads.lookups else ALL_TIME
        return batch.publish(replace(_moved_on(reads), lookups=reads.lookups, stale=stale), replaced)


def _write_every_key(context: Context, table: Keyed, reads: Reads[Keyed]) -> Iterator[Commit]:
    rows, state = _rows(context, table, reads, None), reads.state
    columns, record = to_iceberg(rows.schema), state.progress
    loses_columns = reads.must_restart or (record.pending and dropped_columns(state, columns))
    if loses_columns and record.inputs and not record.pending - record.droppable:
        # Columns may be dropped next, so the rebuild is recorded first, in case the merge fails or is cancelled.
        pending = state.progress.next("request").mark(ALL_TIME, Grain.DAY, NEW_VERSION)
        yield (commit := Batch(context, table, state).publish(pending))
        state = commit.state
    if state.progress.pending or not state.progress.inputs:
        head_id, state = state.head_id, conform_columns(context.store, state, columns, anew=True)
        if state.head_id != head_id:
            raise LostRace
    progress = _moved_on(replace(reads, state=state)).clear(ALL_TIME)
    with Batch(context, table, state) as batch:
        replaced = batch.merge(rows, None, _size(reads))
        commit = batch.publish(replace(progress, lookups=reads.lookups, stale=NOTHING), replaced)
    yield replace(commit, warnings=reads.warnings_of_restart)
