"""The figures that a table's partitions show in Dagster, and the chart of the recent ones."""

from datetime import datetime
from typing import Any

from lakehouse.declaring.table import Table
from lakehouse.operations.figures import figures_of
from lakehouse.orchestration.chart import MAX_POINTS, chart
from lakehouse.orchestration.partitions import key_of
from lakehouse.planning.ranges import NOTHING, Ranges
from lakehouse.planning.times import show_instant
from lakehouse.runtime.commit.batch import Commit
from lakehouse.runtime.context import Context


class Plots:
    """After a table's first commit in a run, only the partitions that change are read."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._figures: dict[Table, dict[datetime, dict[str, int | float]]] = {}

    def note(self, commit: Commit) -> None:
        table, progress = commit.table, commit.state.progress
        if table.grain is None or not (progress.changed and progress.latest):
            return
        recent = Ranges.between(table.grain.floor(progress.latest) - MAX_POINTS * table.grain.length, None)
        ranges = progress.changed | (NOTHING if table in self._figures else recent)
        kept = {start: figures for start, figures in self._figures.get(table, {}).items() if start not in ranges}
        self._figures[table] = kept | figures_of(self._context, table, commit.state, ranges)

    def metadata(self, table: Table, key: str | None) -> dict[str, Any]:
        """The figures of one partition, if any is named, and a chart of the last figure over time."""
        if not (table.grain and (known := sorted(self._figures.get(table, {}).items())) and known[-1][1]):
            return {}
        name = list(known[-1][1])[-1]
        points = [(show_instant(start), figures[name]) for start, figures in known[-MAX_POINTS:] if name in figures]
        own = next((figures for start, figures in reversed(known) if key_of(table.grain, start) == key), {})
        return {**own, f"{name} by {table.grain}": chart(points)}
