"""Metrics by key and tumbling window. The rows hold their own totals."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Self

import sqlglot
from sqlglot import exp

from lakehouse.planning.reach import Tumbling
from lakehouse.planning.times import micros
from lakehouse.plans.metrics import Metric
from lakehouse.plans.roots import RESULT, Mode, Naming, TimedRoot
from lakehouse.sql.clock import expression_at

WINDOW_START = "window_start"


@dataclass(frozen=True, eq=False, kw_only=True)
class TumblingMetrics(TimedRoot):
    by: Sequence[str]
    windows: Tumbling
    metrics: Mapping[str, Metric]
    derive: Mapping[str, str]
    event_time: str = WINDOW_START
    mode: Mode = Mode.REPLACE

    @property
    def builds_on_stored_rows(self) -> bool:
        return True

    @property
    def has_figures(self) -> bool:
        return any(metric.is_figure for metric in self.metrics.values())

    @property
    def conditions(self) -> Mapping[str, Sequence[str]]:
        found = {RESULT: list(self.derive.values())}
        for metric in self.metrics.values():
            found.setdefault(metric.table.name, []).extend(filter(None, [metric.where]))
        return found

    def at(self, now: datetime) -> Self:
        metrics = {n: replace(m, where=m.where and expression_at(m.where, now)) for n, m in self.metrics.items()}
        return replace(self, metrics=metrics, derive={n: expression_at(sql, now) for n, sql in self.derive.items()})

    def shape(self, named: Naming) -> dict[str, object]:
        metrics = sorted((name, *metric.shape(named)) for name, metric in self.metrics.items())
        windows = {"window": micros(self.windows.after), "timezone": self.windows.zone}
        return {"key": sorted(self.by), **windows, "metrics": metrics}


def columns_in(sql: str) -> Set[str]:
    """The columns that a derived one uses, in lower case."""
    return {column.parts[0].name.lower() for column in sqlglot.parse_one(sql, dialect="spark").find_all(exp.Column)}
