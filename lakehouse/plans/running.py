"""Window functions over all rows in one order. A change leaves the rows that come well before it as they are."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lakehouse.plans.binding.scope import Term
from lakehouse.plans.nodes import Node
from lakehouse.sql.parsing import Span


class Accumulation(NamedTuple):
    """A rank, a running count or a running sum. Over the last rows alone, it lacks the total of all earlier ones."""

    span: Span
    call: str
    total: str
    """The aggregate that it accumulates."""

    is_rank: bool


@dataclass(frozen=True)
class Running:
    order: Term
    is_descending: bool
    has_nulls_first: bool
    neighbours: int
    """How many rows before a change it must read, for `lag`, `lead` and frames of some rows."""

    accumulations: Sequence[Accumulation]
    totals: Node | None
    """One row with the `total` of each accumulation over all rows, and then for each its number of values."""

    def from_on(self, value: str) -> str:
        """The condition for the rows from this value of the order on."""
        test = f"({self.order.sql}) {'<=' if self.is_descending else '>='} {value}"
        return test if self.has_nulls_first else f"{test} OR ({self.order.sql}) IS NULL"
