"""Finds the tables that a query names."""

from collections.abc import Iterator, Mapping, Sequence

from sqlglot import exp

from lakehouse.column_names import quote
from lakehouse.sql.parsing import Edit, Parsed, parse, words_in


def tables_named(parsed: Parsed) -> dict[str, int]:
    """The line at which the query first names each table, by the name in lower case. Its CTEs are left out."""
    found = sorted((parsed.line_of(table), name_of(table)) for table in _tables(parsed))
    return {name: line for line, name in reversed(found)}


def with_plain_names(parsed: Parsed) -> Parsed:
    """Makes each `namespace.table` one quoted name, under which Spark can be handed a frame."""
    edits: list[Edit] = []
    for table in _tables(parsed):
        if len(table.parts) > 1:
            edits.append((table.meta["name"], quote(name_of(table)) + f" AS {quote(table.name)}" * (not table.alias)))
    names = {name_of(table) for table in _tables(parsed) if len(table.parts) > 1 and not table.alias}
    for column in parsed.tree.find_all(exp.Column):
        if len(parts := column.parts) > 2 and f"{parts[0].name}.{parts[1].name}".lower() in names:
            edits.append(((parts[0].meta["start"], parts[1].meta["start"]), ""))
    return parse(parsed.between((0, len(parsed.text)), edits)) if edits else parsed


def with_table_renamed(words: Sequence[str], name: str, other: str) -> list[str]:
    """Renames `namespace.table` in the words of a query `with_plain_names`, also where it qualifies a column."""
    short, other_short = name.rpartition(".")[2].lower(), other.rpartition(".")[2]
    own = [quote(name.lower()), "as", quote(short)]
    starts = {index for index in range(len(words)) if [word.lower() for word in words[index : index + 3]] == own}
    renamed = [quote(other.lower()) if word == own[0] else word for word in words]
    for index, word in enumerate(words if starts else ()):
        if index - 2 in starts:
            renamed[index] = quote(other_short)
        elif word.lower() == short and words[index + 1 : index + 2] == ["."]:
            renamed[index] = words_in(other_short)[0]
    return renamed


def name_of(table: exp.Table) -> str:
    return ".".join(part.name for part in table.parts).lower()


def ctes_for(table: exp.Table) -> Mapping[str, exp.CTE]:
    """The CTEs that can be named where `table` stands."""
    found: dict[str, exp.CTE] = {}
    inner: exp.Expr = table
    while outer := inner.parent:
        if isinstance(outer, exp.With):
            visible = outer.expressions[: (inner.index or 0) + bool(outer.recursive)]
        else:
            clause = outer.args.get("with_")
            visible = clause.expressions if clause and clause is not inner else []
        found = {cte.alias.lower(): cte for cte in visible} | found
        inner = outer
    return found


def _tables(parsed: Parsed) -> Iterator[exp.Table]:
    for table in parsed.tree.find_all(exp.Table):
        if isinstance(table.this, exp.Identifier | exp.Dot) and name_of(table) not in ctes_for(table):
            yield table
