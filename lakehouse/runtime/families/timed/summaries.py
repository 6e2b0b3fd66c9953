"""The summaries that a timed table has in its side tables, beside its inputs at some snapshots."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from lakehouse.column_names import PERIOD
from lakehouse.declaring.table import Timed
from lakehouse.execution.context import Context
from lakehouse.operators.past import Past
from lakehouse.planning.inputs import FileStats, InputView, extent
from lakehouse.planning.progress import Progress
from lakehouse.planning.ranges import ALL_TIME, NOTHING, Ranges
from lakehouse.planning.reach import Lookback
from lakehouse.planning.summaries import VERSION, Amounts, Reading, Summary
from lakehouse.planning.times import EARLIEST
from lakehouse.runtime.families.frames import cut
from lakehouse.runtime.families.reads import Reads
from lakehouse.spark.columns import within
from lakehouse.spark.evaluation import SMALL_BYTES, coalesced
from lakehouse.spark.keys.sets import is_worth_probing
from lakehouse.storage.history.state import TableState
from lakehouse.storage.sides import QUARANTINE
from lakehouse.writing.batch import Batch

# Sorting in many small tasks is a third quicker than in one for each core.
_BYTES_A_TASK, _ROWS_A_TASK = 2 * 2**20, 500_000
# More rows than this are likely to have most of the keys, so that picking those out would leave nearly all.
_FEW_KEYS = 100_000

IS_MARKER = "_is_marker"
"""Each period has one such row, so that a period without any other is known to be stored."""


@dataclass(frozen=True)
class Summaries:
    reads: Reads[Timed]
    inputs: Mapping[str, InputView]
    sides: Mapping[str, TableState]
    stored: Mapping[str, Ranges]
    """The periods that may be used, by side table."""

    @classmethod
    def of(cls, reads: Reads[Timed], inputs: Sequence[InputView], batch: Batch | None = None) -> "Summaries":
        """To read them, give the `batch`. Only its side tables are sure to be those that the record names."""
        table, sides, stored = reads.table, {}, {}
        for summary in table.root.summaries:
            if side := batch.side(summary.side) if batch else reads.sides.get(summary.side):
                sides[summary.side] = side
                if reads.state.progress.summarized == made_under(reads):
                    stored[summary.side] = summary.grain.cover(extent(side.files(ALL_TIME)))
        return cls(reads, dict(zip(table.inputs, inputs, strict=True)), sides, stored)

    def without(self, changed: Ranges, batch: Batch) -> "Summaries":
        """Has the batch drop those that depend on changed facts, or on facts that retention has deleted."""
        stored = dict(self.stored)
        for summary in self.reads.table.root.summaries:
            outdated = summary.outdated_by(changed) | summary.grain.cover(self._expired) | summary.spent(self.settled)
            batch.replace_in_side(summary.side, outdated)
            stored[summary.side] = stored.get(summary.side, NOTHING) - outdated
        return replace(self, stored=stored)

    def periods(self, summary: Summary) -> Ranges:
        return self.stored.get(summary.side, NOTHING)

    @property
    def settled(self) -> Ranges:
        """The dates of the facts that are not expected to change."""
        ranges = ALL_TIME - self._expired
        for view in self._summarized:
            watermark, reach = view.position.watermark or EARLIEST, view.reach
            until = reach.known_until(watermark) if isinstance(reach, Lookback) else watermark
            ranges &= Ranges.between(None, until) - facts_of(view, view.position.pending)
        return ranges

    def amounts(self, summary: Summary) -> Amounts:
        views = self._summarized

        def times(dates: Ranges) -> Ranges:
            return Ranges.union(facts_of(view, extent(view.files(_rows_of(view, dates)))) for view in views) & dates

        return Amounts(
            times,
            rows=lambda dates: sum(view.rows_in(_rows_of(view, dates)) for view in views),
            size=lambda dates: _size(file for view in views for file in view.files(_rows_of(view, dates))),
            summary_rows=lambda periods: sum(file.rows for file in self._files(summary.side, periods)),
        )

    def bytes_for(self, output: Ranges) -> int:
        others = sum(view.bytes_for(output) for view in self._others)
        return others + sum(self.bytes_of(summary, self._reading(summary, output)) for summary in self._all)

    def bytes_of(self, summary: Summary, reading: Reading) -> int:
        return self.amounts(summary).size(reading.rows) + _size(self._files(summary.side, reading.periods))

    def past(self, context: Context, output: Ranges) -> Past:
        """The frames from which to compute `output`. None is made until it is asked for."""

        @cache
        def whole(name: str, snapshot: int | None) -> DataFrame:
            return context.spark.at(self.reads.upstream[name].iceberg, snapshot)

        def rows(alias: str, ranges: Ranges) -> DataFrame:
            view = self.inputs[alias]
            found, state = whole(view.table, view.position.snapshot), self.reads.upstream[view.table]
            found = cut(found, state, ranges, with_undated=self.reads.table.reads_undated_rows)
            return coalesced(found, _size(view.files(ranges)))

        def side(name: str, periods: Ranges) -> DataFrame:
            found = context.spark.at(self.sides[name].iceberg, self.sides[name].head_id)
            found = found.where(within(PERIOD, periods) & F.col(IS_MARKER).isNull()).drop(IS_MARKER)
            return coalesced(found, _size(self._files(name, periods)))

        if not self._all:
            return Past(rows)
        keys, amounts = sum(view.rows_in(output) for view in self._others), self.amounts(self._all[0])
        dates, periods = self._reading(self._all[0], output)
        probes = keys <= _FEW_KEYS and is_worth_probing(keys, amounts.rows(dates) + amounts.summary_rows(periods))
        # Picking out a few keys leaves few summaries, however many were read.
        leaves_few = probes and keys * self._all[0].grain.partitions_in(periods) <= _ROWS_A_TASK
        size = self.bytes_for(output) - leaves_few * _size(self._files(self._all[0].side, periods))
        tasks = max(context.spark.shuffle_tasks, size // _BYTES_A_TASK) if size >= SMALL_BYTES else 1
        is_scattered = tasks == 1 and _size(self._files(self._all[0].side, periods)) >= SMALL_BYTES
        return Past(rows, self.stored, side, None if probes and tasks > 1 else tasks, probes, is_scattered)

    def _reading(self, summary: Summary, output: Ranges) -> Reading:
        return summary.reading(output, self.periods(summary))

    def _files(self, side: str, periods: Ranges) -> Sequence[FileStats]:
        return self.sides[side].files(periods & self.stored[side]) if self.stored.get(side) else []

    @property
    def _all(self) -> Sequence[Summary]:
        return self.reads.table.root.summaries

    @property
    def _summarized(self) -> list[InputView]:
        return [self.inputs[alias] for alias in self.reads.table.root.summarized]

    @property
    def _others(self) -> list[InputView]:
        return [view for alias, view in self.inputs.items() if alias not in self.reads.table.root.summarized]

    @property
    def _expired(self) -> Ranges:
        ends = ((view, view.position.expired or EARLIEST) for view in self._summarized)
        return Ranges.union(facts_of(view, Ranges.between(None, end)) for view, end in ends)


def made_under(reads: Reads[Timed]) -> str:
    """Summaries hold their inputs' columns, and a change to those need not show as a change of any row."""
    inputs = (reads.upstream[reads.table.inputs[alias].table.name] for alias in reads.table.root.summarized)
    columns = [(state.uuid, state.iceberg.metadata.current_schema_id) for state in inputs]
    return hashlib.sha256(repr((VERSION, columns)).encode()).hexdigest()[:12]


def drop_all(batch: Batch, progress: Progress) -> None:
    """A timed table's only other side table is its quarantine."""
    for side in progress.sides.keys() - {QUARANTINE}:
        batch.replace_in_side(side, ALL_TIME)


def facts_of(view: InputView, rows: Ranges) -> Ranges:
    return view.reach.facts_of(rows) if isinstance(view.reach, Lookback) else rows


def _rows_of(view: InputView, dates: Ranges) -> Ranges:
    return view.reach.rows_of(dates) if isinstance(view.reach, Lookback) else dates


def _size(files: Iterable[FileStats]) -> int:
    return sum(file.size for file in files)
