"""The contract of `by_row` and `parse`: each row is treated alone."""

from collections.abc import Iterator, Sequence

from lakehouse.contracts.findings import Finding, groups, in_any_kind, joins_of_inputs
from lakehouse.contracts.operators import Plan

_WHY = "sees only the rows of one batch"
_USE_A_QUERY = "Use lh.query, or for DataFrame code lh.by_time or lh.by_key."


def check_rows(plan: Plan, unique_keys: Sequence[Sequence[str]]) -> Iterator[Finding]:
    """No two input rows are equal in any of the `unique_keys`, so grouping by one of them mixes no rows."""
    yield from in_any_kind(plan)
    for group in groups(plan):
        if any(key and all(map(group.has, key)) for key in unique_keys):
            continue
        # Code may make several rows of one, and then gather them again by an id that only its author knows is unique.
        may_regroup = group.keys and any(below.name in ("Generate", "Join") for below in group.operator.below)
        advice = "Use dedupe_by= in an lh.by_row, or lh.query." if group.only_drops_copies else _USE_A_QUERY
        yield Finding(not may_regroup, group.construct, _WHY, advice)
    for _ in joins_of_inputs(plan):
        yield Finding(False, "a join of its rows with themselves", _WHY, "Use lh.query or lh.interval_join.")
    for operator in plan.named("Except", "Intersect"):
        if all(child.reads_input for child in operator.children):
            yield Finding(False, operator.name.upper(), _WHY, _USE_A_QUERY)
