"""UNPIVOT passes its input's changes on. PIVOT is computed again for the changed values of the columns it keeps."""

from collections.abc import Sequence

from pyspark.sql import DataFrame

from lakehouse.column_names import SIGN
from lakehouse.operators.changes import Changes, between, changes_of, columns_of, touched_in
from lakehouse.operators.rows import Rows, Wanted, having, rows_of
from lakehouse.plans.pivots import Pivot, Reshape, Unpivot
from lakehouse.plans.plan import MAX_KEY_COLUMNS
from lakehouse.spark.keys.values import gather
from lakehouse.spark.sql import run_sql


@rows_of.register
def _rows(node: Reshape, rows: Rows, is_new: bool, wanted: Wanted) -> DataFrame:
    below = {node.kept[index]: values for index, values in wanted.items() if index < len(node.kept)}
    result = run_sql(rows.session, node.sql, {"_s": rows.of(node.child, is_new, below)})
    return having(node, result, {index: values for index, values in wanted.items() if index >= len(node.kept)})


@changes_of.register
def _changes_of_unpivot(node: Unpivot, changes: Changes) -> DataFrame:
    signed = run_sql(changes.rows.session, node.sql, {"_s": changes.of(node.child)})
    return signed.selectExpr(f"* EXCEPT ({SIGN})", SIGN)


@changes_of.register
def _changes_of_pivot(node: Pivot, changes: Changes) -> DataFrame:
    if not (key := node.key[:MAX_KEY_COLUMNS]):
        return changes.anew(node)
    wanted = dict(zip(key, gather(changes.touched(node, key))[0], strict=True))
    return between(lambda is_new: changes.rows.of(node, is_new, wanted))


@touched_in.register
def _touched(node: Reshape, changes: Changes, columns: Sequence[int]) -> DataFrame:
    if max(columns) < len(node.kept):
        return changes.touched(node.child, [node.kept[index] for index in columns])
    return columns_of(node, changes.of(node), columns)
