"""Checks a table's stored rows, in the way of its family."""

from lakehouse.declaring.table import Table
from lakehouse.planning.ranges import ALL_TIME, Ranges
from lakehouse.runtime.context import Context
from lakehouse.runtime.family import Verdict, family_of
from lakehouse.runtime.view import View


def verify(context: Context, table: Table, ranges: Ranges = ALL_TIME) -> Verdict:
    return family_of(table).verify(View.of(context, [table]), table, ranges)
