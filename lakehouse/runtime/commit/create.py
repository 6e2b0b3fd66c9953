"""Creates a table, its side tables and its first, empty commit; and checks that a stored one fits its declaration."""

from dataclasses import replace
from datetime import datetime

from pyspark.sql.types import StructType

from lakehouse.declaring.table import Table
from lakehouse.declaring.user_code import blaming
from lakehouse.errors import OutdatedCode
from lakehouse.planning.progress import Progress
from lakehouse.planning.ranges import Grain
from lakehouse.planning.steps import Due, Step
from lakehouse.runtime.commit.batch import Batch, Commit
from lakehouse.runtime.context import Context
from lakehouse.spark.types import to_iceberg
from lakehouse.storage import fence, ledger, quarantine, records
from lakehouse.storage.schemas import require_layout
from lakehouse.storage.sides import LEDGER, QUARANTINE, create_side, side_name
from lakehouse.storage.snapshots import Edit
from lakehouse.storage.state import PROGRESS_TAG, TableState

CREATE = "create"


def floor_of(context: Context, table: Table, recorded: datetime | None = None) -> datetime | None:
    """Returns the time at which the table starts. `since="now"` keeps the time that was first recorded."""
    return (recorded or context.clock()) if table.since == "now" else table.since


def first_record(context: Context, table: Table) -> Progress:
    floor, arrived = floor_of(context, table), None if table.upstream else context.clock()
    sides = [QUARANTINE] * table.has_quarantine + [LEDGER] * table.has_ledger
    return Progress(table.version, table.shape, floor=floor, arrived=arrived, sides=dict.fromkeys(sides, ""))


def create(context: Context, table: Table, schema: StructType) -> Commit:
    """Creates the table and its side tables. Each step can be repeated, so if a run dies here the next finishes it."""
    store, record = context.store, first_record(context, table)
    with blaming(table):
        columns = to_iceberg(schema)
    state = store.load(table.name) or store.create(table.name, columns, table.event_time, table.grain)
    if QUARANTINE in record.sides:
        # A rebuild replaces its slice of the quarantine too, so the two are partitioned alike.
        grain: Grain | None = table.grain if table.upstream else None
        create_side(store, side_name(table.name, QUARANTINE), quarantine.SCHEMA, "event_time", grain)
    if LEDGER in record.sides:
        create_side(store, side_name(table.name, LEDGER), ledger.SCHEMA)
    if state.head is None:
        summary = {**context.labels, records.SUMMARY_KEY: records.encode(record)}
        state = fence.publish(store, state, Edit(summary=summary), tag=PROGRESS_TAG)
    return Commit(table, state, written=0, quarantined=0, counts={}, seconds=0)


def open_ledger(context: Context, table: Table, state: TableState) -> Commit:
    create_side(context.store, side_name(table.name, LEDGER), ledger.SCHEMA)
    progress = state.progress.next("advance")
    return Batch(context, table, state).publish(replace(progress, sides={**progress.sides, LEDGER: ""}))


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
