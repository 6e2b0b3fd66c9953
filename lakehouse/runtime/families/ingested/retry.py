"""Ingests a table's quarantined rows and refused files again, under its current declaration."""

from collections.abc import Iterator
from dataclasses import replace

from pyspark.sql import functions as F

from lakehouse.declaring.sources.ingested import Ingested
from lakehouse.execution.context import Context
from lakehouse.planning.ranges import ALL_TIME
from lakehouse.readers.quarantined import RETRY_COLUMN
from lakehouse.runtime.families.ingested.ingest import intake_of, publish_rows, source_state, take, write_rows
from lakehouse.runtime.precedence import with_precedence
from lakehouse.storage.history.state import TableState
from lakehouse.storage.sides import LEDGER, QUARANTINE, settle
from lakehouse.writing.appending import Appending
from lakehouse.writing.batch import Batch, Commit


def retry(context: Context, table: Ingested) -> Iterator[Commit]:
    """Retries quarantined rows, then refused files. One commit moves the rows, so none is ingested twice."""
    before = context.store.reload(table.name).progress.cursor.get("ordinal", 0)
    if commit := with_precedence(context, table, lambda state: _retry_rows(context, table, state)):
        yield commit
    while commit := with_precedence(context, table, lambda state: _retry_files(context, table, state, before)):
        yield commit


def _retry_rows(context: Context, table: Ingested, state: TableState) -> Commit | None:
    files = settle(context.store, state)[QUARANTINE].files(ALL_TIME)
    if not files:
        return None
    before = state.progress
    block = before.cursor.get("block", 0)
    with Batch(context, table, state) as batch:
        output = table.retry(batch.quarantine, block, intake_of(context, state))
        unfit = batch.quarantine.where(F.col(RETRY_COLUMN).isNull())
        replaced = write_rows(table, output, Appending(batch, sum(file.size for file in files), kept=unfit))
        progress = replace(before.next("retry"), cursor={**before.cursor, "block": block + 1})
        return publish_rows(context, table, batch, replaced, progress, list(before.partitions))


def _retry_files(context: Context, table: Ingested, state: TableState, before_ordinal: int) -> Commit | None:
    source = source_state(context, table, state, settle(context.store, state).get(LEDGER))
    if not source.ledger.gave_no_rows:
        return None
    span = table.reader.poll(replace(source, ledger=source.ledger.retrying_refused(before_ordinal)), context.limits)
    return take(context, table, state, span) if span and span.once_refused else None
