"""LIMIT and OFFSET, which choose among the rows that tie in their ORDER BY, or among all if there is none."""

from collections.abc import Sequence

from sqlglot import TokenType, exp

from lakehouse.column_names import quote
from lakehouse.sql.columns import Column
from lakehouse.sql.parsing import Parsed, Refused, Span, is_placed, reference, span_of
from lakehouse.sql.ties.keys import Types, Value, text_keys
from lakehouse.sql.ties.rows import keeps_order, order_of, sorted_source


def chooses_rows(parsed: Parsed, query: exp.Expr) -> bool:
    """Whether it has a clause LIMIT or OFFSET, and it matters which rows those keep."""
    clauses = [each for each in map(query.args.get, ("limit", "offset")) if isinstance(each, exp.Limit | exp.Offset)]
    own = [clause for clause in clauses if is_placed(clause) and not _is_step_of_pipe(parsed, clause)]
    return any(clause.expression.name.upper() != "ALL" for clause in own) and not isinstance(query.parent, exp.Exists)


def _is_step_of_pipe(parsed: Parsed, clause: exp.Expr) -> bool:
    return parsed.tokens_in((0, span_of(clause)[0]))[-1].token_type == TokenType.PIPE_GT


def result_keys(columns: Sequence[Column]) -> list[str]:
    """Entries for the ORDER BY of a query with these columns, on which only equal rows tie."""
    names = [(column.name or "").lower() for column in columns]
    values = [Value(quote(column.name or ""), column.type) for column in columns]
    positions = [str(index + 1) for index, value in enumerate(values) if value.has_order]
    # A name with a bracket may be one that Spark has made up, from a text that batches put in other words.
    named = [
        value
        for value, name in zip(values, names, strict=True)
        if not value.has_order or (names.count(name) == 1 and "(" not in name)
    ]
    return [*positions, *text_keys(named)]


def limit_rewrites(types: Types, query: exp.Expr) -> dict[Span, str]:
    is_plain = not isinstance(query, exp.Select) or (keeps_order(query) and not _has_subquery_test(query))
    if not order_of(query) and is_plain and (chain := sorted_source(query)):
        query = chain[0]  # Spark keeps a subquery's order for a LIMIT, so the ties are broken there.
    keys, order = _keys(types, query), order_of(query)
    rewrites = {span_of(spread): "" for spread in filter(None, [query.args.get("distribute")])}
    if order is None:
        first = min(span_of(clause) for clause in filter(None, map(query.args.get, ("limit", "offset"))))
        return rewrites | {first: f"ORDER BY {', '.join(keys)} {reference(first)}"}
    if isinstance(order.expressions[0].this, exp.Var):  # ORDER BY ALL
        given = [f"{key} {_direction(order.expressions[0])}" for key in keys]
        return {span_of(order): f"ORDER BY {', '.join(given)}"}
    return rewrites | {span_of(order): f"ORDER BY {', '.join([*map(reference, order.expressions), *keys])}"}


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
