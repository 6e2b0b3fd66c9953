"""A plan is a tree of nodes, each of which gives rows. This file has what all share, and the leaves."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from lakehouse.caching import cached_property
from lakehouse.sql.columns import Columns

CLOCK = "the clock"
"""Stands among the inputs of a node whose changes follow from the clock's."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Node:
    columns: Columns = Columns()  # noqa: RUF009

    @property
    def children(self) -> Sequence["Node"]:
        return ()

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()

    @cached_property
    def inputs(self) -> frozenset[str]:
        return frozenset[str]().union(*(child.inputs for child in self.children))

    @property
    def is_repeatable(self) -> bool:
        """Whether it has no function whose result depends on how ties are broken."""
        return all(child.is_repeatable for child in self.children)

    @property
    def is_linear(self) -> bool:
        """Whether rows that are added to any one table can only add rows to it."""
        return all(child.is_linear for child in self.children)

    @property
    def key(self) -> Sequence[int]:
        """The columns by which its rows are computed in groups, if they are."""
        return ()

    @property
    def is_exact(self) -> bool:
        """Whether computing it again for old snapshots is sure to give the same rows."""
        return self.is_repeatable and all(column.is_exact for column in self.columns.known)

    @property
    def has_one_row(self) -> bool:
        return False

    @property
    def reads_fixed_time(self) -> bool:
        """Whether a reading of the clock is written into its own text, so that it holds for one time only."""
        return False

    @property
    def obstacles(self) -> Mapping[str, str]:
        """For each input whose changes it cannot follow without state, the construct of its own that is the cause."""
        return {}


@dataclass(frozen=True, eq=False, kw_only=True)
class Scan(Node):
    input: str

    @cached_property
    def inputs(self) -> frozenset[str]:
        return frozenset([self.input])


@dataclass(frozen=True, eq=False, kw_only=True)
class Constant(Node):
    """Rows that no table gives, such as VALUES."""

    sql: str
    has_time: bool

    @property
    def reads_fixed_time(self) -> bool:
        return self.has_time
