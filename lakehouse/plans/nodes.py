"""A plan is a tree of nodes, each of which gives rows. This file has what all share, and the leaves."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from lakehouse.sql.columns import Columns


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

    def obstacle(self, input_: str) -> str | None:
        """The construct that keeps its changes from being derived from those of an input, if there is one."""
        return next(filter(None, (child.obstacle(input_) for child in self.children)), None)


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
