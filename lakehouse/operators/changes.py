"""The rows that any node gains and loses when its inputs change.

A result may have rows that stayed, once with each sign.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial, singledispatch

from pyspark.sql import DataFrame
from sqlglot import exp

from lakehouse.column_names import SIGN
from lakehouse.declaring.table import Frames
from lakehouse.operators.rows import Rows
from lakehouse.plans.nodes import CLOCK, Node
from lakehouse.plans.select import Select
from lakehouse.spark.columns import col
from lakehouse.spark.comparing.difference import netted, with_sign
from lakehouse.spark.keys.values import Values


class TooWide(Exception):
    """The change reaches so many rows that it is quicker to compute them all. The message says why."""


class AllRowsChange(TooWide):
    """Like its base, but the stored state can still be followed and used."""


@dataclass
class Changes:
    rows: Rows
    inputs: Frames
    """The signed rows of each input that has changed. If the clock has moved it is among them, without rows."""

    may_give_up: bool = True
    """Whether to raise `TooWide` if they touch much of an input."""

    _found: dict[Node, DataFrame] = field(default_factory=dict)
    _differs: dict[Node, bool] = field(default_factory=dict)

    def reach(self, node: Node) -> bool:
        return not node.inputs.isdisjoint(self.inputs)

    def of(self, node: Node) -> DataFrame:
        """The signed rows of a node that they `reach`."""
        if node not in self._found:
            self._found[node] = changes_of(node, self)
        return self._found[node]

    def touched(self, node: Node, columns: Sequence[int]) -> DataFrame:
        """The values of some columns in all the rows that change, and maybe others."""
        return touched_in(node, self, columns)

    def anew(self, node: Node) -> DataFrame:
        """Its changes from all its rows, old and new. That is quick if stored state stands in for its inputs."""
        self.require_little_read([node])
        return between(partial(self.rows.of, node))

    def alter(self, select: Select, slot: int) -> bool:
        """Whether they change what a slot gives to its SELECT. Of a single value, that is found out."""
        node, subquery = select.children[slot], select.core.slots[slot].subquery
        if not self.reach(node) or not select.is_one_value(slot):
            return self.reach(node)
        if node not in self._differs:
            if subquery and isinstance(subquery.parent, exp.Exists):
                self._differs[node] = self.rows.of(node, False).isEmpty() != self.rows.of(node, True).isEmpty()
            else:
                self._differs[node] = not netted(by_position(self.of(node))).isEmpty()
        return self._differs[node]

    def require_little_read(self, nodes: Iterable[Node]) -> None:
        if self.may_give_up and 0 < self.rows.large < sum(map(self.rows.size_beside_state, nodes)):
            raise AllRowsChange("a value has changed that bears on all rows")

    def rows_below(self, node: Node) -> int:
        """The number of rows in the largest of its inputs."""
        return max((self.rows.new[name].count() for name in node.inputs - {CLOCK}), default=0)

    def require_few(self, node: Node, count: Callable[[], int]) -> None:
        """`count` tells how many of its rows would be computed twice."""
        if self.may_give_up and self.rows.large and 1000 < self.rows_below(node) < 4 * count():
            raise AllRowsChange("many rows follow the first that has changed")

    def require_narrow(self, node: Node, wanted: Iterable[Values]) -> None:
        count = max(values.count for values in wanted)
        if self.may_give_up and self.rows.large and 1000 < self.rows_below(node) < 4 * count:
            raise TooWide(f"it touches {count:,} keys")


@singledispatch
def changes_of(node: Node, changes: Changes) -> DataFrame:
    """Each operator registers its one rule."""
    raise TypeError(f"{type(node).__name__} has no rule for its changes")


@singledispatch
def touched_in(node: Node, changes: Changes, columns: Sequence[int]) -> DataFrame:
    """An operator registers a way to these values only if it has one that is cheaper than its changes."""
    return columns_of(node, changes.of(node), columns)


@singledispatch
def with_key(node: Node, rows: DataFrame) -> DataFrame:
    """Gives an input's rows the key of a table that is computed again by key, if they lack it."""
    return rows


def columns_of(node: Node, rows: DataFrame, columns: Sequence[int]) -> DataFrame:
    return rows.select(*(col(node.columns.named(index, rows.columns)) for index in columns))


def by_position(signed: DataFrame) -> DataFrame:
    """Two columns may have one name."""
    return signed.toDF(*(f"_{number}" for number in range(len(signed.columns) - 1)), SIGN)


def between(rows: Callable[[bool], DataFrame]) -> DataFrame:
    """The new rows as ones that came, and the old as ones that went."""
    return with_sign(rows(True), 1).union(with_sign(rows(False), -1))
