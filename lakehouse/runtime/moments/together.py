"""The latest moment that any tables have in common, for those who read them from outside the pipeline."""

from collections.abc import Iterable, Iterator, Sequence

from lakehouse.declaring.table import Input, Table
from lakehouse.errors import LakehouseError
from lakehouse.planning.moments import latest_moment
from lakehouse.runtime.moments.choosing import held_back_by, versions_of
from lakehouse.runtime.moments.histories import Histories
from lakehouse.runtime.moments.paths import inputs_of, paths_to
from lakehouse.runtime.view import View
from lakehouse.storage.history.state import TableState


class NoCommonMoment(LakehouseError):
    """No snapshots that some tables still have stem from the same rows."""


def share_a_source(tables: Sequence[Table]) -> bool:
    return bool(paths_to(_reader_of(tables)))


def at_common_moment(view: View, tables: Sequence[Table]) -> View:
    """The view in which these tables, which must be built, stand as a query over them all would take them."""
    paths, histories = paths_to(reader := _reader_of(tables)), Histories(view)
    chosen = None
    if all(map(view.state, paths.inputs)):
        chosen = latest_moment({t.name: versions_of(histories, paths, t, view.built(t), None) for t in paths.inputs})
    if chosen is None:
        names, awaited = " and ".join(table.name for table in tables), held_back_by(view, reader)
        raise NoCommonMoment(f"{names} have no moment in common. They wait for {awaited or 'a run'}.")
    return view.at({table: chosen[table.name].snapshot for table in paths.inputs})


def held_back(view: View, tables: Sequence[Table]) -> str:
    """Says what keeps their common moment from being the present, in words that complete "waits for"."""
    return held_back_by(view, _reader_of(tables))


def behind_since(view: View, tables: Iterable[Table]) -> int | None:
    """The first time, in milliseconds, at which rows changed upstream that one of these tables has yet to get."""
    histories, seen, times = Histories(view), set[tuple[Table, int | None]](), []
    waiting = [(table, view.built(table)) for table in tables if view.progress(table)]
    while waiting:
        table, state = waiting.pop()
        for read, consumed in _consumed(view, table, state):
            if (read, consumed.head_id) not in seen and histories.age(read, consumed.head_id):
                seen.add((read, consumed.head_id))
                times += [each.timestamp_ms for each in view.built(read).snapshots_since(consumed.head_id) or ()][:1]
                waiting.append((read, consumed))
    return min(times, default=None)


def _consumed(view: View, table: Table, state: TableState) -> Iterator[tuple[Table, TableState]]:
    for read in filter(view.progress, inputs_of(table)):
        if (position := state.position_in(head := view.built(read))) and head.snapshot(position.snapshot):
            yield read, head.at(position.snapshot)


def _reader_of(tables: Sequence[Table]) -> Table:
    inputs = {table.name: Input(table) for table in tables}
    return Table(name="", kind="reader", declared_at="", event_time=None, grain=None, inputs=inputs)
