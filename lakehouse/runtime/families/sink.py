"""The family of sinks. A batch is recorded before the function is called, so that a repeat is the same batch."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

from pyspark.sql.types import StringType, StructField, StructType

from lakehouse.declaring.code.user_code import located_errors
from lakehouse.declaring.edits import with_shape
from lakehouse.declaring.table import Table
from lakehouse.errors import Discontinuity, LostRace
from lakehouse.execution.context import Context
from lakehouse.kinds.sink import Sink
from lakehouse.planning.inputs import Changes
from lakehouse.planning.progress import Delivery, Position
from lakehouse.planning.ranges import ALL_TIME, Ranges
from lakehouse.planning.steps import Due, Step
from lakehouse.planning.times import LATEST, to_micros
from lakehouse.runtime.changes import changes
from lakehouse.runtime.create import CREATE, create, require_current
from lakehouse.runtime.families.reads import Reads, due_first, unready_input
from lakehouse.runtime.family import Asked, Family, Verdict
from lakehouse.runtime.view import View
from lakehouse.storage.commits import claims
from lakehouse.storage.history.feed import Feed, feed_since
from lakehouse.storage.history.state import TableState
from lakehouse.writing.batch import Batch, Commit


class SinkFamily(Family[Sink], serves=Sink):
    def due(self, view: View, table: Sink) -> Due:
        if first := due_first(view, table):
            return first
        state = view.built(table)
        reads, read = Reads.of(view, table), view.built(table.upstream[0])
        if _is_lost(reads) and state.progress.version == table.version:
            raise Discontinuity(
                f"{table.name} cannot tell what has changed since its last batch: the snapshot that it read is not one "
                f"of {read.name} any more. Nothing was changed. Empty what it writes to, and then have it given every "
                f"row again: lakehouse backfill {table.name} --all"
            )
        if _is_lost(reads) or not state.progress.inputs:
            return Due(Step(table.name, "restart", "every row to publish", size=0, role="preparation"))
        consumed = state.progress.inputs[read.name].snapshot
        feed = feed_since(read, consumed)
        if not (feed or state.progress.delivery):
            if reads.must_restart:  # It has published all changes first, since only they tell what was deleted.
                return Due(Step(table.name, "restart", "every row to publish", size=0, role="preparation"))
            if consumed is None or read.changes_since(consumed) == Changes():
                return Due()
        step = Step(table.name, "publish", "changes to publish", {read.name: read.head_id}, size=feed.size)
        step = replace(step, role="history") if reads.must_restart else step
        if state.progress.delivery:  # It repeats an earlier batch, so the newer changes are still to come in this turn.
            step = replace(step, role="preparation")
        return Due(step, is_claimed=bool(claims.claims_on(state)))

    def run(self, view: View, table: Sink, step: Step) -> Iterator[Commit]:
        if step.action == CREATE:
            yield create(view.context, table, StructType([StructField("unused", StringType())]))
        elif step.action == "restart":
            yield _restart(view.context, Reads.of(view, table))
        else:
            yield _publish(view.context, table, view.built(table), view.built(table.upstream[0]))

    def verify(self, view: View, table: Sink, ranges: Ranges) -> Verdict:
        return Verdict(table.name, "external")

    def mark(self, view: View, table: Sink, asked: Asked) -> Iterator[Commit]:
        """Starts over only if it cannot go on, since a click on Materialize must not publish every row again."""
        if view.state(table) and not unready_input(view, table) and _is_lost(reads := Reads.of(view, table)):
            require_current(table, reads.state)
            yield _restart(view.context, reads)

    def needs_from(self, view: View, table: Sink, read: Table) -> datetime:
        return LATEST  # The snapshots that it has yet to read keep their rows.


def _is_lost(reads: Reads[Sink]) -> bool:
    progress, (read,) = reads.state.progress, reads.upstream.values()
    if not progress.inputs:
        return False
    needed = [pin.snapshot for pin in progress.inputs.values()] + [progress.delivery and progress.delivery.snapshot]
    return not reads.is_continuous or any(snapshot and not read.snapshot(snapshot) for snapshot in needed)


def _restart(context: Context, reads: Reads[Sink]) -> Commit:
    table, start = reads.table, {name: Position(read.uuid, None) for name, read in reads.upstream.items()}
    record = with_shape(table, reads.state.progress.next("advance"))
    return Batch(context, table, reads.state).publish(replace(record, inputs=start, delivery=None))


def _publish(context: Context, table: Sink, state: TableState, read: TableState) -> Commit:
    before = state.progress
    read = TableState(read.name, read.iceberg, before.delivery.snapshot) if before.delivery else read
    if not (feed := feed_since(read, before.inputs[read.name].snapshot)):
        return _published(context, table, state, read, 0)
    with claims.holding(context.store, table.name, ALL_TIME):
        if (delivery := before.delivery) is None:
            assert read.head_id is not None
            delivery = Delivery(max(to_micros(context.clock()), before.cursor.get("batch", 0) + 1), read.head_id)
            state = Batch(context, table, state).publish(replace(before.next("advance"), delivery=delivery)).state
        elif context.store.reload(table.name).head_id != state.head_id:
            raise LostRace  # Another run has finished this batch.
        return _published(context, table, state, read, _call(context, table, read, feed, delivery))


def _call(context: Context, table: Sink, read: TableState, feed: Feed, delivery: Delivery) -> int:
    rows = changes(context.spark, read, feed)
    rows = rows if feed.only_inserts else rows.localCheckpoint()  # The function may well read them twice.
    if count := rows.count():
        with located_errors(table.function):
            table.function(rows, f"{delivery.number:020}")
    return count


def _published(context: Context, table: Sink, state: TableState, until: TableState, written: int) -> Commit:
    before = state.progress
    cursor = {"batch": before.delivery.number} if before.delivery else before.cursor
    inputs = {until.name: Position(until.uuid, until.head_id)}
    record = replace(before.next("advance"), logic=table.fingerprint, inputs=inputs, cursor=cursor, delivery=None)
    return replace(Batch(context, table, state).publish(record), written=written)
