"""Rebuilds a range of one table, and waits until that is done."""

from lakehouse.errors import LakehouseError
from lakehouse.kinds.table import Derived
from lakehouse.planning.ranges import Ranges
from lakehouse.runtime.context import Context
from lakehouse.runtime.pipeline import with_upstream
from lakehouse.runtime.runner import Listener, Runner
from lakehouse.runtime.survey import load_upstream


def backfill(context: Context, table: Derived, ranges: Ranges, listener: Listener) -> None:
    """Tables upstream are moved only if this one cannot go on without them."""
    own = Runner(context, [table], listener, within=ranges)
    upstream = Runner(context, with_upstream(table.upstream), listener)

    def move_upstream() -> None:
        moved = upstream.one_pass()
        upstream.raise_failures()
        # Another run may have moved them in the meantime.
        if not moved and not own.one_pass() and is_waiting():
            own.raise_failures()
            raise LakehouseError(f"{table.name} cannot be rebuilt yet. To see what it waits for: lakehouse status")

    def is_waiting() -> bool:
        state = context.store.load(table.name)
        return state is None or bool(state.progress.pending & table.grain.cover(ranges))

    while isinstance(load_upstream(context.store, table), str):
        move_upstream()
    own.request(table, ranges)
    while is_waiting():
        if not own.one_pass():
            own.raise_failures()
            move_upstream()
        listener.between_passes(idle=False)
