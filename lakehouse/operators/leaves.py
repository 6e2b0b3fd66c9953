"""A table's rows, looked up where that is possible, and rows that no table gives."""

from functools import reduce

from pyspark.sql import DataFrame

from lakehouse.operators.changes import Changes, changes_of
from lakehouse.operators.rows import Rows, Wanted, having, rows_for_keys, rows_of
from lakehouse.planning.ranges import ALL_TIME
from lakehouse.plans.nodes import Constant, Scan
from lakehouse.spark.keys.sets import KeySet, in_both


@rows_of.register
def _rows_of_scan(scan: Scan, rows: Rows, is_new: bool, wanted: Wanted) -> DataFrame:
    table = rows.input(scan.input, is_new)
    rows.looked_up.discard(scan)
    if wanted:
        pairs = ((scan.columns.known[index], values) for index, values in wanted.items())
        keys = reduce(in_both, (values.keys(column.name or "", column.type or "") for column, values in pairs))
        if (found := keys.look_up(table.look_up)) is not None:
            rows.looked_up.add(scan)
            return found
    rows.has_read_much |= table.size > rows.large
    return having(scan, table.at(ALL_TIME) if rows.is_short else table.all, wanted)


@rows_for_keys.register
def _scan_for_keys(scan: Scan, rows: Rows, keys: KeySet) -> DataFrame:
    found = keys.look_up(rows.new[scan.input].look_up)
    return keys.select(rows.new[scan.input].all) if found is None else found


@changes_of.register
def _changes_of_scan(scan: Scan, changes: Changes) -> DataFrame:
    return changes.inputs[scan.input]


@rows_of.register
def _rows_of_constant(constant: Constant, rows: Rows, is_new: bool, wanted: Wanted) -> DataFrame:
    return having(constant, rows.session.sql(constant.sql), wanted)
