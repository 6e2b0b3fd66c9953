"""Makes the totals of groups and merges them, for the aggregates of SQL and for metrics alike."""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from lakehouse.plans.merges import Total
from lakehouse.spark.columns import union

IS_STORED = "_is_stored"

Keys = Sequence[str | Column]


def grouped(rows: DataFrame, keys: Keys, totals: Sequence[Total]) -> DataFrame:
    return _aggregated(rows, keys, [f"{total.of_rows} AS {total.name}" for total in totals])


def regrouped(rows: DataFrame, keys: Keys, totals: Sequence[Total], *tests: str) -> DataFrame:
    """Merges rows of totals. `tests` are further aggregates, with their names."""
    return _aggregated(rows, keys, [*(f"{total.of_totals} AS {total.name}" for total in totals), *tests])


def as_totals(changes: DataFrame, keys: Sequence[str], totals: Sequence[Total], *beside: str) -> DataFrame:
    """Turns changed rows into totals that can be merged. They need not be one row for each group."""
    if not all(total.of_change for total in totals):
        return grouped(changes, keys, totals)
    return changes.selectExpr(*keys, *(f"{total.of_change} AS {total.name}" for total in totals), *beside)


def merged(stored: DataFrame, changes: DataFrame, keys: Keys, totals: Sequence[Total], *tests: str) -> DataFrame:
    """Merges `changes` from `as_totals` into stored totals, which the `tests` can tell by `IS_STORED`."""
    return regrouped(union([stored.selectExpr("*", f"true AS {IS_STORED}"), changes]), keys, totals, *tests)


def _aggregated(rows: DataFrame, keys: Keys, values: Sequence[str]) -> DataFrame:
    return rows.groupBy(*keys).agg(*map(F.expr, values))
