"""ORDER BY with LIMIT. While none of the first rows goes, the new first ones are among them and the rows that came."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sqlglot import exp

from lakehouse.plans.select import Select
from lakehouse.sql.expressions import bare


@dataclass(frozen=True)
class Top:
    below: Select
    """The SELECT without its limit."""

    order: Sequence[str]
    """The entries of its ORDER BY, with columns given by position."""

    count: int


def top_of(select: Select) -> Top | None:
    if not (select.order and select.limit) or select.columns.is_open:
        return None
    if not isinstance(count := select.limit.expression, exp.Literal) or not count.is_int:
        return None
    order = []
    for entry in select.order.expressions:
        if (index := _column(select, bare(entry.this))) is None:
            return None
        direction, nulls = (
            "DESC" if entry.args.get("desc") else "ASC",
            "FIRST" if entry.args.get("nulls_first") else "LAST",
        )
        order.append(f"{index + 1} {direction} NULLS {nulls}")
    return Top(replace(select, order=None, limit=None), order, int(count.name))


def _column(select: Select, node: exp.Expr) -> int | None:
    if isinstance(node, exp.Literal):
        return int(node.name) - 1 if node.is_int else None
    if isinstance(node, exp.Column) and not node.table:
        index = select.columns.index(node.name)
        return (
            select.outputs.get(found.identity) if index is None and (found := select.joins.scope.find(node)) else index
        )
    # In ORDER BY a name means an alias first, and elsewhere a column.
    names = (name.name.lower() for name in node.find_all(exp.Column) if not name.table)
    return (
        None if set(names) & set(select.joins.scope.aliases) else select.outputs.get(select.joins.scope.identity(node))
    )
