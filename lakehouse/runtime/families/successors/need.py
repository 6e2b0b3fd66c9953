"""Tells which tables need a successor, and how far that has come."""

from collections.abc import Mapping

from lakehouse.declaring.code.fingerprints import digest
from lakehouse.declaring.edits import is_of_other_kind, is_redeclared, what_changed
from lakehouse.declaring.table import Table
from lakehouse.execution.context import Context
from lakehouse.planning.rebuild import to_go
from lakehouse.planning.times import EARLIEST
from lakehouse.runtime.create import floor_of
from lakehouse.runtime.view import View
from lakehouse.storage.history.state import TableState
from lakehouse.storage.successors import is_successor_of, successor_name


def is_superseded(view: View, table: Table) -> bool:
    """Whether it cannot go on from its stored rows, and a successor is to replace them."""
    if not (table.can_be_replaced and (record := view.progress(table)) and is_redeclared(table, record)):
        return False
    upstream = {read.name: view.built(read) for read in table.upstream if view.progress(read)}
    return may_be_replaced(view.context, table, view.built(table), upstream)


def may_be_replaced(context: Context, table: Table, state: TableState, upstream: Mapping[str, TableState]) -> bool:
    """It may if the old code could bring every row back. A check, or a new version, is rebuilt in place."""
    record, declared = state.progress, {other.name for other in (*context.tables, *table.ancestors)}
    if not (table.can_be_replaced and record.has_begun) or table.checked or record.version != table.version:
        return False
    for name, pin in record.inputs.items():
        if pin.expired or name not in declared or (name in upstream and upstream[name].uuid != pin.uuid):
            return False
    starts_later = (floor_of(context, table, record.floor) or EARLIEST) > (record.floor or EARLIEST)
    lacks_input = record.frozen or any(read.progress.expired for read in upstream.values())
    return not (starts_later or lacks_input or is_of_other_kind(table, record))


def code_of(view: View, table: Table) -> str:
    """A digest of all that its successor's rows depend on, but for the rows of its inputs."""
    inputs = [view.built(read).uuid for read in table.upstream if view.progress(read)]
    return digest((table.shape, table.settings, table.fingerprint, inputs), 16)


def old_rows_warning(view: View, table: Table) -> str | None:
    if not is_superseded(view, table):
        return None
    live, found = view.built(table), view.context.store.load(successor_name(table.name))
    outlook = "The next run rebuilds it beside them"
    if found and found.head and is_successor_of(found, live, code_of(view, table)) and found.progress.pending:
        outlook = f"It is being rebuilt beside them, with {to_go(found.progress, table.grain)}"
    return f"{table.name} has the rows of its old code, since {what_changed(table, live.progress)}. {outlook}."
