"""`lh.latest`: the current row of each key, from a log of changes."""

from collections.abc import Sequence
from typing import Unpack

from lakehouse.declaring.options import Options, common, declaring, optional_column
from lakehouse.declaring.table import Input, Table
from lakehouse.kinds.logged import Logged, folding, require_in_log
from lakehouse.plans.fold import LOG, Latest


def latest(
    name: str,
    log: Table,
    *,
    key: str | Sequence[str],
    order_by: str | Sequence[str] | None = None,
    deleted_when: str | None = None,
    event_time: str | None = None,
    unchecked: bool = False,
    **options: Unpack[Options],
) -> Table:
    """A table with each key's greatest row by `order_by`, unless that is a delete. Ties count in the log's order.

    Args:
        log: A table of changes, each with the whole row. It may have a retention.
        order_by: By default Debezium's `_position`, or else the log's event time.
        deleted_when: A SQL condition on a change. What Debezium marks `_deleted` is deleted anyway.
        event_time: A timestamp column of the row, by which tables with event time can read this one.
        unchecked: Turns off the checks that Debezium's log can give the right rows.
    """
    with declaring(name):
        fields = common(name, "latest", options, None, unchecked)
        plan = folding(log, key, order_by, deleted_when, unchecked)
        if time := optional_column(event_time, "event_time"):
            require_in_log(log, [time], "event_time")
        root, inputs = Latest(**plan, event_time=time), {LOG: Input(log)}
        return Logged(**fields, event_time=time, inputs=inputs, key=root.by, root=root, reads_undated_rows=True)
