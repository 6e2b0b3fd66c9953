"""`rebuild`: replaces one slice of pending ranges with the batch definition."""

from lakehouse.errors import LostRace
from lakehouse.kinds.table import Derived
from lakehouse.planning.ranges import Ranges
from lakehouse.planning.rebuild import after_rebuild
from lakehouse.runtime import frames
from lakehouse.runtime.batch import Batch, Commit
from lakehouse.runtime.context import Context
from lakehouse.runtime.survey import Survey
from lakehouse.spark.tables import Writers


def rebuild(context: Context, found: Survey, slice_: Ranges) -> Commit:
    table, view = found.table, found.as_recorded()
    if view.tampered:
        raise LostRace(
            "another writer changed it"
        )  # a record on top would hide the change, which an advance must mark first
    with Batch(context, table, found.state) as batch:
        kept = slice_ & view.progress.kept
        if any(input_.affected_within(kept) for input_ in view.inputs):
            size = view.bytes_for(kept)
            writers = _writers(context, table, size, table.grain.partitions_in(view.occupied(kept)))
            batch.write(frames.batch_query(context, found, kept), size, large_by=writers)
            frames.require_inside(batch.stats, slice_, table)
        batch.replace_quarantine(slice_)
        return batch.publish_over(lambda interim: after_rebuild(view, slice_, found.lookups, interim), slice_)


def _writers(context: Context, table: Derived, size: int, partitions: int) -> Writers:
    """Saves the write's shuffle if the files would need no compaction, even with one from each task everywhere."""
    tasks, limits = context.spark.shuffle_tasks, context.limits
    is_tidy = tasks < limits.closed_small_files or size >= tasks * partitions * limits.small_file_bytes
    return Writers.FEW if is_tidy and not table.sort_by else Writers.BY_PARTITION
