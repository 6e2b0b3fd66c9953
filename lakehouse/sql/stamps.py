"""Finds the columns of a result that are just the clock. Such a stamp tells when its row last changed."""

from collections.abc import Iterator
from datetime import UTC, datetime

from sqlglot import exp

from lakehouse.sql.clock import readings
from lakehouse.sql.expressions import bare, is_star_in_call
from lakehouse.sql.names import ctes_for, name_of
from lakehouse.sql.parsing import Parsed, Span, is_placed, span_of
from lakehouse.sql.ties.rows import only_source

UNSTAMPED = datetime(1970, 1, 1, tzinfo=UTC)
"""The time that a stamp has until its row is written, so that rows which differ in nothing else are equal."""


def stamps_in(parsed: Parsed) -> dict[str, Span]:
    """Each stamp's name and its reading of the clock. Nothing may be computed from one."""
    spans = {each.span for each in readings(parsed.tokens) if each.type == "timestamp" and each.days is None}
    if not spans or any(map(is_star_in_call, parsed.tree.walk())):
        return {}
    found, above = {}, list[exp.Select]()
    for select in _selects_below(parsed.tree):
        for item in select.expressions:
            value = _without_cast(item)
            is_clock = item.alias and is_placed(value) and span_of(value) in spans
            if is_clock and all(_passes(each, item.alias) for each in above) and _is_only_selected(parsed, item):
                found[item.alias] = span_of(value)
        above.append(select)
    return found


def _selects_below(query: exp.Expr | None) -> Iterator[exp.Select]:
    """The SELECTs of which each reads only the next, and is the only one to do so."""
    while query and not _is_reshaped(query):
        if isinstance(cte := query.parent, exp.CTE) and (cte.alias_column_names or _times_read(cte) > 1):
            return
        if isinstance(query, exp.Select):
            yield query
            if (first := query.args.get("from_")) and _is_reshaped(first.this):
                return
        query = only_source(query)


def _is_reshaped(table: exp.Expr) -> bool:
    return bool(table.alias_column_names or table.args.get("pivots"))


def _times_read(cte: exp.CTE) -> int:
    tables = (table for table in cte.root().find_all(exp.Table) if name_of(table) == cte.alias.lower())
    return sum(ctes_for(table).get(name_of(table)) is cte for table in tables)


def _without_cast(item: exp.Expr) -> exp.Expr:
    value = bare(item)
    is_timestamp = isinstance(value, exp.Cast) and value.to.sql("spark").upper() in ("TIMESTAMP", "TIMESTAMP_LTZ")
    return bare(value.this) if is_timestamp else value


def _passes(select: exp.Select, name: str) -> bool:
    plain = (item for item in select.expressions if isinstance(item, exp.Column | exp.Star))
    return any(item.is_star or item.name == name for item in plain)


def _is_only_selected(parsed: Parsed, item: exp.Expr) -> bool:
    """Whether its name occurs elsewhere only as a whole entry of a select list."""
    others = (name for name in parsed.tree.find_all(exp.Identifier) if name.parent is not item)
    columns = (name.parent for name in others if name.name.lower() == item.alias.lower())
    return all(isinstance(column, exp.Column) and isinstance(column.parent, exp.Select) for column in columns)
