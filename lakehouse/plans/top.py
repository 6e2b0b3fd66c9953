"""ORDER BY with LIMIT. While none of the first rows goes, the new first ones are among them and the rows that came."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sqlglot import exp

from lakehouse.plans.binding.scope import Term
from lakehouse.plans.select import Select
from lakehouse.sql.columns import Columns
from lakehouse.sql.expressions import bare
from lakehouse.sql.ties.rows import sorted_source


@dataclass(frozen=True)
class Top:
    below: Select
    """The SELECT without its limit, and with any values that it is sorted by and does not select."""

    order: Sequence[str]
    """The entries of its ORDER BY, with columns given by position."""

    count: int
    offset: int

    @property
    def is_shown(self) -> bool:
        """Whether the SELECT's own rows tell all that is needed of the first ones."""
        return not (self.offset or self.below.hidden)


def top_of(select: Select) -> Top | None:
    limit, offset = select.tree.args.get("limit"), select.tree.args.get("offset")
    if not (select.limit and limit) or select.columns.is_open or (not select.order and sorted_source(select.tree)):
        return None
    if not all(
        isinstance(clause.expression, exp.Literal) and clause.expression.is_int for clause in (limit, offset or limit)
    ):
        return None
    order, hidden, width = [], list[Term](), len(select.items)
    for entry in select.order.expressions if select.order else ():
        if (index := _column(select, bare(entry.this))) is None:
            if not _can_be_selected(select, entry.this):
                return None
            index = width + len(hidden)
            hidden.append(select.joins.term(entry.this))
        direction = "DESC" if entry.args.get("desc") else "ASC"
        order.append(f"{index + 1} {direction} NULLS {'FIRST' if entry.args.get('nulls_first') else 'LAST'}")
    added = [replace(term, value=replace(term.value, name=f"_order{n}")) for n, term in enumerate(hidden)]
    below = replace(
        select,
        order=None,
        limit=None,
        items=[*select.items, *added],
        columns=Columns([*select.columns.known, *(term.value for term in added)], is_open=False),
        hidden=[f"{term.sql} AS {term.value.name}" for term in added],
    )
    return Top(below, order, int(limit.expression.name), int(offset.expression.name) if offset else 0)


def _can_be_selected(select: Select, node: exp.Expr) -> bool:
    """Whether an entry of the ORDER BY would mean the same in the select list."""
    names = {name.name.lower() for name in node.find_all(exp.Column) if not name.table}
    is_plain = not (isinstance(node, exp.Var | exp.Literal) or node.find(exp.Window, exp.Query) or select.is_distinct)
    return is_plain and names.isdisjoint(select.joins.scope.aliases)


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
