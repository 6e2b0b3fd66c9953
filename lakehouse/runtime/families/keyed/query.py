"""Queries without partitions: a live step derives what changes in the result, and computes everything if it cannot."""

import math
import time
from collections.abc import Generator, Iterator, Mapping
from dataclasses import replace
from datetime import datetime
from threading import Lock

from cachetools import LRUCache
from pyiceberg.schema import Schema
from pyiceberg.types import LongType, NestedField
from pyspark.sql import DataFrame

from lakehouse.declaring.table import KeyedRows, Table, or_placeholder
from lakehouse.errors import LostRace, UnknownOutcome
from lakehouse.execution.context import Context
from lakehouse.execution.workers import require_not_stopped
from lakehouse.kinds.keyed_query import KeyedQuery
from lakehouse.logs import log
from lakehouse.operators.aggregate import has_large_groups
from lakehouse.operators.changes import Changes, TooWide
from lakehouse.operators.join_rows import is_worth_narrowing
from lakehouse.operators.results import screened
from lakehouse.operators.rows import Rows, TooSlow, rows_for_keys
from lakehouse.planning.buckets import ALL_BUCKETS
from lakehouse.planning.costs import Costs
from lakehouse.planning.progress import UNKNOWN_CHANGE, Progress
from lakehouse.planning.ranges import ALL_TIME, Grain
from lakehouse.planning.steps import Step
from lakehouse.planning.times import EARLIEST, LATEST
from lakehouse.plans.nodes import CLOCK
from lakehouse.plans.plan import Method
from lakehouse.runtime.create import open_sides, sides_of
from lakehouse.runtime.families import frames
from lakehouse.runtime.families.clock import turning_tests
from lakehouse.runtime.families.keyed import inputs
from lakehouse.runtime.families.keyed.family import KeyedFamily, authored
from lakehouse.runtime.families.keyed.following import Follower, compute_all
from lakehouse.runtime.families.keyed.inputs import Pins
from lakehouse.runtime.families.keyed.memory import Memory, column_of
from lakehouse.runtime.families.query_faults import naming_bad_rows, require_readable
from lakehouse.runtime.families.reads import Reads
from lakehouse.runtime.view import View
from lakehouse.spark.comparing.difference import copies, netted
from lakehouse.spark.evaluation import SMALL_BYTES, coalesced
from lakehouse.spark.failures import explain
from lakehouse.spark.keys.sets import KeySet
from lakehouse.sql.stamps import UNSTAMPED
from lakehouse.storage.history.feed import Feed
from lakehouse.storage.sides import MEMORY, create_side, side_name
from lakehouse.writing.batch import Batch, Commit
from lakehouse.writing.merge import Merge

# A change of more than this share of the input's bytes is quicker to compute whole.
_LARGE_SHARE = 0.25

_bound: LRUCache[tuple[object, ...], KeyedQuery] = LRUCache(2048)
_lock = Lock()


class QueryFamily(KeyedFamily[KeyedQuery], serves=KeyedQuery):
    def run(self, view: View, table: KeyedQuery, step: Step) -> Iterator[Commit]:
        require_readable(view, table)
        with naming_bad_rows(view, table):
            yield from super().run(view, table, step)

    def needs_from(self, view: View, table: KeyedQuery, read: Table) -> datetime:
        return LATEST if table.checked else EARLIEST

    def _prepared(self, context: Context, reads: Reads[KeyedQuery]) -> Generator[Commit, None, Reads[KeyedQuery]]:
        """Plans the query for the inputs' columns, and opens the side tables that the plan needs."""
        table, state = _bind(context, reads), reads.state
        if set(sides_of(table)) - state.progress.sides.keys():
            if state.changed_by_others:  # The next record would hide that change.
                record = state.progress.next("request").mark(ALL_TIME, Grain.DAY, UNKNOWN_CHANGE)
                yield (commit := Batch(context, table, state).publish(record))
                state = commit.state
            if table.has_memory:  # It gets its real columns with its first rows.
                create_side(
                    context.store, side_name(table.name, MEMORY), Schema(NestedField(1, column_of(0), LongType()))
                )
            yield (commit := open_sides(context, table, state))
            state = commit.state
        return replace(reads, table=table, state=state)

    def _next_buckets(self, context: Context, reads: Reads[KeyedQuery], done: int) -> range:
        """Each slice reads all the input, which pays only if the result is about as large."""
        table = reads.table
        is_sliced = (
            table.key
            and table.plan.method in (Method.CHANGES, Method.KEYS)
            and not any([table.plan.obstacles, table.required])
        )
        return super()._next_buckets(context, reads, done) if is_sliced else ALL_BUCKETS

    def _compute(
        self, context: Context, reads: Reads[KeyedQuery], pins: Pins, keys: KeySet | None, merge: Merge
    ) -> None:
        table, rows = reads.table, self._rows(context, reads, pins)
        memory = Memory(context, table, merge.batch, rows, () if keys else _totals_after_whole(context, reads))
        memory.compute()
        if keys:
            merge.write(KeyedRows.of(screened(table, rows_for_keys(table.root, rows, keys))))
        else:
            compute_all(table, rows, merge)
        memory.write()

    def _write_slice(self, context: Context, reads: Reads[KeyedQuery], record: Progress, buckets: range) -> Commit:
        kept = _totals_after_whole(context, reads) if buckets == ALL_BUCKETS else ()
        costs = replace(record.costs, groups_measured_at=0) if record.operation == "rebuild" else record.costs
        return super()._write_slice(
            context, reads, replace(record, totals=kept, costs=costs, cursor=reads.table.noted), buckets
        )

    def _rows(self, context: Context, reads: Reads[KeyedQuery], pins: Pins) -> Rows:
        return inputs.rows_between(context, reads, pins, inputs.input_bytes(reads))

    def _refresh(self, context: Context, reads: Reads[KeyedQuery], feeds: Mapping[str, Feed]) -> Iterator[Commit]:
        table, pins = reads.table, inputs.heads_of(context, reads)
        record = replace(reads.state.progress.next("advance"), inputs=pins, clock=table.now)
        changed = {alias: feeds[read.name] for alias, read in table.reads.items() if read.name in feeds}
        if not (changed or reads.has_ticked):
            yield Batch(context, table, reads.state).publish(inputs.with_watermark(table, record, context.clock()))
            return
        costs, commit = record.costs, None
        patience = costs.patience(inputs.input_bytes(reads)) if context.limits.tiny_bytes else math.inf
        try:
            _require_worth_following(context, reads, changed, costs)
            commit = _follow(context, reads, record, changed, patience)
        except TooSlow:
            costs = costs.after_giving_up()
            log.debug("%s is computed in full, because following its changes takes too long.", table.name)
        except TooWide as cause:
            log.debug("%s is computed in full, because %s.", table.name, cause)
        except (LostRace, UnknownOutcome):
            raise
        except Exception as error:
            # Old and new rows meet here that never did in the tables, and may fail where the query itself does not.
            require_not_stopped()
            costs = costs.after_failing()
            log.warning("%s is computed in full, because following its changes failed: %s", table.name, explain(error))
        yield commit or self._write_slice(context, reads, replace(record, costs=costs), ALL_BUCKETS)

    def _after_whole(self, record: Progress, seconds: float) -> Progress:
        return replace(record, costs=record.costs.after_whole(seconds))


def _follow(
    context: Context, reads: Reads[KeyedQuery], record: Progress, changed: Mapping[str, Feed], patience: float
) -> Commit:
    table, only_inserts = reads.table, all(feed.only_inserts for feed in changed.values())
    with Batch(context, table, reads.state) as batch:
        changes = _changes(context, reads, record.inputs, changed)
        changes.rows.deadline = time.monotonic() + patience
        for test in turning_tests(reads).values():
            if not changes.rows.of(table.root, False).where(test).isEmpty():
                raise TooWide("an expectation has turned with the clock")
        record = _with_totals_to_keep(reads, record, changes)
        memory = Memory(context, table, batch, changes.rows, record.totals)
        memory.follow(changes, reads.state.progress.totals, only_inserts)
        merge = Follower(context, reads, batch, changes, memory, only_inserts, inputs.input_bytes(reads)).follow()
        memory.write()
        record = inputs.with_watermark(table, merge.with_written(record) if merge else record, context.clock())
        record = replace(record, costs=record.costs.after_following(batch.seconds))
        return batch.publish(authored(table, record), merge.replaced if merge else None)


def _totals_after_whole(context: Context, reads: Reads[KeyedQuery]) -> tuple[int, ...]:
    """The totals that a batch stores if it computes every row. A tiny query always does, and so would read none."""
    table = reads.table
    if inputs.input_bytes(reads) < context.limits.tiny_bytes:
        return ()
    kept = reads.state.progress.totals if inputs.can_go_on(reads) else ()
    return tuple(i for i in range(len(table.remembered)) if i < table.always_remembered or i in kept)


def _with_totals_to_keep(reads: Reads[KeyedQuery], record: Progress, changes: Changes) -> Progress:
    """Chooses the totals to store while following changes: those that it needs or has, and any of large groups."""
    table, size, costs = reads.table, inputs.input_bytes(reads), record.costs
    if record.pending:
        return replace(record, totals=())
    kept = {*range(table.always_remembered), *record.totals}
    if (others := set(range(len(table.remembered))) - kept) and costs.must_measure_groups(size):
        inner = enumerate(table.inner_totals, table.always_remembered)
        kept |= {index for index, totals in inner if index in others and has_large_groups(totals, changes)}
        costs = replace(costs, groups_measured_at=size)
    return replace(record, totals=tuple(sorted(kept)), costs=costs)


def _require_worth_following(
    context: Context, reads: Reads[KeyedQuery], changed: Mapping[str, Feed], costs: Costs
) -> None:
    table, plan, size = reads.table, reads.table.plan, inputs.input_bytes(reads)
    if cause := plan.obstacle(changed, [form.identity for form in (*table.required, *table.inner_totals)]):
        raise TooWide(f"of {cause}")
    if reads.has_ticked and plan.reads_fixed_time and not plan.state_outlasts_ticks:
        raise TooWide("the clock has moved")
    # Made anew from the old rows, a total of floats might not be the one that the stored rows were filtered by.
    if table.required and table.always_remembered - 1 not in reads.state.progress.totals:
        raise TooWide("its memory is yet to be filled")
    if not (tiny := context.limits.tiny_bytes):
        return
    if size < tiny:
        raise TooWide("its input is tiny")
    is_appended = (
        plan.root
        and plan.root.is_linear
        and not reads.has_ticked
        and all(feed.only_inserts for feed in changed.values())
    )
    if not is_appended and sum(feed.size for feed in changed.values()) > _LARGE_SHARE * size:
        raise TooWide("much of its input has changed")
    if not is_appended and costs.prefers_whole(size):
        raise TooWide("that has been quicker of late")


def _bind(context: Context, reads: Reads[KeyedQuery]) -> KeyedQuery:
    """Most plans hold for any time, and are made once."""
    table = _bound_at(context, reads, UNSTAMPED)
    if reads.table.now and table.statement.readings and table.plan.reads_fixed_time:
        table = _bound_at(context, reads, reads.table.now)
    return table.at(reads.table.now)


def _bound_at(context: Context, reads: Reads[KeyedQuery], now: datetime) -> KeyedQuery:
    table, schemas = (
        reads.table.declaration,
        (state.iceberg.metadata.current_schema_id for state in reads.upstream.values()),
    )
    key = (table.name, table.statement, now, *(state.uuid for state in reads.upstream.values()), *schemas)
    with _lock:
        found = _bound.get(key)
    if found is None:
        snapshots = {
            read: reads.upstream[read.name].head_id if table.may_read_rows else None for read in table.upstream
        }
        given = {alias: inputs.rows_at(context, reads, read, snapshots[read]) for alias, read in table.reads.items()}
        found = table.bound(or_placeholder(given, context.spark.session), now)
        with _lock:
            _bound[key] = found
    return found


def _changes(context: Context, reads: Reads[KeyedQuery], pins: Pins, changed: Mapping[str, Feed]) -> Changes:
    table, rows = reads.table, inputs.rows_between(context, reads, pins, inputs.input_bytes(reads))
    rows.has_read_much = sum(feed.size for feed in changed.values()) >= SMALL_BYTES
    largest = max((each.size for each in rows.new.values()), default=0)
    subtracts = table.totals and not any(totals.doubts(is_counted=True) for totals in table.totals)

    def of(alias: str) -> DataFrame:
        feed = changed[alias]
        signed = inputs.changed_rows(context, reads, table.reads[alias], feed)
        signed = coalesced(frames.seen(reads, alias, signed), feed.size)
        if feed.only_inserts:
            return signed
        # An update to columns that the query does not use is no change, nor is a row of a file that was written again.
        # Finding that out costs more than totals take to subtract a row, unless it meets many in a larger table.
        if feed.rewritten or not subtracts or is_worth_narrowing(rows.new[alias].size, largest, 0):
            signed = copies(netted(signed))
        elif len(table.reads) == 1 and table.totals[0].sums.select.has_linear_core:
            return signed
        return signed.localCheckpoint(eager=False)

    return Changes(rows, frames.OnDemand([*changed, CLOCK] if reads.has_ticked else changed, of))
