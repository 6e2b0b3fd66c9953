"""The ways in which partial results combine. Order and grouping never matter, so windows and tiles can share them.

They take and give SQL text, of which an operator makes one query.
"""

from dataclasses import dataclass
from typing import NamedTuple

# These sizes set the errors that the docs state, and stored sketches have them.
_HLL_BITS = 13
KLL_SIZE = 400


class Total(NamedTuple):
    """A column of a group's totals, as the aggregate operator takes it from SQL and from metrics alike."""

    name: str
    of_rows: str
    """The aggregate that makes it from rows."""

    of_totals: str
    """The aggregate that merges it."""

    of_change: str | None
    """What one changed row gives to that. Without it, the changed rows are totalled first."""


@dataclass(frozen=True)
class Merge:
    """Null is the state of no rows."""

    aggregate: str
    pair: str
    """Merges two states, neither of which is null."""

    is_sketch: bool = False
    """Spark gives an empty sketch for no rows, which it then cannot read or merge."""

    is_count: bool = False
    """A stored count is 0 for no rows."""

    def many(self, states: str, over: str = "") -> str:
        merged = f"{self.aggregate.format(states)} {over}"
        if self.is_sketch:
            return f"if(count({states}) {over} > 0, {merged}, NULL)"
        return f"coalesce({merged}, 0)" if self.is_count else merged

    def two(self, one: str, other: str) -> str:
        both = self.pair.format(one, other)
        return f"CASE WHEN {one} IS NULL THEN {other} WHEN {other} IS NULL THEN {one} ELSE {both} END"


@dataclass(frozen=True)
class Distinct:
    """The state is a sorted list of different values."""

    def many(self, states: str) -> str:
        return self._of(f"flatten(collect_list({states}))")

    def gather(self, values: str) -> str:
        return self._of(f"collect_set({values})")  # That takes two NaNs for different values.

    def _of(self, values: str) -> str:
        return f"sort_array(array_distinct({values}))"


@dataclass(frozen=True)
class Greatest:
    """The state is a list of the greatest values, from the greatest down."""

    count: int

    def many(self, states: str) -> str:
        return self.of(f"flatten(collect_list({states}))")

    def gather(self, values: str) -> str:
        return self.of(f"collect_list({values})")

    def two(self, one: str, other: str) -> str:
        return self.of(f"concat({one}, {other})")

    def of(self, values: str) -> str:
        return f"slice(sort_array({values}, false), 1, {self.count})"


AnyMerge = Merge | Distinct | Greatest

SUM = Merge("sum({})", "{} + {}")
COUNT = Merge("sum({})", "{} + {}", is_count=True)
MIN = Merge("min({})", "least({}, {})")
MAX = Merge("max({})", "greatest({}, {})")
HLL = Merge("hll_union_agg({})", "hll_union({}, {})", is_sketch=True)
KLL = Merge(f"kll_merge_agg_double({{}}, {KLL_SIZE})", "kll_sketch_merge_double({}, {})", is_sketch=True)


def hll_of(values: str) -> str:
    return f"if(count({values}) > 0, hll_sketch_agg({values}, {_HLL_BITS}), NULL)"


def kll_of(values: str) -> str:
    return f"if(count({values}) > 0, kll_sketch_agg_double({values}, {KLL_SIZE}), NULL)"
