"""Writes the declared descriptions of columns to the tables, where other engines show them."""

import logging

from lakehouse.declaring.options import did_you_mean
from lakehouse.declaring.table import Table
from lakehouse.logs import logged
from lakehouse.runtime.view import View
from lakehouse.storage.commits.schemas import describe_columns


def note_descriptions(view: View) -> View:
    """A run does this as it starts, so that new descriptions need no new rows."""
    changed = []
    for table in (table for table in view.tables if table.columns and table.is_ours and view.progress(table)):
        with logged(f"Describing the columns of {table.name}", logging.INFO):
            if (state := view.built(table)) is not describe_columns(view.context.store, state, table.columns):
                changed.append(table)
    return view.reloaded(changed)


def description_warning(view: View, table: Table) -> str | None:
    if not (table.columns and view.progress(table)):
        return None
    stored = [field.name for field in view.built(table).iceberg.schema().fields]
    lowered = {name.lower() for name in stored}
    unknown = next((name for name in table.columns if name.lower() not in lowered), None)
    return unknown and f"{table.name} describes {unknown}, which is none of its columns.{did_you_mean(unknown, stored)}"
