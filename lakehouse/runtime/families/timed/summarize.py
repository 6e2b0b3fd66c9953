"""The step that makes a timed table's missing summaries, from the inputs that its record pins."""

from collections.abc import Iterator
from dataclasses import replace

from pyiceberg.schema import Schema
from pyiceberg.types import NestedField, TimestamptzType
from pyspark.sql import functions as F

from lakehouse.column_names import PERIOD
from lakehouse.declaring.table import Timed
from lakehouse.execution.context import Context
from lakehouse.operators.past import summarize
from lakehouse.planning.advance import after_summary
from lakehouse.planning.ranges import ALL_TIME, NOTHING, Ranges
from lakehouse.planning.steps import Step
from lakehouse.planning.summaries import Summary
from lakehouse.planning.times import to_micros
from lakehouse.runtime.families.reads import Reads
from lakehouse.runtime.families.timed.inputs import as_recorded
from lakehouse.runtime.families.timed.summaries import IS_MARKER, Summaries, drop_all, made_under
from lakehouse.spark.columns import union
from lakehouse.spark.evaluation import SMALL_BYTES
from lakehouse.spark.tables import Writers
from lakehouse.storage.sides import create_side, side_name
from lakehouse.writing.batch import Batch, Commit

SUMMARIZE = "summarize"


def next_summary(context: Context, reads: Reads[Timed], *, is_live: bool = False) -> Step | None:
    """Plans the next summaries that live batches or pending ranges would otherwise have to do without.

    Tiles for live batches wait for the first one, so that a table that is built once makes none.
    """
    table, progress = reads.table, reads.state.progress
    if not (table.root.summaries and reads.is_intact):
        return None
    found = Summaries.of(reads, as_recorded(reads).inputs)
    for summary in table.root.summaries:
        stored, slices, live = found.periods(summary), progress.pending, Ranges.between(progress.watermark, None)
        if _needs_none(context, found, summary, slices):
            slices, live = NOTHING, live & Ranges.between(slices.end, None)
        wanted = (slices | (live if is_live or summary.side in progress.sides else NOTHING)) & progress.kept
        if periods := summary.to_make(wanted, found.settled, stored, found.amounts(summary), context.limits):
            size = found.bytes_of(summary, summary.making(periods, stored))
            pins = {name: position.snapshot for name, position in progress.inputs.items()}
            return Step(table.name, SUMMARIZE, "history to summarize", pins, periods, size, "preparation", summary)
    return None


def _needs_none(context: Context, found: Summaries, summary: Summary, pending: Ranges) -> bool:
    """Whether one slice builds all that is pending, and would read every period as rows anyway."""
    limits, grain = context.limits, found.reads.table.grain
    is_one_slice = (
        grain.partitions_in(pending) <= limits.slice_partitions and found.bytes_for(pending) <= limits.slice_bytes
    )
    return bool(pending) and is_one_slice and not summary.reading(pending, ALL_TIME).periods


def make_summaries(context: Context, reads: Reads[Timed], step: Step) -> Iterator[Commit]:
    table, summary, periods = reads.table, step.plan, step.ranges
    if commit := _open_side(context, reads, summary):
        yield commit
        reads = replace(reads, state=commit.state)
    base, digest = reads.state.progress, made_under(reads)
    with Batch(context, table, reads.state) as batch:
        past = Summaries.of(reads, as_recorded(reads).inputs, batch).past(context, NOTHING)
        starts = F.lit([to_micros(start) for start in summary.grain.starts(periods)])
        markers = context.spark.session.range(1).select(F.explode(starts).alias(PERIOD))
        markers = markers.select(F.timestamp_micros(PERIOD).alias(PERIOD), F.lit(True).alias(IS_MARKER))
        writers = Writers.ONE if (step.size or 0) < SMALL_BYTES else Writers.BY_PARTITION
        batch.write_summaries(summary.side, union([summarize(table.root, summary, past, periods), markers]), writers)
        if base.summarized == digest:
            batch.replace_in_side(summary.side, periods)
        else:
            drop_all(batch, base)
        commit = batch.publish_over(lambda interim: after_summary(base, digest, interim), NOTHING)
    yield commit


def _open_side(context: Context, reads: Reads[Timed], summary: Summary) -> Commit | None:
    """Creates its side table, which a table with little input never needs. The other columns come with the rows."""
    progress, schema = reads.state.progress.next("summarize"), Schema(NestedField(1, PERIOD, TimestamptzType()))
    if summary.side in progress.sides:
        return None
    create_side(context.store, side_name(reads.table.name, summary.side), schema, PERIOD, summary.grain)
    return Batch(context, reads.table, reads.state).publish(
        replace(progress, sides={**progress.sides, summary.side: ""})
    )
