"""LIMIT and OFFSET, which choose among the rows that tie in their ORDER BY, or among all if there is none."""

from collections.abc import Sequence

from sqlglot import exp

from lakehouse.querying.nodes import Column
from lakehouse.querying.parsing import Refused, Span, quoted, reference, written_at
from lakehouse.querying.ties.keys import Types, Value, text_key
from lakehouse.querying.ties.rows import keeps_order, order_of, sorted_source


def chooses_rows(query: exp.Expr) -> bool:
    """Whether it has a LIMIT or an OFFSET, and it matters which rows those keep."""
    limit = query.args.get("limit")
    is_limited = isinstance(limit, exp.Limit) and limit.expression.name.upper() != "ALL"
    return (is_limited or bool(query.args.get("offset"))) and not isinstance(query.parent, exp.Exists)


def result_keys(columns: Sequence[Column]) -> list[str]:
    """Entries for the ORDER BY of a query with these columns, on which only equal rows tie."""
    names = [(column.name or "").lower() for column in columns]
    values = [Value(quoted(column.name or ""), column.type) for column in columns]
    positions = [str(index + 1) for index, value in enumerate(values) if value.has_order]
    # A name with a bracket may be one that Spark has made up, from a text that batches put in other words.
    named = [
        value
        for value, name in zip(values, names, strict=True)
        if not value.has_order or (names.count(name) == 1 and "(" not in name)
    ]
    return [*positions, *text_key(named)]


def limit_rewrites(types: Types, query: exp.Expr) -> dict[Span, str]:
    is_plain = not isinstance(query, exp.Select) or (keeps_order(query) and not _has_subquery_test(query))
    if not order_of(query) and is_plain and (chain := sorted_source(query)):
        query = chain[0]  # Spark keeps a subquery's order for a LIMIT, so the ties are broken there.
    keys, order = _keys(types, query), order_of(query)
    rewrites = {written_at(spread): "" for spread in filter(None, [query.args.get("distribute")])}
    if order is None:
        first = min(written_at(clause) for clause in filter(None, map(query.args.get, ("limit", "offset"))))
        return rewrites | {first: f"ORDER BY {', '.join(keys)} {reference(first)}"}
    if isinstance(order.expressions[0].this, exp.Var):  # ORDER BY ALL
        given = [f"{key} {_direction(order.expressions[0])}" for key in keys]
        return {written_at(order): f"ORDER BY {', '.join(given)}"}
    return rewrites | {written_at(order): f"ORDER BY {', '.join([*map(reference, order.expressions), *keys])}"}


def _keys(types: Types, query: exp.Expr) -> list[str]:
    if (columns := types.of_result(query)) is not None:
        return result_keys(columns)
    selected = query.selects if isinstance(query, exp.Query) else []
    if not selected or any(item.is_star for item in selected):
        raise Refused(
            f"The columns of {types.parsed.shown(query)} are needed to choose among tied rows. Write out its star.",
            types.parsed.line_of(query),
        )
    return [str(index + 1) for index in range(len(selected))]


def _direction(entry: exp.Expr) -> str:
    return f"{'DESC' if entry.args.get('desc') else 'ASC'} NULLS {'FIRST' if entry.args.get('nulls_first') else 'LAST'}"


def _has_subquery_test(select: exp.Select) -> bool:
    """Spark makes a join of it, which keeps no order."""
    return bool((where := select.args.get("where")) and where.find(exp.Query))
