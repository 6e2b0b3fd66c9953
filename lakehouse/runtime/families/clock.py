"""Which time a step's SQL sees. The record has the one that the stored rows saw."""

from dataclasses import replace
from datetime import datetime
from typing import Any

from lakehouse.execution.context import Context
from lakehouse.planning.clock import Ticks
from lakehouse.runtime.families.reads import Reads, columns_of
from lakehouse.runtime.family import Kind
from lakehouse.sql.bounds import turning

TICK = "a tick of the clock"


def is_tick_due(context: Context, reads: Reads[Any]) -> bool:
    ticks, is_given = _ticks(reads), context.given_time is not None
    return ticks is not None and ticks.is_due(reads.state.progress.clock, context.time_for_sql(), is_given=is_given)


def next_tick(reads: Reads[Any]) -> datetime | None:
    ticks, recorded = _ticks(reads), reads.state.progress.clock
    return ticks.after(recorded) if ticks and recorded else None


def at_new_time(context: Context, reads: Reads[Kind], *, starts_anew: bool) -> Reads[Kind]:
    """A table that reads nothing gets a time too, since its record would otherwise not show that it was built."""
    table, now, ticks = reads.table, context.time_for_sql(), _ticks(reads)
    if ticks and not starts_anew:
        now = ticks.time_of_batch(reads.state.progress.clock, now, is_given=context.given_time is not None)
    return replace(reads, table=table.at(now)) if ticks or not table.inputs else replace(reads, table=table.at(None))


def at_recorded_time(reads: Reads[Kind]) -> Reads[Kind]:
    return replace(reads, table=reads.table.at(reads.state.progress.clock))


def turning_tests(reads: Reads[Any]) -> dict[str, str]:
    """For each input, or the result, a condition on the rows for which the step's tick may change a verdict."""
    table, recorded = reads.table, reads.state.progress.clock
    if not (reads.has_ticked and recorded):
        return {}
    return {alias: turning(texts, recorded, table.now) for alias, texts in table.clock_conditions.items()}


def _ticks(reads: Reads[Any]) -> Ticks | None:
    aliases = reads.table.reads.items()
    ticks: Ticks | None = reads.table.ticks(lambda: {a: columns_of(reads.upstream[read.name]) for a, read in aliases})
    return ticks
