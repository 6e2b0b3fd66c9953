"""What a check finds, and the parts of a plan that bear on every contract."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lakehouse.contracts.operators import Operator, Plan, shown, split

_CLOCK = re.compile(
    r"\b(current_timestamp|current_date|localtimestamp|now|curdate|current_time)\(|cast\((?:now|today) as (date|time)"
)
_CHANCE = re.compile(
    r"\b(randn?|random|randstr|uniform|uuid|shuffle|monotonically_increasing_id|spark_partition_id)\(", re.IGNORECASE
)
_GROUPS = {
    "Aggregate": "GROUP BY",
    "Deduplicate": "dropDuplicates or DISTINCT on",
    "Distinct": "DISTINCT",
    "FlatMapGroupsInPandas": "applyInPandas by",
    "FlatMapGroupsInArrow": "applyInArrow by",
}


class Finding(NamedTuple):
    is_wrong: bool
    """Whether some input is sure to give wrong rows. If not, the code is only doubtful."""

    construct: str
    why: str
    advice: str


class Group(NamedTuple):
    """A step that looks at several rows at once: those that are equal in `keys`."""

    operator: Operator
    construct: str
    keys: Sequence[str]
    """Written out in the inputs' columns."""

    call: str = ""
    """For a window function, its whole text."""

    @property
    def only_drops_copies(self) -> bool:
        return self.operator.name in ("Deduplicate", "Distinct")

    def has(self, column: str) -> bool:
        return any(f"<{column.lower()}>" in key for key in self.keys)


def groups(plan: Plan) -> Iterator[Group]:
    for operator in plan.named(*_GROUPS):
        if operator.name == "Distinct":
            listed = next((below for below in operator.below if below.name in ("Project", "Aggregate")), operator)
            keys = [key.rpartition(" AS ")[2] for key in (listed.lists[-1] if listed.lists else ())]
        else:
            is_global = operator.name == "Aggregate" and len(operator.lists) < 2
            keys = [] if is_global or not operator.lists else operator.lists[0]
        name = f"{_GROUPS[operator.name]} {shown(keys)}" if keys else "an aggregate of all rows"
        yield Group(operator, name, [*map(operator.written_out, keys), *_correlated(operator)])
    for limit in filter(_correlated, plan.named("GlobalLimit")):
        yield Group(limit, f"LIMIT {limit.text} in a subquery", _correlated(limit))
    for operator in plan.named("Window"):
        for call in operator.lists[0] if operator.lists else ():
            function, _, rest = call.partition(" windowspecdefinition(")
            keys = [key for key in split(rest) if not re.search(r" NULLS (FIRST|LAST)$", key)]
            keys = keys[: next((i for i, key in enumerate(keys) if "windowframe" in key.lower()), 0)]
            by = f"PARTITION BY {shown(keys)} " * bool(keys)
            yield Group(
                operator,
                f"{shown([function])} OVER ({by}...)",
                [*map(operator.written_out, keys), *_correlated(operator)],
                call,
            )


def _correlated(operator: Operator) -> list[str]:
    """The conditions by which a subquery picks its rows for each row outside it. They group as keys do."""
    filters = (below for below in operator.below if below.name == "Filter" and "outer(" in below.text)
    is_inside = not any(
        re.search(r"(subquery|exists|list)#", below.text)
        for below in operator.below
        if below.name != "Filter" or "outer(" not in below.text
    )
    return [below.written_out(below.text) for below in filters] * is_inside


def joins_of_inputs(plan: Plan) -> Iterator[Operator]:
    return (join for join in plan.named("Join") if sum(child.reads_input for child in join.children[-2:]) == 2)


def in_any_kind(plan: Plan) -> Iterator[Finding]:
    for limit in plan.named("GlobalLimit", "Offset", "Tail"):
        if limit.text != "0" and not _correlated(limit):
            why, advice = "would apply to each batch, and not to the table", "Use lh.query, with ORDER BY and LIMIT."
            yield Finding(True, f"{limit.name.removeprefix('Global').upper()} {limit.text}", why, advice)
    for operator in plan.named("Filter", "Join"):
        if clock := _CLOCK.search(operator.written_out(operator.text)):
            advice = "Filter by the clock when you read the table, or use retention= or expect=."
            yield Finding(
                True, f"{clock[1] or 'now'}() in a condition", "keeps other rows each time that it runs", advice
            )
    text = " ".join(operator.text for operator in plan.operators)
    if found := _CLOCK.search(text) or _CHANCE.search(text):
        why = "gives another value each time, so a backfill changes rows and verify finds differences"
        yield Finding(False, f"{(found[1] or 'now').lower()}()", why, "Derive the value from the row, if you can.")
    for _ in plan.named("Sample"):
        yield Finding(False, "a sample", "picks other rows each time", "Filter on a hash of a column.")
