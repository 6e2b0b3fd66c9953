"""What `lh.latest` and `lh.history` share: they read a log of changes, and fold it by key."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lakehouse.column_names import ADDED_COLUMNS, CHANGED_AT, DELETED, LOG_POSITION
from lakehouse.declaring.fragments import row_expression
from lakehouse.declaring.options import a_table, names
from lakehouse.declaring.sources.ingested import Ingested, declared_types, require_declared
from lakehouse.declaring.table import Input, Keyed, Table, scans
from lakehouse.errors import DeclarationError
from lakehouse.kinds.between import require_every_change
from lakehouse.plans.fold import LOG, Captured, Latest
from lakehouse.sql.clock import readings_in
from lakehouse.sql.columns import Columns
from lakehouse.sql.fragments import names_in


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Logged(Keyed):
    root: Latest
    has_quarantine: bool = True
    oldest_revision: int = 1
    passes_columns = True
    can_be_replaced = False  # It may remember changes that its log has lost.

    @property
    def log(self) -> Table:
        return self.inputs[LOG].table

    @property
    def has_memory(self) -> bool:
        return True

    def columns_given(self, reads: Mapping[str, Columns]) -> Columns:
        return Columns([column for column in reads[LOG].known if column.name != DELETED])


def folding(
    log: Table,
    key: str | Sequence[str],
    order_by: str | Sequence[str] | None,
    deleted_when: str | None,
    unchecked: bool,
) -> dict[str, Any]:
    """Checks the arguments that both kinds take, and returns them as fields of their plan."""
    log, key = a_table(log, "The log"), names(key, "key", required=True)
    order = () if order_by is None else names(order_by, "order_by", required=True)
    if not (order or log.event_time):
        raise DeclarationError(f"{log.name} has no event time, so give the columns that order its changes: order_by=.")
    if not (deleted_when is None or (isinstance(deleted_when, str) and deleted_when.strip())):
        raise DeclarationError(f"deleted_when is {deleted_when!r}. Give a SQL condition, such as \"op = 'D'\".")
    if deleted_when is not None:
        row_expression(deleted_when, "deleted_when")
        if log.retention and readings_in(deleted_when) and not names_in(deleted_when).isdisjoint(ADDED_COLUMNS):
            raise DeclarationError(
                f"deleted_when reads the clock, so it must judge changes that {log.name} has lost to its retention. "
                "Use only the table's own columns in it."
            )
    require_in_log(log, key, "key")
    require_in_log(log, order, "order_by")
    captured = None
    if source := _unfolded_source(log):
        captured = Captured(next(iter(declared_types(source.schema))), source.inputs_of_columns, source is log)
        if not unchecked:
            require_every_change(log, source)
    changes = {"by": key, "order_by": order, "deleted_when": deleted_when, "captured": captured}
    trust = {"is_checked": not unchecked, "is_in_ingestion_order": log.is_in_ingestion_order}
    return {"scans": scans({LOG: Input(log)}), **changes, **trust}


def require_in_log(log: Table, columns: Sequence[str], what: str) -> None:
    """Checks the names when the definitions load, if the log declares its columns."""
    if isinstance(log, Ingested) and log.parse is None:
        own = (DELETED, LOG_POSITION, CHANGED_AT) if log.envelope else ()
        require_declared(log.schema, [name for name in columns if name not in own], what)


def _unfolded_source(log: Table) -> Ingested | None:
    """A source with an envelope whose changes flow into `log` before anything has folded them."""
    reached = [log]
    for table in reached:
        if isinstance(table, Ingested) and table.envelope:
            return table
        if not isinstance(table, Logged):
            reached += (read for read, _ in table.inputs.values() if read not in reached)
    return None
