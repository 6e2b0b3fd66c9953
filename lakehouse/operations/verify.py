"""Checks a table's stored rows, in the way of its family."""

from lakehouse.declaring.table import Table
from lakehouse.errors import LakehouseError
from lakehouse.execution.context import Context
from lakehouse.planning.ranges import ALL_TIME, Ranges
from lakehouse.runtime.family import Verdict, family_of
from lakehouse.runtime.moments.choosing import mixes_moments
from lakehouse.runtime.renaming import rename_due
from lakehouse.runtime.view import View


def verify(context: Context, table: Table, ranges: Ranges = ALL_TIME) -> Verdict:
    view = View.of(context, [table])
    if step := next(filter(None, (rename_due(view, each) for each in (*table.upstream, table))), None):
        raise LakehouseError(f"{step.table} waits for {step.cause}. First: lakehouse run")
    verdict = family_of(table).verify(view, table, ranges)
    if verdict.outcome in ("right", "stale") and mixes_moments(view, table):
        raise LakehouseError(f"{table.name} has read its inputs at different moments. To mend it: lakehouse run")
    return verdict
