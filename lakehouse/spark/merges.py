"""The ways in which partial results combine. Order and grouping never matter, so windows and tiles can share them."""

from collections.abc import Callable
from dataclasses import dataclass

from pyspark.sql import Column, WindowSpec
from pyspark.sql import functions as F

Aggregation = Callable[[Column], Column]

# These sizes set the errors that the docs state, and stored sketches have them.
HLL_BITS = 13
KLL_SIZE = 400


@dataclass(frozen=True)
class Merge:
    """Null is the state of no rows."""

    function: Aggregation
    pair: Callable[[Column, Column], Column]
    """Merges two states, neither of which is null."""

    is_sketch: bool = False
    """Spark gives an empty sketch for no rows, which it then cannot read or merge."""

    @property
    def adds(self) -> bool:
        return self.function is F.sum

    def many(self, states: Column) -> Column:
        merged = self.function(states)
        return F.when(F.count(states) > 0, merged) if self.is_sketch else merged

    def over(self, states: Column, window: WindowSpec) -> Column:
        merged = self.function(states).over(window)
        return F.when(F.count(states).over(window) > 0, merged) if self.is_sketch else merged

    def two(self, one: Column, other: Column) -> Column:
        return F.when(one.isNull(), other).when(other.isNull(), one).otherwise(self.pair(one, other))


@dataclass(frozen=True)
class Distinct:
    """The state is a sorted list of different values."""

    def many(self, states: Column) -> Column:
        return F.array_sort(F.array_distinct(F.flatten(F.collect_list(states))))


@dataclass(frozen=True)
class Greatest:
    """The state is a list of the greatest values, from the greatest down."""

    count: int

    def many(self, states: Column) -> Column:
        return self.of(F.flatten(F.collect_list(states)))

    def of(self, values: Column) -> Column:
        return F.slice(F.sort_array(values, asc=False), 1, self.count)


AnyMerge = Merge | Distinct | Greatest

SUM = Merge(F.sum, lambda one, other: one + other)
MIN = Merge(F.min, F.least)
MAX = Merge(F.max, F.greatest)
HLL = Merge(F.hll_union_agg, F.hll_union, is_sketch=True)
KLL = Merge(lambda states: F.kll_merge_agg_double(states, KLL_SIZE), F.kll_sketch_merge_double, is_sketch=True)


def hll_of(values: Column) -> Column:
    return F.when(F.count(values) > 0, F.hll_sketch_agg(values, HLL_BITS))


def kll_of(values: Column) -> Column:
    return F.when(F.count(values) > 0, F.kll_sketch_agg_double(values, KLL_SIZE))
