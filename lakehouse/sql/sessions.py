"""Spark applies a filter on the bounds of a session to single rows, so its result depends on how a query is run."""

from sqlglot import exp

from lakehouse.sql.expressions import has_sessions
from lakehouse.sql.parsing import Unproven


def require_unfiltered_sessions(query: exp.Expr) -> None:
    """Raises if a condition in a query of several SELECTs may test a session's bounds. It goes by names alone."""
    selects = list(query.find_all(exp.Select))
    if len(selects) == 1 or not any(map(has_sessions, selects)):
        return
    bounds = {"session_window"}
    for _ in selects:
        bounds |= {item.alias_or_name.lower() for each in selects for item in each.expressions if _names(item) & bounds}
    is_positional = query.find(exp.SetOperation) or any(alias.columns for alias in query.find_all(exp.TableAlias))
    for clause in query.find_all(exp.Where, exp.Having, exp.Join):
        if is_positional or clause.args.get("method") or _tested_in(clause) & bounds:
            raise Unproven("a condition that may test the start or the end of a session")


def _tested_in(clause: exp.Expr) -> set[str]:
    if not isinstance(clause, exp.Join):
        return _names(clause)
    parts = [clause.args.get("on"), *(clause.args.get("using") or ())]
    return {name for part in parts if part for name in _names(part)}


def _names(node: exp.Expr) -> set[str]:
    return {name.name.lower() for name in node.find_all(exp.Identifier)}
