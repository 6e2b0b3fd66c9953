"""UNION ALL passes its branches' changes on. The other set operations are computed again for the changed values."""

from collections.abc import Sequence

from pyspark.sql import DataFrame

from lakehouse.operators.changes import Changes, between, changes_of, columns_of, touched_in
from lakehouse.operators.rows import Rows, Wanted, having, rows_of, stacked
from lakehouse.plans.plan import MAX_KEY_COLUMNS
from lakehouse.plans.sets import UNION_ALL, SetOperation
from lakehouse.spark.comparing.difference import with_sign
from lakehouse.spark.keys.values import gather
from lakehouse.spark.sql import run_sql


@rows_of.register
def _rows(node: SetOperation, rows: Rows, is_new: bool, wanted: Wanted) -> DataFrame:
    are_alike = node.has_alike_types(wanted)
    branches = [rows.of(branch, is_new, wanted if are_alike else None) for branch in node.branches]
    if wanted and not are_alike:  # Each branch is filtered in the types of the whole.
        whole = stacked(branches).limit(0)
        branches = [having(node, whole.union(branch), wanted) for branch in branches]
    sql = f" {node.operator} ".join(f"SELECT * FROM _s{index}" for index in range(len(branches)))
    return run_sql(rows.session, sql, {f"_s{index}": branch for index, branch in enumerate(branches)})


@changes_of.register
def _changes(node: SetOperation, changes: Changes) -> DataFrame:
    if node.operator == UNION_ALL:
        return _of_branches(node, changes)
    if not (key := node.key[:MAX_KEY_COLUMNS]):
        return changes.anew(node)
    wanted = dict(zip(key, gather(changes.touched(node, key))[0], strict=True))
    return between(lambda is_new: changes.rows.of(node, is_new, wanted))


@touched_in.register
def _touched(node: SetOperation, changes: Changes, columns: Sequence[int]) -> DataFrame:
    if node.has_alike_types(columns):
        return stacked([changes.touched(branch, columns) for branch in node.branches if changes.reach(branch)])
    return columns_of(node, _of_branches(node, changes), columns)


def _of_branches(node: SetOperation, changes: Changes) -> DataFrame:
    # The unchanged branches have a say in the columns' names and types.
    parts = [
        changes.of(branch) if changes.reach(branch) else with_sign(changes.rows.of(branch, True).limit(0), 1)
        for branch in node.branches
    ]
    return stacked(parts)
