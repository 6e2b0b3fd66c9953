"""Finds the tables that a query names, and gives them other names."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from sqlglot import TokenType, exp

from lakehouse.column_names import quote
from lakehouse.sql.parsing import Edit, Parsed, parse_if_possible, words_in

_BEFORE_A_TABLE = (TokenType.FROM, TokenType.JOIN, TokenType.COMMA)
_STARTS_AN_ALIAS = (TokenType.ALIAS, TokenType.VAR, TokenType.IDENTIFIER)


def tables_named(parsed: Parsed, known: Collection[str] = ()) -> dict[str, int]:
    """The line at which the query first names each table, by the name in lower case. Its CTEs are left out.

    Of a query that is not parsed, any word or text counts that is a `known` name.
    """
    found = [(parsed.line_of(table), name_of(table)) for table in _tables(parsed)]
    if parsed.unparsed:
        found += [(token.line, token.text.lower()) for token in parsed.tokens if token.text.lower() in known]
        found += [(parsed.tokens[index].line, name) for index, name in _dotted(parsed) if name in known]
    return {name: line for line, name in sorted(found, reverse=True)}


def times_named(parsed: Parsed, name: str) -> int:
    return max(1, sum(name_of(table) == name for table in _tables(parsed)))


def with_plain_names(parsed: Parsed, tables: Collection[str]) -> Parsed:
    """Makes each `namespace.table` of these `tables` one quoted name, under which Spark can be handed a frame."""
    dotted = [table for table in _tables(parsed) if len(table.parts) > 1 and name_of(table) in tables]
    edits = [_renaming(table, name_of(table)) for table in dotted]
    names = {name_of(table) for table in dotted if not table.alias}
    for column in parsed.tree.find_all(exp.Column):
        if len(parts := column.parts) > 2 and f"{parts[0].name}.{parts[1].name}".lower() in names:
            edits.append(((parts[0].meta["start"], parts[1].meta["start"]), ""))
    if parsed.unparsed:
        edits += [_plain_name(parsed, index, name) for index, name in _dotted(parsed) if name in tables]
    return parse_if_possible(parsed.between((0, len(parsed.text)), edits)) if edits else parsed


def without_catalog(parsed: Parsed, catalog: str) -> Parsed:
    """Makes `namespace.table` of each name that has this catalog in front."""
    names = [each.parts for each in _tables(parsed) if len(each.parts) == 3]
    names += [each.parts for each in parsed.tree.find_all(exp.Column) if len(each.parts) == 4] if names else []
    own = (parts for parts in names if parts[0].name.lower() == catalog.lower())
    edits = [((parts[0].meta["start"], parts[1].meta["start"]), "") for parts in own]
    return parse_if_possible(parsed.between((0, len(parsed.text)), edits)) if edits else parsed


def names_snapshots(parsed: Parsed) -> bool:
    """Whether it asks for a version of a table, or for one of Iceberg's columns that say where a row is stored."""
    words = " ".join(token.text.lower() for token in parsed.tokens if token.token_type != TokenType.STRING)
    return bool(re.search(r"\b(as of|for version|for timestamp|_file|_pos|_partition|_spec_id)\b", words))


def with_names(parsed: Parsed, names: Mapping[str, str]) -> str:
    """The text of a query `with_plain_names`, in which some tables have these other `names`."""
    others = {name: other for name, other in names.items() if name != other}
    if parsed.unparsed and others:
        aliases = ", ".join(f"{quote(name)} AS (SELECT * FROM {quote(other)})" for name, other in others.items())
        return f"WITH {aliases} SELECT * FROM ({parsed.text})"
    edits = [_renaming(table, others[name_of(table)]) for table in _tables(parsed) if name_of(table) in others]
    return parsed.between((0, len(parsed.text)), edits)


def _renaming(table: exp.Table, name: str) -> Edit:
    """Its columns can still be qualified as before."""
    span = table.parts[0].meta["start"], table.parts[-1].meta["end"] + 1
    return span, quote(name) if table.alias else f"{quote(name)} AS {quote(table.name)}"


def _dotted(parsed: Parsed) -> Iterator[tuple[int, str]]:
    """Each pair of words with a dot between them, and the index of its first token."""
    tokens = parsed.tokens
    for index, (first, dot, last) in enumerate(zip(tokens, tokens[1:], tokens[2:], strict=False)):
        if dot.token_type == TokenType.DOT:
            yield index, f"{first.text}.{last.text}".lower()


def _plain_name(parsed: Parsed, index: int, name: str) -> Edit:
    before, first, _, last, *after = parsed.tokens[index - 1 : index + 4]
    span, following = (first.start, last.end + 1), after[0].token_type if after else None
    if following == TokenType.DOT:
        return span, quote(last.text)
    needs_alias = before.token_type in _BEFORE_A_TABLE and following not in _STARTS_AN_ALIAS
    return span, f"{quote(name)} AS {quote(last.text)}" if needs_alias else quote(name)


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
