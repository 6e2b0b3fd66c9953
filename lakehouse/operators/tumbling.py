"""Metrics by window. New rows are merged into the totals that the table's own rows hold."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DecimalType

from lakehouse.column_names import quote
from lakehouse.declaring.code.user_code import require_columns
from lakehouse.declaring.fragments import require_repeatable_over
from lakehouse.declaring.table import Frames, Output
from lakehouse.operators.appends import Appends, on_append
from lakehouse.operators.metrics import comparable, typed, within_errors
from lakehouse.operators.rows import Rows, Wanted, rows_of
from lakehouse.operators.totalling import IS_STORED, as_totals, grouped, merged, regrouped
from lakehouse.planning.reach import Tumbling
from lakehouse.planning.times import micros
from lakehouse.plans.metrics import Mean, Metric, Part, Percentile, arrival_of, large_sum, values_of
from lakehouse.plans.tumbling import WINDOW_START, TumblingMetrics, columns_in
from lakehouse.spark.columns import col, union

Metrics = Mapping[str, Metric]


@rows_of.register
def _rows(node: TumblingMetrics, rows: Rows, is_new: bool, wanted: Wanted) -> DataFrame:
    metrics = _typed(node, rows)
    totals = [part.total for part in _parts(metrics)]
    return _finished(node, metrics, grouped(_values(node, metrics, rows.frames(is_new)), _group(node), totals))


@on_append.register
def _appended(node: TumblingMetrics, appends: Appends) -> Output:
    """Only the partitions in which a value changes are written again."""
    metrics, keys = _typed(node, appends.rows, appends.added), _group(node)
    # Spark would widen a sum of decimals with each batch.
    types = {quote(f.name): f.dataType.simpleString() for f in appends.schema if isinstance(f.dataType, DecimalType)}
    totals = [part.total for part in _parts(metrics)]
    totals = [t._replace(of_totals=f"CAST({t.of_totals} AS {types[t.name]})") if t.name in types else t for t in totals]
    values, stored = (
        _values(node, metrics, appends.added),
        _states(metrics, appends.stored(), appends.schema.names, keys),
    )
    changes = as_totals(values, keys, [total for total in totals if total.name in map(quote, values.columns)])
    differs = (f"NOT ({t.of_totals} <=> max(CASE WHEN {IS_STORED} THEN {t.name} END))" for t in totals)
    rows = merged(stored, changes, keys, totals, f"count({IS_STORED}) = 0 OR {' OR '.join(differs)} AS _changed")
    has_changed = f"bool_or(_changed) OVER (PARTITION BY date_trunc('{appends.grain}', {WINDOW_START}))"
    changed = rows.withColumn("_changed", F.expr(has_changed)).where("_changed")
    return Output(_finished(node, metrics, changed), replaces=True)


@comparable.register
def _comparable(node: TumblingMetrics, stored: DataFrame, expected: Output) -> tuple[DataFrame, DataFrame]:
    inexact = {name.lower() for name, metric in node.metrics.items() if isinstance(metric, Percentile)}
    for name, sql in node.derive.items():
        inexact |= {name.lower()} if columns_in(sql) & inexact else set()
    unchecked = [name for name in node.derive if name.lower() in inexact]
    unchecked += map(arrival_of, node.metrics)  # Rows that were stored before their input had an order lack it.
    return within_errors(
        stored.drop(*unchecked), expected.rows.drop(*unchecked), node.metrics, [WINDOW_START, *node.by]
    )


def figures(node: TumblingMetrics, rows: DataFrame, group: Column) -> DataFrame:
    """Totals the metrics over all keys, as numbers for people to watch, with the derived columns that use no key."""
    shown = {name: metric for name, metric in node.metrics.items() if metric.is_figure}
    shown |= {name: replace(m, type="bigint") for name, m in shown.items() if large_sum(name) in rows.columns}
    states = _states(shown, rows.withColumn("_start", group), rows.columns, ["_start"])
    totals = regrouped(states, ["_start"], [part.total for part in _parts(shown)])
    totals = totals.selectExpr("_start", *(f"{metric.result(name)} AS {quote(name)}" for name, metric in shown.items()))
    known = {name.lower() for name in shown}
    for name, sql in node.derive.items():
        if columns_in(sql) <= known:
            totals = totals.withColumn(name, F.expr(sql))
            known.add(name.lower())
    return totals


def _typed(node: TumblingMetrics, rows: Rows, at_hand: Frames | None = None) -> Metrics:
    def frame(name: str) -> DataFrame:
        return at_hand[name] if at_hand and name in at_hand else rows.new[name].all

    return {name: typed(m, frame(m.table.name)) if m.column or m.where else m for name, m in node.metrics.items()}


def _values(node: TumblingMetrics, metrics: Metrics, frames: Frames) -> DataFrame:
    """What each input row gives to each part. Grouping these rows outer-joins the metrics' tables."""
    selected, parts = [], _parts(metrics)
    for name, rows in frames.items():
        require_columns(rows.schema, node.by, "key", name)
        start = f"{_window_start(node.windows, quote(node.scans[name].time))} AS {WINDOW_START}"
        selected.append(rows.selectExpr(start, *map(quote, node.by), *values_of(parts, node.scans[name].table)))
    return union(selected)


def _states(metrics: Metrics, stored: DataFrame, columns: Sequence[str], keys: Sequence[str]) -> DataFrame:
    """Reads the parts from stored rows that have these `columns`."""
    states = {part.name: quote(part.name) for part in _parts(metrics)}
    for name, metric in metrics.items():
        states |= metric.from_stored(name, columns)
    return stored.selectExpr(*keys, *(f"{state} AS {quote(name)}" for name, state in states.items()))


def _finished(node: TumblingMetrics, metrics: Metrics, totals: DataFrame) -> DataFrame:
    hidden = {part.name: quote(part.name) for part in _parts(metrics) if part.name not in metrics}
    for name in sorted(metrics, key=lambda name: not isinstance(metrics[name], Mean)):  # in the order of stored tables
        hidden |= metrics[name].to_stored(name)
    columns = {name: metric.result(name) for name, metric in metrics.items()} | hidden
    rows = totals.selectExpr(*_group(node), *(f"{value} AS {quote(name)}" for name, value in columns.items()))
    for name, sql in node.derive.items():
        require_repeatable_over(rows, sql)
        rows = rows.withColumn(name, F.expr(sql))
    return rows.select(*map(col, [WINDOW_START, *node.by, *metrics, *node.derive, *hidden]))


def _window_start(windows: Tumbling, time: str) -> str:
    """By the same rule as `Tumbling.start_of`. The zone is one that the constructor knows."""
    if windows.zone is None:
        return f"timestamp_micros(unix_micros({time}) - pmod(unix_micros({time}), {micros(windows.after)}))"
    day = f"unix_date(to_date(from_utc_timestamp({time}, '{windows.zone}')))"
    first_day = f"date_from_unix_date({day} - pmod({day}, {windows.after.days}))"
    return f"to_utc_timestamp(timestamp({first_day}), '{windows.zone}')"


def _group(node: TumblingMetrics) -> list[str]:
    return [WINDOW_START, *map(quote, node.by)]


def _parts(metrics: Metrics) -> list[Part]:
    return [part for name, metric in metrics.items() for part in metric.parts(name)]
