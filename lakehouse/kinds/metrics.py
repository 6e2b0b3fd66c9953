"""The metrics of an `lh.aggregate`. Each can be brought up to date from its stored value and new rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from pyspark.sql import Column
from pyspark.sql import functions as F

from lakehouse.declaring.table import Table
from lakehouse.spark.columns import col
from lakehouse.spark.evaluation import built_once

WIDE = "decimal(38,0)"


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
    is_wide: bool = False
    """Set for the mean of a bigint column, whose sum may overflow a bigint."""

    @built_once
    def parts(self, name: str) -> list[Part]:
        value = F.lit(1) if self.column is None else col(self.column)
        if self.where is not None:
            value = F.when(F.expr(self.where), value)
        counted = F.when(value.isNotNull(), F.lit(1))
        if self.function == "count":
            return [Part(name, self.table, counted, _total)]
        if self.is_wide:
            return [
                Part(f"_{name}_sum", self.table, value, lambda _: _wide_sum(name).try_cast("bigint")),
                Part(f"_{name}_count", self.table, counted, _total),
                Part(f"_{name}_large_sum", self.table, F.lit(None).cast(WIDE), lambda _: _if_large(_wide_sum(name))),
            ]
        if self.function == "mean":
            return [Part(f"_{name}_sum", self.table, value, F.sum), Part(f"_{name}_count", self.table, counted, _total)]
        return [Part(name, self.table, value, {"sum": F.sum, "min": F.min, "max": F.max}[self.function])]

    def result(self, name: str) -> Column:
        if self.is_wide:
            total = F.coalesce(col(f"_{name}_sum").cast("double"), col(f"_{name}_large_sum").cast("double"))
            return F.try_divide(total, col(f"_{name}_count"))
        return F.try_divide(col(f"_{name}_sum"), col(f"_{name}_count")) if self.function == "mean" else col(name)


def _total(counts: Column) -> Column:
    return F.coalesce(F.sum(counts), F.lit(0))


def _wide_sum(name: str) -> Column:
    """Adds up a sum that is stored as a bigint, or in a second column if too large. Older tables lack the second."""
    return F.sum(F.coalesce(col(f"_{name}_sum").cast(WIDE), col(f"_{name}_large_sum")))


def _if_large(total: Column) -> Column:
    return F.when(total.try_cast("bigint").isNull(), total)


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
