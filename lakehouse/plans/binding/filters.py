"""Moves a condition on one slot that compares it with the clock or with subqueries into a filter below that slot."""

from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING

from sqlglot import exp

from lakehouse.plans.binding.scope import Correlated
from lakehouse.plans.filters import MovingFilter
from lakehouse.sql.expressions import is_scalar, parts_of, require_understood
from lakehouse.sql.parsing import span_of

if TYPE_CHECKING:
    from lakehouse.plans.binding.joins import Joins


def lift(joins: "Joins", condition: exp.Expr, narrowed: Collection[int]) -> bool:
    """Returns whether it has. Rows of the `narrowed` slots count only where the condition holds."""
    draft, parts = joins.draft, list(parts_of(condition))
    queries = [part for part in parts if isinstance(part, exp.Query)]
    if not (queries or draft.times_in(condition)) or not all(map(is_scalar, queries)):
        return False
    require_understood(draft.parsed, condition)
    terms = [joins.scope.resolve(part) for part in parts if isinstance(part, exp.Column)]
    slots = {term.slot for term in terms}
    if len(slots) != 1 or (index := slots.pop()) is None or index not in narrowed:
        return False
    try:
        subqueries = [(span_of(query), draft.build(query, joins.scope)) for query in queries]
    except Correlated:
        return False
    if not (draft.times_in(condition) or any(node.inputs for _, node in subqueries)):
        return False
    slot = draft.core.slots[index]
    node = MovingFilter(
        columns=slot.node.columns,
        child=slot.node,
        alias=slot.alias,
        names=slot.names,
        parsed=draft.parsed,
        condition=condition,
        subqueries=subqueries,
    )
    draft.core.slots[index] = replace(slot, node=node)
    draft.edits.append((span_of(condition), "true"))
    return True
