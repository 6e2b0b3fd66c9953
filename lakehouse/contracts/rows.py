"""The contract of `by_row` and `parse`: each row is treated alone."""

from collections.abc import Iterator, Mapping, Sequence

from lakehouse.contracts.findings import Finding
from lakehouse.contracts.operators import Plan
from lakehouse.contracts.owners import Carried, Owners
from lakehouse.contracts.proof import Contract, Result, findings
from lakehouse.contracts.terms import Term


def check_rows(plan: Plan, unique_keys: Sequence[Sequence[str]], kept: str | None = None) -> Iterator[Finding]:
    """No two input rows are equal in any of the `unique_keys`. The event time `kept` must come out as it went in."""

    def of_input(_: str, columns: Mapping[str, Term]) -> Owners:
        held = {term: frozenset([Carried(name)]) for name, term in columns.items()}
        return Owners([[name.lower() for name in key] for key in unique_keys], held)

    def judge(result: Result[Owners]) -> Iterator[Finding]:
        if kept and kept.lower() not in result.scope.labels(time := result.columns[kept.lower()]):
            advice = "Correct event times in the source's parse=, or use lh.query."
            yield Finding(f"{time.shown()} AS {kept}", "may not be the event time that the row came with", advice)

    contract = Contract(
        of_input,
        "sees only the rows of one batch",
        "Use lh.query, or for DataFrame code lh.by_time or lh.by_key.",
        "Use dedupe_by= in an lh.by_row, or lh.query.",
    )
    return findings(plan, contract, judge)
