"""The figures that a table's partitions show in Dagster, and the chart of the recent ones."""

from datetime import datetime
from typing import Any

from lakehouse.declaring.table import Table
from lakehouse.execution.context import Context
from lakehouse.operations.figures import figures_of
from lakehouse.orchestration.chart import MAX_POINTS, chart
from lakehouse.orchestration.partitions import window_of
from lakehouse.planning.ranges import Ranges
from lakehouse.planning.times import show_instant
from lakehouse.plans.tumbling import TumblingMetrics
from lakehouse.storage.history.state import TableState


class Plots:
    """Caches each table's figures. After its first commit in a run, only the partitions that change are read."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._figures: dict[Table, dict[datetime, dict[str, int | float]]] = {}

    def __contains__(self, table: Table) -> bool:
        return table in self._figures

    def update(self, table: Table, state: TableState, changed: Ranges) -> None:
        """Recomputes the figures of the `changed` partitions. If that fails, none are shown rather than old ones."""
        has_figures = isinstance(table.root, TumblingMetrics) and table.root.has_figures
        if not (has_figures and table.grain and changed and (latest := state.progress.latest)):
            return
        known = self._figures.pop(table, None)
        if known is None:
            changed |= Ranges.between(table.grain.floor(latest) - MAX_POINTS * table.grain.length, None)
        kept = {start: figures for start, figures in (known or {}).items() if start not in changed}
        self._figures[table] = kept | figures_of(self._context, table, state, changed)

    def metadata(self, table: Table, key: str | None) -> dict[str, Any]:
        """Returns one partition's figures as metadata. The last figure is the headline: it leads, with a chart."""
        if not (table.grain and (known := sorted(self._figures.get(table, {}).items())) and known[-1][1]):
            return {}
        name = list(known[-1][1])[-1]
        points = [(show_instant(start), figures[name]) for start, figures in known[-MAX_POINTS:] if name in figures]
        found = self._figures[table].get(window_of(table, key).start, {})
        own = {figure: _rounded(value) for figure, value in found.items()}
        return {**({name: own[name]} if name in own else {}), f"{name} by {table.grain}": chart(points), **own}


def _rounded(value: float) -> float:
    """Rounds to four decimals, or to four significant digits if the value is smaller than one."""
    return round(value, 4) if isinstance(value, int) or abs(value) >= 1 else float(f"{value:.4g}")
