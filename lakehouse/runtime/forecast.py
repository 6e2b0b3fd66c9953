"""What a backfill would do, from metadata alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from lakehouse.errors import LakehouseError
from lakehouse.kinds.table import Computed, Derived, Table
from lakehouse.planning.alignment import out_of_orderness
from lakehouse.planning.backfill import requested_partitions
from lakehouse.planning.inputs import InputView, TableView
from lakehouse.planning.progress import Progress
from lakehouse.planning.ranges import NOTHING, Ranges, TimeRange
from lakehouse.planning.rebuild import slices
from lakehouse.runtime.backfill import with_followers
from lakehouse.runtime.context import Context
from lakehouse.runtime.create import floor_of
from lakehouse.runtime.survey import load, load_upstream


@dataclass(frozen=True)
class PlannedSlice:
    ranges: Ranges
    size: int
    """Of the input files that it reads, as they are stored now."""

    span: TimeRange
    """From its least event time to its greatest."""


@dataclass(frozen=True)
class Forecast:
    slices: dict[Derived, Sequence[PlannedSlice]]
    """First the table that was asked for, and then those downstream."""

    keyed: Sequence[Table]
    """These have no slices."""

    max_drift: timedelta | None

    @property
    def out_of_orderness(self) -> timedelta | None:
        spans = (slice_.span for planned in self.slices.values() for slice_ in planned)
        return None if self.max_drift is None else out_of_orderness(spans, self.max_drift)


def forecast(context: Context, table: Computed, ranges: Ranges) -> Forecast:
    pending: dict[Table, Ranges] = {}
    planned: dict[Derived, Sequence[PlannedSlice]] = {}
    keyed: list[Table] = []
    for moved in with_followers(context.tables, [table]):
        if not isinstance(moved, Derived):
            keyed.append(moved)
            continue
        if moved is table:
            view = _view(context, moved)
            pending[moved] = requested_partitions(view, ranges)
        elif load(context, moved):
            view = _view(context, moved)
            inherited = (reach.affected(pending.get(input_, NOTHING)) for input_, reach in moved.inputs.values())
            pending[moved] = moved.grain.cover(Ranges.union(inherited) & view.progress.kept)
        else:
            continue
        planned[moved] = [_planned(view, slice_) for slice_ in slices(view, pending[moved], context.limits)]
    return Forecast(planned, keyed, context.max_drift)


def _view(context: Context, table: Derived) -> TableView:
    """The table with its inputs as they are now, even if it has not been created."""
    state, upstream = load(context, table), load_upstream(context, table)
    if isinstance(upstream, str):
        raise LakehouseError(f"{table.name} reads {upstream}, which is not built yet. Start with: lakehouse run")
    progress = state.progress if state else Progress(table.version, table.shape)
    progress = replace(progress, floor=floor_of(context, table, progress.floor))
    inputs = [
        InputView(read.name, reach, upstream[read.name].position, upstream[read.name].files)
        for read, reach in table.inputs.values()
    ]
    return TableView(progress, table.grain, state.files if state else lambda _: [], inputs, table.released)


def _planned(view: TableView, slice_: Ranges) -> PlannedSlice:
    occupied = view.occupied(slice_)
    span = TimeRange(occupied.start, occupied.end) if occupied else TimeRange(slice_.start, slice_.start)
    return PlannedSlice(slice_, view.bytes_for(slice_), span)
