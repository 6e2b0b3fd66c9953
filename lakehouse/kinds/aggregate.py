"""`lh.aggregate`: metrics by key and tumbling window."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import reduce
from operator import or_
from typing import Unpack

import sqlglot
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from sqlglot import exp

from lakehouse.declaring.options import Options, a_stream, common, declaring, did_you_mean, micros, names
from lakehouse.declaring.table import Delta, Frames, Input, Output, Table, Timed
from lakehouse.declaring.user_code import require_columns
from lakehouse.errors import DeclarationError
from lakehouse.kinds.metrics import WIDE, Metric, Part
from lakehouse.planning.inputs import Watermarks
from lakehouse.planning.ranges import ALL_TIME, Ranges
from lakehouse.planning.reach import Tumbling
from lakehouse.planning.times import Duration, parse_duration, require_zone
from lakehouse.spark.columns import col, union

WINDOW_START = "window_start"
_DAY = timedelta(days=1)


def aggregate(
    name: str,
    *,
    key: str | Sequence[str] = (),
    window: Duration,
    metrics: Mapping[str, Metric],
    derive: Mapping[str, str] | None = None,
    timezone: str | None = None,
    **options: Unpack[Options],
) -> Table:
    """One row for each `key` and window, kept up to date as rows arrive. Its event time is `window_start`.

    Args:
        key: Columns to group by, which every metric's table must have.
        window: The length of a window. Windows count from 1970-01-01.
        metrics: By name, such as `lh.count(plays)`. Metrics of several tables are outer-joined.
        derive: SQL expressions over the key and the metrics, by name. Division by zero is null.
        timezone: Starts windows of whole days at this zone's midnight, not UTC's.
    """
    with declaring(name):
        if not isinstance(metrics, Mapping) or not metrics or not all(isinstance(m, Metric) for m in metrics.values()):
            raise DeclarationError(f'metrics is {metrics!r}. Write it as {{"plays": lh.count(plays)}}.')
        streams = [a_stream(metric.table, f"The table of {label}") for label, metric in metrics.items()]
        key, windows = names(key, "key"), _windows(window, timezone)
        columns, derived = [WINDOW_START, *key, *metrics], {}
        for label, sql in (derive or {}).items():
            derived[label] = _null_on_zero_division(label, sql, columns)
            columns.append(label)
        names([column.lower() for column in columns], "The list of window_start, key, metrics and derive")
        return Aggregate(
            **common(name, "aggregate", options, streams[0][2]),
            event_time=WINDOW_START,
            inputs={table.name: Input(table, windows) for table, _, _ in streams},
            key=key,
            windows=windows,
            metrics=dict(metrics),
            derive=derived,
        )


def _windows(window: Duration, zone: str | None) -> Tumbling:
    length = parse_duration(window, "window")
    if not length:
        raise DeclarationError('window is zero. Give a length such as "1h".')
    if zone is not None:
        require_zone(zone, "timezone")
        if length % _DAY:
            raise DeclarationError(f"timezone aligns windows of whole days, and window is {window!r}. Leave it out.")
    return Tumbling(after=length, zone=zone)


def _null_on_zero_division(label: str, sql: str, columns: Sequence[str]) -> str:
    """Checks a `derive` expression, and makes division by zero give null, where Spark's ANSI mode would raise."""
    try:
        tree = sqlglot.parse_one(sql, dialect="spark")
    except (sqlglot.errors.SqlglotError, TypeError):
        raise DeclarationError(f"derive gives {label} as {sql!r}, which is not a SQL expression.") from None
    if unknown := min(_columns_in(tree) - {name.lower() for name in columns}, default=None):
        raise DeclarationError(f"{label} uses {unknown}, which is no key or metric.{did_you_mean(unknown, columns)}")
    divisions = list(tree.find_all(exp.Div, exp.IntDiv, exp.Mod))
    for division in reversed(divisions):  # innermost first
        division.set("expression", exp.Nullif(this=division.expression, expression=exp.Literal.number(0)))
    return tree.sql("spark") if divisions else sql


def _columns_in(tree: exp.Expr) -> set[str]:
    return {column.parts[0].name.lower() for column in tree.find_all(exp.Column)}


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Aggregate(Timed):
    key: Sequence[str]
    windows: Tumbling
    metrics: Mapping[str, Metric]
    derive: Mapping[str, str]
    has_figures = True

    @property
    def builds_on_stored_rows(self) -> bool:
        return True

    def batch(self, frames: Frames, watermarks: Watermarks, ranges: Ranges = ALL_TIME) -> Output:
        return self._for_inputs(frames)._batch(frames)

    def on_append(self, delta: Delta) -> Output:
        return self._for_inputs(delta.old)._on_append(delta)

    def figures(self, rows: DataFrame, group: Column) -> DataFrame:
        return self._widened(lambda name, _: f"_{name}_large_sum" in rows.columns)._figures(rows, group)

    def _for_inputs(self, frames: Frames) -> "Aggregate":
        return self._widened(lambda _, metric: (metric.column, "bigint") in frames[metric.table.name].dtypes)

    def _widened(self, is_wide: Callable[[str, Metric], bool]) -> "Aggregate":
        """Returns a copy in which the means that need a wide sum are marked. Only the columns' types tell that."""
        means = {n: replace(m, is_wide=is_wide(n, m)) for n, m in self.metrics.items() if m.function == "mean"}
        return replace(self, metrics={**self.metrics, **means})

    def _batch(self, frames: Frames) -> Output:
        totals = [part.combine(col(part.name)).alias(part.name) for part in self._parts]
        return Output(self._finish(self._contributions(frames).groupBy(*self._group).agg(*totals)))

    def _on_append(self, delta: Delta) -> Output:
        """Merges the new rows into the stored totals, and rewrites only the partitions in which a value changes."""
        parts, is_stored = self._parts, F.col("_stored")
        types = {part.name: delta.schema[part.name].dataType for part in parts if part.name in delta.schema.names}
        # A table that was created by an earlier release may lack the column for a large sum.
        known = (col(p.name) if p.name in types else F.lit(None).cast(WIDE).alias(p.name) for p in parts)
        stored = delta.stored().select(*self._group, *known, F.lit(True).alias("_stored"))
        combined = {part.name: part.combine(col(part.name)) for part in parts}
        totals = [total.cast(types[name]) if name in types else total for name, total in combined.items()]
        differs = [
            ~total.eqNullSafe(F.max(F.when(is_stored, col(p.name)))) for p, total in zip(parts, totals, strict=True)
        ]
        merged = (
            union([stored, self._contributions(delta.new)])
            .groupBy(*self._group)
            .agg(
                *(total.alias(part.name) for part, total in zip(parts, totals, strict=True)),
                reduce(or_, differs, F.count(is_stored) == 0).alias("_changed"),
            )
        )
        partition = Window.partitionBy(F.date_trunc(str(self.grain), F.col(WINDOW_START)))
        changed = merged.withColumn("_changed", F.bool_or("_changed").over(partition)).where("_changed")
        return Output(self._finish(changed), replaces=True)

    def _figures(self, rows: DataFrame, group: Column) -> DataFrame:
        """Totals the metrics over all keys, and adds the derived columns that use no key."""
        totals = rows.groupBy(group).agg(*(part.combine(col(part.name)).alias(part.name) for part in self._parts))
        totals = totals.withColumns({name: metric.result(name) for name, metric in self.metrics.items()})
        known = {name.lower() for name in self.metrics}
        for name, sql in self.derive.items():
            if _columns_in(sqlglot.parse_one(sql, dialect="spark")) <= known:
                totals = totals.withColumn(name, F.expr(sql))
                known.add(name.lower())
        return totals.drop(*(part.name for part in self._parts if part.name not in self.metrics))

    def _contributions(self, frames: Frames) -> DataFrame:
        """Gives one row of partial metrics for each input row. Grouping these rows outer-joins the metrics' tables."""
        selected = []
        for name, (table, _) in self.inputs.items():
            if name in frames and table.event_time:
                used = [m.column for m in self.metrics.values() if m.table is table and m.column]
                require_columns(frames[name].schema, self.key, "key", name)
                require_columns(frames[name].schema, used, "A metric", name)
                values = [part.value.alias(part.name) for part in self._parts if part.table is table]
                start = self._window_start(col(table.event_time)).alias(WINDOW_START)
                selected.append(frames[name].select(start, *map(col, self.key), *values))
        return union(selected)

    def _finish(self, totals: DataFrame) -> DataFrame:
        hidden = [col(part.name) for part in self._parts if part.name not in self.metrics]
        rows = totals.select(*self._group, *(m.result(name).alias(name) for name, m in self.metrics.items()), *hidden)
        for name, sql in self.derive.items():
            rows = rows.withColumn(name, F.expr(sql))
        return rows.select(*self._group, *map(col, [*self.metrics, *self.derive]), *hidden)

    def _window_start(self, time: Column) -> Column:
        """Computes the start of each time's window, by the same rule as `Tumbling.start_of`."""
        length, zone = self.windows.after, self.windows.zone
        if zone is None:
            return F.timestamp_micros(F.unix_micros(time) - F.pmod(F.unix_micros(time), F.lit(micros(length))))
        day = F.unix_date(F.to_date(F.from_utc_timestamp(time, zone)))
        first_day = F.date_from_unix_date(day - F.pmod(day, F.lit(length.days)))
        return F.to_utc_timestamp(first_day.cast("timestamp"), zone)

    @property
    def _group(self) -> list[Column]:
        return [F.col(WINDOW_START), *map(col, self.key)]

    @property
    def _parts(self) -> list[Part]:
        return [part for name, metric in self.metrics.items() for part in metric.parts(name)]

    def _shape(self) -> tuple[object, ...]:
        metrics = sorted((name, m.function, m.table.name, m.column, m.where) for name, m in self.metrics.items())
        return (self.kind, sorted(self.key), micros(self.windows.after), self.windows.zone, metrics)
