"""Takes a table's quarantine in again, under the declaration as it is now."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from pyspark.sql import functions as F

from lakehouse.kinds.ingested import Ingested
from lakehouse.kinds.table import Table
from lakehouse.planning.ranges import ALL_TIME
from lakehouse.readers.quarantined import RETRY_COLUMN
from lakehouse.runtime.batch import Batch, Commit
from lakehouse.runtime.context import Context
from lakehouse.runtime.ingest import intake_of, publish_rows, take
from lakehouse.runtime.races import insist
from lakehouse.runtime.survey import require_current, standing_of
from lakehouse.storage import claims
from lakehouse.storage.sides import QUARANTINE, settle
from lakehouse.storage.state import TableState


def retry(context: Context, table: Ingested) -> Iterator[Commit]:
    """One commit moves rows from the quarantine to the table, so none is taken twice. Refused files follow."""
    before = context.store.reload(table.name).progress.cursor.get("ordinal", 0)
    if commit := with_precedence(context, table, lambda state: _retry_rows(context, table, state)):
        yield commit
    while commit := with_precedence(context, table, lambda state: _retry_files(context, table, state, before)):
        yield commit


def with_precedence(context: Context, table: Table, work: Callable[[TableState], Commit | None]) -> Commit | None:
    """Does `work` on the table's head, while live runs wait."""
    _ = context.spark  # they need not wait for it to start

    def attempt() -> Commit | None:
        require_current(table, state := context.store.reload(table.name))
        return work(state)

    with claims.holding(context.store, table.name, ALL_TIME):
        return insist(context.store, table.name, attempt)


def _retry_rows(context: Context, table: Ingested, state: TableState) -> Commit | None:
    files = settle(context.store, state)[QUARANTINE].files(ALL_TIME)
    if not files:
        return None
    before = state.progress
    block = before.cursor.get("block", 0)
    with Batch(context, table, state) as batch:
        output = table.retry(batch.quarantine, block, intake_of(context, state))
        unfit = batch.quarantine.where(F.col(RETRY_COLUMN).isNull())
        batch.write(output, sum(file.size for file in files), kept=unfit)
        progress = replace(before.next("retry"), cursor={**before.cursor, "block": block + 1})
        return publish_rows(context, table, batch, output, progress, list(before.heard))


def _retry_files(context: Context, table: Ingested, state: TableState, before_ordinal: int) -> Commit | None:
    settle(context.store, state)
    standing = standing_of(context, table, state)
    if not standing.ledger.fruitless:
        return None
    span = table.reader.poll(replace(standing, ledger=standing.ledger.forgiving(before_ordinal)), context.limits)
    return take(context, table, state, span) if span and span.once_refused else None
