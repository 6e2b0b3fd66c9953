"""`lh.aggregate`: metrics by key and tumbling window."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import reduce
from operator import or_
from typing import Unpack

import sqlglot
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql.types import DecimalType
from sqlglot import exp

from lakehouse.declaring.code.fingerprints import Sql
from lakehouse.declaring.code.user_code import require_columns
from lakehouse.declaring.features.estimates import comparable
from lakehouse.declaring.features.metrics import (
    WIDE,
    Max,
    Mean,
    Metric,
    Min,
    Part,
    Percentile,
    Sum,
    arrival_of,
    large_sum,
    named_metrics,
    oldest_revision_of,
    state_columns,
    values_of,
)
from lakehouse.declaring.fragments import require_repeatable_over, row_expression
from lakehouse.declaring.options import Options, a_stream, common, declaring, did_you_mean, micros, names
from lakehouse.declaring.table import Delta, Frames, Input, Naming, Output, Table, Timed
from lakehouse.errors import DeclarationError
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
        metrics = named_metrics(metrics)
        streams = [a_stream(metric.table, f"The table of {label}") for label, metric in metrics.items()]
        key, windows = names(key, "key"), _windows(window, timezone)
        for metric in metrics.values():
            merges_windows = metric.rolls_up or type(metric) in (Sum, Min, Max)
            if merges_windows and (inner := metric.table.lead.windows) and not windows.holds_whole(inner):
                raise DeclarationError(
                    f"The windows of {metric.table.name} do not lie whole within those of this table, so "
                    f"{metric.column} cannot be rolled up. Give a multiple of their length, in a matching time zone."
                )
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
            metrics=metrics,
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
    row_expression(sql, f"In derive, {label}")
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

    @property
    def builds_on_stored_rows(self) -> bool:
        return True

    @property
    def oldest_revision(self) -> int:
        return oldest_revision_of(self.metrics)

    @property
    def has_figures(self) -> bool:
        return any(metric.is_figure for metric in self.metrics.values())

    @property
    def state_columns(self) -> Set[str]:
        return {column for name in self.metrics for column in state_columns(name)} - {*self.metrics, *self.derive}

    def batch(self, frames: Frames, watermarks: Watermarks, ranges: Ranges = ALL_TIME) -> Output:
        typed = self._given(frames)
        return Output(typed._finish(typed._totals(typed._values(frames))))

    def on_append(self, delta: Delta) -> Output:
        return self._given(delta.old)._on_append(delta)

    def comparable(self, stored: DataFrame, expected: Output) -> tuple[DataFrame, DataFrame]:
        inexact = {name.lower() for name, metric in self.metrics.items() if isinstance(metric, Percentile)}
        for name, sql in self.derive.items():
            inexact |= {name.lower()} if _columns_in(sqlglot.parse_one(sql, dialect="spark")) & inexact else set()
        unchecked = [name for name in self.derive if name.lower() in inexact]
        unchecked += map(arrival_of, self.metrics)  # Rows that were stored before their input had an order lack it.
        both = (rows.drop(*unchecked) for rows in (stored, expected.rows))
        return comparable(next(both), next(both), self.metrics, [WINDOW_START, *self.key])

    def figures(self, rows: DataFrame, group: Column) -> DataFrame:
        """Totals the metrics over all keys, and adds the derived columns that use no key."""
        shown = {name: metric for name, metric in self.metrics.items() if metric.is_figure}
        shown |= {name: replace(m, type="bigint") for name, m in shown.items() if large_sum(name) in rows.columns}
        typed = replace(self, metrics=shown)
        states = typed._states(rows, rows.columns, group.alias("_start"))
        totals = states.groupBy("_start").agg(*(part.of_states().alias(part.name) for part in typed._parts))
        totals = totals.select("_start", *(metric.result(name).alias(name) for name, metric in shown.items()))
        known = {name.lower() for name in shown}
        for name, sql in self.derive.items():
            if _columns_in(sqlglot.parse_one(sql, dialect="spark")) <= known:
                totals = totals.withColumn(name, F.expr(sql))
                known.add(name.lower())
        return totals

    def _given(self, frames: Frames) -> "Aggregate":
        """Returns a copy whose metrics know the types of their columns."""
        typed = {n: m.given(frames[m.table.name]) if m.column or m.where else m for n, m in self.metrics.items()}
        return replace(self, metrics=typed)

    def _on_append(self, delta: Delta) -> Output:
        """Merges the new rows into the stored totals, and rewrites only the partitions in which a value changes."""
        parts, is_stored, new = self._parts, F.col("_stored"), self._values(delta.new)
        stored = self._states(delta.stored(), delta.schema.names, *self._group, F.lit(True).alias("_stored"))
        # Spark would widen a sum of decimals with each batch.
        types = {field.name: field.dataType for field in delta.schema if isinstance(field.dataType, DecimalType)}
        totals = [part.of_states().cast(types[part.name]) if part.name in types else part.of_states() for part in parts]
        differs = [
            ~total.eqNullSafe(F.max(F.when(is_stored, col(p.name)))) for p, total in zip(parts, totals, strict=True)
        ]
        merged = (
            union([stored, self._totals(new) if any(part.gather for part in parts) else new])
            .groupBy(*self._group)
            .agg(
                *(total.alias(part.name) for part, total in zip(parts, totals, strict=True)),
                reduce(or_, differs, F.count(is_stored) == 0).alias("_changed"),
            )
        )
        partition = Window.partitionBy(F.date_trunc(str(self.grain), F.col(WINDOW_START)))
        changed = merged.withColumn("_changed", F.bool_or("_changed").over(partition)).where("_changed")
        return Output(self._finish(changed), replaces=True)

    def _values(self, frames: Frames) -> DataFrame:
        """What each input row gives to each part. Grouping these rows outer-joins the metrics' tables."""
        selected = []
        for name, (table, _) in self.inputs.items():
            if name in frames and table.event_time:
                require_columns(frames[name].schema, self.key, "key", name)
                start = self._window_start(col(table.event_time)).alias(WINDOW_START)
                selected.append(frames[name].select(start, *map(col, self.key), *values_of(self._parts, table)))
        return union(selected)

    def _totals(self, values: DataFrame) -> DataFrame:
        parts = (part for part in self._parts if part.name in values.columns)
        return values.groupBy(*self._group).agg(*(part.of_values() for part in parts))

    def _states(self, stored: DataFrame, columns: Sequence[str], *beside: Column) -> DataFrame:
        """Reads the parts from stored rows. A table from an earlier release may lack the column for a large sum."""
        states = {part.name: col(part.name) for part in self._parts}
        for total, large in self._wide_sums.items():
            states[total] = F.coalesce(col(total).cast(WIDE), col(large) if large in columns else F.lit(None))
        for name, metric in self.metrics.items():
            states |= metric.from_stored(name, columns)
        return stored.select(*beside, *(state.alias(name) for name, state in states.items()))

    def _finish(self, totals: DataFrame) -> DataFrame:
        hidden = {part.name: col(part.name) for part in self._parts if part.name not in self.metrics}
        for total, large in self._wide_sums.items():
            fitting = col(total).try_cast("bigint")
            hidden |= {total: fitting, large: F.when(fitting.isNull(), col(total))}
        for name, metric in self.metrics.items():
            hidden |= metric.to_stored(name)
        columns = {name: metric.result(name) for name, metric in self.metrics.items()} | hidden
        rows = totals.select(*self._group, *(value.alias(name) for name, value in columns.items()))
        for name, sql in self.derive.items():
            require_repeatable_over(rows, sql)
            rows = rows.withColumn(name, F.expr(sql))
        return rows.select(*self._group, *map(col, [*self.metrics, *self.derive, *hidden]))

    @property
    def _wide_sums(self) -> dict[str, str]:
        """For each mean of bigints: the column of its sum, and the one that holds it instead if it does not fit."""
        means = (name for name, metric in self.metrics.items() if isinstance(metric, Mean) and metric.type == "bigint")
        return {f"_{name}_sum": large_sum(name) for name in means}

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

    def _shape(self, named: Naming) -> dict[str, object]:
        metrics = sorted((name, *metric.shape(named)) for name, metric in self.metrics.items())
        windows = {"window": micros(self.windows.after), "timezone": self.windows.zone}
        return {"kind": self.kind, "key": sorted(self.key), **windows, "metrics": metrics}

    def _logic(self) -> tuple[object, ...]:
        return tuple((name, Sql.of(sql)) for name, sql in self.derive.items())
