"""PIVOT and UNPIVOT. Both keep some columns as they are, which come first in the result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lakehouse.caching import cached_property
from lakehouse.plans.nodes import Node


@dataclass(frozen=True, eq=False, kw_only=True)
class Reshape(Node):
    child: Node
    sql: str
    """Its text over the child's rows as `_s`."""

    kept: Sequence[int]
    """The child's columns that it keeps."""

    @property
    def children(self) -> Sequence[Node]:
        return [self.child]


@dataclass(frozen=True, eq=False, kw_only=True)
class Unpivot(Reshape):
    """It treats each row alone."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Pivot(Reshape):
    """It groups by the columns that it keeps."""

    has_ties: bool

    @property
    def is_linear(self) -> bool:
        return False

    @property
    def is_repeatable(self) -> bool:
        return not self.has_ties and super().is_repeatable

    @cached_property
    def key(self) -> Sequence[int]:
        return [index for index in range(len(self.kept)) if self.columns.known[index].can_be_key]

    @property
    def obstacles(self) -> Mapping[str, str]:
        return {} if self.key else dict.fromkeys(self.inputs, "a PIVOT that keeps no column to group by")
