"""Refuses SQL whose result depends on more than its tables and the recorded time."""

from collections.abc import Iterator
from itertools import pairwise

from sqlglot import TokenType, exp

from lakehouse.sql import functions
from lakehouse.sql.clock import readings
from lakehouse.sql.expressions import called
from lakehouse.sql.parsing import Parsed, Refused, is_placed, span_of


def require_deterministic(parsed: Parsed, *, may_read_clock: bool = False) -> None:
    """The clock's `readings` always pass, since a time can be put in their place."""
    for shown, cause, line in _varying(parsed):
        if cause != functions.BY_CLOCK:
            raise Refused(
                f"{shown} depends on {cause}, so no table could stay equal to the query. "
                "Use a column in its place, or leave that part to whoever reads the table.",
                line,
            )
        if not may_read_clock:
            raise Refused(f"{shown} reads the clock in a way that cannot be recorded. Use now() or current_date.", line)


def may_mean_today(node: exp.Expr) -> bool:
    """Whether it is a text that Spark, if it needs a time there, reads off the clock."""
    return functions.may_mean_today(_text_of(node))


def _varying(parsed: Parsed) -> Iterator[tuple[str, str, int]]:
    """Each part that varies, with the cause and its line."""
    recorded = {reading.span for reading in readings(parsed.tokens)}
    for node in parsed.tree.walk():
        if (cause := _varies_with(node)) and not (is_placed(node) and span_of(node) in recorded):
            yield parsed.shown(node), cause, parsed.line_of(node)
    for word, after in pairwise(parsed.tokens if parsed.unparsed else ()):
        name = word.text.lower() if after.token_type == TokenType.L_PAREN else ""
        if name in functions.CHANCE or word.token_type == TokenType.TABLE_SAMPLE:
            yield word.text, functions.BY_CHANCE, word.line
        elif name in functions.SESSION:
            yield word.text, functions.BY_SESSION, word.line


def _varies_with(node: exp.Expr) -> str | None:
    if isinstance(node, exp.Cast) and node.is_type(*exp.DataType.TEMPORAL_TYPES) and not node.is_type("time"):
        return functions.varies_with("timestamp", [_text_of(node.this)])
    if isinstance(node, exp.CurrentDate | exp.CurrentTimestamp):
        return functions.BY_CLOCK
    if isinstance(node, exp.CurrentUser | exp.SessionUser):
        return functions.BY_SESSION
    if isinstance(node, exp.TableSample):
        return functions.BY_CHANCE
    return functions.varies_with(called(node), list(map(_text_of, node.expressions))) if called(node) else None


def _text_of(node: exp.Expr) -> str | None:
    return node.name if isinstance(node, exp.Literal) and node.is_string else None
