"""The contract of `by_key`: the rows for a key depend only on input rows with that key."""

from collections.abc import Iterator, Sequence

from lakehouse.contracts.findings import Finding, groups, in_any_kind, joins_of_inputs
from lakehouse.contracts.operators import Plan


def check_keys(plan: Plan, key: Sequence[str], unique_keys: Sequence[Sequence[str]]) -> Iterator[Finding]:
    """An input has at most one row for each value of its `unique_keys`, which therefore determine the key."""
    yield from in_any_kind(plan)
    why = f"mixes rows of several values of {', '.join(key)}, and a batch has only some of those"
    for group in groups(plan):
        if not any(columns and all(map(group.has, columns)) for columns in (key, *unique_keys)):
            advice = f"Use lh.query, or add {', '.join(key)} to it, or chain an lh.by_key with that as its key."
            is_traced = not any("?" in each for each in group.keys)
            yield Finding(is_traced and not group.only_drops_copies, group.construct, why, advice)
    conditions = " ".join(operator.written_out(operator.text) for operator in plan.named("Join", "Filter"))
    if any(joins_of_inputs(plan)) and not all(conditions.count(f"<{column.lower()}>") > 1 for column in key):
        yield Finding(
            False, "a join of its inputs on other columns", why, f"Use lh.query, or join on {', '.join(key)} too."
        )
