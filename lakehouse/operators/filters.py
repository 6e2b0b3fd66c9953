"""A filter by moving values. Its changes are its input's that pass, and the old rows that cross its condition."""

from collections.abc import Sequence

from pyspark.sql import DataFrame

from lakehouse.column_names import SIGN, quote
from lakehouse.operators.changes import Changes, changes_of
from lakehouse.operators.rows import Rows, Wanted, rows_of, stacked
from lakehouse.plans.filters import MovingFilter
from lakehouse.plans.nodes import Node
from lakehouse.spark.comparing.difference import with_sign
from lakehouse.spark.literals import spelled
from lakehouse.spark.sql import run_sql


@rows_of.register
def _rows(node: MovingFilter, rows: Rows, is_new: bool, wanted: Wanted) -> DataFrame:
    return _passing(node, rows, rows.of(node.child, is_new, wanted), is_new)


@changes_of.register
def _changes(node: MovingFilter, changes: Changes) -> DataFrame:
    rows, parts = changes.rows, []
    if changes.reach(node.child):
        parts.append(_passing(node, rows, changes.of(node.child), True))
    old, new = (rows.time(False), _values(node, changes, False)), (rows.time(True), _values(node, changes, True))
    is_spelled = all(_literal(child, rows, True) for _, child in node.subqueries)
    if node.holds(*old) != node.holds(*new) or not is_spelled:
        came, went = (f"({node.holds(*then)}) AND ({node.fails(*other)})" for then, other in ((new, old), (old, new)))
        sign = f"if({node.holds(*new)}, 1, -1) AS {SIGN}"
        parts.append(_selected(node, rows, rows.of(node.child, False), f"*, {sign}", f"({came}) OR ({went})"))
    return stacked(parts) if parts else with_sign(rows.of(node.child, True).limit(0), 1)


def _passing(node: MovingFilter, rows: Rows, given: DataFrame, is_new: bool) -> DataFrame:
    values = [_value(node, index, rows, is_new) for index in range(len(node.subqueries))]
    return _selected(node, rows, given, "*", node.holds(rows.time(is_new), values))


def _selected(node: MovingFilter, rows: Rows, given: DataFrame, listed: str, condition: str) -> DataFrame:
    """The result has the names of the `given` rows, whichever the alias gives them."""
    frames = {"_s": given.toDF(*node.names, *given.columns[len(node.names) :]) if node.names else given}
    for index, (_, child) in enumerate(node.subqueries):
        for is_new in (False, True):
            if (name := _frame_name(index, is_new)) in condition:
                frames[name] = rows.of(child, is_new)
    result = run_sql(rows.session, f"SELECT {listed} FROM _s AS {quote(node.alias)} WHERE {condition}", frames)
    return result.toDF(*given.columns, *result.columns[len(given.columns) :]) if node.names else result


def _values(node: MovingFilter, changes: Changes, is_new: bool) -> Sequence[str]:
    """A subquery that no change reaches is computed once."""
    subqueries = enumerate(child for _, child in node.subqueries)
    return [_value(node, index, changes.rows, is_new or not changes.reach(child)) for index, child in subqueries]


def _value(node: MovingFilter, index: int, rows: Rows, is_new: bool) -> str:
    return _literal(node.subqueries[index][1], rows, is_new) or f"(SELECT * FROM {_frame_name(index, is_new)})"


def _frame_name(index: int, is_new: bool) -> str:
    return f"_lakehouse_{'new' if is_new else 'old'}{index}_"


def _literal(subquery: Node, rows: Rows, is_new: bool) -> str | None:
    """Its value as a constant, by which Spark can skip files. None if its type has no such form."""
    if (subquery, is_new) not in rows.literals:
        (value,) = spelled(run_sql(rows.session, "SELECT (SELECT * FROM _s)", {"_s": rows.of(subquery, is_new)}))
        rows.literals[subquery, is_new] = value.sql if value.is_known else None
    return rows.literals[subquery, is_new]
