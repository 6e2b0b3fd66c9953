"""The first rows in some order. While none of them goes, the new first ones are among them and the rows that came."""

from collections.abc import Sequence
from dataclasses import dataclass

from lakehouse.plans.nodes import Node
from lakehouse.plans.top import Top
from lakehouse.sql.columns import Column
from lakehouse.sql.ties.limits import result_keys

# All the chosen rows are written again when one changes.
MAX_CHOSEN = 100_000


@dataclass(frozen=True, eq=False, kw_only=True)
class First(Node):
    """It chooses some of its child's rows, which are stored. Its texts call the rows that they read `_s`."""

    child: Node
    identity: int
    """The id of its syntax, which all uses of a CTE share."""

    shown: str

    @property
    def children(self) -> Sequence[Node]:
        return [self.child]

    @property
    def is_linear(self) -> bool:
        return False

    def choice(self, columns: Sequence[Column]) -> str:
        """The text that picks the rows to store, given the child's columns."""
        raise NotImplementedError

    def result(self, columns: Sequence[Column]) -> str:
        """The text that gives its rows from the stored ones."""
        return "SELECT * FROM _s"


@dataclass(frozen=True, eq=False, kw_only=True)
class Limit(First):
    """The child has the SELECT's columns, and then any others by which it is sorted."""

    top: Top

    def choice(self, columns: Sequence[Column]) -> str:
        return f"SELECT * FROM _s {self._order(columns)} LIMIT {self.top.offset + self.top.count}"

    def result(self, columns: Sequence[Column]) -> str:
        rows = f"SELECT * FROM _s {self._order(columns)} LIMIT {self.top.count} OFFSET {self.top.offset}"
        hidden = ", ".join(column.name or "" for column in columns[len(self.columns.known) :])
        return f"SELECT * EXCEPT ({hidden}) FROM ({rows})" if hidden else rows

    def _order(self, columns: Sequence[Column]) -> str:
        return f"ORDER BY {', '.join([*self.top.order, *result_keys(columns[: len(self.columns.known)])])}"


@dataclass(frozen=True, eq=False, kw_only=True)
class Ranked(First):
    """The rows that a rank over all rows puts in the first places."""

    sql: str

    def choice(self, columns: Sequence[Column]) -> str:
        return self.sql
