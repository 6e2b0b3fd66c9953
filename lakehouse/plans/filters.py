"""A condition that compares one table's rows with values that move: the clock, or the results of subqueries."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlglot import exp

from lakehouse.caching import cached_property
from lakehouse.plans.nodes import CLOCK, Node
from lakehouse.sql.bounds import bounds_in, not_pushed_down
from lakehouse.sql.clock import clock_edits, readings
from lakehouse.sql.parsing import Edit, Parsed, Span, span_of


@dataclass(frozen=True, eq=False, kw_only=True)
class MovingFilter(Node):
    """When a value moves, only the rows that cross the condition come or go."""

    child: Node
    alias: str
    names: Sequence[str]
    """Those that the alias gives the child's columns, if it does."""

    parsed: Parsed
    condition: exp.Expr
    subqueries: Sequence[tuple[Span, Node]]

    @property
    def children(self) -> Sequence[Node]:
        return [self.child, *(node for _, node in self.subqueries)]

    @cached_property
    def inputs(self) -> frozenset[str]:
        return super().inputs | {CLOCK} if self.reads_clock else super().inputs

    @cached_property
    def reads_clock(self) -> bool:
        found = readings(self.parsed.tokens_in(span_of(self.condition)))
        return any(not any(start <= each.span[0] < end for (start, end), _ in self.subqueries) for each in found)

    @property
    def is_linear(self) -> bool:
        return False

    @property
    def key(self) -> Sequence[int]:
        return self.child.key

    @cached_property
    def bounds(self) -> Sequence[exp.Expr]:
        return bounds_in(self.condition)

    def holds(self, now: datetime | None, values: Sequence[str]) -> str:
        """Its text at that time, with these `values` for its subqueries."""
        return self.parsed.of(self.condition, self._edits(now, values))

    def fails(self, now: datetime | None, values: Sequence[str]) -> str:
        """The opposite, for a row that passes at some other time. With `bounds`, Spark can skip files by it."""
        holds, edits = self.holds(now, values), self._edits(now, values)
        if not self.bounds:
            return f"{not_pushed_down(holds)} IS NOT TRUE"
        return " OR ".join([f"NOT ({holds})", *(f"({self.parsed.of(bound, edits)}) IS NULL" for bound in self.bounds)])

    def _edits(self, now: datetime | None, values: Sequence[str]) -> list[Edit]:
        assert now or not self.reads_clock
        times = clock_edits(self.parsed.tokens_in(span_of(self.condition)), now) if now else []
        return [*times, *((span, value) for (span, _), value in zip(self.subqueries, values, strict=True))]
