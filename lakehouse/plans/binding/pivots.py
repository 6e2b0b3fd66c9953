"""Reads a PIVOT or an UNPIVOT."""

from collections.abc import Sequence

from sqlglot import exp

from lakehouse.column_names import quote
from lakehouse.plans.binding.joins import Derive
from lakehouse.plans.binding.scope import Scope, Slot, columns_of
from lakehouse.plans.nodes import Node
from lakehouse.plans.pivots import Pivot, Unpivot
from lakehouse.sql.clock import readings
from lakehouse.sql.columns import Column, Columns
from lakehouse.sql.expressions import bare, called, depends_on_order, require_understood
from lakehouse.sql.parsing import Parsed, Unproven, span_of

# Spark gives null for a value that a group lacks if the aggregates are all of one of these sets, and else their result
# for no rows.
_NULL_WITHOUT_ROWS, _NUMERIC = {"avg", "max", "min", "sum"}, {"avg", "count", "sum"}


def build_pivot(parsed: Parsed, pivot: exp.Pivot, source: Slot, derive: Derive) -> Node:
    columns, fields = source.node.columns, pivot.args["fields"]
    if (
        len(fields) != 1
        or columns.is_open
        or not all(column.name for column in columns.known)
        or readings(parsed.tokens_in(span_of(pivot)))
    ):
        raise Unproven(parsed.shown(pivot))
    field, terms = fields[0], columns_of(source, 0)
    scope = Scope(visible=terms, by_alias={source.alias.lower(): terms})
    taken = [*field.expressions] if pivot.unpivot else [*pivot.expressions, field.this]
    used = [scope.resolve(name) for part in taken for name in part.find_all(exp.Column)]
    if any(term.column is None for term in used) or pivot.find(exp.Query):
        raise Unproven(parsed.shown(pivot))
    kept = [index for index in range(len(terms)) if all(term.column != index for term in used)]
    known, rows = [columns.known[index] for index in kept], f"_s AS {quote(source.alias)}"
    start, end = span_of(pivot)
    clause = parsed.between((start, span_of(pivot.args["alias"])[0] if pivot.alias else end))
    if pivot.unpivot:
        is_exact = all(term.value.is_exact for term in used)
        names = [name.name for part in (field.this, *pivot.expressions) for name in part.find_all(exp.Identifier)]
        result = Columns([*known, *(Column(name, None, is_exact) for name in names)], is_open=False)
        return Unpivot(columns=result, child=source.node, sql=f"SELECT * FROM {rows} {clause}", kept=kept)
    for aggregate in pivot.expressions:
        require_understood(parsed, aggregate)
    result = Columns([*known, *_pivoted(parsed, pivot, scope)], is_open=False)
    if not _can_total_first(pivot):
        has_ties = any(map(depends_on_order, pivot.walk()))
        return Pivot(
            columns=result, child=source.node, sql=f"SELECT * FROM {rows} {clause}", kept=kept, has_ties=has_ties
        )
    keys = [*(quote(column.name or "") for column in known), *(quote(n.name) for n in field.this.find_all(exp.Column))]
    totals = [f"{parsed.of(bare(aggregate))} AS _total{n}" for n, aggregate in enumerate(pivot.expressions)]
    child = derive(f"SELECT {', '.join([*keys, *totals])} FROM {rows} GROUP BY {', '.join(keys)}", {"_s": source.node})
    picks = (f"max(_total{n}) AS {quote(each.alias or 'total')}" for n, each in enumerate(pivot.expressions))
    sql = f"SELECT * FROM _s PIVOT ({', '.join(picks)} FOR {parsed.of(field)})"
    return Pivot(columns=result, child=child, sql=sql, kept=range(len(kept)), has_ties=False)


def _can_total_first(pivot: exp.Pivot) -> bool:
    """Whether to aggregate by the pivot's column too, so that totals can be stored, and then only to spread those."""
    names = {called(bare(aggregate)) for aggregate in pivot.expressions}
    is_qualified = any(name.table for name in pivot.args["fields"][0].find_all(exp.Column))
    return (names <= _NULL_WITHOUT_ROWS or names <= _NUMERIC) and not is_qualified


def _pivoted(parsed: Parsed, pivot: exp.Pivot, scope: Scope) -> Sequence[Column]:
    """The columns for each value and each aggregate, under the names that Spark gives them."""
    columns = []
    for value in pivot.args["fields"][0].expressions:
        is_plain = isinstance(value, exp.Literal) and (value.is_string or value.name == str(value.to_py()))
        if not (value.alias or is_plain):
            raise Unproven(f"the PIVOT's value {parsed.shown(value)}, which has no alias")
        for aggregate in pivot.expressions:
            if len(pivot.expressions) > 1 and not aggregate.alias:
                raise Unproven(f"the PIVOT's {parsed.shown(aggregate)}, which has no alias")
            suffix = f"_{aggregate.alias}" if len(pivot.expressions) > 1 else ""
            is_exact = scope.term(aggregate, parsed.of).value.is_exact
            columns.append(Column((value.alias or value.name) + suffix, None, is_exact))
    return columns
