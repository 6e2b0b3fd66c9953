"""Checks the promise: outside its pending ranges, a table equals its batch query."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from pyspark.sql import Column
from pyspark.sql import functions as F

from lakehouse.errors import LakehouseError
from lakehouse.kinds.external import External
from lakehouse.kinds.ingested import Ingested
from lakehouse.kinds.table import Computed, Table
from lakehouse.planning.ranges import ALL_TIME, NOTHING, Ranges
from lakehouse.runtime import frames
from lakehouse.runtime.context import Context
from lakehouse.runtime.survey import Reads, load, load_upstream
from lakehouse.spark.columns import SEQUENCE, SOURCE_FILE, col, within
from lakehouse.spark.difference import SURPLUS, difference, samples
from lakehouse.storage.state import TableState


@dataclass(frozen=True)
class Verdict:
    table: str
    outcome: Literal["right", "wrong", "stale", "unbuilt", "external"]
    rows: int = 0
    missing: int = 0
    unexpected: int = 0
    samples: Sequence[str] = ()
    pending: Ranges = NOTHING
    frozen: datetime | None = None
    """What is pending, and what lies below this, is left out of the comparison."""

    has_other_writer: bool = False


def verify(context: Context, table: Table, ranges: Ranges = ALL_TIME) -> Verdict:
    if isinstance(table, Computed):
        state, upstream = load(context, table), load_upstream(context, table)
        if state and not isinstance(upstream, str) and not (reads := Reads(table, state, upstream)).must_restart:
            return _compare(context, reads, ranges if table.event_time else ALL_TIME)
    elif state := load(context, table):
        if isinstance(table, External):
            return Verdict(table.name, "external", state.rows)
        return _find_doubles(context, table, state, ranges)
    return Verdict(table.name, "unbuilt")


def _compare(context: Context, found: Reads, ranges: Ranges) -> Verdict:
    table, state, progress = found.table, found.state, found.state.progress
    found.require_continuity()
    for name, position in progress.inputs.items():
        if position.snapshot and not found.upstream[name].snapshot(position.snapshot):
            raise LakehouseError(
                f"{table.name} was built from a snapshot of {name} that has expired. First: lakehouse run"
            )
    ranges = (ranges & Ranges.between(progress.frozen, None)) - progress.pending

    def lies_in(ranges: Ranges) -> Column:
        """Null for a row whose event time is null."""
        return within(table.event_time, ranges) if table.event_time else F.lit(bool(ranges))

    if not ranges and not table.event_time:
        return Verdict(table.name, "unbuilt")
    stored = context.spark.at(state.iceberg, state.head_id).where(~lies_in(ranges).eqNullSafe(False))
    expected = frames.batch_query(context, found, ranges & progress.kept).rows

    # A lookup that has moved explains a difference, except where another writer has been.
    stale = (progress.stale if progress.lookups == found.lookups else ALL_TIME) - state.tampered
    differing = difference(stored, expected).withColumn("_stale", lies_in(stale).eqNullSafe(True))
    surplus = F.col(SURPLUS)
    totals = differing.groupBy("_stale").agg(
        F.sum(F.greatest(-surplus, F.lit(0))), F.sum(F.greatest(surplus, F.lit(0)))
    )
    counts = {is_stale: (missing, unexpected) for is_stale, missing, unexpected in totals.collect()}
    rows, pending = stored.count(), progress.pending
    if not counts:
        return Verdict(table.name, "right", rows, pending=pending, frozen=progress.frozen)
    is_stale = False not in counts
    shown = differing.where(F.col("_stale") == is_stale).drop("_stale")
    lines = samples(shown.orderBy(col(table.event_time)) if table.event_time else shown)
    return Verdict(
        table.name,
        "stale" if is_stale else "wrong",
        rows,
        *counts[is_stale],
        lines,
        pending,
        progress.frozen,
        bool(state.tampered),
    )


def _find_doubles(context: Context, table: Table, state: TableState, ranges: Ranges) -> Verdict:
    """A source has no query, and its owner may delete from it. But no row may be in it twice."""
    stored = context.spark.at(state.iceberg, state.head_id)
    stored = frames.cut(stored, state, ranges)
    key, copies = [SOURCE_FILE, SEQUENCE], F.count("*")
    if isinstance(table, Ingested) and table.parse:
        # One record may give several rows. Those of one time were written together.
        stored = stored.withColumn("_data_file", F.input_file_name())
        key, copies = [*key, *filter(None, [table.event_time])], F.count_distinct("_data_file")
    doubles = stored.where(F.col(SEQUENCE).isNotNull()).groupBy(*map(col, key))
    surplus = doubles.agg((copies - 1).alias(SURPLUS)).where(F.col(SURPLUS) > 0)
    if unexpected := surplus.agg(F.sum(SURPLUS)).collect()[0][0]:
        return Verdict(table.name, "wrong", stored.count(), 0, unexpected, samples(surplus))
    return Verdict(table.name, "right", stored.count())
