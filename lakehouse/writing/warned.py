"""Counts the rows that break an `lh.warn`, which stay in their table."""

from collections.abc import Iterator, Mapping

from lakehouse.declaring.screening import REJECTED, ROWS, Expectation
from lakehouse.declaring.table import Table
from lakehouse.planning.progress import Progress


def warning_rules(table: Table) -> list[Expectation]:
    return [rule for rule in table.expectations if rule.action == "warn"]


def warned_after(table: Table, before: Progress, counts: Mapping[str, int], rows_after: int) -> dict[str, int]:
    """Adds a batch's `counts` to those of the record. A batch that has judged all the table's rows counts anew."""
    has_judged_all = ROWS in counts and counts[ROWS] - counts[REJECTED] >= rows_after
    earlier = {} if has_judged_all else before.warned
    totals = {rule.name: earlier.get(rule.name, 0) + counts.get(rule.name, 0) for rule in warning_rules(table)}
    return {name: rows for name, rows in totals.items() if rows}


def broken_warnings(table: Table, counts: Mapping[str, int]) -> Iterator[str]:
    for rule in warning_rules(table):
        if rows := counts.get(rule.name):
            condition = " ".join(rule.condition.split())
            yield f"{table.name}: {rows:,} row{'s' * (rows > 1)} broke the expectation {rule.name} ({condition})."
