"""The contract of `by_key`: the rows for a key depend only on input rows with that key."""

from collections.abc import Iterator, Mapping, Sequence

from lakehouse.contracts.findings import Finding
from lakehouse.contracts.operators import Plan
from lakehouse.contracts.owners import Carried, Owners
from lakehouse.contracts.proof import Contract, Result, findings
from lakehouse.contracts.terms import Term


def check_keys(plan: Plan, key: Sequence[str], unique_keys: Mapping[str, Sequence[str]]) -> Iterator[Finding]:
    """An input has at most one row for each value of its `unique_keys`, which therefore determine the key."""
    names, listed = [name.lower() for name in key], ", ".join(key)
    telling = [names, *([f"{alias}.{name.lower()}" for name in unique] for alias, unique in unique_keys.items())]

    def of_input(alias: str, columns: Mapping[str, Term]) -> Owners:
        labels = {name: [name, f"{alias}.{name}"] if name in names else [f"{alias}.{name}"] for name in columns}
        return Owners(telling, {term: frozenset(map(Carried, labels[name])) for name, term in columns.items()})

    def judge(result: Result[Owners]) -> Iterator[Finding]:
        for name in key:
            if name.lower() not in result.scope.labels(value := result.columns[name.lower()]):
                advice = "Change the key in a table before this one, or use lh.query."
                yield Finding(f"{value.shown()} AS {name}", "may not be the key that its input rows have", advice)

    why = f"mixes rows of several values of {listed}, and a batch has only some of those"
    advice = f"Use lh.query, or add {listed} to it, or chain an lh.by_key with that as its key."
    return findings(plan, Contract(of_input, why, advice, advice), judge)
