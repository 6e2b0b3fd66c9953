"""What a backfill would do, from metadata alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from lakehouse.declaring.table import Table
from lakehouse.execution.context import Context
from lakehouse.operations.backfill import with_followers
from lakehouse.planning.alignment import out_of_orderness
from lakehouse.planning.ranges import NOTHING, Ranges, TimeRange
from lakehouse.planning.steps import Step
from lakehouse.runtime.family import family_of
from lakehouse.runtime.view import View


@dataclass(frozen=True)
class Forecast:
    slices: dict[Table, Sequence[Step]]
    """The slices of the table that was asked for, followed by those of the tables downstream."""

    keyed: Sequence[Table]
    """The affected tables that have no event time, and so no slices."""

    max_drift: timedelta | None

    @property
    def out_of_orderness(self) -> timedelta | None:
        occupied = (step.plan for steps in self.slices.values() for step in steps)
        spans = (TimeRange(ranges.start, ranges.end) for ranges in occupied if ranges)
        return None if self.max_drift is None else out_of_orderness(spans, self.max_drift)


def forecast(context: Context, asked: Table, ranges: Ranges) -> Forecast:
    view = View.of(context, moved := with_followers(context.tables, [asked]))
    pending: dict[Table, Ranges] = {}
    planned: dict[Table, Sequence[Step]] = {}
    for table in moved:
        if table.grain and (table is asked or view.state(table)):
            inherited = Ranges.union(r.affected(pending.get(input_, NOTHING)) for input_, r in table.inputs.values())
            planned[table] = family_of(table).forecast(
                view, table, ranges if table is asked else inherited, table is asked
            )
            pending[table] = Ranges.union(step.ranges for step in planned[table])
    return Forecast(planned, [table for table in moved if not table.grain], context.max_drift)
