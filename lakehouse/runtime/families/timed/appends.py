"""Gives a timed table's operators the rows that were appended to its inputs, and those that were there before."""

from collections.abc import Mapping
from functools import cache

import pyarrow as pa
from pyspark.sql import DataFrame

from lakehouse.declaring.table import Timed
from lakehouse.execution.context import Context
from lakehouse.execution.look_ups import look_up
from lakehouse.operators.appends import Appends
from lakehouse.operators.inputs import InputRows, WithAdded, given
from lakehouse.operators.past import Past
from lakehouse.operators.rows import Rows
from lakehouse.planning.advance import Advance
from lakehouse.planning.inputs import InputView, TableView
from lakehouse.planning.ranges import ALL_TIME, UNDATED, Ranges
from lakehouse.planning.watermarks import watermarks_of
from lakehouse.runtime.families import frames
from lakehouse.runtime.families.reads import Reads
from lakehouse.runtime.families.timed.inputs import as_recorded
from lakehouse.runtime.families.timed.scans import appended_rows, files_appended, rows_at
from lakehouse.spark.evaluation import SMALL_BYTES
from lakehouse.spark.keys.sets import is_worth_probing
from lakehouse.spark.types import to_spark
from lakehouse.storage.history.data_files import columns_without_nulls

# Frames are cut by time already. Below this many old rows, narrowing them by key too costs more than it saves.
_WORTH_NARROWING = 200_000


def appends_to(
    context: Context, reads: Reads[Timed], view: TableView, plan: Advance, late: Mapping[str, int], past: Past
) -> Appends:
    table, state = reads.table, reads.state
    recorded = zip(table.inputs, as_recorded(reads).inputs, strict=True)
    old: dict[str, InputRows] = {
        alias: _Recorded(context, reads, alias, each, plan.compute) for alias, each in recorded
    }
    old |= given(frames.lookups_now(context, reads))
    added, without_nulls = {}, {}
    for alias, input_ in zip(table.inputs, view.inputs, strict=True):
        if input_.changes.appended and not input_.is_looked_up:
            ranges, columns = input_.reach.needed(plan.compute), frames.seen_columns(reads, alias)
            added[alias] = appended_rows(context, reads, input_, ranges, columns)
            if appended := files_appended(reads, input_):
                without_nulls[alias] = columns_without_nulls(reads.upstream[input_.table], appended)
    new = old | {alias: WithAdded(old[alias], rows) for alias, rows in added.items()}

    @cache
    def stored() -> DataFrame:
        return rows_at(context, state, state.head_id, table.grain.cover(plan.compute))

    files = [file for input_ in view.inputs for file in input_.changes.appended]
    inputs = Rows(context.spark.session, old, new, _WORTH_NARROWING, plan.compute, plan.watermarks, past)
    inputs.has_read_much = sum(file.size for file in files) >= SMALL_BYTES
    return Appends(
        inputs,
        added,
        count_added=sum(file.rows for file in files),
        late={alias for alias, input_ in table.inputs.items() if late[input_.table.name]},
        watermarks_before=watermarks_of(state.progress),
        stored=stored,
        schema=to_spark(state.iceberg.schema()),
        grain=table.grain,
        without_nulls=without_nulls,
    )


class _Recorded(InputRows):
    """An input at the snapshot that the record pins, at the times that the `output` needs."""

    def __init__(self, context: Context, reads: Reads[Timed], alias: str, view: InputView, output: Ranges) -> None:
        self._context, self._reads, self._alias, self._view = context, reads, alias, view
        self._state, self._needed = reads.upstream[view.table], view.reach.needed(output)
        super().__init__(self.count())

    def count(self, times: Ranges = ALL_TIME) -> int:
        return self._view.rows_in(times & self._needed)

    def at(self, times: Ranges) -> DataFrame:
        in_files = sum(file.rows for file in self._view.files(times & self._needed))
        is_short = self._state.event_time and is_worth_probing(self.count(times), in_files)
        if is_short and (found := self._look_up(None, times)) is not None:
            return found
        return self.all if times == ALL_TIME else self._scanned(times & self._needed)

    def _read(self) -> DataFrame:
        return self._scanned(self._needed)

    def _scanned(self, times: Ranges) -> DataFrame:
        snapshot, columns = self._view.position.snapshot, frames.seen_columns(self._reads, self._alias)
        with_undated = self._reads.table.reads_undated_rows
        return rows_at(self._context, self._state, snapshot, times, columns, with_undated=with_undated)

    def _look_up(self, keys: pa.Table | None, times: Ranges) -> DataFrame | None:
        within = times & self._needed if self._state.event_time else None
        if within and within.overlaps(UNDATED):  # Rows without event time may be wanted too.
            return None
        snapshot, columns = self._view.position.snapshot, frames.seen_columns(self._reads, self._alias)
        return look_up(self._context, self._state, snapshot, keys, within=within, columns=columns)
