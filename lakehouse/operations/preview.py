"""`preview`: how a backfill with this code would change a table and its readers. It writes nothing to the lake.

Each table is computed from the snapshots that its own record pins, so rows that a live run adds are no difference.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache
from typing import NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from lakehouse.column_names import SIGN
from lakehouse.declaring.table import Output, Table, or_placeholder
from lakehouse.errors import LakehouseError
from lakehouse.execution.context import Context
from lakehouse.operations.backfill import with_followers
from lakehouse.operations.stored import Stored
from lakehouse.operators.metrics import comparable
from lakehouse.planning.progress import Position, Progress
from lakehouse.planning.ranges import ALL_TIME, Grain, Ranges
from lakehouse.planning.times import EARLIEST
from lakehouse.runtime.create import floor_of
from lakehouse.runtime.families import frames
from lakehouse.runtime.families.keyed.inputs import usable
from lakehouse.runtime.family import family_of
from lakehouse.runtime.moments.choosing import at_one_moment, held_back_by
from lakehouse.runtime.moments.paths import paths_to
from lakehouse.runtime.view import View
from lakehouse.spark.columns import col, to_json, union
from lakehouse.spark.comparing.difference import difference
from lakehouse.spark.types import fit_together, to_iceberg, to_spark
from lakehouse.spark.undated import lies_within
from lakehouse.storage.commits.schemas import require_types
from lakehouse.storage.history.state import TableState
from lakehouse.writing.layout import require_none_left_out

_SAMPLES = 5
_WAS = "_lakehouse_was_"
"""Starts the name of a column that holds stored values whose type differs from the new one."""


@dataclass(frozen=True)
class Previewed:
    table: str
    ranges: Ranges
    added: int
    removed: int
    columns: Mapping[str, str]
    """What happens to each column that changes."""

    samples: Sequence[str]


class _Computed(NamedTuple):
    ranges: Ranges
    rows: DataFrame
    """All that the table would have in `ranges`."""

    output: Output


class Preview:
    def __init__(self, context: Context, table: Table, ranges: Ranges) -> None:
        self._context, self._asked, self._ranges = context, table, ranges
        self.tables = [other for other in with_followers(context.tables, [table]) if other.can_be_read]
        self._view = View.of(context, self.tables)  # It comes first, so that the stored tables have all its snapshots.
        self._stored = Stored(context, self.tables)
        self._computed = cache(self._compute)

    def run(self, working: Callable[[Table], object]) -> Iterator[Previewed]:
        for table in self.tables:
            working(table)
            state = self._stored.state(table)
            found = self._computed(table, state.head_id if state else None)
            differing = self._difference(table, state, found).localCheckpoint()
            signs = (F.coalesce(F.sum(F.greatest(sign * F.col(SIGN), F.lit(0))), F.lit(0)) for sign in (-1, 1))
            added, removed = differing.agg(*signs).collect()[0]
            # Sorted so, a row that changes lies beside what it becomes.
            order = [col(name) for name in (*table.row_key, table.event_time) if name in differing.columns]
            lines = _samples(differing.orderBy(*order, F.col(SIGN).desc()), found.rows.columns)
            yield Previewed(table.name, found.ranges, added, removed, self._columns(state, found), lines)

    def _compute(self, table: Table, snapshot: int | None) -> _Computed:
        """What the table would have held at a snapshot. A reader may be some snapshots behind its input."""
        state = self._at(table, snapshot)
        progress = self._stored.progress(table, state) if state else Progress(table.version, table.shape)
        positions = self._positions(table, progress)
        snapshots = {read: position.snapshot if position else None for read, position in positions.items()}
        watermarks = {read.name: at.watermark if at else self._watermark(read) for read, at in positions.items()}
        floor = floor_of(self._context, table, progress.floor)
        kept = replace(progress, floor=None).kept
        ranges = table.grain.cover(self._reached(table, snapshots)) & kept if table.grain else ALL_TIME
        wanted, given = ranges & Ranges.between(floor, None), {}
        for alias, (read, reach) in table.inputs.items():
            rows = self._rows(read, snapshots[read], with_undated=table.reads_undated_rows)
            given[alias] = rows.where(_within(table, read.event_time, reach.needed(wanted))) if table.grain else rows
        for alias, read in table.lookups.items():
            head = self._stored.state(read)
            given[alias] = self._rows(read, head.head_id if head else None, is_lookup=True)
        at_time = table.at(progress.clock or self._context.time_for_sql())
        inputs = or_placeholder(given, self._context.spark.session)
        output = family_of(table).computed(self._view, at_time, inputs, watermarks, wanted)
        rows = output.settled()
        if state and ranges != kept:
            require_types(state, to_iceberg(rows.schema))
            require_none_left_out(table, state.with_progress(progress), rows.columns)
        return _Computed(ranges, rows, output)

    def _positions(self, table: Table, progress: Progress) -> Mapping[Table, Position | None]:
        """Where the table stands in each input, or else where it would start. None for one that is not built."""
        heads = {read: self._stored.state(read) for read, _ in table.inputs.values()}
        pinned = {}
        for read, head in heads.items():
            pin = progress.inputs.get(read.name)
            if head and pin and pin.uuid == head.uuid and (pin.snapshot is None or head.snapshot(pin.snapshot)):
                pinned[read] = pin
        if len(pinned) < len(heads) and paths_to(table):
            if moment := at_one_moment(self._view, table):
                return {read: moment.built(read).position if moment.state(read) else None for read in heads}
            if cause := held_back_by(self._view, table):
                raise LakehouseError(f"{table.name} waits for {cause}. First: lakehouse run")
        return {read: pinned.get(read) or (head.position if head else None) for read, head in heads.items()}

    def _reached(self, table: Table, snapshots: Mapping[Table, int | None]) -> Ranges:
        """The event times to compute. Of a table that is new upstream, all may be needed."""
        if table is self._asked or table not in self.tables:
            return self._ranges if table is self._asked else ALL_TIME
        moved = ((read, reach) for read, reach in table.inputs.values() if read in self.tables)
        return Ranges.union(reach.affected(self._changed(read, snapshots[read])) for read, reach in moved)

    def _changed(self, table: Table, snapshot: int | None) -> Ranges:
        found = self._computed(table, snapshot)
        if table.grain:
            return found.ranges
        differing = self._difference(table, self._at(table, snapshot), found)
        return frames.partitions_of(differing, table.event_time, Grain.HOUR)

    def _rows(
        self, table: Table, snapshot: int | None, *, is_lookup: bool = False, with_undated: bool = False
    ) -> DataFrame:
        """A table's rows as its readers would get them."""
        state = self._stored.state(table)
        if state is None and not table.is_computed:
            raise LakehouseError(f"{table.name} has no rows yet, so there is nothing to preview. First: lakehouse run")
        stored = self._context.spark.at(state.iceberg, snapshot) if state else None
        if state and stored is not None and (is_lookup or table not in self.tables):
            return stored if is_lookup else usable(table, state, stored, with_undated=with_undated)
        ranges, rows, _ = self._computed(table, snapshot)
        if stored is None or ranges == ALL_TIME:
            return rows
        return union([rows, stored.where(~_within(table, table.event_time, ranges))])

    def _difference(self, table: Table, state: TableState | None, found: _Computed) -> DataFrame:
        """The rows that `lakehouse changes` would show after the backfill, with the opposite `SIGN`."""
        if state is None:
            return found.rows.withColumn(SIGN, F.lit(-1))
        old = self._context.spark.at(state.iceberg, state.head_id)
        old = old.where(_within(table, table.event_time, found.ranges)) if table.grain else old
        changes = self._columns(state, found)
        stamps = [name for name in table.stamps if name not in changes]  # A row keeps its stamp unless it changes.
        old, new = old.drop(*stamps), found.rows.drop(*stamps)
        if not changes:
            return difference(*comparable(table.root, old, replace(found.output, given=new, finish=None)))
        types = {field.name.lower(): field.dataType for field in new.schema}
        unfit = [f.name for f in old.schema if not fit_together(f.dataType, types.get(f.name.lower(), f.dataType))]
        old = old.drop(*(name for name, change in changes.items() if change == "dropped"))
        old = old.withColumnsRenamed({name: _WAS + name for name in unfit})
        return difference(old, new)

    def _columns(self, state: TableState | None, found: _Computed) -> dict[str, str]:
        new = {field.name.lower(): field for field in to_spark(to_iceberg(found.rows.schema))}
        changes = {}
        for field in to_spark(state.iceberg.schema()) if state else ():
            if (now := new.pop(field.name.lower(), None)) is None:
                changes[field.name] = "dropped" if self._ranges == ALL_TIME else "null from now on"
            elif now.dataType.simpleString() != field.dataType.simpleString():
                changes[field.name] = f"from {field.dataType.simpleString()} to {now.dataType.simpleString()}"
        return changes | {field.name: f"added, {field.dataType.simpleString()}" for field in new.values()}

    def _at(self, table: Table, snapshot: int | None) -> TableState | None:
        state = self._stored.state(table)
        return TableState(state.name, state.iceberg, snapshot) if state and snapshot != state.head_id else state

    def _watermark(self, table: Table) -> datetime | None:
        """What a table's watermark would be, if it is not built."""
        if state := self._stored.state(table):
            return state.progress.watermark
        awaited = [(read, reach) for read, reach in table.inputs.values() if read.event_time and reach.is_awaited]
        least = min((self._watermark(read) or EARLIEST for read, _ in awaited), default=EARLIEST)
        return min((reach.settled(least) for _, reach in awaited), default=None)


def _within(table: Table, column: str | None, ranges: Ranges) -> Column:
    return lies_within(column or "", ranges, with_undated=table.reads_undated_rows)


def _samples(differing: DataFrame, columns: Sequence[str]) -> list[str]:
    """Shows each row that goes with its stored values, and each that comes with its new ones."""
    stored = {name.removeprefix(_WAS).lower(): name for name in differing.columns if name.startswith(_WAS)}
    places = {name.lower(): place for place, name in enumerate(columns)}
    names = [name for name in differing.columns if name not in (*stored.values(), SIGN)]
    names.sort(key=lambda name: places.get(name.lower(), len(places)))
    old = F.struct(*(col(stored.get(name.lower(), name)).alias(name) for name in names))
    line = F.when(F.col(SIGN) > 0, F.concat(F.lit("- "), to_json(old)))
    line = line.otherwise(F.concat(F.lit("+ "), to_json(F.struct(*map(col, names)))))
    return [row[0] for row in differing.limit(_SAMPLES).select(line).collect()]
