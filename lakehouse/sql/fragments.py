"""Checks a piece of SQL that is computed for each row, such as an expectation, by the rules of a query."""

from contextlib import suppress
from itertools import pairwise

import sqlglot
from sqlglot import TokenType, exp
from sqlglot.errors import TokenError

from lakehouse.sql import functions
from lakehouse.sql.determinism import may_mean_today, require_deterministic
from lakehouse.sql.expressions import called, is_aggregate
from lakehouse.sql.names import tables_named
from lakehouse.sql.parsing import Parsed, Refused, parse


def require_of_one_row(sql: str, *, may_read_clock: bool = False) -> None:
    """Raises `Refused` unless the text is an expression whose value depends on its row alone."""
    parsed = parse_fragment(sql)
    require_deterministic(parsed, may_read_clock=may_read_clock)
    for table in tables_named(parsed):
        raise Refused(f"It reads {table}, whose changes would not be followed. Join that table in an lh.query.")
    for node in parsed.tree.walk():
        is_outermost = node.parent_select is parsed.tree
        if is_outermost and (isinstance(node, exp.Window) or is_aggregate(node)):
            raise Refused(
                f"{parsed.shown(node)} looks at other rows, and would see only those of one batch. "
                "Compute it as a column of an lh.query, and use that column."
            )
        if is_outermost and called(node) in functions.GENERATORS:
            raise Refused(f"{parsed.shown(node)} makes several rows of one. Use exists() or forall() on the list.")


def parse_fragment(sql: str) -> Parsed:
    parsed = parse(f"SELECT {sql}")
    clauses = [name for name, value in parsed.tree.args.items() if value]
    if not isinstance(parsed.tree, exp.Select) or clauses != ["expressions"] or len(parsed.tree.expressions) > 1:
        raise Refused("It is not one expression.")
    return parsed


def needs_spark_to_check(parsed: Parsed) -> bool:
    """Whether it may vary in a way that its text does not show: by a function of the user's, or by a text's type."""
    known = functions.KNOWN | {""}
    return bool(parsed.unparsed) or any(called(n) not in known or may_mean_today(n) for n in parsed.tree.walk())


def names_in(sql: str) -> set[str]:
    """The columns that an expression may use, in lower case."""
    return {part.name.lower() for column in parse_fragment(sql).tree.find_all(exp.Column) for part in column.parts}


def literal_of_today(sql: str) -> str | None:
    """A literal such as DATE 'today'. Spark reads the clock for it while parsing, so that no plan shows it."""
    with suppress(TokenError):  # Spark says what is wrong with it.
        for type_, text in pairwise(sqlglot.tokenize(sql, dialect="spark")):
            is_time = type_.text.upper().startswith(("DATE", "TIMESTAMP")) and type_.token_type != TokenType.STRING
            if is_time and text.token_type == TokenType.STRING and functions.may_mean_today(text.text):
                return sql[type_.start : text.end + 1]
    return None
