"""Metrics. Each says what a row gives, how partial results merge, and how to finish them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import NumericType, StructType

from lakehouse.declaring.code.user_code import require_columns, require_key
from lakehouse.declaring.features.arrival import arrival
from lakehouse.declaring.fragments import require_repeatable_over, row_expression
from lakehouse.declaring.table import Naming, Table
from lakehouse.errors import DeclarationError, LakehouseError
from lakehouse.spark import merges
from lakehouse.spark.columns import SEQUENCE, col, quote
from lakehouse.spark.evaluation import built_once
from lakehouse.spark.merges import AnyMerge

WIDE = "decimal(38,0)"

State = Callable[[str], Column]


class Part(NamedTuple):
    """A column of partial results."""

    name: str
    table: Table
    value: Column
    """What a row of `table` gives."""

    merge: AnyMerge
    gather: Callable[[str], str] | None = None
    """The SQL that makes a partial result of several values. Without it, each value is one already."""

    def of_values(self) -> Column:
        return F.expr((self.gather or self.merge.many)(quote(self.name))).alias(self.name)

    def of_states(self) -> Column:
        return F.expr(self.merge.many(quote(self.name)))


@dataclass(frozen=True)
class Metric(ABC):
    table: Table
    column: str | None
    where: str | None
    rolls_up: bool = False
    """Whether `column` is the same metric in an aggregate, whose partial results it merges."""

    type: str = ""
    """The type of `column`, once a frame has told it."""

    function: ClassVar[str]
    is_figure: ClassVar[bool] = True
    """Whether it is a number that is cheap to total over all keys."""

    @built_once
    def parts(self, name: str) -> list[Part]:
        parts = self._parts(name, self._kept(F.lit(1) if self.column is None else col(self.column)))
        if not self.rolls_up:
            return parts
        stored = self._parts(self.column or "", F.lit(None))
        return [p._replace(value=self._kept(col(s.name)), gather=None) for p, s in zip(parts, stored, strict=True)]

    def result(self, name: str, state: State = col) -> Column:
        """The metric, from its merged `parts`, which `state` gives by name."""
        return state(name)

    def given(self, rows: DataFrame) -> Self:
        """Checks its column against those of its table, and returns a copy that knows the type."""
        require_repeatable_over(rows, self.where)
        if self.column is None:
            return self
        schema = rows.schema
        require_columns(schema, [self.column], "A metric", self.table.name)
        if not self.rolls_up:
            self._require_type(schema, self.column)
        return replace(self, type=schema[self.column].dataType.simpleString())

    def to_stored(self, name: str) -> dict[str, Column]:
        """The columns that an aggregate stores of its parts, where they are not the parts themselves."""
        return {}

    def from_stored(self, name: str, columns: Collection[str]) -> dict[str, Column]:
        """The reverse of `to_stored`, for a table with these `columns`."""
        return {}

    def shape(self, named: Naming) -> tuple[object, ...]:
        return (self.function, named(self.table), self.column, self.where, *["rolled up"] * self.rolls_up)

    @abstractmethod
    def _parts(self, name: str, value: Column) -> list[Part]: ...

    def _require_type(self, schema: StructType, column: str) -> None:
        require_key(schema, [column], f"lh.{self.function}", self.table.name)

    def _kept(self, value: Column) -> Column:
        return value if self.where is None else F.when(F.expr(self.where), value)


@dataclass(frozen=True)
class Count(Metric):
    function = "count"

    def result(self, name: str, state: State = col) -> Column:
        return F.coalesce(state(name), F.lit(0))

    def _parts(self, name: str, value: Column) -> list[Part]:
        return [Part(name, self.table, _one_if(value), merges.COUNT)]

    def _require_type(self, schema: StructType, column: str) -> None:
        """Any value can be counted."""


@dataclass(frozen=True)
class Sum(Metric):
    function = "sum"

    def _parts(self, name: str, value: Column) -> list[Part]:
        return [Part(name, self.table, value, merges.SUM)]

    def _require_type(self, schema: StructType, column: str) -> None:
        _require_number(self, schema, column, or_text=True)


@dataclass(frozen=True)
class Min(Metric):
    function = "min"

    def _parts(self, name: str, value: Column) -> list[Part]:
        return [Part(name, self.table, value, merges.MIN)]


@dataclass(frozen=True)
class Max(Metric):
    function = "max"

    def _parts(self, name: str, value: Column) -> list[Part]:
        return [Part(name, self.table, value, merges.MAX)]


@dataclass(frozen=True)
class Mean(Sum):
    function = "mean"

    def given(self, rows: DataFrame) -> Self:
        metric = super().given(rows)
        # A mean of bigints that is rolled up must have room for their sum too.
        return replace(metric, type="bigint") if self.rolls_up and large_sum(self.column) in rows.columns else metric

    @built_once
    def parts(self, name: str) -> list[Part]:
        total, count = super().parts(name)
        if self.type != "bigint":
            return [total, count]
        value = total.value.cast(WIDE)
        if self.rolls_up:
            value = F.coalesce(value, self._kept(col(large_sum(self.column))))
        return [total._replace(value=value), count]

    def result(self, name: str, state: State = col) -> Column:
        total = state(f"_{name}_sum")
        return F.try_divide(total.cast("double") if self.type == "bigint" else total, state(f"_{name}_count"))

    def _parts(self, name: str, value: Column) -> list[Part]:
        total = Part(f"_{name}_sum", self.table, value, merges.SUM)
        return [total, Part(f"_{name}_count", self.table, _one_if(value), merges.COUNT)]


@dataclass(frozen=True)
class First(Metric):
    """Its part ranks a value by time and arrival. An aggregate stores the arrival apart, and only if there is one."""

    has_arrival: bool = False

    function = "first"
    is_figure = False
    _merge: ClassVar[AnyMerge] = merges.MIN

    def given(self, rows: DataFrame) -> Self:
        return replace(super().given(rows), has_arrival=self._arrival_column in rows.columns)

    @built_once
    def parts(self, name: str) -> list[Part]:
        (part,) = super().parts(name)
        if self.rolls_up:
            stored = self.from_stored(self.column or "", [self._arrival_column] if self.has_arrival else [])
            return [part._replace(value=self._kept(stored[f"_{self.column}_row"]))]
        return [part]

    def result(self, name: str, state: State = col) -> Column:
        return state(f"_{name}_row")["value"]

    def to_stored(self, name: str) -> dict[str, Column]:
        row = col(f"_{name}_row")
        apart = {arrival_of(name): row["arrival"]} if self.has_arrival else {}
        return {f"_{name}_row": row.dropFields("arrival"), **apart}

    def from_stored(self, name: str, columns: Collection[str]) -> dict[str, Column]:
        row = col(f"_{name}_row")
        return {f"_{name}_row": _ranked(row["time"], arrival(columns, arrival_of(name)), row["value"])}

    @property
    def _arrival_column(self) -> str:
        return arrival_of(self.column) if self.rolls_up else SEQUENCE

    def _parts(self, name: str, value: Column) -> list[Part]:
        row = _ranked(col(self.table.event_time or ""), arrival([SEQUENCE] if self.has_arrival else []), value)
        return [Part(f"_{name}_row", self.table, row, self._merge)]


@dataclass(frozen=True)
class Last(First):
    function = "last"
    _merge: ClassVar[AnyMerge] = merges.MAX


@dataclass(frozen=True)
class Top(Metric):
    count: int = 1

    function = "top"
    is_figure = False

    def shape(self, named: Naming) -> tuple[object, ...]:
        return (*super().shape(named), self.count)

    def _parts(self, name: str, value: Column) -> list[Part]:
        merge = merges.Greatest(self.count)
        return [Part(name, self.table, value, merge, merge.gather)]


@dataclass(frozen=True)
class CountDistinct(Metric):
    function = "count_distinct"
    is_figure = False

    def result(self, name: str, state: State = col) -> Column:
        return F.size(state(f"_{name}_values")).cast("bigint")

    def _parts(self, name: str, value: Column) -> list[Part]:
        merge = merges.Distinct()
        return [Part(f"_{name}_values", self.table, _without_minus_zero(self, value), merge, merge.gather)]


@dataclass(frozen=True)
class EstimateDistinct(Metric):
    function = "approx_count_distinct"

    def result(self, name: str, state: State = col) -> Column:
        # Merged with itself, a sketch forgets the order of its values, so that equal sets give equal estimates.
        sketch = state(sketch_of(name))
        return F.coalesce(F.hll_sketch_estimate(F.hll_union(sketch, sketch)), F.lit(0))

    def _parts(self, name: str, value: Column) -> list[Part]:
        # A sketch takes few types, and ignores empty text. As text, a value stays the same when its column is widened.
        text = _without_minus_zero(self, value).cast("string")
        hashed = F.when(text.isNotNull(), F.xxhash64(text))
        return [Part(sketch_of(name), self.table, hashed, merges.HLL, merges.hll_of)]


@dataclass(frozen=True)
class Percentile(Metric):
    fraction: float = 0.5

    function = "percentile"

    def shape(self, named: Naming) -> tuple[object, ...]:
        return (*super().shape(named), self.fraction)

    def result(self, name: str, state: State = col, beyond: float = 0) -> Column:
        fraction = min(1.0, max(0.0, self.fraction + beyond))
        return F.kll_sketch_get_quantile_double(state(sketch_of(name)), F.lit(fraction))

    def _parts(self, name: str, value: Column) -> list[Part]:
        number = F.nanvl(value.cast("double"), F.lit(None).cast("double"))
        return [Part(sketch_of(name), self.table, number, merges.KLL, merges.kll_of)]

    def _require_type(self, schema: StructType, column: str) -> None:
        _require_number(self, schema, column)


def named_metrics(metrics: Mapping[str, Metric]) -> dict[str, Metric]:
    is_named = isinstance(metrics, Mapping) and all(isinstance(name, str) and name for name in metrics)
    if not (is_named and metrics and all(isinstance(metric, Metric) for metric in metrics.values())):
        raise DeclarationError(f'metrics is {metrics!r}. Write it as {{"plays": lh.count(plays)}}.')
    for name, metric in metrics.items():
        if metric.where is not None:
            row_expression(metric.where, f"The where of {name}")
    return dict(metrics)


def oldest_revision_of(metrics: Mapping[str, Metric]) -> int:
    """Before the engine's first revision, `First` and `Last` decided ties by value alone."""
    return 1 if any(isinstance(metric, First) for metric in metrics.values()) else 0


def values_of(parts: Iterable[Part], table: Table) -> list[Column]:
    return [part.value.alias(part.name) for part in parts if part.table is table]


def state_columns(name: str) -> list[str]:
    """The columns in which a metric of this name may keep its parts. Unlike `parts`, it needs no Spark."""
    plain = (f"_{name}_{part}" for part in ("sum", "count", "row", "values"))
    return [*plain, sketch_of(name), large_sum(name), arrival_of(name)]


def sketch_of(name: str) -> str:
    return f"_{name}_sketch"


def large_sum(name: str | None) -> str:
    return f"_{name}_large_sum"


def arrival_of(name: str | None) -> str:
    return f"_{name}_sequence"


def _ranked(time: Column, order: Column, value: Column) -> Column:
    return F.when(value.isNotNull(), F.struct(time.alias("time"), order.alias("arrival"), value.alias("value")))


def _one_if(value: Column) -> Column:
    return F.when(value.isNotNull(), F.lit(1))


def _without_minus_zero(metric: Metric, value: Column) -> Column:
    return value + F.lit(0).cast(metric.type) if metric.type in ("float", "double") else value


def _require_number(metric: Metric, schema: StructType, column: str, *, or_text: bool = False) -> None:
    type_ = schema[column].dataType
    if not (isinstance(type_, NumericType) or (or_text and type_.simpleString() == "string")):
        raise LakehouseError(
            f"lh.{metric.function} takes a number, and {column} is of type {type_.simpleString()} in "
            f"{metric.table.name}. Cast it in a table before this one."
        )
