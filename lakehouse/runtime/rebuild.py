"""`rebuild`: replaces one slice of pending ranges with the batch definition. Also requests for one."""

from collections.abc import Iterator
from dataclasses import replace

from pyiceberg.table.snapshots import Operation

from lakehouse.errors import LakehouseError, LostRace
from lakehouse.kinds.table import Derived
from lakehouse.planning.progress import Progress
from lakehouse.planning.ranges import ALL_TIME, Ranges
from lakehouse.planning.rebuild import after_rebuild
from lakehouse.runtime import frames
from lakehouse.runtime.advance import advance
from lakehouse.runtime.batch import Batch, Commit
from lakehouse.runtime.context import Context
from lakehouse.runtime.survey import Survey, require_current, survey
from lakehouse.storage.records import record_of
from lakehouse.storage.sides import settle
from lakehouse.storage.state import TableState


def rebuild(context: Context, found: Survey, slice_: Ranges) -> Commit:
    table, base = found.table, found.state
    view = found.as_recorded()
    if view.tampered:
        raise LostRace  # a record on top would hide the change, which an advance must mark first
    with Batch(context, table, base) as batch:
        if any(input_.affected_within(slice_) for input_ in view.inputs):
            output = frames.batch_query(context, found, slice_ & base.progress.kept)
            batch.write(output, sum(input_.bytes_for(slice_) for input_ in view.inputs))
            frames.require_inside(batch.stats, slice_, table)
        batch.replace_quarantine(slice_)
        # Only the base's files go, so rows that others have appended since then stay.
        replacing = list(base.timeline.files(base.head, slice_))
        view = replace(view, progress=frames.with_lookups(base.progress, found))

        head = base
        while True:
            progress = after_rebuild(view, slice_, _records_since(found, head, slice_))
            try:
                return batch.publish(batch.with_written(progress), replacing, onto=head)
            except LostRace:
                tried, head = head, context.store.reload(table.name)
                if head.head_id == tried.head_id:
                    raise
                settle(context.store, head)


def _records_since(found: Survey, head: TableState, slice_: Ranges) -> list[Progress]:
    """The commits since the slice was planned. Raises `LostRace` if it cannot go on top of them."""
    base = found.state
    snapshots = head.snapshots_since(base.head_id) if head.uuid == base.uuid else None
    if snapshots is None:
        raise LostRace
    records = []
    for snapshot in snapshots:
        operation = snapshot.summary.operation if snapshot.summary else None
        if operation == Operation.REPLACE and not head.touched_by(snapshot) & slice_:
            continue  # a compaction elsewhere
        record = record_of(snapshot, head.name)
        if record is None or (record.version, record.shape) != (base.progress.version, base.progress.shape):
            raise LostRace
        is_append = operation == Operation.APPEND
        if (record.changed & slice_ and not is_append) or record.lookups not in (base.progress.lookups, found.lookups):
            raise LostRace
        records.append(frames.with_lookups(record, found))
    return records


def request_rebuild(context: Context, table: Derived, ranges: Ranges) -> Iterator[Commit]:
    """Makes the partitions of `ranges` pending. All of time also starts over from the inputs as they are."""
    yield from advance(context, table, restart=ranges == ALL_TIME)
    if (found := survey(context.store, table)) is None:
        raise LakehouseError(f"{table.name} cannot be built before the tables that it reads. Start with: lakehouse run")
    require_current(table, found.state)
    progress = found.state.progress.next("advance")
    view = found.as_recorded()
    if ranges != ALL_TIME and (marks := view.occupied(table.grain.cover(ranges)) | view.tampered):
        yield Batch(context, table, found.state).publish(progress.mark(marks, table.grain))
