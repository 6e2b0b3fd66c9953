"""Finds out what the changes in a table's looked-up inputs have made wrong, from the rows that came and went.

By their times alone, one late row would outdate everything after it.
"""

from typing import NamedTuple

from pyspark.sql import DataFrame

from lakehouse.column_names import SIGN
from lakehouse.declaring.table import Timed
from lakehouse.execution.context import Context
from lakehouse.operators import point_in_time
from lakehouse.planning.inputs import InputView, TableView
from lakehouse.planning.ranges import ALL_TIME, NOTHING, Grain, Ranges
from lakehouse.planning.watermarks import watermarks_of
from lakehouse.plans.point_in_time import PointInTime
from lakehouse.runtime.changes import signed
from lakehouse.runtime.families.frames import cut, partitions_of
from lakehouse.runtime.families.reads import Reads
from lakehouse.runtime.families.timed.inputs import as_recorded
from lakehouse.runtime.families.timed.scans import appended_rows
from lakehouse.runtime.families.timed.summaries import Summaries, facts_of
from lakehouse.spark.columns import within
from lakehouse.spark.comparing.difference import netted, with_sign
from lakehouse.spark.evaluation import coalesced
from lakehouse.storage.history.feed import feed_since

# A read filters on its ranges, so they are kept few.
_MAX_RANGES = 16


class Traced(NamedTuple):
    dates: Ranges = NOTHING
    """The dates of the facts that may have changed."""

    outdated: Ranges = NOTHING
    """The partitions that have wrong rows, other than those that the plan has made pending."""


def trace(context: Context, reads: Reads[Timed], view: TableView) -> Traced:
    table, dates, outdated = reads.table, NOTHING, NOTHING
    for alias, input_ in zip(table.inputs, view.inputs, strict=True):
        if (
            not (table.root.summaries or input_.is_looked_up)
            or alias not in table.root.summarized
            or not input_.changes.extent
        ):
            continue
        if isinstance(table.root, PointInTime) and input_.is_traced:
            found = _trace(context, reads, view, table.root, alias)
        else:
            found = Traced(_dates_by_statistics(reads, input_))
        dates, outdated = dates | found.dates, outdated | found.outdated
    return Traced(dates, outdated)


def _dates_by_statistics(reads: Reads[Timed], input_: InputView) -> Ranges:
    dates = facts_of(input_, input_.changes.extent)
    # A version that has ended is a fact of a later date than its row's event time.
    return dates if reads.upstream[input_.table].timeline.grain else Ranges.between(dates.start, None)


def _trace(context: Context, reads: Reads[Timed], view: TableView, root: PointInTime, alias: str) -> Traced:
    table = reads.table
    before, reach = as_recorded(reads), root.lookbacks[alias]
    input_, watermarks = view.inputs[list(table.inputs).index(alias)], watermarks_of(before.progress)
    summaries = Summaries.of(reads, before.inputs)

    def written_after(dates: Ranges) -> Ranges:
        seeing = reach.seeing(dates) & before.progress.kept
        return root.written(view.occupied(root.written(seeing, watermarks)).at_most(_MAX_RANGES), watermarks)

    def is_summarized(dates: Ranges) -> bool:
        return any(summary.outdated_by(dates) & summaries.periods(summary) for summary in table.root.summaries)

    dates = _dates_by_statistics(reads, input_)
    if not (written_after(dates) or is_summarized(dates)):
        return Traced(dates)
    changed = point_in_time.facts_in(root, alias, _changed_rows(context, reads, input_), SIGN)
    if input_.changes.rewritten or not reads.upstream[input_.table].timeline.grain:
        changed = netted(changed).localCheckpoint()
        dates = partitions_of(changed, point_in_time.AT, Grain.HOUR)
    if not (ranges := written_after(dates)):
        return Traced(dates)
    changed = changed.where(within(point_in_time.AT, reach.seen_by(ranges)))
    times = point_in_time.outdated(root, changed, dates.start, summaries.past(context, ranges), ranges)
    return Traced(dates, table.grain.cover(ranges) if times is None else partitions_of(times, None, table.grain))


def _changed_rows(context: Context, reads: Reads[Timed], input_: InputView) -> DataFrame:
    state, consumed = reads.upstream[input_.table], reads.state.progress.inputs[input_.table].snapshot
    if input_.changes.rewritten:
        feed = feed_since(state, consumed, with_retention=False)
        return coalesced(cut(signed(context.spark, state, feed), state, ALL_TIME), feed.size)
    return with_sign(appended_rows(context, reads, input_, ALL_TIME), 1)
