"""Verifies that a computed table equals its batch query outside its pending ranges."""

from collections.abc import Callable
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from lakehouse.column_names import SIGN
from lakehouse.declaring.table import Output, Table
from lakehouse.errors import LakehouseError
from lakehouse.execution.context import Context
from lakehouse.operators.metrics import comparable
from lakehouse.planning.authors import by_other_logic
from lakehouse.planning.ranges import ALL_TIME, Ranges
from lakehouse.runtime.contracts import stamps_of
from lakehouse.runtime.families import frames
from lakehouse.runtime.families.clock import at_recorded_time
from lakehouse.runtime.families.reads import Reads, unready_input
from lakehouse.runtime.families.successors.need import is_superseded
from lakehouse.runtime.family import Verdict
from lakehouse.runtime.view import View
from lakehouse.spark.columns import col
from lakehouse.spark.comparing.difference import count_if_same, difference, samples
from lakehouse.spark.undated import lies_within

Query = Callable[[Reads[Any]], DataFrame]


def compare(view: View, table: Table, ranges: Ranges, query: Query | None = None) -> Verdict:
    """`query` gives the expected rows of a table without partitions."""
    is_unbuilt = view.state(table) is None or unready_input(view, table) or is_superseded(view, table)
    if is_unbuilt or (reads := Reads.of(view, table)).must_restart:
        return Verdict(table.name, "unbuilt")
    return _compare(view.context, at_recorded_time(reads), ranges, query, stamps_of(view, table))


def _compare(context: Context, found: Reads[Any], ranges: Ranges, query: Query | None, stamps: list[str]) -> Verdict:
    table, state, progress = found.table, found.state, found.state.progress
    found.require_continuity()
    for name, position in progress.inputs.items():
        if position.snapshot and not found.upstream[name].snapshot(position.snapshot):
            raise LakehouseError(
                f"{table.name} was built from a snapshot of {name} that has expired. First: lakehouse run"
            )
    ranges = (ranges & Ranges.between(progress.frozen, None)) - progress.pending

    def lies_in(ranges: Ranges) -> Column:
        """Whether a row's event time is in `ranges`. It is null for one that is null where none should be."""
        if not (table.event_time and table.grain):
            return F.lit(bool(ranges))
        return lies_within(table.event_time, ranges, with_undated=table.reads_undated_rows)

    if not ranges and not table.grain:
        return Verdict(table.name, "unbuilt")
    stored = context.spark.at(state.iceberg, state.head_id).where(~lies_in(ranges).eqNullSafe(False))
    output = Output(query(found)) if query else frames.from_record(context, found, ranges & progress.kept)

    # A changed lookup explains a difference, except where another writer has changed the rows.
    stale = (progress.stale if progress.lookups == found.lookups else ALL_TIME) - state.changed_by_others
    both = [rows.drop(*stamps) for rows in comparable(table.root, stored, output)]
    if (rows := count_if_same(*both)) is not None:
        return Verdict(table.name, "right", rows, pending=progress.pending, frozen=progress.frozen)
    differing = difference(*both).withColumn("_stale", lies_in(stale).eqNullSafe(True))
    surplus = F.col(SIGN)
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
    older = by_other_logic(progress, table.fingerprint)
    return Verdict(
        table.name,
        "stale" if is_stale else "wrong",
        rows,
        *counts[is_stale],
        lines,
        pending,
        progress.frozen,
        bool(state.changed_by_others),
        bool(older) and shown.where(~lies_in(older).eqNullSafe(True)).isEmpty(),
    )
