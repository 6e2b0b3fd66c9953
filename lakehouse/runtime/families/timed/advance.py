"""Consumes what has changed in a timed table's inputs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from lakehouse.declaring.edits import with_shape
from lakehouse.declaring.table import Timed
from lakehouse.errors import LakehouseError
from lakehouse.execution.context import Context
from lakehouse.operators.results import after_appends
from lakehouse.planning.advance import Advance, Mark, Written, after_advance, after_restart
from lakehouse.planning.authors import with_author
from lakehouse.planning.inputs import InputView, Interim, TableView, extent
from lakehouse.planning.progress import NEW_VERSION, Progress
from lakehouse.planning.ranges import NOTHING, Ranges
from lakehouse.planning.times import EARLIEST, greatest
from lakehouse.runtime.create import floor_of
from lakehouse.runtime.families import frames
from lakehouse.runtime.families.reads import Reads
from lakehouse.runtime.families.timed.appends import appends_to
from lakehouse.runtime.families.timed.columns import may_give_other_rows, with_current_columns
from lakehouse.runtime.families.timed.scans import appended_rows
from lakehouse.runtime.families.timed.summaries import Summaries, drop_all
from lakehouse.runtime.families.timed.tracing import trace
from lakehouse.runtime.families.timed.turning import turned
from lakehouse.spark.columns import within
from lakehouse.spark.tables import Writers
from lakehouse.spark.types import to_iceberg
from lakehouse.storage.commits.schemas import retyped_columns, schema_for_rebuild
from lakehouse.writing.appending import Appending
from lakehouse.writing.batch import Batch, Commit


def advance(context: Context, reads: Reads[Timed], view: TableView, plan: Advance) -> Commit:
    """Commits what has changed in the inputs."""
    reads = with_current_columns(context, reads)
    if may_give_other_rows(context, reads):
        plan = replace(plan, marks=[*plan.marks, Mark(view.occupied(view.progress.kept))])
    if crossed := turned(context, reads):
        plan = replace(plan, marks=[*plan.marks, Mark(view.occupied(crossed))])
    commit = _follow(context, reads, view, plan)
    return replace(commit, warnings=list(_warnings(reads.table, view, commit.state.progress)))


def restart(context: Context, reads: Reads[Timed], view: TableView, cause: str) -> Commit:
    """Starts over from the inputs' heads. All history becomes pending, and the table takes the code's columns."""
    table, progress = reads.table, reads.state.progress
    record = after_restart(view, table.version, table.shape, floor_of(context, table, progress.floor), cause)
    record = replace(record, clock=context.time_for_sql() if table.readings else None)
    record, columns = with_author(with_shape(table, record), table.fingerprint, NOTHING, view.covered), None
    if progress.inputs:
        schema = to_iceberg(frames.output_schema(context, table, reads.upstream))
        has_frozen_rows = record.frozen and reads.state.files(Ranges.between(None, record.frozen))
        if has_frozen_rows and (retyped := retyped_columns(reads.state, schema)):
            raise LakehouseError(
                f"{table.name} cannot change the type of {retyped[0].name}: retention upstream has deleted the input "
                "of its older rows, which would lose that column. Nothing was changed. Give it a new name."
            )
        columns = schema_for_rebuild(reads.state, schema)
    with Batch(context, table, reads.state) as batch:
        drop_all(batch, progress)
        commit = batch.publish(record, schema=columns)
    # Only a new version needs the warnings. A user who asked for a backfill was told by the error that suggested it.
    return replace(commit, warnings=reads.warnings_of_restart if cause == NEW_VERSION else ())


def _follow(context: Context, reads: Reads[Timed], view: TableView, plan: Advance) -> Commit:
    table = reads.table
    late = {input_.table: _count_late(context, reads, input_) for input_ in {v.table: v for v in view.inputs}.values()}
    written, partitions = Written(late_rows=sum(late.values()), lookups=reads.lookups), NOTHING
    with Batch(context, table, reads.state) as batch:
        changed, outdated = trace(context, reads, view)
        summaries = Summaries.of(reads, view.inputs, batch).without(changed, batch)
        if plan.compute:
            past = summaries.past(context, plan.compute)
            output = after_appends(table, appends_to(context, reads, view, plan, late, past))
            if output.outdated is not None:
                outdated |= frames.partitions_of(output.outdated, None, table.grain)
            if outdated:
                output = replace(output, finish=lambda rows: rows.where(~within(table.event_time, outdated)))
            # A fast stream fills one partition at a time, which a shuffle would leave to a single task.
            writers = Writers.AS_COMPUTED if table.grain.is_narrow(plan.compute) else Writers.BY_PARTITION
            new_bytes = None if output.replaces else _appended_bytes(view)
            Appending(batch, bytes_read(table, view, plan), writers, new_bytes).write(output)
            frames.require_inside(batch.stats, plan.compute, table)
            written = replace(written, quarantined=batch.quarantined)
            if output.replaces:
                written = replace(written, replaced=table.grain.cover(plan.compute))
                partitions = table.grain.cover(extent(batch.stats))
        written = replace(written, outdated=outdated)

        def record(interim: Sequence[Interim]) -> Progress | None:
            progress = after_advance(view, plan, written, interim)
            progress = progress and replace(progress, clock=table.now)
            return progress and with_author(progress, table.fingerprint, table.grain.cover(plan.compute), view.covered)

        return batch.publish_over(record, partitions)


def _warnings(table: Timed, view: TableView, after: Progress) -> Iterator[str]:
    frozen = Ranges.between(greatest([after.floor, after.expired]), after.frozen or EARLIEST)
    if given_up := view.progress.pending & frozen:
        yield f"{table.name} is not rebuilt for {given_up.at_most(1)}, because retention has deleted its input."
    for name, input_ in {input_.table: input_ for input_ in view.inputs}.items():
        if input_.changes.lost_history:
            yield (
                f"{table.name} is rebuilt where {name} may have changed, because snapshots of {name} expired before it "
                "had read them. To avoid that, keep them for longer than the pipeline is ever stopped."
            )
        if missed := input_.reach.affected(input_.unread) & frozen:
            yield (
                f"{table.name} does not follow a change to {name} for {missed.at_most(1)}. "
                "It is frozen there, because retention has deleted some of its input."
            )


def _count_late(context: Context, reads: Reads[Timed], input_: InputView) -> int:
    """Counts an input's new late rows, from file statistics unless a file has rows on both sides of the watermark."""
    watermark = reads.state.progress.inputs[input_.table].watermark or EARLIEST
    files = [file for file in input_.changes.appended if file.range.start < watermark]
    if all(file.range.end <= watermark for file in files):
        return sum(file.rows for file in files)
    return appended_rows(context, reads, input_, Ranges.between(None, watermark)).coalesce(1).count()


def _appended_bytes(view: TableView) -> int:
    return sum(file.size for input_ in view.inputs for file in input_.changes.appended)


def bytes_read(table: Timed, view: TableView, plan: Advance) -> int:
    appended = _appended_bytes(view)
    if table.root.builds_on_stored_rows:
        return appended + sum(file.size for file in view.files(table.grain.cover(plan.compute)))
    return max(appended, view.bytes_for(plan.compute))
