"""Conditions that keep a column within bounds, and the rows on which a condition turns as the clock moves."""

from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache

from sqlglot import exp

from lakehouse.sql.clock import clock_edits, readings
from lakehouse.sql.expressions import bare, called, parts_of
from lakehouse.sql.fragments import parse_fragment
from lakehouse.sql.parsing import Parsed, is_placed, span_of

_LOGICAL = (exp.And, exp.Or, exp.Not, exp.Paren, exp.Alias)


def bounds_in(test: exp.Expr) -> Sequence[exp.Expr]:
    """The values between which it keeps a column, if that is all it does. Then files can be skipped by them."""
    if isinstance(test, exp.Between):
        choices = [(test.this, [test.args["low"], test.args["high"]])]
    elif isinstance(test, exp.LT | exp.LTE | exp.GT | exp.GTE | exp.EQ):
        choices = [(test.this, [test.expression]), (test.expression, [test.this])]
    else:
        return []
    return next((values for column, values in choices if _is_column(column) and not any(map(_has_column, values))), [])


def not_pushed_down(test: str) -> str:
    """The same value, which Spark keeps from a scan. It fails to push down the likes of `(NULL OR x) IS NULL`."""
    return f"array_max(array({test}))"


@lru_cache(1024)
def clock_only_bounds(sql: str) -> bool:
    return all(map(bounds_in, _tests_of_clock(parse_fragment(sql))))


def turning(expressions: Sequence[str], one: datetime, other: datetime) -> str:
    """A condition that holds at least for the rows on which one of the expressions differs between two times."""
    found = []
    for parsed in map(parse_fragment, expressions):
        edits = [clock_edits(parsed.tokens, time) for time in (one, other)]
        for test in _tests_of_clock(parsed):
            first, second = (f"({parsed.of(test, each)})" for each in edits)
            if not (bounds := bounds_in(test)):
                found.append(f"NOT ({not_pushed_down(first)} <=> {not_pushed_down(second)})")
                continue
            # Spark can push this form down to the scan.
            found += [f"{first} AND NOT {second}", f"{second} AND NOT {first}"]
            found += [f"({parsed.of(bound, each)}) IS NULL" for bound in bounds for each in edits]
    return " OR ".join(f"({test})" for test in found)


def _tests_of_clock(parsed: Parsed) -> list[exp.Expr]:
    """The parts that read the clock, below any AND, OR and NOT."""

    def is_test(node: exp.Expr) -> bool:
        return not (isinstance(node, _LOGICAL) and all(map(is_placed, node.iter_expressions())))

    parts = parsed.tree.expressions[0].walk(prune=is_test)
    return [part for part in parts if is_test(part) and readings(parsed.tokens_in(span_of(part)))]


def _is_column(node: exp.Expr) -> bool:
    """A column, or its date."""
    node = bare(node)
    if called(node) in ("date", "to_date") and len(node.expressions) == 1:
        node = node.expressions[0]
    elif isinstance(node, exp.Cast) and node.is_type("date"):
        node = node.this
    return isinstance(node, exp.Column)


def _has_column(node: exp.Expr) -> bool:
    return any(isinstance(part, exp.Column) for part in parts_of(node))
