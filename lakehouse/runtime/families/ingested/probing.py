"""Looks at a source's declaration and input without taking anything in, for `plan` and `doctor`."""

from lakehouse.declaring.sources.ingested import Ingested, declared_types
from lakehouse.declaring.table import Table
from lakehouse.errors import LakehouseError
from lakehouse.execution.context import Context
from lakehouse.planning.inputs import Limits
from lakehouse.readers.reader import Span
from lakehouse.runtime.families.ingested.ingest import source_state
from lakehouse.spark.types import to_spark
from lakehouse.storage.history.state import TableState

_ALIASES = {"tinyint": "int", "smallint": "int", "timestamp_ltz": "timestamp", "decimal": "decimal(10,0)"}
_PLAIN = {"string", "boolean", "int", "bigint", "float", "double", "date", "timestamp", "timestamp_ntz", "binary"}
_WIDTHS = ({"int", "bigint"}, {"float", "double"})


def has_reader(table: Table) -> bool:
    return isinstance(table, Ingested)


def first_span(context: Context, table: Table, limits: Limits) -> Span | None:
    """The start of its input, as if none had been read."""
    assert isinstance(table, Ingested)
    return table.reader.poll(source_state(context, table, None, None), limits)


def try_reading(context: Context, table: Table, span: Span) -> None:
    assert isinstance(table, Ingested)
    try:
        span.read(context.spark.session, table.request).rows.limit(1).collect()
    except Exception as error:
        if rest := span.fallback_after(error, context.spark.session, table.request):
            try_reading(context, table, rest)
        elif plainer := table.reader.reword(error):
            raise LakehouseError(plainer) from None
        else:
            raise


def require_source_types(table: Table, state: TableState) -> None:
    """Raises if a declared column plainly has another type than the stored one."""
    assert isinstance(table, Ingested)
    stored = {field.name.lower(): field.dataType.simpleString() for field in to_spark(state.iceberg.schema())}
    for name, type_ in declared_types(table.schema).items() if table.parse is None else ():
        types = {_ALIASES.get(type_, type_), stored.get(name.lower(), "")}
        if len(types) > 1 and types <= _PLAIN and types not in _WIDTHS:
            raise LakehouseError(
                f"{table.name} stores {name} as {stored[name.lower()]}, and declares it {type_}. "
                f"To convert it: lakehouse backfill {table.name} --all"
            )
