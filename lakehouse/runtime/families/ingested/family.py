"""Sources and references: a step takes the next files or messages in."""

import logging
from collections.abc import Iterator
from dataclasses import replace

from pyspark.sql import functions as F

from lakehouse.column_names import SEQUENCE, SIGN, SOURCE_FILE
from lakehouse.declaring.sources.ingested import Ingested
from lakehouse.errors import LakehouseError
from lakehouse.execution.context import Context
from lakehouse.logs import logged
from lakehouse.planning.ranges import Ranges
from lakehouse.planning.steps import Due, Step
from lakehouse.planning.watermarks import slowest_partition
from lakehouse.readers.reader import SourceState, Span, Unread
from lakehouse.runtime.create import CREATE, create, creation, open_sides, require_current, sides_of
from lakehouse.runtime.families import frames
from lakehouse.runtime.families.ingested.fill import Fill
from lakehouse.runtime.families.ingested.ingest import end_backlog, source_state, take
from lakehouse.runtime.families.ingested.retry import retry
from lakehouse.runtime.family import Family, Verdict
from lakehouse.runtime.listener import Listener
from lakehouse.runtime.view import View
from lakehouse.spark.columns import col
from lakehouse.spark.comparing.difference import are_distinct, samples
from lakehouse.storage.commits.claims import claims_on
from lakehouse.storage.sides import LEDGER
from lakehouse.writing.batch import Commit


class IngestedFamily(Family[Ingested], serves=Ingested):
    def due(self, view: View, table: Ingested) -> Due:
        if (state := view.state(table)) is None:
            with logged(f"Looking at the input of {table.name}", logging.DEBUG):  # its first ingest reports this
                if (span := table.reader.poll(_source(view, table), view.context.limits)) and span.left:
                    return creation(table, _news(table, span))
            return creation(table)
        require_current(table, state)
        if set(sides_of(table)) - set(state.progress.sides):  # such as a ledger, if it was created to read a topic
            return Due(Step(table.name, "open sides", "a side table to create", role="preparation"))
        span, step = table.reader.poll(_source(view, table), view.context.limits), None
        if span:
            size = span.size + (state.size if table.row_key else 0)
            step = Step(table.name, "ingest", _news(table, span), span.cursor, size=size, plan=span)
        if state.progress.backlog_end is not None:
            step = replace(step or Step(table.name, "end backlog", "a backlog to finish"), role="history")
        # A retry or a backfill claims the whole source, since live batches would always overtake it.
        is_claimed = step is not None and any(claim.exclusive for claim in claims_on(state))
        return Due(step, is_claimed=is_claimed, is_polled=True, fault=table.reader.fault(table.name))

    def run(self, view: View, table: Ingested, step: Step) -> Iterator[Commit]:
        context = view.context
        if step.action == CREATE:
            yield create(context, table, table.output_schema(context.spark.session))
        elif step.action == "ingest":
            yield take(context, table, view.built(table), step.plan)
        else:
            yield (open_sides if step.action == "open sides" else end_backlog)(context, table, view.built(table))

    def verify(self, view: View, table: Ingested, ranges: Ranges) -> Verdict:
        """Checks that no record was ingested twice. A source has no query to compare with, and may lose rows."""
        if (state := view.state(table)) is None:
            return Verdict(table.name, "unbuilt")
        stored = frames.cut(view.context.spark.at(state.iceberg, state.head_id), state, ranges)
        if not table.parse and are_distinct(stored, SEQUENCE):
            return Verdict(table.name, "right", stored.count())
        key, copies = [SOURCE_FILE, SEQUENCE], F.count("*")
        if table.parse:
            # One record may give several rows, but those with one event time are written to the same file.
            stored = stored.withColumn("_data_file", F.input_file_name())
            key, copies = [*key, *filter(None, [table.event_time])], F.count_distinct("_data_file")
        doubles = stored.where(F.col(SEQUENCE).isNotNull()).groupBy(*map(col, key))
        surplus = doubles.agg((copies - 1).alias(SIGN)).where(F.col(SIGN) > 0)
        if unexpected := surplus.agg(F.sum(SIGN)).collect()[0][0]:
            return Verdict(table.name, "wrong", stored.count(), 0, unexpected, samples(surplus))
        return Verdict(table.name, "right", stored.count())

    def retry(self, context: Context, table: Ingested) -> Iterator[Commit]:
        return retry(context, table)

    def fill(self, context: Context, table: Ingested, ranges: Ranges, listener: Listener) -> tuple[int, bool]:
        fill, written = Fill(context, table, ranges), 0
        for commit in fill.run():
            listener.committed(commit)
            written += commit.written
        for reason, rows in fill.unfit.items():
            listener.warned(f"{rows:,} of the values stay in _rescued: {reason}.")
        if table.parse and not fill.has_retyped:
            raise LakehouseError(
                f"{table.name} has a parse, which cannot run on stored rows. Take the field from _rescued in a "
                "by_row table, with get_json_object, and backfill that."
            )
        return written, fill.has_retyped

    def waits_for(self, view: View, table: Ingested) -> str:
        slowest = slowest_partition(view.built(table).progress, table.idle_after)
        return f"new {table.reader.unit}s" + (f" in {slowest}" if slowest else "")

    def unread(self, view: View, table: Ingested) -> Unread:
        return table.reader.unread(_source(view, table))


def _news(table: Ingested, span: Span) -> str:
    return f"{span.left:,} new {table.reader.unit}{'s' * (span.left > 1)}" if span.left else "offsets to record"


def _source(view: View, table: Ingested) -> SourceState:
    source = source_state(view.context, table, view.state(table), view.sides(table).get(LEDGER))
    return replace(source, is_final=view.is_final)
