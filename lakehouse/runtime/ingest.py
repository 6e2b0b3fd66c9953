"""Takes newly landed files into a source."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from lakehouse.errors import LostRace
from lakehouse.kinds.ingested import Ingested, Intake
from lakehouse.kinds.screening import LATE
from lakehouse.planning.arrivals import Landed, LedgerEntry, next_batch
from lakehouse.planning.watermarks import with_source_watermark
from lakehouse.readers.files import blocks_of
from lakehouse.runtime.batch import Batch, Commit
from lakehouse.runtime.context import Context
from lakehouse.runtime.create import create, first_record
from lakehouse.runtime.survey import arrivals, load, require_current
from lakehouse.storage.ledger import read_ledger
from lakehouse.storage.sides import LEDGER, settle
from lakehouse.storage.state import TableState


def ingest(context: Context, table: Ingested) -> Iterator[Commit]:
    """One batch, if there are new files."""
    if (state := load(context, table)) is None:
        nothing = Intake([], 0, first_record(context, table), context.clock())
        created = create(context, table, table.ingest(context.spark.session, nothing)[0].rows.schema)
        state = created.state
        yield created
    require_current(table, state)
    ledger = read_ledger(settle(context.store, state)[LEDGER])
    if new := arrivals(table, ledger).new:
        files, backlog_end = next_batch(new, state.progress.backlog_end, context.limits)
        yield _take(context, table, state, files, backlog_end)
    elif state.progress.backlog_end is not None:  # the rest of the backlog was taken away
        progress = replace(state.progress.next("advance"), backlog_end=None)
        yield Batch(context, table, state).publish(with_source_watermark(progress, table.watermark_delay))


def _take(
    context: Context, table: Ingested, state: TableState, files: Sequence[Landed], backlog_end: int | None
) -> Commit:
    before = state.progress
    block, ordinal = before.cursor.get("block", 0), before.cursor.get("ordinal", 0)
    with Batch(context, table, state) as batch:
        intake = Intake(files, block, before, context.clock(), lambda: context.spark.at(state.iceberg, state.head_id))
        output, refused = table.ingest(context.spark.session, intake)
        batch.write(output, sum(file.size for file in files), refused)
        if not table.reader.unchanged(files):
            raise LostRace  # a file was still being written, so what was read is not what the ledger would say
        batch.note_in_ledger(
            [
                LedgerEntry(f.name, f.size, f.modified_ns, n, table.read_settings if f.name in refused else None)
                for n, f in enumerate(files, ordinal)
            ]
        )
        progress = replace(
            batch.with_written(before.next("advance")),
            version=table.version,
            cursor={"block": block + blocks_of(files), "ordinal": ordinal + len(files)},
            backlog_end=backlog_end,
            arrived=context.clock() if batch.files else before.arrived,
            late_rows=before.late_rows + batch.counts.get(LATE, 0),
        )
        replacing = list(state.timeline.files(state.head)) if output.replaces else None
        return batch.publish(with_source_watermark(progress, table.watermark_delay), replacing)
