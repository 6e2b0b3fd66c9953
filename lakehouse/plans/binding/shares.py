"""An aggregate over all rows, as in a share of a total, is the same as a subquery, whose totals can be stored."""

from dataclasses import replace

from sqlglot import exp

from lakehouse.plans.binding.joins import Derive
from lakehouse.plans.binding.scope import Slot
from lakehouse.plans.select import Select
from lakehouse.plans.sums import sums_of
from lakehouse.sql.expressions import parts_of
from lakehouse.sql.parsing import span_of


def with_totals_as_subqueries(select: Select, derive: Derive) -> Select:
    """Replaces its window functions with subqueries, if each has an empty OVER."""
    calls = [part for item in select.tree.expressions for part in parts_of(item) if isinstance(part, exp.Window)]
    if not calls or len(calls) < len(select.windows) or select.grouping or select.reads_fixed_time:
        return select
    if any(value for call in calls for name, value in call.args.items() if name not in ("this", "over")):
        return select
    if any(call.this.find(exp.Query, exp.Window) for call in calls):
        return select
    if not all(select.joins.term(name).is_bound for call in calls for name in call.find_all(exp.Column)):
        return select
    draft, slots = select.joins.draft, {f"_s{index}": child for index, child in enumerate(select.children)}
    totals = [derive(f"SELECT {draft.text(call.this)} AS total {select.core.sql()}", slots) for call in calls]
    if not all(isinstance(total, Select) and sums_of(total) for total in totals):
        return select
    for call, total in zip(calls, totals, strict=True):
        draft.add(Slot(total, "_total", subquery=call), span_of(call), "(SELECT * FROM _s)")
    return replace(select, windows=[])
