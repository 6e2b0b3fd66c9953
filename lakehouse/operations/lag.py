"""How far a table is behind the clock."""

from datetime import datetime, timedelta

from lakehouse.declaring.table import Table
from lakehouse.planning.progress import BACKLOG, FIRST_BUILD
from lakehouse.planning.reach import Tumbling
from lakehouse.planning.times import EARLIEST, show_duration
from lakehouse.runtime.holding_back import held_by
from lakehouse.runtime.view import View


def lag_of(view: View, table: Table) -> timedelta | None:
    """None until the table has a watermark."""
    reached = _reached(view, table, {})
    return view.context.clock() - reached if reached else None


def lag_warning(view: View, table: Table) -> str | None:
    """Returns a warning if the table is more than `max_lag` behind the clock, or has no watermark yet."""
    if table.max_lag is None:
        return None
    lag = lag_of(view, table)
    if lag is not None and lag <= table.max_lag:
        return None
    fact = "has no watermark yet" if lag is None else f"is {show_duration(lag)} behind"
    cause = f" It is held back by {holders[-1]}." if (holders := held_by(view, table)) else ""
    return f"{table.name} {fact}, and its max_lag is {show_duration(table.max_lag)}.{cause}"


def is_being_built(view: View, table: Table) -> bool:
    """Whether it has no watermark yet, or history that is still to be built holds that back."""
    if (state := view.state(table)) is None or state.progress.watermark is None:
        return True
    records = (view.progress(other) for other in (table, *table.ancestors))
    return view.is_behind(table) or any(record and record.causes.keys() & {FIRST_BUILD, BACKLOG} for record in records)


def _reached(view: View, table: Table, known: dict[Table, datetime | None]) -> datetime | None:
    """The watermark, as it would be if it did not wait at the start of a window until all of that has passed."""
    if table in known:
        return known[table]
    state = view.state(table)
    reached = state.progress.watermark if state else None
    if state and reached and table.grain and table.inputs and not state.progress.unbuilt:
        times = []
        for read in (read for read, reach in table.inputs.values() if reach.is_awaited):
            position, head = state.progress.inputs.get(read.name), view.progress(read)
            time = position.watermark if position else None
            times.append((_reached(view, read, known) if head and head.watermark == time else time) or EARLIEST)
        least, reaches = min(times), (reach for _, reach in table.inputs.values())
        reached = max(reached, min(least if isinstance(reach, Tumbling) else reach.settled(least) for reach in reaches))
    known[table] = reached
    return reached
