"""The metrics of `lh.aggregate` and `lh.trailing`. All skip nulls, and take a SQL condition `where`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

from lakehouse.declaring.fragments import row_expression
from lakehouse.declaring.options import declaring
from lakehouse.declaring.table import Table
from lakehouse.errors import DeclarationError
from lakehouse.plans import metrics
from lakehouse.plans.metrics import Metric
from lakehouse.plans.tumbling import TumblingMetrics

_MAX_TOP = 1000

Kind = TypeVar("Kind", bound=Metric)


def count(table: Table, column: str | None = None, *, where: str | None = None) -> Metric:
    """The rows of `table`, or those in which `column` is not null. 0 where there are none. Exact."""
    return metrics.Count(table, column, where)


def sum(table: Table, column: str, *, where: str | None = None) -> Metric:
    """The sum of `column`, over the rows for which the SQL condition `where` holds. Exact."""
    return metrics.Sum(table, column, where)


def min(table: Table, column: str, *, where: str | None = None) -> Metric:
    """The least value of `column`, over the rows for which the SQL condition `where` holds. Exact."""
    return metrics.Min(table, column, where)


def max(table: Table, column: str, *, where: str | None = None) -> Metric:
    """The greatest value of `column`, over the rows for which the SQL condition `where` holds. Exact."""
    return metrics.Max(table, column, where)


def mean(table: Table, column: str, *, where: str | None = None, weighted: bool | None = None) -> Metric:
    """The mean of `column`. Exact.

    Args:
        weighted: Required for a column that is an `lh.mean` in an aggregate. True gives the mean of the rows behind
            those means, and False the mean of the means.
    """
    metric = _rolled_up(metrics.Mean(table, column, where))
    with declaring("lh.mean"):
        if weighted and not metric.rolls_up:
            raise DeclarationError(f"weighted=True is for an lh.mean of an lh.aggregate, and {column} is none.")
        if weighted is None and metric.rolls_up:
            raise DeclarationError(
                f"{column} is itself a mean in {table.name}. Give weighted=True for the mean of the rows behind it, "
                "or weighted=False for the mean of those means."
            )
    return replace(metric, rolls_up=bool(weighted))


def first(table: Table, column: str, *, where: str | None = None) -> Metric:
    """The value of `column` at the earliest event time that has one. Of several, the first to arrive. Exact."""
    return _rolled_up(metrics.First(table, column, where))


def last(table: Table, column: str, *, where: str | None = None) -> Metric:
    """The value of `column` at the latest event time that has one. Of several, the last to arrive. Exact."""
    return _rolled_up(metrics.Last(table, column, where))


def top(table: Table, column: str, n: int, *, where: str | None = None) -> Metric:
    """A list of the `n` greatest values of `column`, from the greatest down, with repeats. Exact."""
    with declaring("lh.top"):
        if type(n) is not int or not 1 <= n <= _MAX_TOP:
            raise DeclarationError(f"n is {n!r}. Give a whole number from 1 to {_MAX_TOP:,}.")
        if isinstance(inner := _metric_in(table, column), metrics.Top) and inner.count < n:
            raise DeclarationError(f"{table.name} keeps only {inner.count} values in {column}. Ask for no more.")
    return _rolled_up(metrics.Top(table, column, where, count=n))


def count_distinct(table: Table, column: str, approximate: bool = False, *, where: str | None = None) -> Metric:
    """The number of different values of `column`. 0 where there are none.

    Args:
        approximate: By default it is exact, and stores the values. With True it stores a HyperLogLog sketch of at most
            8 KiB, whose standard error is 1.2%.
    """
    inner = _metric_in(table, column)
    with declaring("lh.count_distinct"):
        if not isinstance(approximate, bool):
            raise DeclarationError(f"approximate is {approximate!r}. Give True or False.")
        if isinstance(inner, metrics.EstimateDistinct) and not approximate:
            raise DeclarationError(f"{table.name} keeps only a sketch in {column}. Give approximate=True here too.")
    is_exact = not approximate or isinstance(inner, metrics.CountDistinct)
    return _rolled_up((metrics.CountDistinct if is_exact else metrics.EstimateDistinct)(table, column, where))


def percentile(table: Table, column: str, fraction: float, *, where: str | None = None) -> Metric:
    """The least value of `column` that at least this `fraction` of the values do not exceed, as a double.

    It is exact for up to 400 values. Beyond that it comes from a KLL sketch, and its rank is within 0.01 of `fraction`.
    """
    with declaring("lh.percentile"):
        if isinstance(fraction, bool) or not isinstance(fraction, int | float) or not 0 <= fraction <= 1:
            raise DeclarationError(f"The fraction is {fraction!r}. Give a number from 0 to 1, such as 0.95.")
    return _rolled_up(metrics.Percentile(table, column, where, fraction=float(fraction)))


def named_metrics(given: Mapping[str, Metric]) -> dict[str, Metric]:
    is_named = isinstance(given, Mapping) and all(isinstance(name, str) and name for name in given)
    if not (is_named and given and all(isinstance(metric, Metric) for metric in given.values())):
        raise DeclarationError(f'metrics is {given!r}. Write it as {{"plays": lh.count(plays)}}.')
    for name, metric in given.items():
        if metric.where is not None:
            row_expression(metric.where, f"The where of {name}")
    return dict(given)


def _metric_in(table: object, column: str) -> Metric | None:
    plan = table.root if isinstance(table, Table) else None
    return plan.metrics.get(column) if isinstance(plan, TumblingMetrics) and isinstance(column, str) else None


def _rolled_up(metric: Kind) -> Kind:
    """A metric of the same metric in an aggregate merges its partial results, and so is of the rows behind them."""
    return replace(metric, rolls_up=type(_metric_in(metric.table, metric.column or "")) is type(metric))
