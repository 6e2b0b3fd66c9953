"""A query is a tree of nodes, each of which gives rows. This file has what all share, and the leaves."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

WHOLE_NUMBERS = ("tinyint", "smallint", "int", "bigint")


@dataclass(frozen=True)
class Column:
    name: str | None
    """None if Spark makes up its name."""

    type: str | None = None
    """As Spark spells it, if it is known. "exact" stands for some whole number or decimal."""

    is_exact: bool = True
    """Whether the same rows always give it the same value, unlike a sum of floats."""

    @property
    def can_be_key(self) -> bool:
        return self.is_exact and "map<" not in (self.type or "")


@dataclass(frozen=True)
class Columns:
    known: Sequence[Column] = ()
    is_open: bool = True
    """Whether there may be others, in which case the positions of the known ones mean nothing."""

    def index(self, name: str) -> int | None:
        found = [i for i, column in enumerate(self.known) if column.name and column.name.lower() == name.lower()]
        return found[0] if len(found) == 1 else None

    def named(self, index: int, actual: Sequence[str]) -> str:
        """The name of a known column among the `actual` ones that Spark gives."""
        if not self.is_open:
            return actual[index]
        return next(name for name in actual if name.lower() == (self.known[index].name or "").lower())

    def can_name(self, index: int) -> bool:
        return not self.is_open or self.index(self.known[index].name or "") == index


@dataclass(frozen=True, eq=False, kw_only=True)
class Node:
    columns: Columns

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


def is_exact_number(type_: str | None) -> bool:
    return type_ is not None and (type_ in WHOLE_NUMBERS or type_.startswith(("decimal", "exact")))


def are_alike(one: str | None, other: str | None) -> bool:
    """Whether values of these types are known to be equal only if they are the same."""
    return (one == other and one not in (None, "exact")) or (one in WHOLE_NUMBERS and other in WHOLE_NUMBERS)
