"""What tells the rows of one SELECT apart, and the order in which a subquery hands them to it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sqlglot import exp

from lakehouse.column_names import quote
from lakehouse.sql.expressions import TIME_WINDOWS, bare, called, elements_of, has_aggregate, parts_of
from lakehouse.sql.names import ctes_for, name_of
from lakehouse.sql.parsing import Parsed, Refused, reference
from lakehouse.sql.ties.keys import Types, Value, keys_of


class Entry(NamedTuple):
    """An entry of an ORDER BY."""

    sql: str
    is_descending: bool = False
    has_nulls_first: bool = True

    def __str__(self) -> str:
        direction = "DESC" if self.is_descending else "ASC"
        return f"{self.sql} {direction} NULLS {'FIRST' if self.has_nulls_first else 'LAST'}"


def later_parts(select: exp.Select) -> list[exp.Expr]:
    """The clauses that can have aggregates and window functions."""
    clauses = (select.args.get(name) for name in ("having", "order"))
    return [*select.expressions, *(select.args.get("windows") or ()), *filter(None, clauses)]


def is_grouped(select: exp.Select) -> bool:
    return bool(select.args.get("group") or select.args.get("having")) or any(map(has_aggregate, later_parts(select)))


def row_keys(types: Types, select: exp.Select) -> list[str]:
    """Sort keys for the rows that the window functions of a SELECT see. Rows that tie on them are equal to it."""
    keys = _group_keys(types, select) if is_grouped(select) else _column_keys(types, select)
    return keys or ["1"]


def _column_keys(types: Types, select: exp.Select) -> list[str]:
    """The columns of the FROM that the SELECT uses, from left to right."""
    if (columns := types.of_rows(select, ["*"])) is None:
        return keys_of([Value("*", None)])
    parts = [part for clause in later_parts(select) for part in clause.walk()]
    if not any(isinstance(part, exp.Star) and called(part.parent or part) != "count" for part in parts):
        used = {part.name.lower() for part in parts if isinstance(part, exp.Identifier)}
        columns = [column for column in columns if (column.name or "").lower() in used]
    names = [(column.name or "").lower() for column in columns]
    # A name with a bracket may be one that Spark has made up, from a text that batches put in other words.
    if len(set(names)) == len(names) and not any("(" in name for name in names):
        return keys_of([Value(quote(column.name or ""), column.type) for column in columns])
    (row,) = types.values(["struct(*)"], types.of_rows(select, ["struct(*)"]))
    return keys_of([row])


def _group_keys(types: Types, select: exp.Select) -> list[str]:
    listed = [_key_text(node) for node in group_nodes(select)]
    if (group := select.args.get("group")) and group.find(exp.Rollup, exp.Cube, exp.GroupingSets):
        listed.append("grouping_id()")
    return keys_of(types.values(listed, types.of_result(select, listed))) if listed else []


def _key_text(node: exp.Expr) -> str:
    if called(node) in TIME_WINDOWS:
        return f"{called(node)}.start"
    return f"struct({reference(node)})" if node.is_star else reference(node)


def group_nodes(select: exp.Select) -> list[exp.Expr]:
    """The expressions by which a SELECT groups, with those of its select list in place of aliases and positions."""
    if (group := select.args.get("group")) is None:
        return []
    if group.args.get("all"):
        return [bare(item) for item in select.expressions if _is_of_one_row(item)]
    suffixes = [part for name in ("rollup", "cube", "grouping_sets") for part in group.args.get(name) or ()]
    elements = (bare(element) for part in (*group.expressions, *suffixes) for element in elements_of(part))
    return list(dict.fromkeys(_meant_by(element, select) for element in elements))


def _meant_by(element: exp.Expr, select: exp.Select) -> exp.Expr:
    if isinstance(element, exp.Literal) and element.is_int and 0 < int(element.name) <= len(select.expressions):
        return bare(select.expressions[int(element.name) - 1])
    if called(element) in TIME_WINDOWS:  # If the SELECT names the window, stored totals have it under that name.
        names = (name for clause in later_parts(select) for name in parts_of(clause) if isinstance(name, exp.Column))
        return next((name for name in names if name.parts[0].name.lower() == called(element)), element)
    if isinstance(element, exp.Column) and not element.table:
        for item in select.expressions:
            # A column of that name comes before the alias, and there is one if the aliased expression reads it.
            reads_it = any(name.name.lower() == element.name.lower() for name in item.find_all(exp.Column))
            if item.alias.lower() == element.name.lower() and _is_of_one_row(item) and not reads_it:
                return bare(item)
    return element


def _is_of_one_row(item: exp.Expr) -> bool:
    return not (has_aggregate(item) or any(isinstance(part, exp.Window) for part in parts_of(item)))


def sorted_source(query: exp.Expr) -> list[exp.Expr]:
    """The queries through which rows reach `query` from one that sorts them, that one first. Empty if none does."""
    chain: list[exp.Expr] = []
    while (source := only_source(query)) is not None and not any(source is seen for seen in chain):
        chain.insert(0, source)
        if order_of(source):
            return chain
        if isinstance(source, exp.Select) and not keeps_order(source):
            break
        query = source
    return []


def keeps_order(select: exp.Select) -> bool:
    is_reshaped = is_grouped(select) or select.args.get("distinct")
    return not (is_reshaped or any(item.find(exp.Window, exp.Query) for item in select.expressions))


def order_of(query: exp.Expr) -> exp.Expr | None:
    return next(filter(None, map(query.args.get, ("order", "sort", "cluster"))), None)


def only_source(query: exp.Expr) -> exp.Expr | None:
    if isinstance(query, exp.Subquery):
        return query.this if isinstance(query.this, exp.Query) else None
    if not isinstance(query, exp.Select) or query.args.get("joins") or not (first := query.args.get("from_")):
        return None
    if isinstance(table := first.this, exp.Table):
        cte = ctes_for(table).get(name_of(table)) if table.name else None
        return cte.this if cte else None
    return table if isinstance(table, exp.Subquery) else None


def inherited_order(parsed: Parsed, select: exp.Expr | None, call: exp.Expr) -> list[Entry]:
    """The order of a sorted subquery that `select` reads. SQL promises none, but whoever sorts it there means it."""
    if select is None or not (chain := sorted_source(select)):
        return []
    order = order_of(chain[0])
    assert order is not None
    return [_inherited_entry(parsed, entry, chain, call) for entry in order.expressions]


def _inherited_entry(parsed: Parsed, entry: exp.Expr, chain: Sequence[exp.Expr], call: exp.Expr) -> Entry:
    key = bare(entry.this if isinstance(entry, exp.Ordered) else entry)
    for query in chain:
        if (name := next(_names_for(key, query, may_be_alias=query is chain[0]), None)) is None:
            raise Refused(
                f"{parsed.shown(call)} takes its rows in the order of a subquery, which does not select "
                f"{parsed.shown(entry)} as a column. Select it there under a name, or take that order out.",
                parsed.line_of(call),
            )
        key = exp.column(name)
    return Entry(quote(key.name), bool(entry.args.get("desc")), entry.args.get("nulls_first", True))


def _names_for(key: exp.Expr, query: exp.Expr, *, may_be_alias: bool) -> Iterator[str]:
    """The names under which a query's result has the value `key`."""
    name = key.name.lower() if isinstance(key, exp.Column) else None
    renaming = query.parent if isinstance(query.parent, exp.CTE) else query
    if not isinstance(query, exp.Select):
        yield from [key.name] if name and not renaming.alias_column_names else []
        return
    names = renaming.alias_column_names or [item.alias or _column_name(item) for item in query.expressions]
    pairs = [(own, bare(item)) for own, item in zip(names, query.expressions, strict=False)]
    if may_be_alias and isinstance(key, exp.Literal) and key.is_int:
        yield from filter(None, names[int(key.name) - 1 : int(key.name)])
    if may_be_alias and name and not key.text("table"):
        yield from (own for own, item in zip(names, query.expressions, strict=False) if item.alias.lower() == name)
    yield from (own for own, item in pairs if own and (item == key or (name and _column_name(item).lower() == name)))
    if name and query.is_star and not renaming.alias_column_names:
        yield key.name


def _column_name(item: exp.Expr) -> str:
    return item.name if isinstance(item, exp.Column) and not item.is_star else ""
