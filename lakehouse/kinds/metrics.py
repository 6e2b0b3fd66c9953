"""The metrics of an `lh.aggregate`. Each can be brought up to date from its stored value and new rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from pyspark.sql import Column
from pyspark.sql import functions as F

from lakehouse.kinds.table import Table
from lakehouse.spark.columns import col


class Part(NamedTuple):
    """A stored column: what each input row gives to it, and how two of its values combine."""

    name: str
    table: Table
    value: Column
    combine: Callable[[Column], Column]


@dataclass(frozen=True)
class Metric:
    function: str
    table: Table
    column: str | None
    where: str | None

    def parts(self, name: str) -> list[Part]:
        value = F.lit(1) if self.column is None else col(self.column)
        if self.where is not None:
            value = F.when(F.expr(self.where), value)
        counted = F.when(value.isNotNull(), F.lit(1))
        if self.function == "count":
            return [Part(name, self.table, counted, _total)]
        if self.function == "mean":
            return [Part(f"_{name}_sum", self.table, value, F.sum), Part(f"_{name}_count", self.table, counted, _total)]
        return [Part(name, self.table, value, {"sum": F.sum, "min": F.min, "max": F.max}[self.function])]

    def result(self, name: str) -> Column:
        return F.try_divide(col(f"_{name}_sum"), col(f"_{name}_count")) if self.function == "mean" else col(name)


def _total(counts: Column) -> Column:
    return F.coalesce(F.sum(counts), F.lit(0))


def count(table: Table, column: str | None = None, *, where: str | None = None) -> Metric:
    """The rows of `table`, or those in which `column` is not null. 0 where there are none."""
    return Metric("count", table, column, where)


def sum(table: Table, column: str, *, where: str | None = None) -> Metric:
    """The sum of `column`, over the rows for which the SQL condition `where` holds."""
    return Metric("sum", table, column, where)


def min(table: Table, column: str, *, where: str | None = None) -> Metric:
    """The least value of `column`, over the rows for which the SQL condition `where` holds."""
    return Metric("min", table, column, where)


def max(table: Table, column: str, *, where: str | None = None) -> Metric:
    """The greatest value of `column`, over the rows for which the SQL condition `where` holds."""
    return Metric("max", table, column, where)


def mean(table: Table, column: str, *, where: str | None = None) -> Metric:
    """The mean of `column`. Its sum and count are stored too, as `_<name>_sum` and `_<name>_count`."""
    return Metric("mean", table, column, where)
