"""Finds the parts of a query that have ties, and gives each its new text."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from lakehouse.sql.expressions import is_aggregate
from lakehouse.sql.parsing import Parsed, Span, Unproven, span_of
from lakehouse.sql.ties.aggregates import Call, argument_keys, by_own_values, in_order
from lakehouse.sql.ties.keys import Describe, Types
from lakehouse.sql.ties.limits import chooses_rows, limit_rewrites
from lakehouse.sql.ties.pipes import pipe_rewrites
from lakehouse.sql.ties.rows import Entry, inherited_order
from lakehouse.sql.ties.windows import tied_windows, window_rewrites


def has_ties(parsed: Parsed) -> bool:
    """Whether SQL may allow the query several answers. Raises `Refused` if it cannot be given one."""
    try:
        return not parsed.unparsed and _has_ties(parsed)
    except Unproven:  # A part has no place in the text. Breaking the ties will say so, unless Spark finds a mistake.
        return True


def _has_ties(parsed: Parsed) -> bool:
    for call in _aggregates(parsed):
        if call.follows_order:
            inherited_order(parsed, _owner(call.node), call.node)
    windows = [window for select in parsed.tree.find_all(exp.Select) for window in tied_windows(parsed, select)]
    limits = [node for node in parsed.tree.walk() if chooses_rows(parsed, node)]
    return bool(pipe_rewrites(parsed) or _aggregates(parsed) or windows or limits)


def with_ties_broken(parsed: Parsed, describe: Describe) -> Parsed:
    """The same query, whose parts give a text that has only one answer."""
    types, rewrites = Types(parsed, describe), pipe_rewrites(parsed)
    aggregates = defaultdict[int, list[Call]](list)
    for call in _aggregates(parsed):
        aggregates[id(_owner(call.node))].append(call)
    for node in parsed.tree.walk():
        if id(node) in aggregates:
            rewrites |= _aggregate_rewrites(types, node, aggregates[id(node)])
        if isinstance(node, exp.Select):
            rewrites |= window_rewrites(types, node)
        if chooses_rows(parsed, node):
            rewrites |= limit_rewrites(types, node)
    return replace(parsed, rewrites=rewrites)


def _aggregates(parsed: Parsed) -> list[Call]:
    calls = (Call(node) for node in parsed.tree.walk(bfs=False) if is_aggregate(node))
    return [call for call in calls if call.has_ties]


def _owner(call: exp.Expr) -> exp.Expr | None:
    return call.find_ancestor(exp.Query, exp.Pivot)


def _aggregate_rewrites(types: Types, owner: exp.Expr, calls: Sequence[Call]) -> dict[Span, str]:
    rewrites = {span_of(call.node): by_own_values(call) for call in calls if not call.needs_places}
    if not (placed := [call for call in calls if call.needs_places]):
        return rewrites
    keys, listed = [Entry(key) for key in argument_keys(types, owner, placed)], [call.value for call in placed]
    for call, value in zip(placed, types.values(listed, types.of_rows(owner, listed)), strict=True):
        leading = inherited_order(types.parsed, owner, call.node) if call.follows_order else []
        rewrites[span_of(call.node)] = in_order(call, value, [*leading, *keys])
    return rewrites
