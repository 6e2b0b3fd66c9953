"""What a run could do for a table now. Sensors and `status` ask."""

from typing import NamedTuple

from lakehouse.errors import LakehouseError
from lakehouse.kinds.ingested import Ingested
from lakehouse.kinds.table import Computed, Derived, Table
from lakehouse.planning.advance import plan_advance
from lakehouse.planning.ranges import Ranges
from lakehouse.runtime.context import Context
from lakehouse.runtime.lanes import lane_of
from lakehouse.runtime.refresh import changes_of, needs_every_key
from lakehouse.runtime.survey import Reads, Survey, load, load_upstream, standing_of
from lakehouse.storage.claims import claims_on
from lakehouse.storage.sides import is_settled, load_side
from lakehouse.storage.state import TableState


class Work(NamedTuple):
    what: str
    token: str = ""
    """Differs when there is more to it than before."""


def work_for(context: Context, table: Table, *, leaves_history: bool = False) -> Work | None:
    state = load(context, table)
    sides = state.progress.sides if state else ()
    if state and not all(is_settled(state, side, load_side(context.store, state, side)) for side in sides):
        return Work("a batch to finish", str(state.head_id))
    if isinstance(table, Ingested):
        return _to_ingest(context, table, state)
    return _to_derive(context, table, state, leaves_history) if isinstance(table, Computed) else None


def history_for(context: Context, table: Table) -> Work | None:
    try:
        found = lane_of(context, table) if isinstance(table, Derived) else None
    except LakehouseError:  # the live run shows it on the asset
        return None
    if found is None:
        return None
    _, lane = found
    ready = lane.view.progress.history - lane.view.blocked - Ranges.union(lane.claimed)
    return Work("history to rebuild", str(ready)) if ready else None


def _to_ingest(context: Context, table: Ingested, state: TableState | None) -> Work | None:
    if span := table.reader.poll(standing_of(context, table, state), context.limits):
        new = f"{span.left:,} new {table.reader.unit}{'s' * (span.left > 1)}" if span.left else "offsets to record"
        return Work(new, f"{span.size} {span.cursor}")
    if state and state.progress.backlog_end is not None:
        return Work("a backlog to finish")
    return None if state else Work("the table to create")


def _to_derive(context: Context, table: Computed, state: TableState | None, leaves_history: bool) -> Work | None:
    upstream = load_upstream(context, table)
    if isinstance(upstream, str):
        return None
    if state is None:
        return Work("the table to create")
    if not isinstance(table, Derived):
        reads = Reads(table, state, upstream)
        heads = str([read.head_id for read in upstream.values()])
        return Work("keys to compute", heads) if needs_every_key(reads) or changes_of(reads) else None
    found = Survey(table, state, upstream)
    if found.must_restart:
        return Work("history to build")
    found.require_continuity()
    view = found.at_heads(context)
    if plan_advance(view, context.limits):
        return Work("changes to consume", str([input_.position.snapshot for input_ in view.inputs]))
    ready = state.progress.pending - view.blocked - Ranges.union(claim.ranges for claim in claims_on(state))
    if leaves_history:
        ready -= state.progress.history
    return Work("pending ranges to rebuild", str(ready)) if ready else None
