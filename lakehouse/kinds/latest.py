"""`lh.latest`: the current row of each key, from a log of changes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Unpack

from pyspark.sql.types import StructType

from lakehouse.declaring.folding import Fold, LastChange
from lakehouse.declaring.logged import Logged, logged, require_in_log
from lakehouse.declaring.options import Options, common, declaring, optional_column
from lakehouse.declaring.table import Table


def latest(
    name: str,
    log: Table,
    *,
    key: str | Sequence[str],
    order_by: str | Sequence[str] | None = None,
    deleted_when: str | None = None,
    event_time: str | None = None,
    **options: Unpack[Options],
) -> Table:
    """A table with each key's greatest row by `order_by`, unless that is a delete. Arrival order never matters.

    Args:
        log: A table of changes, each with the whole row. It may have a retention.
        order_by: By default Debezium's `_position`, or else the log's event time.
        deleted_when: A SQL condition on a change. By default Debezium's `_deleted`.
        event_time: A timestamp column of the row, by which tables with event time can read this one.
    """
    with declaring(name):
        fields = common(name, "latest", options, None) | logged(log, key, order_by, deleted_when)
        if time := optional_column(event_time, "event_time"):
            require_in_log(log, [time], "event_time")
        return Latest(**fields, event_time=time)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Latest(Logged):
    def fold(self, changes: StructType) -> Fold:
        return LastChange(self.key, self._order(changes), self._comes_from_debezium)
