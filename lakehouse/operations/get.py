"""`Lake.get`: the rows of one key, read with PyIceberg alone."""

from collections.abc import Mapping, Set
from datetime import UTC, datetime
from functools import reduce
from typing import Any

import pyarrow as pa
from pyiceberg import expressions
from pyiceberg.expressions import AlwaysFalse, And, BooleanExpression, EqualTo
from pyiceberg.expressions.literals import literal
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.types import NestedField, TimestampType, TimestamptzType

from lakehouse.column_names import ADDED_COLUMNS, DELETED, STORED_DELETED
from lakehouse.declaring.options import did_you_mean
from lakehouse.errors import LakehouseError
from lakehouse.spark.types import readable_columns
from lakehouse.storage.history.state import TableState

MAX_ROWS = 100_000


def rows_of_key(state: TableState, key: Mapping[str, object], hidden: Set[str]) -> list[dict[str, Any]]:
    fields = {field.name: field for field in readable_columns(state.iceberg.schema())}
    if not key:
        raise LakehouseError(f'Give the key of the rows to get from {state.name}, as in user_id="u1".')
    for name in key.keys() - fields.keys():
        raise LakehouseError(f"{name} is not a column of {state.name}.{did_you_mean(name, list(fields))}")
    test = reduce(And, (_equals(state.name, fields[name], value) for name, value in key.items()))
    shown = tuple(name for name in fields if name not in (*hidden, *ADDED_COLUMNS))
    rows = state.iceberg.scan(test, shown, limit=MAX_ROWS + 1).to_arrow()
    if len(rows) > MAX_ROWS:
        raise LakehouseError(
            f"{state.name} has over {MAX_ROWS:,} rows for that key. Give more of its columns, or read it with Spark."
        )
    rows = rows.rename_columns([DELETED if name == STORED_DELETED else name for name in rows.column_names])
    found: list[dict[str, Any]] = (rows.sort_by(state.event_time) if state.event_time else rows).to_pylist(
        maps_as_pydicts="lossy"
    )
    return found


def _equals(table: str, field: NestedField, value: Any) -> BooleanExpression:
    """Raises unless the column can hold exactly this value. PyIceberg would convert it, and find other rows or none."""
    if value is None:
        return AlwaysFalse()
    if isinstance(value, datetime) and isinstance(field.field_type, TimestampType | TimestamptzType):
        value = value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)
        value = value.replace(tzinfo=None) if isinstance(field.field_type, TimestampType) else value
    try:
        held = pa.scalar(value, schema_to_pyarrow(field.field_type)).as_py()
    except (pa.ArrowException, TypeError, OverflowError):
        held = None
    if held != value or not field.field_type.is_primitive:
        raise LakehouseError(
            f"{field.name} is of type {field.field_type} in {table}, and cannot be looked up by the "
            f"{type(value).__name__} {value!r}."
        )
    return EqualTo(term=expressions.Reference(field.name), value=literal(held))
