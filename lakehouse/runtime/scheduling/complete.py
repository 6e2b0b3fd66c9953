"""`--assume-complete`: moves each source's watermark just far enough to decide every row that has arrived."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

from lakehouse.declaring.table import Table
from lakehouse.execution.context import Context
from lakehouse.planning.times import EARLIEST, TICK, greatest, shift
from lakehouse.runtime.family import load
from lakehouse.runtime.races import insist
from lakehouse.writing.batch import Batch, Commit


def assume_complete(context: Context, tables: Sequence[Table]) -> Iterator[Commit]:
    states = {t.name: state for t in tables if _needs_latest(t) and (state := load(context, t))}
    horizons = _horizons(tables, {name: state.progress.latest for name, state in states.items()})
    for table in tables:
        state, horizon = states.get(table.name), horizons.get(table.name)
        if not (state and horizon and horizon > (state.progress.watermark or EARLIEST)):
            continue
        if not table.is_ours:
            context.assumed_watermarks[table.name] = horizon  # its consumers record it
        else:
            yield insist(context.store, table.name, partial(_move_watermark, context, table, horizon))


def _needs_latest(table: Table) -> bool:
    """Whether its rows' times are its own, as a source's and a keyed table's are, rather than its inputs'."""
    return bool(table.event_time and not (table.upstream and table.grain))


def _move_watermark(context: Context, table: Table, horizon: datetime) -> Commit:
    state = context.store.reload(table.name)
    watermark = greatest([state.progress.watermark, horizon])
    return Batch(context, table, state).publish(replace(state.progress.next("advance"), watermark=watermark))


def _horizons(tables: Iterable[Table], latest: Mapping[str, datetime | None]) -> dict[str, datetime | None]:
    """Returns each source's target watermark: the latest event time of the sources it is joined to, plus the reach."""
    sources: dict[str, set[str]] = {}
    reach: dict[str, timedelta] = {}
    ends: dict[str, datetime | None] = {}
    horizons: dict[str, datetime | None] = {}
    for table in (table for table in tables if table.event_time):
        inputs = [input_.table.name for input_ in table.inputs.values() if input_.table.event_time]
        sources[table.name] = set().union(*(sources[name] for name in inputs)) or {table.name}
        # A table's watermark trails the least of its inputs' by its own greatest reach.
        reach[table.name] = max((reach[name] for name in inputs), default=TICK) + table.horizon
        ends[table.name] = greatest([latest.get(table.name), *(ends[name] for name in inputs)])
        if table.grain and (end := ends[table.name]):
            for source in sources[table.name]:
                horizons[source] = greatest([horizons.get(source), shift(end, reach[table.name])])
    return horizons
