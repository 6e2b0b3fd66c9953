"""A table's rows, looked up where that is possible, and rows that no table gives."""

from functools import reduce

from pyspark.sql import DataFrame

from lakehouse.operators.changes import Changes, changes_of
from lakehouse.operators.rows import Rows, Wanted, having, rows_of
from lakehouse.plans.nodes import Constant, Scan
from lakehouse.spark.keys.sets import in_both


@rows_of.register
def _rows_of_scan(scan: Scan, rows: Rows, is_new: bool, wanted: Wanted) -> DataFrame:
    rows.looked_up.discard(scan)
    if wanted and rows.rows_with:
        pairs = ((scan.columns.known[index], values) for index, values in wanted.items())
        keys = reduce(in_both, (values.keys(column.name or "", column.type or "") for column, values in pairs))
        if (found := keys.look_up(rows.rows_with(scan.input, is_new))) is not None:
            rows.looked_up.add(scan)
            return found
    return having(scan, (rows.new if is_new else rows.old)[scan.input], wanted)


@changes_of.register
def _changes_of_scan(scan: Scan, changes: Changes) -> DataFrame:
    return changes.inputs[scan.input]


@rows_of.register
def _rows_of_constant(constant: Constant, rows: Rows, is_new: bool, wanted: Wanted) -> DataFrame:
    return having(constant, rows.session.sql(constant.sql), wanted)
