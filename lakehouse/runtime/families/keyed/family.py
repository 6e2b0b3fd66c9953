"""Keyed tables: a live step computes the changed keys again, and a rebuild goes in slices of key buckets."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Generic, TypeVar

from pyspark.sql import DataFrame

from lakehouse.column_names import SIGN
from lakehouse.declaring.edits import with_shape
from lakehouse.declaring.table import Keyed, KeyedRows
from lakehouse.errors import LostRace, OutdatedCode
from lakehouse.execution.context import Context
from lakehouse.operators.changes import with_key
from lakehouse.operators.results import all_rows, screened
from lakehouse.operators.rows import Rows, rows_for_keys
from lakehouse.planning.authors import with_author
from lakehouse.planning.buckets import ALL_BUCKETS, BUCKETS, after_buckets, next_buckets
from lakehouse.planning.inputs import Changes
from lakehouse.planning.progress import (
    BACKLOG,
    FIRST_BUILD,
    MAX_PENDING_RANGES,
    NEW_VERSION,
    REVISION,
    UNKNOWN_CHANGE,
    Progress,
)
from lakehouse.planning.ranges import ALL_TIME, NOTHING, Grain, Ranges
from lakehouse.planning.steps import Due, Step
from lakehouse.planning.times import EARLIEST, LATEST, show_instant
from lakehouse.plans.functions import ByKey
from lakehouse.plans.roots import RESULT
from lakehouse.runtime.contracts import is_repeatable
from lakehouse.runtime.create import CREATE, create, require_current
from lakehouse.runtime.families import frames
from lakehouse.runtime.families.clock import TICK, at_new_time, at_recorded_time, is_tick_due, next_tick, turning_tests
from lakehouse.runtime.families.comparison import compare
from lakehouse.runtime.families.keyed import inputs
from lakehouse.runtime.families.keyed.inputs import Pins
from lakehouse.runtime.families.reads import Reads, due_first, upstream_states
from lakehouse.runtime.families.successors.building import due_beside, run_beside
from lakehouse.runtime.families.successors.need import is_superseded
from lakehouse.runtime.family import Asked, Family, Verdict
from lakehouse.runtime.reading import changes_only, whole_inputs
from lakehouse.runtime.view import View
from lakehouse.runtime.work import BESIDE
from lakehouse.spark.columns import col, union
from lakehouse.spark.comparing.difference import netted
from lakehouse.spark.evaluation import coalesced
from lakehouse.spark.keys.sets import KeySet, in_buckets
from lakehouse.spark.keys.values import keys_of
from lakehouse.spark.types import to_iceberg, to_spark
from lakehouse.storage.commits.schemas import conform_columns, dropped_columns
from lakehouse.storage.history.feed import Feed
from lakehouse.writing.batch import Batch, Commit
from lakehouse.writing.merge import FEW_ROWS, Merge, hours_in

Kind = TypeVar("Kind", bound=Keyed)

_REFRESH, _SLICE = "refresh", "slice"


class KeyedFamily(Family[Kind], Generic[Kind], serves=Keyed):
    def due(self, view: View, table: Kind) -> Due:
        if first := due_first(view, table):
            return first
        if is_superseded(view, table):
            return due_beside(view, table)
        state = view.built(table)
        reads, progress = Reads.of(view, table), state.progress
        if not (reads.must_restart or (progress.pending and not progress.buckets)):
            reads.require_continuity()
        heads = {name: read.head_id for name, read in reads.upstream.items()}
        cause = (
            f"keys to compute ({progress.buckets} of {BUCKETS} buckets done)" if progress.buckets else "keys to compute"
        )
        slice_ = Step(table.name, _SLICE, cause, heads, size=_size(reads), role="history")
        # Slices and live batches take turns, so that neither starves the other.
        if not inputs.can_go_on(reads) or (
            progress.pending and not (progress.buckets and progress.operation == "rebuild")
        ):
            return Due(slice_)
        feeds, is_tick = inputs.feeds_of(reads), is_tick_due(view.context, reads)
        if not (feeds or is_tick or _has_moved(reads)):
            return Due(slice_ if progress.pending else None, wakes_at=next_tick(reads))
        cause = TICK if is_tick and not feeds else "keys to compute"
        refresh = replace(slice_, action=_REFRESH, cause=cause, plan=feeds)
        return Due(refresh if progress.pending else replace(refresh, role="live"))

    def run(self, view: View, table: Kind, step: Step) -> Iterator[Commit]:
        context = view.context
        if step.action == BESIDE:
            yield from run_beside(table, step)
            return
        if step.action == CREATE:
            yield create(context, table, frames.output_schema(context, table, upstream_states(view, table)))
            return
        _require_newest_code(context, reads := Reads.of(view, table))
        # The slices of a rebuild must agree, so only its first moves the time.
        goes_on = step.action == _SLICE and reads.state.progress.buckets and inputs.can_go_on(reads)
        reads = at_recorded_time(reads) if goes_on else at_new_time(context, reads, starts_anew=step.action == _SLICE)
        reads = yield from self._prepared(context, reads)
        if step.action == _SLICE:
            yield from self._rebuild(context, reads)
        else:
            read = changes_only({name: feed.size for name, feed in step.plan.items()})
            yield from (replace(each, read=each.read or read) for each in self._refresh(context, reads, step.plan))

    def verify(self, view: View, table: Kind, ranges: Ranges) -> Verdict:
        return compare(view, table, ALL_TIME, lambda reads: self._expected(view.context, reads))

    def mark(self, view: View, table: Kind, asked: Asked) -> Iterator[Commit]:
        if (state := view.state(table)) and asked.cause not in (before := state.progress).requests:
            require_current(table, state)
            record = before.next("request").mark(ALL_TIME, Grain.DAY, asked.cause, droppable=True)
            if state.changed_by_others:  # This record hides the change, so the rebuild must not be dropped.
                record = replace(record, droppable=NOTHING)
            elif before.causes.keys() & set(asked.resumed) and before.lookups == Reads.of(view, table).lookups:
                record = replace(record, buckets=before.buckets)
            yield Batch(view.context, table, state).publish(record.remember(asked.cause, asked.request, ALL_TIME))

    def waits_for(self, view: View, table: Kind) -> str:
        progress = view.built(table).progress
        if progress.pending or not progress.has_begun:
            return "its pending ranges to be rebuilt"
        tick = next_tick(Reads.of(view, table))
        awaited = [f"changes in {', '.join(progress.inputs)}"] if progress.inputs else []
        return ", or ".join([*awaited, f"the clock, at {show_instant(tick)} UTC"] if tick else awaited) or "nothing"

    def warnings(self, view: View, table: Kind) -> Mapping[str, str]:
        if not (table.event_time and (state := view.state(table))):
            return {}
        times = filter(None, map(state.timeline.bounds, state.timeline.files(state.head)))
        if not any(start == EARLIEST or end == LATEST for start, end in times):
            return {}
        return {
            "times": f"{table.name} has files with a {table.event_time} outside the years {EARLIEST.year} to "
            f"{LATEST.year - 1}. Such a row stays in it, but reaches no table that reads it by time."
        }

    # What differs for a table that folds a log, and for a query

    def _prepared(self, context: Context, reads: Reads[Kind]) -> Generator[Commit, None, Reads[Kind]]:
        """Does what must come before any step."""
        yield from ()
        return reads

    def _next_buckets(self, context: Context, reads: Reads[Kind], done: int) -> range:
        return next_buckets(done, inputs.input_bytes(reads), context.limits.slice_bytes)

    def _compute(self, context: Context, reads: Reads[Kind], pins: Pins, keys: KeySet | None, merge: Merge) -> None:
        """Computes the rows of `keys` from the inputs at `pins`, and has them written."""
        table, rows = reads.table, self._rows(context, reads, pins)
        wanted = KeyedRows.of(
            screened(table, rows_for_keys(table.root, rows, keys) if keys else rows.of(table.root, True))
        )
        if keys and (table.is_unchecked or not isinstance(table.root, ByKey)):  # Otherwise its plan has proved this.
            fault = f"The code at {table.declared_at} gave a row whose key is not among its input's. Keep the key."
            wanted = wanted._replace(rows=keys.require(wanted.rows, fault))
        merge.write(wanted)

    def _follow(
        self, context: Context, reads: Reads[Kind], pins: Pins, feeds: Mapping[str, Feed], keys: KeySet, merge: Merge
    ) -> None:
        """Like `_compute`, for the keys of the changes in `feeds`."""
        self._compute(context, reads, pins, keys, merge)

    def _turned(self, context: Context, reads: Reads[Kind]) -> list[DataFrame]:
        """The keys for which the clock has changed a verdict, unless there are none."""
        found = (rows.select(*map(col, reads.table.key)) for rows in self._turning_rows(context, reads))
        return [keys for keys in found if not keys.isEmpty()]

    def _turning_rows(self, context: Context, reads: Reads[Kind]) -> Iterator[DataFrame]:
        for alias, test in turning_tests(reads).items():
            root, rows = reads.table.root, self._rows(context, reads, reads.state.progress.inputs)
            yield (rows.of(root, True) if alias == RESULT else with_key(root, rows.new[alias].all)).where(test)

    def _is_tiny(self, context: Context, reads: Reads[Kind], pins: Pins) -> bool:
        """Whether to compute every row, which takes one query fewer. The unchanged keys must come out as they are."""
        table, before = reads.table, reads.state.progress
        if _size(reads) >= min(context.limits.tiny_bytes, context.limits.slice_bytes) or reads.state.rows > FEW_ROWS:
            return False
        if before.pending or before.authors.keys() != {table.fingerprint} or table.lookups or table.expectations:
            return False
        return is_repeatable(table) and not any(pin.expired for pin in pins.values())

    def _is_cheaper_whole(self, reads: Reads[Kind], keys: KeySet) -> bool:
        return not keys.is_few and keys.count > reads.state.rows // 4

    def _after_whole(self, record: Progress, seconds: float) -> Progress:
        """The record of a batch that took this long to compute every row."""
        return record

    def _expected(self, context: Context, reads: Reads[Kind]) -> DataFrame:
        return all_rows(reads.table, inputs.scanned(context, reads)).rows

    def _require_rebuildable(self, context: Context, reads: Reads[Kind]) -> None:
        """Raises if a rebuild would lose rows."""

    # Steps

    def _refresh(self, context: Context, reads: Reads[Kind], feeds: Mapping[str, Feed]) -> Iterator[Commit]:
        table, before, pins = reads.table, reads.state.progress, inputs.heads_of(context, reads)
        record = replace(before.next("advance"), inputs=pins, clock=table.now)
        if feeds and self._is_tiny(context, reads, pins):
            yield self._write_slice(context, reads, record, ALL_BUCKETS)
            return
        turned = self._turned(context, reads)
        keys = _changed_keys(context, reads, feeds, turned)
        if keys and not before.pending and self._is_cheaper_whole(reads, keys):
            if self._next_buckets(context, reads, 0) == ALL_BUCKETS:
                yield self._write_slice(context, reads, record, ALL_BUCKETS)
                return
            record, keys = record.mark(ALL_TIME, Grain.DAY, BACKLOG), None
        with Batch(context, table, reads.state) as batch:
            merge = Merge(batch, keys, inputs.input_bytes(reads))
            if keys:
                if turned:
                    self._compute(context, reads, pins, keys, merge)
                else:
                    self._follow(context, reads, pins, feeds, keys, merge)
                stale = before.stale if before.lookups == reads.lookups else ALL_TIME
                record = authored(table, replace(merge.with_written(record), lookups=reads.lookups, stale=stale))
            commit = batch.publish(inputs.with_watermark(table, record, context.clock()), merge.replaced)
        yield commit

    def _rebuild(self, context: Context, reads: Reads[Kind]) -> Iterator[Commit]:
        table, before, goes_on = reads.table, reads.state.progress, inputs.can_go_on(reads)
        buckets = self._next_buckets(context, reads, before.buckets if goes_on else 0)
        if not buckets.start and before.has_begun:
            self._require_rebuildable(context, reads)
            reads = yield from _with_declared_columns(context, reads)
        record = reads.state.progress.next("rebuild")
        if not goes_on:
            cause = FIRST_BUILD if not before.has_begun else NEW_VERSION if reads.must_restart else UNKNOWN_CHANGE
            record = record.mark(ALL_TIME, Grain.DAY, cause, unbuilt=not before.has_begun)
            if reads.state.size and table.event_time:  # That may be another column now, or have other writers' values.
                stored = hours_in(context.spark.at(reads.state.iceberg, reads.state.head_id), table.event_time)
                record = replace(record, spans=(record.spans | stored).at_most(MAX_PENDING_RANGES))
        if not goes_on or buckets == ALL_BUCKETS:
            record = replace(with_shape(table, record), revision=REVISION, inputs=inputs.heads_of(context, reads))
        yield replace(self._write_slice(context, reads, record, buckets), warnings=reads.warnings_of_restart)

    def _write_slice(self, context: Context, reads: Reads[Kind], record: Progress, buckets: range) -> Commit:
        table, before, record = reads.table, reads.state.progress, replace(record, clock=reads.table.now)
        keys = None if buckets == ALL_BUCKETS else bucket_keys(reads, buckets)
        is_new = bool(buckets.start and record.unbuilt)
        with Batch(context, table, reads.state) as batch:
            merge = Merge(batch, keys, inputs.input_bytes(reads), is_new=is_new)
            self._compute(context, reads, record.inputs, keys, merge)
            record = record if keys else self._after_whole(record, batch.seconds)
            # Until the last slice, a table whose lookups have moved has rows from both of their states.
            is_mixed = buckets.start and (before.stale or before.lookups != reads.lookups)
            record = replace(merge.with_written(record), lookups=reads.lookups, stale=ALL_TIME if is_mixed else NOTHING)
            record = inputs.with_watermark(
                table, after_buckets(authored(table, record, is_first=not buckets.start), buckets), context.clock()
            )
            read = whole_inputs({name: state.size for name, state in reads.upstream.items()})
            return replace(batch.publish(record, merge.replaced), read=read)

    def _rows(self, context: Context, reads: Reads[Kind], pins: Pins) -> Rows:
        return inputs.rows_between(context, reads, pins, _size(reads))


def authored(table: Keyed, record: Progress, *, is_first: bool = False) -> Progress:
    """Notes that the table's code has computed some keys. After the first slice, the others' rows are pending."""
    return with_author(record, table.fingerprint, ALL_TIME, lambda ranges: ranges, ALL_TIME if is_first else NOTHING)


def _size(reads: Reads[Kind]) -> int:
    return reads.state.size + sum(read.size for read in reads.upstream.values())


def _has_moved(reads: Reads[Kind]) -> bool:
    """Whether to record the inputs' heads although no row has changed."""
    for name, pin in reads.state.progress.inputs.items():
        read = reads.upstream[name]
        if read.changes_since(pin.snapshot) != Changes():
            return True
        if reads.table.event_time and read.progress.watermark != pin.watermark:
            return True
    return False


def _changed_keys(
    context: Context, reads: Reads[Kind], feeds: Mapping[str, Feed], turned: Sequence[DataFrame]
) -> KeySet | None:
    table, progress, parts = reads.table, reads.state.progress, list(turned)
    for read, alias in {read: alias for alias, (read, _) in table.inputs.items() if read.name in feeds}.items():
        feed = feeds[read.name]
        rows = coalesced(frames.seen(reads, alias, inputs.changed_rows(context, reads, read, feed)), feed.size)
        if feed.rewritten:  # Most rows of a file that was written again are as they were.
            rows = netted(rows)
        parts.append(with_key(table.root, rows.drop(SIGN)).select(*map(col, table.key)))
    if not parts:
        return None
    keys = union(parts) if turned else coalesced(union(parts), sum(feed.size for feed in feeds.values()))
    # Keys that are yet to be built are left to their slice, so that each row is written once.
    return keys_of(bucket_keys(reads, range(progress.buckets)).select(keys) if progress.unbuilt else keys)


def bucket_keys(reads: Reads[Kind], buckets: range) -> KeySet:
    columns = to_spark(reads.state.iceberg.schema())
    return in_buckets([columns[name] for name in reads.table.key], buckets, BUCKETS)


def _with_declared_columns(context: Context, reads: Reads[Kind]) -> Generator[Commit, None, Reads[Kind]]:
    """Gives the table exactly the columns of its code, as every key is about to be computed."""
    table, state = reads.table, reads.state
    columns, record = to_iceberg(frames.output_schema(context, table, reads.upstream)), state.progress
    if (reads.must_restart or dropped_columns(state, columns)) and (not record.pending or record.droppable):
        # Columns may be dropped next, so the rebuild is recorded first, in case it fails or is cancelled.
        yield (
            commit := Batch(context, table, state).publish(
                record.next("request").mark(ALL_TIME, Grain.DAY, NEW_VERSION)
            )
        )
        state = commit.state
    conformed = conform_columns(context.store, state, columns, anew=True)
    if conformed.head_id != state.head_id:
        raise LostRace
    return replace(reads, state=conformed)


def _require_newest_code(context: Context, reads: Reads[Kind]) -> None:
    code = context.code
    if reads.state.progress.supersedes(code.digest, code.loaded_at):
        raise OutdatedCode(
            f"{reads.table.name} was backfilled by code that has changed since this run began. Start it again."
        )
