"""`rebuild`: replaces one slice of pending ranges with the batch definition."""

from lakehouse.errors import LostRace
from lakehouse.planning.ranges import Ranges
from lakehouse.planning.rebuild import after_rebuild
from lakehouse.runtime import frames
from lakehouse.runtime.batch import Batch, Commit
from lakehouse.runtime.context import Context
from lakehouse.runtime.survey import Survey


def rebuild(context: Context, found: Survey, slice_: Ranges) -> Commit:
    table, view = found.table, found.as_recorded()
    if view.tampered:
        raise LostRace  # a record on top would hide the change, which an advance must mark first
    with Batch(context, table, found.state) as batch:
        kept = slice_ & view.progress.kept
        if any(input_.affected_within(kept) for input_ in view.inputs):
            batch.write(frames.batch_query(context, found, kept), view.bytes_for(kept))
            frames.require_inside(batch.stats, slice_, table)
        batch.replace_quarantine(slice_)
        return batch.publish_over(lambda interim: after_rebuild(view, slice_, found.lookups, interim), slice_)
