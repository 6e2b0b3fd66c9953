"""Metrics. Each says, as SQL text, what a row gives, how partial results merge, and how to finish them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, NamedTuple, Self

from lakehouse.column_names import SEQUENCE, quote
from lakehouse.plans import merges
from lakehouse.plans.merges import AnyMerge, Total
from lakehouse.plans.roots import Naming, Relation

WIDE = "decimal(38,0)"

State = Callable[[str], str]


class Part(NamedTuple):
    """A column of partial results."""

    name: str
    table: Relation
    value: str
    """What a row of `table` gives."""

    merge: AnyMerge
    gather: Callable[[str], str] | None = None
    """Makes a partial result of several values. Without it, each value is one already."""

    @property
    def total(self) -> Total:
        """Over rows that have its `value` under its name."""
        name = quote(self.name)
        return Total(name, (self.gather or self.merge.many)(name), self.merge.many(name), None if self.gather else name)


@dataclass(frozen=True)
class Metric(ABC):
    table: Relation
    column: str | None
    where: str | None
    rolls_up: bool = False
    """Whether `column` is the same metric in an aggregate, whose partial results it merges."""

    type: str = ""
    """The type of `column`, once a frame has told it."""

    function: ClassVar[str]
    takes: ClassVar[Literal["anything", "a key", "a number", "a number or text"]] = "a key"
    is_figure: ClassVar[bool] = True
    """Whether it is a number that is cheap to total over all keys."""

    def parts(self, name: str) -> list[Part]:
        parts = self._parts(name, self._kept("1" if self.column is None else quote(self.column)))
        if not self.rolls_up:
            return parts
        stored = self._parts(self.column or "", "NULL")
        return [p._replace(value=self._kept(quote(s.name)), gather=None) for p, s in zip(parts, stored, strict=True)]

    def result(self, name: str, state: State = quote) -> str:
        """The metric, from its merged `parts`, which `state` gives by name."""
        return state(name)

    def given(self, types: Mapping[str, str]) -> Self:
        """Returns a copy that knows the columns of its table."""
        return replace(self, type=types[self.column or ""])

    def to_stored(self, name: str) -> dict[str, str]:
        """The columns that an aggregate stores of its parts, where they are not the parts themselves."""
        return {}

    def from_stored(self, name: str, columns: Collection[str]) -> dict[str, str]:
        """The reverse of `to_stored`, for a table with these `columns`."""
        return {}

    def shape(self, named: Naming) -> tuple[object, ...]:
        return (self.function, named(self.table), self.column, self.where, *(["rolled up"] if self.rolls_up else []))

    @abstractmethod
    def _parts(self, name: str, value: str) -> list[Part]: ...

    def _kept(self, value: str) -> str:
        # The condition may end in a comment.
        return value if self.where is None else f"CASE WHEN ({self.where}\n) THEN {value} END"


@dataclass(frozen=True)
class Count(Metric):
    function = "count"
    takes = "anything"

    def result(self, name: str, state: State = quote) -> str:
        return f"coalesce({state(name)}, 0)"

    def _parts(self, name: str, value: str) -> list[Part]:
        return [Part(name, self.table, _unless_null(value, "1"), merges.COUNT)]


@dataclass(frozen=True)
class Sum(Metric):
    function = "sum"
    takes = "a number or text"

    def _parts(self, name: str, value: str) -> list[Part]:
        return [Part(name, self.table, value, merges.SUM)]


@dataclass(frozen=True)
class Min(Metric):
    function = "min"

    def _parts(self, name: str, value: str) -> list[Part]:
        return [Part(name, self.table, value, merges.MIN)]


@dataclass(frozen=True)
class Max(Metric):
    function = "max"

    def _parts(self, name: str, value: str) -> list[Part]:
        return [Part(name, self.table, value, merges.MAX)]


@dataclass(frozen=True)
class Mean(Sum):
    """A sum of bigints may not fit a bigint. An aggregate then stores it in a second, wider column."""

    function = "mean"

    def given(self, types: Mapping[str, str]) -> Self:
        is_of_bigints = self.rolls_up and large_sum(self.column) in types
        return replace(self, type="bigint") if is_of_bigints else super().given(types)

    def parts(self, name: str) -> list[Part]:
        total, count = super().parts(name)
        if self.type != "bigint":
            return [total, count]
        value = f"CAST({total.value} AS {WIDE})"
        if self.rolls_up:
            value = f"coalesce({value}, {self._kept(quote(large_sum(self.column)))})"
        return [total._replace(value=value), count]

    def result(self, name: str, state: State = quote) -> str:
        total, count = state(f"_{name}_sum"), state(f"_{name}_count")
        return f"try_divide(double({total}), {count})" if self.type == "bigint" else f"try_divide({total}, {count})"

    def to_stored(self, name: str) -> dict[str, str]:
        total = quote(f"_{name}_sum")
        fitting = f"try_cast({total} AS bigint)"
        split = {f"_{name}_sum": fitting, large_sum(name): f"CASE WHEN {fitting} IS NULL THEN {total} END"}
        return split if self.type == "bigint" else {}

    def from_stored(self, name: str, columns: Collection[str]) -> dict[str, str]:
        large = quote(large_sum(name)) if large_sum(name) in columns else "NULL"  # An earlier release had none.
        total = f"coalesce(CAST({quote(f'_{name}_sum')} AS {WIDE}), {large})"
        return {f"_{name}_sum": total} if self.type == "bigint" else {}

    def _parts(self, name: str, value: str) -> list[Part]:
        total = Part(f"_{name}_sum", self.table, value, merges.SUM)
        return [total, Part(f"_{name}_count", self.table, _unless_null(value, "1"), merges.COUNT)]


@dataclass(frozen=True)
class First(Metric):
    """Its part ranks a value by time and arrival. An aggregate stores the arrival apart, and only if there is one."""

    has_arrival: bool = False

    function = "first"
    is_figure = False
    _merge: ClassVar[AnyMerge] = merges.MIN

    def given(self, types: Mapping[str, str]) -> Self:
        return replace(super().given(types), has_arrival=self._arrival_column in types)

    def parts(self, name: str) -> list[Part]:
        (part,) = super().parts(name)
        if self.rolls_up:
            stored = self.from_stored(self.column or "", [self._arrival_column] if self.has_arrival else [])
            return [part._replace(value=self._kept(stored[f"_{self.column}_row"]))]
        return [part]

    def result(self, name: str, state: State = quote) -> str:
        return f"{state(f'_{name}_row')}['value']"

    def to_stored(self, name: str) -> dict[str, str]:
        row = quote(f"_{name}_row")
        apart = {arrival_of(name): f"{row}['arrival']"} if self.has_arrival else {}
        rest = f"named_struct('time', {row}['time'], 'value', {row}['value'])"
        return {f"_{name}_row": _unless_null(row, rest), **apart}

    def from_stored(self, name: str, columns: Collection[str]) -> dict[str, str]:
        row, arrival = quote(f"_{name}_row"), arrival_of(name) if arrival_of(name) in columns else None
        return {f"_{name}_row": _ranked(f"{row}['time']", arrival, f"{row}['value']")}

    @property
    def _arrival_column(self) -> str:
        return arrival_of(self.column) if self.rolls_up else SEQUENCE

    def _parts(self, name: str, value: str) -> list[Part]:
        row = _ranked(quote(self.table.event_time or ""), SEQUENCE if self.has_arrival else None, value)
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

    def _parts(self, name: str, value: str) -> list[Part]:
        merge = merges.Greatest(self.count)
        return [Part(name, self.table, value, merge, merge.gather)]


@dataclass(frozen=True)
class CountDistinct(Metric):
    function = "count_distinct"
    is_figure = False

    def result(self, name: str, state: State = quote) -> str:
        return f"bigint(size({state(f'_{name}_values')}))"

    def _parts(self, name: str, value: str) -> list[Part]:
        merge = merges.Distinct()
        return [Part(f"_{name}_values", self.table, _without_minus_zero(self, value), merge, merge.gather)]


@dataclass(frozen=True)
class EstimateDistinct(Metric):
    function = "approx_count_distinct"

    def result(self, name: str, state: State = quote) -> str:
        # Merged with itself, a sketch forgets the order of its values, so that equal sets give equal estimates.
        sketch = state(sketch_of(name))
        return f"coalesce(hll_sketch_estimate(hll_union({sketch}, {sketch})), 0)"

    def _parts(self, name: str, value: str) -> list[Part]:
        # A sketch takes few types, and ignores empty text. As text, a value stays the same when its column is widened.
        text = f"string({_without_minus_zero(self, value)})"
        return [Part(sketch_of(name), self.table, _unless_null(text, f"xxhash64({text})"), merges.HLL, merges.hll_of)]


@dataclass(frozen=True)
class Percentile(Metric):
    fraction: float = 0.5

    function = "percentile"
    takes = "a number"

    def shape(self, named: Naming) -> tuple[object, ...]:
        return (*super().shape(named), self.fraction)

    def result(self, name: str, state: State = quote, beyond: float = 0) -> str:
        fraction = min(1.0, max(0.0, self.fraction + beyond))
        return f"kll_sketch_get_quantile_double({state(sketch_of(name))}, {fraction!r}D)"

    def _parts(self, name: str, value: str) -> list[Part]:
        return [Part(sketch_of(name), self.table, f"nanvl(double({value}), double(NULL))", merges.KLL, merges.kll_of)]


def oldest_revision_of(metrics: Mapping[str, Metric]) -> int:
    """Before the engine's first revision, `First` and `Last` decided ties by value alone."""
    return 1 if any(isinstance(metric, First) for metric in metrics.values()) else 0


def values_of(parts: Iterable[Part], table: Relation) -> list[str]:
    return [f"{part.value} AS {quote(part.name)}" for part in parts if part.table is table]


def state_columns(name: str) -> list[str]:
    """The columns in which a metric of this name may keep its parts, whatever the types of its input."""
    plain = (f"_{name}_{part}" for part in ("sum", "count", "row", "values"))
    return [*plain, sketch_of(name), large_sum(name), arrival_of(name)]


def sketch_of(name: str) -> str:
    return f"_{name}_sketch"


def large_sum(name: str | None) -> str:
    return f"_{name}_large_sum"


def arrival_of(name: str | None) -> str:
    return f"_{name}_sequence"


def _ranked(time: str, arrival: str | None, value: str) -> str:
    """Without a column that has the order of arrival, all rows of one time tie."""
    order = quote(arrival) if arrival else "bigint(NULL)"
    return _unless_null(value, f"named_struct('time', {time}, 'arrival', {order}, 'value', {value})")


def _unless_null(value: str, result: str) -> str:
    return f"CASE WHEN {value} IS NOT NULL THEN {result} END"


def _without_minus_zero(metric: Metric, value: str) -> str:
    return f"{value} + {metric.type}(0)" if metric.type in ("float", "double") else value
