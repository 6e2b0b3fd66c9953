"""Finds the keywords whose letter case can change a row, because they serve as names."""

from contextlib import suppress

from sqlglot import TokenType, exp

from lakehouse.sql.parsing import Parsed, Refused, parse

_STARTS_A_KEY = (TokenType.COLON, TokenType.DOT)
_KEEPS_ITS_CASE = (TokenType.VAR, TokenType.IDENTIFIER, TokenType.STRING)


def keywords_as_names(sql: str | Parsed) -> list[str]:
    """As they are written in a query or an expression, such as `date` in `payload:date` or in `struct(a AS date)`."""
    if isinstance(sql, Parsed):
        return _keywords_as_names(sql)
    for query in (sql, f"SELECT {sql}"):
        with suppress(Refused):
            return _keywords_as_names(parse(query))
    return sql.split()  # Spark may know a form that sqlglot lacks, and then any word may be a name.


def _keywords_as_names(parsed: Parsed) -> list[str]:
    names = {name.meta.get("start") for name in parsed.tree.find_all(exp.Identifier)}
    types = [None, *(token.token_type for token in parsed.tokens), None]
    found = []
    for before, token, after in zip(types, parsed.tokens, types[2:], strict=False):
        # What qualifies a column may be a table's name, which a rename changes.
        is_name = before in _STARTS_A_KEY or (token.start in names and after != TokenType.DOT)
        if is_name and token.token_type not in _KEEPS_ITS_CASE:
            found.append(parsed.text[token.start : token.end + 1])
    return found
