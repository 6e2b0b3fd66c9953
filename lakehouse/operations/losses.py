"""Warns of the rows and columns that a deployment would lose, as far as metadata tells."""

from collections.abc import Iterator
from datetime import datetime

from lakehouse.column_names import ADDED_COLUMNS
from lakehouse.declaring.table import Table
from lakehouse.execution.context import Context
from lakehouse.operations.stored import Stored
from lakehouse.planning.ranges import Ranges
from lakehouse.planning.retention import plan_retention
from lakehouse.planning.times import EARLIEST, shift, show_instant
from lakehouse.runtime.create import floor_of
from lakehouse.runtime.families.reads import Reads, columns_of
from lakehouse.spark.types import to_spark
from lakehouse.sql.columns import Columns
from lakehouse.storage.history.state import TableState


def of_rows(context: Context, reads: Reads[Table]) -> Iterator[str]:
    """For a table that is to be rebuilt."""
    table, progress = reads.table, reads.state.progress
    if loss := reads.loss_in_rebuild:
        yield loss.strip()
    floor = floor_of(context, table, progress.floor)
    if floor and (rows := _rows_before(reads.state, floor)):
        yield f"It loses about {rows:,} rows before {show_instant(floor)}, its new since=."


def by_retention(context: Context, table: Table, state: TableState) -> Iterator[str]:
    """Warns if its retention reaches further than runs have applied it, and so is new or shorter."""
    if table.retention and table.grain:
        floor = plan_retention(state.progress, table.grain, table.retention, context.clock(), [])
        is_applied = shift(floor, -2 * max(table.grain.length, table.retention / 10)) < (
            state.progress.expired or EARLIEST
        )
        if not is_applied and (rows := _rows_before(state, floor)):
            yield f"Its retention deletes about {rows:,} rows before {show_instant(floor)}."


def of_columns(stored: Stored, table: Table) -> Iterator[str]:
    state, declared = stored.found(table), declared_names(stored, table)
    if state is None or declared is None:
        return
    names = {name.lower() for name in declared}
    if gone := [n for n in to_spark(state.iceberg.schema()).names if n.lower() not in names and n not in ADDED_COLUMNS]:
        fate = "Its stored values are dropped" if table.is_computed else "It is null in new rows"
        yield from (f"It no longer has the column {name}. {fate}." for name in gone)


def declared_names(stored: Stored, table: Table) -> list[str] | None:
    """Only a source's schema and a query tell their columns without Spark."""
    columns = _declared(stored, table)
    names = [column.name for column in columns.known if column.name]
    return None if columns.is_open or len(names) < len(columns.known) else names


def _declared(stored: Stored, table: Table) -> Columns:
    """Its columns by the code, given those that its inputs are to have."""

    def of(read: Table) -> Columns:
        state, declared = stored.found(read), read.declared_columns
        return columns_of(state) if state and declared.is_open else declared

    return table.columns_given({alias: of(read) for alias, read in table.reads.items() if table.passes_columns})


def _rows_before(state: TableState, floor: datetime) -> int:
    return sum(file.rows for file in state.files(Ranges.between(None, floor)))
