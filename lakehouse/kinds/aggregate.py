"""`lh.aggregate`: metrics by key and tumbling window."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Unpack

import sqlglot
from sqlglot import exp

from lakehouse.declaring.code.fingerprints import Sql
from lakehouse.declaring.fragments import row_expression
from lakehouse.declaring.options import Options, a_stream, common, declaring, did_you_mean, names
from lakehouse.declaring.table import Input, Table, Timed, scans
from lakehouse.errors import DeclarationError
from lakehouse.kinds.metrics import named_metrics
from lakehouse.planning.reach import Tumbling
from lakehouse.planning.times import Duration, parse_duration, require_zone
from lakehouse.plans.metrics import Max, Metric, Min, Sum, oldest_revision_of, state_columns
from lakehouse.plans.tumbling import WINDOW_START, TumblingMetrics, columns_in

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
        for metric, (table, _, _) in zip(metrics.values(), streams, strict=True):
            merges_windows = metric.rolls_up or type(metric) in (Sum, Min, Max)
            if merges_windows and (inner := table.lead.windows) and not windows.holds_whole(inner):
                raise DeclarationError(
                    f"The windows of {table.name} do not lie whole within those of this table, so "
                    f"{metric.column} cannot be rolled up. Give a multiple of their length, in a matching time zone."
                )
        columns, derived = [WINDOW_START, *key, *metrics], {}
        for label, sql in (derive or {}).items():
            derived[label] = _null_on_zero_division(label, sql, columns)
            columns.append(label)
        names([column.lower() for column in columns], "The list of window_start, key, metrics and derive")
        inputs = {table.name: Input(table, windows) for table, _, _ in streams}
        return Timed(
            **common(name, "aggregate", options, streams[0][2]),
            event_time=WINDOW_START,
            inputs=inputs,
            root=TumblingMetrics(scans=scans(inputs), by=key, windows=windows, metrics=metrics, derive=derived),
            logic=tuple((label, Sql.of(sql)) for label, sql in derived.items()),
            oldest_revision=oldest_revision_of(metrics),
            state_columns={column for label in metrics for column in state_columns(label)} - {*metrics, *derived},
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
    if unknown := min(columns_in(sql) - {name.lower() for name in columns}, default=None):
        raise DeclarationError(f"{label} uses {unknown}, which is no key or metric.{did_you_mean(unknown, columns)}")
    divisions = list(tree.find_all(exp.Div, exp.IntDiv, exp.Mod))
    for division in reversed(divisions):  # innermost first
        division.set("expression", exp.Nullif(this=division.expression, expression=exp.Literal.number(0)))
    return tree.sql("spark") if divisions else sql
