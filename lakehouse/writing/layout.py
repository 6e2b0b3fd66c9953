"""Gives a stored table the columns, the sort order and the properties for the rows that are about to be written."""

from collections.abc import Iterable, Sequence

from pyspark.sql.types import AtomicType, StructType

from lakehouse.column_names import ADDED_COLUMNS
from lakehouse.declaring.code.user_code import blaming, require_key
from lakehouse.declaring.edits import is_edited
from lakehouse.declaring.table import Table
from lakehouse.errors import Discontinuity
from lakehouse.spark.types import to_iceberg
from lakehouse.storage.catalogs.store import Store, event_time_properties
from lakehouse.storage.commits.schemas import (
    conform_columns,
    conform_settings,
    describe_columns,
    drop_columns,
    retyped_columns,
)
from lakehouse.storage.history.state import EVENT_TIME_PROPERTY, TableState

# Rows are sorted by key, so small row groups let a batch skip most of a file. Much smaller ones slow every scan.
_KEYED_PROPERTIES = {"write.parquet.row-group-size-bytes": str(4 * 2**20)}


def conform_table(store: Store, table: Table, state: TableState, columns: StructType) -> TableState:
    require_key(columns, table.sort_by, "sort_by", table.name)
    state = describe_columns(store, give_columns(store, table, state, columns), table.columns)
    properties = {}
    if table.row_key or (table.is_computed and not table.grain):
        properties = _KEYED_PROPERTIES | (event_time_properties(table.event_time) if table.event_time else {})
        properties |= {EVENT_TIME_PROPERTY: ""} if state.event_time and not table.event_time else {}
    return conform_settings(
        store, state, table.sort_by or _key_order(table, columns), {**properties, **table.table_properties}
    )


def give_columns(store: Store, table: Table, state: TableState, columns: StructType) -> TableState:
    """Changes the stored columns in the ways that lose no value, and raises if that is not enough."""
    with blaming(table):
        require_none_left_out(table, state, columns.names)
        if not state.size and (unused := _left_out(table, state, columns.names)):
            drop_columns(store, state, unused)
            state = store.reload(state.name)
        return conform_columns(store, state, to_iceberg(columns), in_order=True)


def require_none_left_out(table: Table, state: TableState, columns: Iterable[str]) -> None:
    """Refuses an edit that leaves a column out. If it stayed, readers would take its nulls for values."""
    if state.size and (names := _left_out(table, state, columns)):
        raise Discontinuity(
            f"{table.name} no longer gives its column {names[0]}. Nothing was changed. To keep the stored values, give "
            f"it as a null of its type. To drop them, raise its version= or run: lakehouse backfill {table.name} --all."
        )


def _left_out(table: Table, state: TableState, columns: Iterable[str]) -> list[str]:
    """The stored columns that an edit no longer gives. A source keeps them all, since its rows cannot be read again."""
    given = {name.lower() for name in (*columns, *ADDED_COLUMNS)}
    names = [field.name for field in state.iceberg.schema().fields if field.name.lower() not in given]
    return names if names and table.is_computed and is_edited(table, state.progress) else []


def conform_memory(store: Store, owner: Table, state: TableState, columns: StructType) -> TableState:
    """A column whose type has changed is made anew, since the owner is then rebuilt from its whole log."""
    if retyped_columns(state, wanted := to_iceberg(columns)):
        state = conform_columns(store, state, wanted, anew=True)
    state = conform_columns(store, state, wanted)
    return conform_settings(store, state, _key_order(owner, columns), _KEYED_PROPERTIES)


def _key_order(table: Table, columns: StructType) -> Sequence[str]:
    """The key's columns by which Iceberg can sort."""
    atomic = {field.name for field in columns if isinstance(field.dataType, AtomicType)}
    return [name for name in table.row_key if name in atomic and "." not in name]
