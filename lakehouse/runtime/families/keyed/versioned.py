"""The history of a keyed table: a batch follows one of its commits. Ended versions are in no input, so they stay."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime

from pyiceberg.table.snapshots import Snapshot
from pyspark.sql import Column, DataFrame

from lakehouse.column_names import VALID_TO
from lakehouse.declaring.table import Frames, KeyedRows, Output
from lakehouse.errors import LakehouseError
from lakehouse.execution.context import Context
from lakehouse.execution.look_ups import rows_of_keys
from lakehouse.kinds.history import Versioned
from lakehouse.operators.versions import first_versions, versions_at
from lakehouse.planning.inputs import Watermarks
from lakehouse.planning.progress import DATED, Progress
from lakehouse.planning.ranges import Ranges
from lakehouse.planning.times import from_micros
from lakehouse.plans.fold import LOG
from lakehouse.runtime.families import frames
from lakehouse.runtime.families.keyed import inputs
from lakehouse.runtime.families.keyed.family import KeyedFamily
from lakehouse.runtime.families.keyed.inputs import Pins
from lakehouse.runtime.families.reads import Reads
from lakehouse.runtime.view import View
from lakehouse.spark.columns import col
from lakehouse.spark.evaluation import coalesced
from lakehouse.spark.keys.sets import KeySet
from lakehouse.spark.keys.values import keys_of
from lakehouse.spark.types import to_iceberg
from lakehouse.storage.commits.schemas import retyped_columns
from lakehouse.storage.history.feed import Feed
from lakehouse.storage.history.state import TableState
from lakehouse.storage.records import record_of
from lakehouse.writing.batch import Batch, Commit
from lakehouse.writing.merge import Merge


class VersionedFamily(KeyedFamily[Versioned], serves=Versioned):
    def computed(self, view: View, table: Versioned, frames: Frames, watermarks: Watermarks, ranges: Ranges) -> Output:
        read, state = view.state(table.upstream[0]), view.state(table.declaration)
        time = _time_of(read) if read else view.context.clock()
        if state is None:
            return Output(first_versions(table.root, frames[LOG], time))
        return Output(versions_at(table.root, _stored(view.context, state), frames[LOG], time))

    def frozen_input(self, view: View, table: Versioned) -> DataFrame | None:
        state = view.state(table)
        return _stored(view.context, state).where(col(VALID_TO).isNotNull()) if state else None

    def erase_frozen(self, view: View, table: Versioned, condition: Column) -> Commit | None:
        state, is_erased = view.built(table), (col(VALID_TO).isNotNull() & condition).eqNullSafe(True)
        if (keys := keys_of(_stored(view.context, state).where(is_erased).select(*map(col, table.key)))) is None:
            return None
        with Batch(view.context, table, state) as batch:
            merge = Merge(batch, keys, state.size)
            merge.write(KeyedRows(merge.held().where(~is_erased)))
            return batch.publish(merge.with_written(state.progress.next("advance")), merge.replaced)

    def _refresh(self, context: Context, reads: Reads[Versioned], feeds: Mapping[str, Feed]) -> Iterator[Commit]:
        if reads.state.progress.pending:
            yield from self._rebuild(context, reads)
            return
        for read in _commits_to_follow(reads):
            then = replace(reads, upstream={read.name: read})
            for commit in super()._refresh(context, then, inputs.feeds_of(then)):
                reads = replace(reads, state=commit.state)
                yield commit

    def _rebuild(self, context: Context, reads: Reads[Versioned]) -> Iterator[Commit]:
        """Takes all its slices at one commit, since keys that waited for theirs would miss the versions in between."""
        read, *later = _commits_to_follow(reads)
        while True:
            for commit in super()._rebuild(context, replace(reads, upstream={read.name: read})):
                reads = replace(reads, state=commit.state)
                yield commit
            if not reads.state.progress.pending:
                break
        if later or inputs.feeds_of(reads):
            yield from self._refresh(context, reads, {})

    def _compute(
        self, context: Context, reads: Reads[Versioned], pins: Pins, keys: KeySet | None, merge: Merge
    ) -> None:
        read = _pinned(reads, pins)
        rows = rows_of_keys(context, read, keys, located=False) if keys else _stored(context, read)
        rows = inputs.usable(reads.table.upstream[0], read, rows, with_undated=True)
        size = 0 if keys and keys.is_few else read.size + reads.state.size
        held, rows = coalesced(merge.held(), size), coalesced(rows, size)
        merge.write(KeyedRows(versions_at(reads.table.root, held, rows, _time_of(read))))

    def _expected(self, context: Context, reads: Reads[Versioned]) -> DataFrame:
        time = _time_of(_pinned(reads, reads.state.progress.inputs))
        rows = inputs.scanned(context, reads).new[LOG].all
        return versions_at(reads.table.root, _stored(context, reads.state), rows, time)

    def _is_cheaper_whole(self, reads: Reads[Versioned], keys: KeySet) -> bool:
        return False  # That would leave it pending, between two commits that it follows.

    def _require_rebuildable(self, context: Context, reads: Reads[Versioned]) -> None:
        columns = to_iceberg(frames.output_schema(context, reads.table, reads.upstream))
        if retyped := retyped_columns(reads.state, columns):
            raise LakehouseError(
                f"{reads.table.name} cannot change the type of {retyped[0].name}: its ended versions would lose that "
                "column. Nothing was changed. Give the column a new name."
            )


def _commits_to_follow(reads: Reads[Versioned]) -> list[TableState]:
    """The input at each commit that has changed rows since, and at its head. A new table begins with the oldest."""
    (read,) = reads.upstream.values()
    pin, snapshots = reads.state.progress.position_of(read.uuid), None
    if pin and pin.snapshot:
        snapshots = read.snapshots_since(pin.snapshot)
    elif not reads.state.progress.has_begun:
        snapshots = list(read.ancestry())[::-1]
    if read.head and reads.table.upstream[0].is_ours and _lacks_values(read, read.head):
        raise LakehouseError(f"{read.name} has a column that was made anew and is not filled yet. Its history waits.")
    found, has_changed = [], False
    for snapshot in snapshots or ():
        has_changed = (
            has_changed
            or read.changes_rows(snapshot)
            or bool(snapshot.summary and snapshot.summary["added-delete-files"])
        )
        if _lacks_values(read, snapshot):
            continue
        if has_changed and (not reads.table.upstream[0].is_ours or _is_whole(record_of(snapshot, read.name))):
            found.append(read.at(snapshot.snapshot_id))
            has_changed = False
    return found if found and found[-1].head_id == read.head_id else [*found, read]


def _lacks_values(read: TableState, snapshot: Snapshot) -> bool:
    """Whether a column has been made anew since, as for another type. Its values then would be read as null."""
    then = read.iceberg.schemas().get(snapshot.schema_id) if snapshot.schema_id is not None else None
    ids = {field.name.lower(): field.field_id for field in then.fields} if then else {}
    return any(ids.get(field.name.lower(), field.field_id) != field.field_id for field in read.iceberg.schema().fields)


def _is_whole(record: Progress | None) -> bool:
    """A batch's deletes and inserts are two snapshots, of which the last has the record."""
    return record is not None and not record.pending


def _pinned(reads: Reads[Versioned], pins: Pins) -> TableState:
    (read,) = reads.upstream.values()
    return read.at(pins[read.name].snapshot)


def _time_of(read: TableState) -> datetime:
    """The date of a mirror's dump, or else the time of the commit."""
    assert read.head is not None
    record = read.recorded and record_of(read.recorded, read.name)
    return from_micros(record.cursor[DATED] if record and DATED in record.cursor else read.head.timestamp_ms * 1000)


def _stored(context: Context, state: TableState) -> DataFrame:
    return context.spark.at(state.iceberg, state.head_id)
