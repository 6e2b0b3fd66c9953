"""Creates a table, its side tables and its first, empty commit; and checks that a stored one fits its declaration."""

from dataclasses import replace
from datetime import datetime

from pyiceberg.schema import Schema
from pyspark.sql.types import StructType

from lakehouse.declaring.code.user_code import blaming
from lakehouse.declaring.table import Table
from lakehouse.errors import OutdatedCode
from lakehouse.execution.context import Context
from lakehouse.planning.progress import Progress
from lakehouse.planning.steps import Due, Step
from lakehouse.runtime.ownership import owner_of_new_table
from lakehouse.spark.types import to_iceberg
from lakehouse.storage import ledger, quarantine, records
from lakehouse.storage.commits import fence
from lakehouse.storage.commits.schemas import describe_columns, require_layout
from lakehouse.storage.commits.snapshots import Edit
from lakehouse.storage.history.state import PROGRESS_TAG, TableState
from lakehouse.storage.lake.renames import former
from lakehouse.storage.sides import LEDGER, MEMORY, QUARANTINE, create_side, side_name
from lakehouse.writing.batch import Batch, Commit

CREATE = "create"


def floor_of(context: Context, table: Table, recorded: datetime | None = None) -> datetime | None:
    """Returns the time at which the table starts. `since="now"` keeps the time that was first recorded."""
    return (recorded or context.clock()) if isinstance(table.since, str) else table.since


def first_record(context: Context, table: Table) -> Progress:
    floor, arrived = floor_of(context, table), None if table.is_computed else context.clock()
    sides = dict.fromkeys(sides_of(table), "")
    return Progress(table.version, table.shape, logic=table.fingerprint, floor=floor, arrived=arrived, sides=sides)


def sides_of(table: Table) -> list[str]:
    return [QUARANTINE] * table.has_quarantine + [LEDGER] * table.has_ledger + [MEMORY] * table.has_memory


def create(context: Context, table: Table, schema: StructType, record: Progress | None = None) -> Commit:
    """Creates the table and its side tables. Each step can be repeated, so if a run dies here the next finishes it."""
    store, record = context.store, record or first_record(context, table)
    with blaming(table):
        columns = to_iceberg(schema)
    if (state := store.load(table.name)) is None:
        require_name_free(context, table)
        state = store.create(table.name, columns, table.event_time, table.grain, owner_of_new_table(context))
    state = describe_columns(store, state, table.columns)
    _create_sides(context, table, columns)
    if state.head is None:
        summary = {**context.labels, records.SUMMARY_KEY: records.encode(record)}
        state = fence.publish(store, state, Edit(summary=summary), tag=PROGRESS_TAG)
    return Commit(table, state, written=0, quarantined=0, counts={}, seconds=0)


def require_name_free(context: Context, table: Table) -> None:
    """Refuses code from before a rename, which would build the table again and read all its input a second time."""
    noted = former(context.store.catalog, table.name)
    if (
        noted
        and all(other.name != noted.to for other in context.tables)
        and context.store.catalog.table_exists(noted.to)
    ):
        raise OutdatedCode(
            f"{table.name} was renamed to {noted.to}, which this code does not declare. Nothing was changed. "
            f'Run the newer code, or rename it back with renamed_from="{noted.to}".'
        )


def open_sides(context: Context, table: Table, state: TableState) -> Commit:
    """Creates the side tables that a changed declaration needs."""
    _create_sides(context, table, state.iceberg.schema())
    progress = state.progress.next("advance")
    return Batch(context, table, state).publish(
        replace(progress, sides=dict.fromkeys(sides_of(table), "") | dict(progress.sides))
    )


def _create_sides(context: Context, table: Table, columns: Schema) -> None:
    # A rebuild replaces its slice of the quarantine too, so the two are partitioned alike.
    grain = table.grain if table.is_computed else None
    for side in sides_of(table):
        name = side_name(table.name, side)
        if side == QUARANTINE:
            create_side(context.store, name, quarantine.SCHEMA, "event_time", grain)
        else:  # A memory gets its other columns with its first rows.
            create_side(context.store, name, ledger.SCHEMA if side == LEDGER else columns.select(*table.row_key))


def creation(table: Table, cause: str = "the table to create") -> Due:
    return Due(Step(table.name, CREATE, cause, size=0, role="preparation"))


def require_current(table: Table, state: TableState) -> None:
    """Refuses to write a table on behalf of a declaration that does not fit it."""
    if table.version < state.progress.version:
        raise OutdatedCode(
            f"{table.name} is at version {state.progress.version}, and this code declares {table.version}. "
            "Nothing was changed. Run the newer code, or give this one a higher version."
        )
    state.require_writable()
    require_layout(state, table.event_time, table.grain)
