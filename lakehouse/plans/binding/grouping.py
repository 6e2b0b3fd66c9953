"""GROUP BY, with its aliases, positions, ALL, ROLLUP, CUBE and GROUPING SETS."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sqlglot import exp

from lakehouse.plans.binding.joins import Joins
from lakehouse.plans.binding.scope import Term
from lakehouse.sql.expressions import GROUPING_SETS, TIME_WINDOWS, bare, called, elements_of, has_aggregate, parts_of
from lakehouse.sql.parsing import Unproven


@dataclass(frozen=True)
class Grouping:
    keys: Sequence[Term]
    """Every expression by which rows are grouped, but for a time window."""

    always: Sequence[Term]
    """The keys that every grouping set has."""

    window: exp.Expr | None = None
    """The call of `window` or `session_window` among the keys."""

    has_sets: bool = False


def read_grouping(joins: Joins, select: exp.Select, items: Sequence[Term]) -> Grouping | None:
    later = [*select.expressions, *filter(None, [select.args.get("order")])]
    if (group := select.args.get("group")) is None:
        return Grouping([], []) if select.args.get("having") or any(map(has_aggregate, later)) else None
    if group.args.get("all"):
        plain = [item for item in items if not (item.node and has_aggregate(item.node))]
        # A constant splits no group. But with only that key, no rows give no group, unlike without a GROUP BY.
        listed = [item for item in plain if item.slots] or plain[:1]
        return _grouping(listed, listed, has_sets=False)

    def terms(part: exp.Expr) -> list[Term]:
        return [_key(joins, select, items, element) for element in elements_of(part)]

    suffixes = [part for name in ("rollup", "cube", "grouping_sets") for part in group.args.get(name) or ()]
    always = []
    for part in group.expressions * (not suffixes) + suffixes:
        if isinstance(part, exp.GroupingSets):
            first, *others = ([] if isinstance(each, GROUPING_SETS) else terms(each) for each in part.expressions)
            always += [key for key in first if all(key.identity in {k.identity for k in other} for other in others)]
        elif not isinstance(part, GROUPING_SETS):
            always += terms(part)
    keys = [key for part in (*group.expressions, *suffixes) for key in terms(part)]
    if any(isinstance(part, exp.Tuple) for part in group.expressions):
        raise Unproven(joins.draft.parsed.shown(group))
    return _grouping(keys, always, has_sets=group.find(*GROUPING_SETS) is not None)


def window_terms(grouping: Grouping, window: Term) -> list[Term]:
    """The keys that a tumbling or sliding window gives: itself, its start and its end."""
    if called(grouping.window or exp.Null()) != "window" or grouping.has_sets:
        return []
    fields = (replace(window, sql=f"{window.sql}.{edge}", identity=f"window.{edge}") for edge in ("start", "end"))
    return [replace(window, identity="window"), *fields]


def _grouping(keys: Sequence[Term], always: Sequence[Term], *, has_sets: bool) -> Grouping:
    windows = [key.node for key in keys if key.node and _has_window(key)]
    if windows and (called(windows[0]) not in TIME_WINDOWS or len(windows) > 1):
        raise Unproven(f"the time window in GROUP BY {windows[0].sql('spark')}")

    def plain(terms: Sequence[Term]) -> list[Term]:
        return list({term.identity: term for term in terms if not _has_window(term)}.values())

    return Grouping(plain(keys), plain(always), windows[0] if windows else None, has_sets)


def _has_window(key: Term) -> bool:
    return key.node is not None and any(called(part) in TIME_WINDOWS for part in parts_of(key.node))


def _key(joins: Joins, select: exp.Select, items: Sequence[Term], element: exp.Expr) -> Term:
    node = bare(element)
    if isinstance(node, exp.Literal) and node.is_int:
        if any(item.is_star for item in select.expressions) or not 0 < int(node.name) <= len(items):
            raise Unproven(f"GROUP BY {node.name}")
        return items[int(node.name) - 1]
    if isinstance(node, exp.Column) and not node.table and not joins.scope.find(node):
        for item in items:
            if (item.value.name or "").lower() == node.name.lower():
                return item
    return joins.term(element)
