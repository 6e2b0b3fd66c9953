"""Takes new files or messages into a source."""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import TypeVar

from pyiceberg.manifest import DataFile
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from lakehouse.column_names import FORMER, SOURCE_FILE
from lakehouse.declaring.sources.ingested import LATE, LATEST_IN, Ingested, Intake
from lakehouse.declaring.table import Output
from lakehouse.errors import LakehouseError, LostRace
from lakehouse.execution.context import Context
from lakehouse.kinds.reference import Reference
from lakehouse.planning.arrivals import Ledger
from lakehouse.planning.progress import Progress
from lakehouse.planning.times import EARLIEST, TICK, from_micros, greatest
from lakehouse.planning.watermarks import clock_warning, with_partitions, with_source_watermark
from lakehouse.readers.reader import SourceState, Span
from lakehouse.spark.columns import col
from lakehouse.spark.evaluation import coalesced
from lakehouse.spark.keys.values import keys_of
from lakehouse.spark.tables import Writers
from lakehouse.storage.history.state import TableState
from lakehouse.storage.ledger import read_ledger
from lakehouse.writing.appending import Appending
from lakehouse.writing.batch import Batch, Commit
from lakehouse.writing.merge import Merge

Result = TypeVar("Result")

_CHANGED = "a landed file changed while it was read"
# Measuring a topic's partitions while a batch is written costs each row a test for each. With more, a query is cheaper.
_MAX_MEASURED = 16


def source_state(context: Context, table: Ingested, state: TableState | None, ledger: TableState | None) -> SourceState:
    progress = state.progress if state else Progress(table.version, table.shape)
    entries = read_ledger(ledger) if ledger and table.has_ledger else Ledger()
    settings, storage = table.read_settings, context.store.properties
    return SourceState(progress, entries, settings, context.clock(), table.retries_in_place, storage)


def end_backlog(context: Context, table: Ingested, state: TableState) -> Commit:
    """Ends a backlog whose remaining input has been removed, so that the watermark can move again."""
    progress = replace(state.progress.next("advance"), backlog_end=None)
    return Batch(context, table, state).publish(_with_watermark(table, progress, context.clock()))


def take(context: Context, table: Ingested, state: TableState, span: Span) -> Commit:
    return with_fallbacks(context, table, span, partial(_take, context, table, state))


def with_fallbacks(context: Context, table: Ingested, span: Span, read: Callable[[Span], Result]) -> Result:
    """Calls `read`, and again with another span if one of the files has made it fail."""
    while True:
        try:
            return read(span)
        except LostRace:
            raise
        except Exception as error:
            if not span.is_unchanged():
                raise LostRace(_CHANGED) from error
            if (rest := span.fallback_after(error, context.spark.session, table.request)) is None:
                if plainer := table.reader.reword(error):
                    raise LakehouseError(plainer) from None
                raise
            span = rest


def require_unchanged(span: Span) -> None:
    """Or else the rows that were read would not match what is recorded of their files."""
    if not span.is_unchanged():
        raise LostRace(_CHANGED)


def _take(context: Context, table: Ingested, state: TableState, span: Span) -> Commit:
    with Batch(context, table, state) as batch:
        rows, refused = span.read(context.spark.session, table.request)
        measured = list(span.partitions) if len(span.partitions) <= _MAX_MEASURED else []
        output = table.ingest(rows, replace(intake_of(context, state), partitions=measured))
        kept = None
        if span.once_refused:  # These files are read again, so the quarantine rows for their refusal are removed.
            was_refused = F.col("record").isNull() & F.col("origin").isin(list(span.once_refused))
            kept = batch.quarantine.where(~was_refused.eqNullSafe(True))
        replaced = write_rows(
            table, output, Appending(batch, span.size, _writers(table, state, span), refused=refused, kept=kept)
        )
        entries = span.ledger_entries(refused)
        require_unchanged(span)
        batch.note_in_ledger(entries)
        progress = state.progress.next("advance" if kept is None else "retry")
        progress = replace(progress, cursor=span.cursor, backlog_end=span.backlog_end)
        commit = publish_rows(context, table, batch, replaced, progress, list(span.partitions))
    left = None if span.backlog_end is None else (span.left - span.count, f"{table.reader.unit}s")
    return replace(commit, left=left)


def _writers(table: Ingested, state: TableState, span: Span) -> Writers:
    """A topic that is followed closely fills one partition at a time, so its rows need no shuffle."""
    is_live = span.partitions and span.backlog_end is None and not table.sort_by
    is_narrow = is_live and table.grain and table.grain.is_narrow(state.progress.changed)
    return Writers.FEW if is_narrow else Writers.BY_PARTITION


def former_columns(state: TableState) -> list[str]:
    return [field.name for field in state.iceberg.schema().fields if field.name.startswith(FORMER)]


def intake_of(context: Context, state: TableState) -> Intake:
    if former := former_columns(state):
        raise LakehouseError(
            f"{state.name} takes no rows while {former[0].removeprefix(FORMER)} is converted to its new type. "
            f"If that was stopped, go on with: lakehouse backfill {state.name} --all"
        )
    return Intake(state.progress, context.clock())


def write_rows(table: Ingested, output: Output, appending: Appending) -> list[DataFile] | None:
    """Stages a batch's rows, which a reference upserts. Returns the files to replace, if it is written again whole."""
    replaced = None

    def upsert(accepted: DataFrame) -> None:
        nonlocal replaced
        assert isinstance(table, Reference)
        fold, changes = table.as_changes(accepted)
        if keys := keys_of(coalesced(changes.select(*map(col, fold.key)), appending.size)):
            merge = Merge(appending.batch, keys, appending.size)
            merge.fold(fold, changes)
            replaced = merge.replaced

    if table.row_key:
        appending.upsert(output, upsert)
    else:
        appending.write(output)
    return replaced


def publish_rows(
    context: Context,
    table: Ingested,
    batch: Batch,
    replaced: list[DataFile] | None,
    progress: Progress,
    partitions: list[str],
) -> Commit:
    """Publishes what `batch` has staged, and moves the source's watermark by those rows."""
    now = context.clock()
    progress = replace(
        batch.with_written(progress),
        version=table.version,
        logic=table.fingerprint,
        arrived=now if batch.files else progress.arrived,
        cursor=table.with_measured(progress.cursor, batch.counts),
        late_rows=progress.late_rows + batch.counts.get(LATE, 0),
    )
    progress = with_partitions(progress, partitions, _latest_by_partition(table, batch, partitions), now)
    commit = batch.publish(_with_watermark(table, progress, now), replaced)
    latest = greatest(file.range.end - TICK for file in batch.stats) if table.event_time else None
    return replace(commit, warnings=list(filter(None, [clock_warning(table.name, latest, now)])))


def _latest_by_partition(table: Ingested, batch: Batch, partitions: list[str]) -> dict[str, datetime]:
    if not (partitions and table.event_time and batch.files):
        return {}
    if LATEST_IN.format(0) in batch.counts:
        times = {name: from_micros(batch.counts[LATEST_IN.format(place)]) for place, name in enumerate(partitions)}
        return {name: time for name, time in times.items() if time > EARLIEST}
    latest = batch.staged_rows.coalesce(1).groupBy(SOURCE_FILE).agg(F.unix_micros(F.max(col(table.event_time))))
    return {name: from_micros(micros) for name, micros in latest.collect()}


def _with_watermark(table: Ingested, progress: Progress, now: datetime) -> Progress:
    return with_source_watermark(progress, table.watermark_delay, table.idle_after, now)
