"""Replaces one slice of pending ranges with the batch definition."""

from collections.abc import Sequence

from lakehouse.declaring.table import Timed
from lakehouse.errors import LostRace
from lakehouse.execution.context import Context
from lakehouse.planning.authors import with_author
from lakehouse.planning.inputs import Interim, TableView
from lakehouse.planning.progress import Progress
from lakehouse.planning.ranges import Ranges
from lakehouse.planning.rebuild import after_rebuild, even_stretches
from lakehouse.plans.functions import ByRow
from lakehouse.runtime.families import frames
from lakehouse.runtime.families.reads import Reads
from lakehouse.runtime.families.timed.columns import require_same_origins
from lakehouse.runtime.families.timed.inputs import as_recorded
from lakehouse.runtime.families.timed.summaries import Summaries
from lakehouse.spark.columns import NO_DICTIONARY
from lakehouse.spark.tables import Writers
from lakehouse.storage.commits.schemas import conform_settings
from lakehouse.storage.history.dictionaries import unique_columns
from lakehouse.storage.sides import QUARANTINE
from lakehouse.writing.appending import Appending
from lakehouse.writing.batch import Batch, Commit

# Each is a scan of its own to plan.
_MAX_STRETCHES = 16


def rebuild(context: Context, reads: Reads[Timed], slice_: Ranges) -> Commit:
    table, view = reads.table, as_recorded(reads)
    if view.changed_by_others:
        # Committing a new record would hide the other writer's change before an advance has made it pending.
        raise LostRace("another writer changed it")
    require_same_origins(reads)
    with Batch(context, table, reads.state) as batch:
        kept = slice_ & view.progress.kept
        if any(input_.affected_within(kept) for input_ in view.inputs):
            size = view.bytes_for(kept)
            writers = _writers(context, table, size, table.grain.partitions_in(view.occupied(kept)))
            if (stretches := _stretches(context, reads, view, kept)) and not table.sort_by:
                writers = Writers.AS_COMPUTED
            past = Summaries.of(reads, view.inputs, batch).past(context, kept) if table.root.summaries else None
            output = frames.from_record(context, reads, kept, past, stretches)
            _spare_dictionaries(context, reads, kept, output.rows.columns)
            Appending(batch, size, writers).write(output)
            frames.require_inside(batch.stats, slice_, table)
        batch.replace_in_side(QUARANTINE, slice_)  # A rebuild screens its rows again.

        def record(interim: Sequence[Interim]) -> Progress | None:
            if (progress := after_rebuild(view, slice_, reads.lookups, interim)) is None:
                return None
            # Rows that other code has appended meanwhile stay.
            others = (other.changed for other, _ in interim if other and other.logic != table.fingerprint)
            replaced = progress.changed - Ranges.union(others)
            return with_author(progress, table.fingerprint, view.covered(progress.changed), view.covered, replaced)

        return batch.publish_over(record, slice_)


def _stretches(context: Context, reads: Reads[Timed], view: TableView, slice_: Ranges) -> list[Ranges]:
    """One for each task, for a table that can then drop its copies without a shuffle."""
    root, tasks = reads.table.root, context.spark.shuffle_tasks
    if not (isinstance(root, ByRow) and root.dedupe_by) or tasks > _MAX_STRETCHES:
        return []
    # No file is skipped by a time without a zone, once it has been given one.
    is_zoneless = any(frames.is_zoneless(reads.upstream[input_.table]) for input_ in view.inputs)
    is_small = view.bytes_for(slice_) < context.limits.tiny_bytes
    return [] if is_zoneless or is_small else even_stretches(view, slice_, tasks)


def _spare_dictionaries(context: Context, reads: Reads[Timed], slice_: Ranges, columns: Sequence[str]) -> None:
    """Spares Parquet the dictionaries that it would discard. A setting that the table has, or declares, stays."""
    samples = ((reads.upstream[read.name], reach.needed(slice_)) for read, reach in reads.table.inputs.values())
    given = {**reads.state.iceberg.properties, **reads.table.table_properties}
    keys = {NO_DICTIONARY + name for name in unique_columns(samples).intersection(columns)} - given.keys()
    conform_settings(context.store, reads.state, (), dict.fromkeys(keys, "false"))


def _writers(context: Context, table: Timed, size: int, partitions: int) -> Writers:
    """Chooses how to write a slice. It skips the shuffle if a file per task and partition needs no compaction."""
    tasks, limits = context.spark.shuffle_tasks, context.limits
    is_tidy = tasks < limits.closed_small_files or size >= tasks * partitions * limits.small_file_bytes
    return Writers.FEW if is_tidy and not table.sort_by else Writers.BY_PARTITION
