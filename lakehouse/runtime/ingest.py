"""Takes new files or messages into a source."""

import time
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from functools import partial

from pyspark.sql import functions as F

from lakehouse.errors import Claimed, LakehouseError, LostRace
from lakehouse.kinds.ingested import Ingested, Intake
from lakehouse.kinds.screening import LATE
from lakehouse.kinds.table import Output
from lakehouse.planning.progress import Progress
from lakehouse.planning.times import TICK, from_micros, greatest
from lakehouse.planning.watermarks import clock_warning, with_heard, with_source_watermark
from lakehouse.readers.reader import Span
from lakehouse.runtime.batch import Batch, Commit
from lakehouse.runtime.context import Context
from lakehouse.runtime.create import create, open_ledger
from lakehouse.runtime.survey import load, require_current, standing_of
from lakehouse.spark.columns import FORMER, SOURCE_FILE, col
from lakehouse.storage.claims import claims_on
from lakehouse.storage.sides import LEDGER, settle
from lakehouse.storage.state import TableState

_CHANGED = "a landed file changed while it was read"


def ingest(context: Context, table: Ingested, *, is_final: bool = False) -> Iterator[Commit]:
    """One batch, if anything is new. With `is_final`, a file that looks unfinished is read as it is."""
    if (state := load(context, table)) is None:
        yield (created := create(context, table, table.output_schema(context.spark.session)))
        state = created.state
    require_current(table, state)
    if table.reader.keeps_ledger and LEDGER not in state.progress.sides:  # it has read a topic until now
        yield (opened := open_ledger(context, table, state))
        state = opened.state
    settle(context.store, state)
    if any(claim.exclusive for claim in claims_on(state)):  # a retry or a backfill, which live batches would starve
        time.sleep(0.5)
        raise Claimed
    if span := table.reader.poll(replace(standing_of(context, table, state), is_final=is_final), context.limits):
        yield take(context, table, state, span)
    elif state.progress.backlog_end is not None:  # the rest of the backlog was taken away
        progress = replace(state.progress.next("advance"), backlog_end=None)
        yield Batch(context, table, state).publish(_with_watermark(table, progress, context.clock()))


def take(context: Context, table: Ingested, state: TableState, span: Span) -> Commit:
    while True:
        try:
            return _take(context, table, state, span)
        except LostRace:
            raise
        except Exception as error:
            if not span.is_unchanged():
                raise LostRace(_CHANGED) from error
            if (rest := span.despite(error)) is None:
                if plainer := table.reader.reword(error):
                    raise LakehouseError(plainer) from None
                raise
            span = rest


def _take(context: Context, table: Ingested, state: TableState, span: Span) -> Commit:
    with Batch(context, table, state) as batch:
        rows, refused, warnings = span.read(context.spark.session, table.request)
        output = table.ingest(rows, intake_of(context, state))
        kept = None
        if span.once_refused:  # their quarantine rows go, now that they are read again
            was_refused = F.col("record").isNull() & F.col("origin").isin(list(span.once_refused))
            kept = batch.quarantine.where(~was_refused.eqNullSafe(True))
        batch.write(output, span.size, refused, kept)
        if not span.is_unchanged():
            raise LostRace(_CHANGED)  # so what was read is not what the ledger would say
        if entries := span.ledger_entries(refused):
            batch.note_in_ledger(entries)
        progress = state.progress.next("advance" if kept is None else "retry")
        progress = replace(progress, cursor=span.cursor, backlog_end=span.backlog_end)
        commit = publish_rows(context, table, batch, output, progress, list(span.partitions))
    return replace(commit, warnings=[*commit.warnings, *(f"{table.name}: {warning}" for warning in warnings)])


def former_columns(state: TableState) -> list[str]:
    return [field.name for field in state.iceberg.schema().fields if field.name.startswith(FORMER)]


def intake_of(context: Context, state: TableState) -> Intake:
    if former := former_columns(state):
        raise LakehouseError(
            f"{state.name} takes no rows while {former[0].removeprefix(FORMER)} is converted to its new type. "
            f"If that was stopped, go on with: lakehouse backfill {state.name} --all"
        )
    return Intake(state.progress, context.clock(), partial(context.spark.at, state.iceberg, state.head_id))


def publish_rows(
    context: Context, table: Ingested, batch: Batch, output: Output, progress: Progress, partitions: list[str]
) -> Commit:
    """Moves the watermark by what `batch` has staged."""
    state, now = batch.base, context.clock()
    progress = replace(
        batch.with_written(progress),
        version=table.version,
        arrived=now if batch.files else progress.arrived,
        late_rows=progress.late_rows + batch.counts.get(LATE, 0),
    )
    progress = with_heard(progress, partitions, _latest_by_partition(table, batch, partitions), now)
    replacing = list(state.timeline.files(state.head)) if output.replaces else None
    commit = batch.publish(_with_watermark(table, progress, now), replacing)
    latest = greatest(file.range.end - TICK for file in batch.stats) if table.event_time else None
    return replace(commit, warnings=list(filter(None, [clock_warning(table.name, latest, now)])))


def _latest_by_partition(table: Ingested, batch: Batch, partitions: list[str]) -> dict[str, datetime]:
    if not (partitions and table.event_time and batch.files):
        return {}
    if len(partitions) == 1:
        return {partitions[0]: max(file.range.end for file in batch.stats) - TICK}
    latest = batch.staged_rows.coalesce(1).groupBy(SOURCE_FILE).agg(F.unix_micros(F.max(col(table.event_time))))
    return {name: from_micros(micros) for name, micros in latest.collect()}


def _with_watermark(table: Ingested, progress: Progress, now: datetime) -> Progress:
    return with_source_watermark(progress, table.watermark_delay, table.idle_after, now)
