"""The rows of any node, before or after a change. Little is read if only some of them are wanted."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import singledispatch
from typing import Protocol

from pyspark.sql import DataFrame, SparkSession

from lakehouse.declaring.table import Frames
from lakehouse.plans.nodes import Node
from lakehouse.plans.select import Select
from lakehouse.spark.keys.sets import LookUp
from lakehouse.spark.keys.values import Values, keys_among

Wanted = Mapping[int, Values]
"""The values that the columns of these indexes must have."""


class TooSlow(Exception):
    """Deriving the changes has taken so long that it is better to compute everything."""


class Stored(Protocol):
    """State that stands in for the inputs of one SELECT."""

    def rows(self, select: Select, is_new: bool) -> DataFrame: ...

    def changes(self, select: Select) -> DataFrame | None:
        """Its signed rows, unless only its inputs can tell them."""


@dataclass
class Rows:
    """The inputs of one batch, old and new, and what the operators have found out about them so far."""

    session: SparkSession
    old: Frames
    new: Frames
    sizes: Mapping[str, int]
    """The size of each input, in bytes or else all in rows."""

    large: int
    """An input that is larger than this is worth a Spark job to narrow it."""

    rows_with: Callable[[str, bool], LookUp] | None = None
    """How to look up the rows of an input, given whether they are wanted new."""

    starts_from_smallest: bool = False
    """Whether a SELECT of which all rows are wanted narrows its large slots by one that is much smaller."""

    stored: dict[int, Stored] = field(default_factory=dict)
    """By the id of the SELECT's syntax, which all uses of a CTE share."""

    deadline: float = math.inf
    """By `time.monotonic`."""

    looked_up: set[Node] = field(default_factory=set)
    """The scans whose rows were last looked up, and so are cheap to read again."""

    gathered: dict[tuple[object, ...], tuple[DataFrame, tuple[DataFrame, list[Values], bool]]] = field(
        default_factory=dict
    )
    """The values that a join has gathered from a frame, for when it is computed again."""

    def of(self, node: Node, is_new: bool, wanted: Wanted | None = None) -> DataFrame:
        return rows_of(node, self, is_new, wanted or {})

    def size(self, node: Node) -> int:
        return sum(self.sizes[name] for name in node.inputs)


@singledispatch
def rows_of(node: Node, rows: Rows, is_new: bool, wanted: Wanted) -> DataFrame:
    """Each operator registers how to compute exactly its rows with the `wanted` values."""
    raise TypeError(f"{type(node).__name__} has no rule for its rows")


def having(node: Node, rows: DataFrame, wanted: Wanted) -> DataFrame:
    named = {node.columns.named(index, rows.columns): values for index, values in wanted.items()}
    return keys_among(named, rows).select(rows) if named else rows


def stacked(frames: Sequence[DataFrame]) -> DataFrame:
    """Unions frames by position."""
    half = len(frames) // 2  # A long chain of unions would nest too deeply for Spark Connect.
    return stacked(frames[:half]).union(stacked(frames[half:])) if half else frames[0]
