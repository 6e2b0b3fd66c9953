"""A function without a contract is called on the changed rows of an input, or on all rows of the changed keys."""

from collections.abc import Collection, Sequence

from pyspark.sql import DataFrame

from lakehouse.column_names import SIGN
from lakehouse.operators.changes import Changes, changes_of, columns_of, touched_in
from lakehouse.operators.rows import Rows, Wanted, having, rows_of, stacked
from lakehouse.plans.called import Called
from lakehouse.spark.comparing.difference import with_sign


@rows_of.register
def _rows(node: Called, rows: Rows, is_new: bool, wanted: Wanted) -> DataFrame:
    keys = next((wanted[index] for index in node.key if index in wanted), None)
    frames = {
        alias: rows.of(scan, is_new, {_key_in(node, alias): keys} if keys and alias in node.proved.by_key else None)
        for alias, scan in node.scans.items()
    }
    return having(node, node.code(frames, rows.time(is_new)), wanted)


@changes_of.register
def _changes(node: Called, changes: Changes) -> DataFrame:
    changed = [alias for alias in node.scans if alias in changes.inputs]
    return _through(node, changes, changed) if set(changed) <= set(node.proved.by_row) else changes.anew(node)


@touched_in.register
def _touched(node: Called, changes: Changes, columns: Sequence[int]) -> DataFrame:
    if list(columns) != list(node.key):
        return columns_of(node, changes.of(node), columns)
    changed = [alias for alias in node.scans if alias in changes.inputs]
    parts = [changes.touched(node.scans[a], [_key_in(node, a)]) for a in changed if a in node.proved.by_key]
    if others := [alias for alias in changed if alias not in node.proved.by_key]:
        assert set(others) <= set(node.proved.by_row)
        parts.append(columns_of(node, _through(node, changes, others), columns))
    return stacked(parts)


def _through(node: Called, changes: Changes, aliases: Collection[str]) -> DataFrame:
    """Runs the changes of these inputs through the function in turn, each with the earlier ones new."""
    rows, moved, parts = changes.rows, set[str](), []
    for alias in aliases:
        others = {name: rows.of(scan, name in moved) for name, scan in node.scans.items() if name != alias}
        for sign in (1, -1):
            own = changes.inputs[alias].where(f"{SIGN} = {sign}").drop(SIGN)
            parts.append(with_sign(node.code({**others, alias: own}, rows.now), sign))
        moved.add(alias)
    return stacked(parts)


def _key_in(node: Called, alias: str) -> int:
    index = node.scans[alias].columns.index(node.proved.key or "")
    assert index is not None
    return index
