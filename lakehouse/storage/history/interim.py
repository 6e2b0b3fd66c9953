"""The commits that others have made to a table since a batch was planned."""

from pyiceberg.table.snapshots import Operation

from lakehouse.errors import LostRace
from lakehouse.planning.inputs import Interim
from lakehouse.planning.ranges import NOTHING, Ranges
from lakehouse.storage.history.state import TableState, operation_of
from lakehouse.storage.records import record_of

ENDS_BATCHES = "lakehouse.ends-batches"
"""No batch goes on top of a snapshot with this in its summary, since all older files that are unlisted are deleted."""


def interim_commits(base: TableState, head: TableState) -> list[Interim]:
    """Lists the commits from `base` to `head`. Raises `LostRace` on a rollback, outside write or new declaration."""
    snapshots = head.snapshots_since(base.head_id) if head.uuid == base.uuid else None
    if snapshots is None:
        raise LostRace("the table was rolled back or created again")
    commits = []
    for snapshot in snapshots:
        if head.is_compaction(snapshot):
            assert base.timeline.grain is not None
            commits.append(Interim(None, base.timeline.grain.cover(head.touched_by(snapshot))))
            continue
        if snapshot.summary and snapshot.summary[ENDS_BATCHES]:
            raise LostRace("rows were erased meanwhile")
        record = record_of(snapshot, head.name)
        if record is None or (record.version, record.shape) != (base.progress.version, base.progress.shape):
            raise LostRace
        replaced = Ranges.between(None, record.expired) if record.operation == "retain" else record.changed
        commits.append(Interim(record, NOTHING if operation_of(snapshot) == Operation.APPEND else replaced))
    return commits
