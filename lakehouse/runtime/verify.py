"""Checks the promise: outside its pending ranges, a table equals its batch query."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from lakehouse.errors import LakehouseError
from lakehouse.kinds.external import External
from lakehouse.kinds.table import Derived, Table
from lakehouse.planning.ranges import ALL_TIME, NOTHING, Ranges
from lakehouse.runtime import frames
from lakehouse.runtime.context import Context
from lakehouse.runtime.survey import Survey, load, survey
from lakehouse.spark.columns import SEQUENCE, SOURCE_FILE, as_json, col, within
from lakehouse.spark.difference import SURPLUS, difference
from lakehouse.storage.state import TableState

_SAMPLES = 5


@dataclass(frozen=True)
class Verdict:
    table: str
    outcome: Literal["right", "wrong", "stale", "unbuilt", "external"]
    rows: int = 0
    missing: int = 0
    unexpected: int = 0
    samples: Sequence[str] = ()
    pending: Ranges = NOTHING
    """Left out of the comparison."""


def verify(context: Context, table: Table, ranges: Ranges = ALL_TIME) -> Verdict:
    if isinstance(table, Derived):
        found = survey(context, table)
        if found and not found.must_restart:
            return _compare(context, found, ranges)
    elif state := load(context, table):
        if isinstance(table, External):
            return Verdict(table.name, "external", state.rows)
        return _find_doubles(context, table, state, ranges)
    return Verdict(table.name, "unbuilt")


def _compare(context: Context, found: Survey, ranges: Ranges) -> Verdict:
    table, state, progress = found.table, found.state, found.state.progress
    found.require_continuity()
    for name, position in progress.inputs.items():
        if position.snapshot and not found.upstream[name].snapshot(position.snapshot):
            raise LakehouseError(
                f"{table.name} was built from a snapshot of {name} that has expired. First: lakehouse run"
            )
    ranges -= progress.pending
    time = col(table.event_time)
    stored = context.spark.at(state.iceberg, state.head_id).where(within(table.event_time, ranges) | time.isNull())
    expected = frames.batch_query(context, found, ranges & progress.kept).rows

    # A lookup that has moved explains a difference, except where another writer has been.
    stale = (progress.stale if progress.lookups == found.lookups else ALL_TIME) - state.tampered
    differing = difference(stored, expected).withColumn("_stale", within(table.event_time, stale).eqNullSafe(True))
    surplus = F.col(SURPLUS)
    totals = differing.groupBy("_stale").agg(
        F.sum(F.greatest(-surplus, F.lit(0))), F.sum(F.greatest(surplus, F.lit(0)))
    )
    counts = {is_stale: (missing, unexpected) for is_stale, missing, unexpected in totals.collect()}
    rows, pending = stored.count(), progress.pending
    if not counts:
        return Verdict(table.name, "right", rows, pending=pending)
    is_stale = False not in counts
    samples = _samples(differing.where(F.col("_stale") == is_stale).drop("_stale").orderBy(time))
    return Verdict(table.name, "stale" if is_stale else "wrong", rows, *counts[is_stale], samples, pending)


def _find_doubles(context: Context, table: Table, state: TableState, ranges: Ranges) -> Verdict:
    """A source has no query, and its owner may delete from it. But no row may be in it twice."""
    stored = context.spark.at(state.iceberg, state.head_id)
    stored = frames.cut(stored, state, ranges) if table.event_time else stored
    doubles = stored.where(F.col(SEQUENCE).isNotNull()).groupBy(SOURCE_FILE, SEQUENCE)
    surplus = doubles.agg((F.count("*") - 1).alias(SURPLUS)).where(F.col(SURPLUS) > 0)
    if unexpected := surplus.agg(F.sum(SURPLUS)).collect()[0][0]:
        return Verdict(table.name, "wrong", stored.count(), 0, unexpected, _samples(surplus))
    return Verdict(table.name, "right", stored.count())


def _samples(differing: DataFrame) -> list[str]:
    label = F.when(F.col(SURPLUS) > 0, "unexpected ").otherwise("missing    ")
    lines = differing.limit(_SAMPLES).select(F.concat(label, as_json(*differing.drop(SURPLUS).columns)))
    return [row[0] for row in lines.collect()]
