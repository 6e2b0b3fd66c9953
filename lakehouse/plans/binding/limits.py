"""Finds the LIMITs and the ranks that keep only the first rows, so that those can be stored."""

from dataclasses import replace

from sqlglot import exp

from lakehouse.column_names import quote
from lakehouse.plans.binding.scope import Term
from lakehouse.plans.first import MAX_CHOSEN, Limit, Ranked
from lakehouse.plans.nodes import Node
from lakehouse.plans.select import Select
from lakehouse.plans.sums import sums_of
from lakehouse.plans.top import top_of
from lakehouse.sql.expressions import bare, called

_RANKS = ("dense_rank", "rank", "row_number")


def with_stored_limit(select: Select, *, is_root: bool) -> Node:
    """The first rows of a whole query need no other place than its table, nor do those of stored totals."""
    top = top_of(select)
    if top is None or not top.below.is_exact or top.offset + top.count > MAX_CHOSEN:
        return select
    if (is_root and top.is_shown) or sums_of(select) or select.reads_clock_late or not select.inputs:
        return select
    assert select.limit is not None
    shown = select.joins.draft.parsed.shown(select.limit)
    return Limit(columns=select.columns, child=top.below, identity=id(select.limit), shown=shown, top=top)


def store_ranks(select: Select) -> None:
    """Where it keeps only the first places of a subquery's rank, has that subquery read only the rows in those."""
    for slot, tests in select.core.filters.items():
        if isinstance(inner := select.children[slot], Select) and _only_ranks_one_slot(inner):
            for test in tests:
                if (ranked := _ranked(select, inner, test)) is not None:
                    inner.core.slots[0] = replace(inner.core.slots[0], node=ranked)
                    break


def _only_ranks_one_slot(select: Select) -> bool:
    if select.grouping or select.is_distinct or select.limit or select.tree.args.get("laterals"):
        return False
    is_alone = len(select.children) == 1 and not select.core.slots[0].names and select.children[0].is_exact
    is_global = len(select.windows) == 1 and not select.windows[0].partition
    return is_alone and is_global and not (select.tree.args.get("windows") or select.reads_fixed_time)


def _ranked(select: Select, inner: Select, test: Term) -> Ranked | None:
    comparison = test.node
    if not isinstance(comparison, exp.LT | exp.LTE | exp.EQ) or not comparison.expression.is_int:
        return None
    index, places = select.joins.term(comparison.this).column, comparison.expression.to_py()
    call = bare(inner.items[index].node or exp.Null()) if index is not None else None
    if not isinstance(call, exp.Window) or called(call.this) not in _RANKS or places > MAX_CHOSEN:
        return None
    if not all(inner.joins.term(name).is_bound for name in call.find_all(exp.Column)):
        return None
    draft, slot = inner.joins.draft, inner.core.slots[0]
    where = f"WHERE {inner.core.where}" if inner.core.where else ""
    ranks = f"SELECT *, {draft.text(call)} AS _place FROM _s AS {quote(slot.alias)} {where}"
    sql = f"SELECT * EXCEPT (_place) FROM ({ranks}) WHERE _place <= {places}"
    return Ranked(
        columns=slot.node.columns, child=slot.node, identity=id(comparison), shown=draft.parsed.shown(call), sql=sql
    )
