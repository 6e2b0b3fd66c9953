"""Questions about an expression's syntax, which need no knowledge of its tables."""

from collections.abc import Callable, Iterator

from sqlglot import exp

from lakehouse.sql import functions
from lakehouse.sql.parsing import Parsed, Unproven

TIME_WINDOWS = ("window", "session_window")
GROUPING_SETS = (exp.Rollup, exp.Cube, exp.GroupingSets)

_UNDERSTOOD = (
    *(exp.Column, exp.Identifier, exp.Star, exp.Dot, exp.Bracket, exp.Alias, exp.Aliases, exp.Paren, exp.Tuple),
    *(exp.Literal, exp.Null, exp.Boolean, exp.HexString, exp.RawString, exp.Interval, exp.IntervalSpan, exp.Var),
    *(exp.Add, exp.Sub, exp.Mul, exp.Div, exp.IntDiv, exp.Mod, exp.Neg, exp.DPipe, exp.Concat, exp.BitwiseNot),
    *(exp.BitwiseAnd, exp.BitwiseOr, exp.BitwiseXor, exp.BitwiseLeftShift, exp.BitwiseRightShift),
    *(exp.And, exp.Or, exp.Not, exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.NullSafeEQ, exp.NullSafeNEQ),
    *(exp.Is, exp.In, exp.Between, exp.Like, exp.ILike, exp.RegexpLike, exp.Escape, exp.Any, exp.All, exp.Exists),
    *(exp.Case, exp.If, exp.Cast, exp.DataType, exp.DataTypeParam, exp.ColumnDef, exp.Lambda, exp.Anonymous),
    *(exp.Extract, exp.Substring, exp.Trim, exp.Overlay, exp.StrPosition, exp.Distinct, exp.Filter, exp.Where),
    *(exp.Window, exp.WindowSpec, exp.Order, exp.Ordered, exp.WithinGroup, exp.IgnoreNulls, exp.RespectNulls),
    *(exp.Group, exp.Rollup, exp.Cube, exp.GroupingSets, exp.Having, exp.Query),
    *(exp.CurrentDate, exp.CurrentTimestamp),
)
_AROUND_A_CALL = (exp.Filter, exp.WithinGroup, exp.IgnoreNulls, exp.RespectNulls)


def require_understood(parsed: Parsed, expression: exp.Expr) -> None:
    for node in parts_of(expression):
        if isinstance(node, exp.Anonymous) and (called(node) not in functions.KNOWN or _is_qualified(node)):
            raise Unproven(f"the function {node.name}, which lakehouse does not know")
        if _lacks_arguments(node):
            raise Unproven(f"{parsed.shown(node)}, which has no argument")
        if is_star_in_call(node):
            raise Unproven(f"the star in {parsed.shown(node.find_ancestor(exp.Anonymous, exp.Tuple) or node)}")
        # Texts that are equal under a collation are not so once they are stored.
        has_collation = called(node) == "collate" or (isinstance(node, exp.DataType) and node.args.get("collate"))
        if has_collation or not isinstance(node, _UNDERSTOOD):
            raise Unproven(parsed.shown(node))


def parts_of(expression: exp.Expr, until: Callable[[exp.Expr], bool] = lambda _: False) -> Iterator[exp.Expr]:
    """The expression and all its parts. It yields subqueries and the parts that meet `until`, but not their insides."""
    return expression.walk(bfs=False, prune=lambda node: isinstance(node, exp.Query) or until(node))


def called(node: exp.Expr) -> str:
    """The name of the function that `node` calls, in lower case, or an empty text."""
    return node.name.lower() if isinstance(node, exp.Anonymous) else ""


def call_in(node: exp.Expr) -> exp.Expr:
    """Strips FILTER and the like from a call."""
    while isinstance(node, _AROUND_A_CALL):
        node = node.this
    return node


def is_aggregate(node: exp.Expr) -> bool:
    """Whether `node` is a whole aggregate call, with its FILTER, that has no OVER."""
    is_inner = isinstance(node.parent, (*_AROUND_A_CALL, exp.Window)) and node.arg_key == "this"
    return called(call_in(node)) in functions.AGGREGATES and not is_inner


def has_aggregate(expression: exp.Expr) -> bool:
    return any(map(is_aggregate, parts_of(expression)))


def depends_on_order(node: exp.Expr) -> bool:
    """Whether this part may give another value if tied rows come in another order."""
    is_frame_of_rows = isinstance(node, exp.WindowSpec) and str(node.args.get("kind")).upper() == "ROWS"
    return called(node) in functions.ORDERED | functions.POSITIONS or is_frame_of_rows


def uses_unnamed_columns(node: exp.Expr) -> bool:
    """Whether this part makes a query depend on columns that it does not name."""
    if isinstance(node, exp.Star) and (owner := node.parent):
        is_only_tested = isinstance(owner.parent, exp.Exists) and not owner.args.get("distinct")
        return not (_is_count_of_rows(node) or is_only_tested)
    is_renamed = isinstance(node, exp.Table) and node.alias_column_names
    return bool(is_renamed or isinstance(node, exp.Pivot) or (isinstance(node, exp.Join) and node.method))


def is_star_in_call(node: exp.Expr) -> bool:
    """Whether it hands all columns to a function, as in `hash(*)`."""
    is_inside = isinstance(node, exp.Star) and node.find_ancestor(exp.Anonymous, exp.Query, exp.Tuple)
    return isinstance(is_inside, exp.Anonymous | exp.Tuple) and not _is_count_of_rows(node)


def groups_by_constants(query: exp.Expr) -> bool:
    """Whether it has a GROUP BY ALL in which no key reads a column."""
    selects = (group.parent_select for group in query.find_all(exp.Group) if group.args.get("all"))
    keys = ([item for item in select.expressions if not has_aggregate(item)] for select in selects if select)
    return any(items and not any(item.find(exp.Column, exp.Star) for item in items) for items in keys)


def misleads_optimizer(select: exp.Select) -> bool:
    """Whether Spark may go wrong on what is done with its result.

    It fails on the union of a column that is a subquery. And it applies a filter on the bounds of a session to single
    rows, before they are merged into sessions.
    """
    return has_sessions(select) or any(item.find(exp.Query) for item in select.expressions)


def has_sessions(select: exp.Expr) -> bool:
    group = select.args.get("group")
    return group is not None and any(called(part) == "session_window" for part in group.walk())


def is_scalar(subquery: exp.Expr) -> bool:
    """Whether a subquery in an expression stands for one value."""
    return subquery.arg_key != "query" and not isinstance(subquery.parent, exp.Exists | exp.Any | exp.All)


def conjuncts(condition: exp.Expr | None) -> list[exp.Expr]:
    if condition is None:
        return []
    found = condition.walk(bfs=False, prune=lambda node: not isinstance(node, exp.And | exp.Paren))
    return [node for node in found if not isinstance(node, exp.And | exp.Paren)]


def bare(node: exp.Expr) -> exp.Expr:
    """Strips an alias and brackets."""
    while isinstance(node, exp.Alias | exp.Paren):
        node = node.this
    return node


def require_only(parsed: Parsed, node: exp.Expr, *allowed: str) -> None:
    """Raises unless the clauses of `node` are among those `allowed`."""
    for key, value in node.args.items():
        if value and key not in allowed:
            part = value[0] if isinstance(value, list) else value
            raise Unproven(parsed.shown(part if isinstance(part, exp.Expr) else node))


def _lacks_arguments(node: exp.Expr) -> bool:
    needs_some = called(node) in (*functions.AGGREGATES, *TIME_WINDOWS) and called(node) != "grouping_id"
    return (needs_some or isinstance(node, exp.Distinct)) and not node.expressions


def _is_qualified(call: exp.Expr) -> bool:
    return isinstance(call.parent, exp.Dot) and call.arg_key == "expression"


def _is_count_of_rows(star: exp.Expr) -> bool:
    return star.parent is not None and called(star.parent) == "count"


def elements_of(part: exp.Expr) -> Iterator[exp.Expr]:
    """The expressions in one entry of a GROUP BY."""
    if isinstance(part, (*GROUPING_SETS, exp.Tuple)):
        for each in part.expressions:
            yield from elements_of(each)
    else:
        yield part
