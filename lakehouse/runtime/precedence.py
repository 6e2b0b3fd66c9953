"""Lets a rewrite that a person asked for go before live batches, which would otherwise always overtake it."""

from collections.abc import Callable

from lakehouse.declaring.table import Table
from lakehouse.execution.context import Context
from lakehouse.planning.ranges import ALL_TIME
from lakehouse.runtime.create import require_current
from lakehouse.runtime.races import insist
from lakehouse.storage.commits import claims
from lakehouse.storage.history.state import TableState
from lakehouse.writing.batch import Commit


def with_precedence(context: Context, table: Table, work: Callable[[TableState], Commit | None]) -> Commit | None:
    """Does `work` on the table's head, while live runs wait."""
    _ = context.spark  # Spark starts before the claim is taken, so that live runs do not wait for that.

    def attempt() -> Commit | None:
        require_current(table, state := context.store.reload(table.name))
        return work(state)

    with claims.holding(context.store, table.name, ALL_TIME):
        return insist(context.store, table.name, attempt)
