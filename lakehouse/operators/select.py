"""A SELECT that treats each row alone passes its join's changes on. Any other is computed again for some keys."""

from collections.abc import Sequence

from pyspark.sql import DataFrame

from lakehouse.operators.changes import Changes, between, changes_of, columns_of, touched_in
from lakehouse.operators.join_changes import JoinChanges
from lakehouse.operators.join_rows import Join
from lakehouse.operators.rows import Rows, Wanted, having, rows_of
from lakehouse.operators.running import changes_in_last_rows
from lakehouse.plans.plan import MAX_KEY_COLUMNS
from lakehouse.plans.running import Running
from lakehouse.plans.select import Select
from lakehouse.spark.keys.values import gather


@rows_of.register
def _rows(select: Select, rows: Rows, is_new: bool, wanted: Wanted) -> DataFrame:
    if stored := rows.stored.get(id(select.tree)):
        return having(select, stored.rows(select, is_new), wanted)
    below = [(term, values) for index, values in wanted.items() if (term := select.term_below(index))]
    found = Join(select, rows).where(select.sql(), below, is_new)
    inexact = {index: values for index, values in wanted.items() if not select.is_narrowed_exactly(index)}
    return having(select, found, inexact)


@changes_of.register
def _changes(select: Select, changes: Changes) -> DataFrame:
    if _has_late_change(select, changes):
        return changes.anew(select)
    if stored := changes.rows.stored.get(id(select.tree)):
        return stored.changes(select)
    if select.is_by_row:
        return JoinChanges(select, changes).signed(select.sql)
    if (running := select.running) and _can_run_on(running, changes):
        return changes_in_last_rows(select, running, changes)
    if not select.narrowing:
        return changes.anew(select)
    terms = select.narrowing[:MAX_KEY_COLUMNS]
    touched = gather(JoinChanges(select, changes).touched(terms))[0]
    changes.require_narrow(select, touched)
    found, join = list(zip(terms, touched, strict=True)), Join(select, changes.rows)
    shown = {select.outputs[term.identity]: values for term, values in found if term.identity in select.outputs}
    return between(lambda is_new: having(select, join.where(select.sql(), found, is_new), shown))


@touched_in.register
def _touched(select: Select, changes: Changes, columns: Sequence[int]) -> DataFrame:
    terms = [term for index in columns if (term := select.term_below(index))]
    stored = changes.rows.stored.get(id(select.tree))
    if len(terms) < len(columns) or _has_late_change(select, changes) or (stored and not _spans_groups(select)):
        return columns_of(select, changes.of(select), columns)
    return JoinChanges(select, changes).touched(terms)


def _can_run_on(running: Running, changes: Changes) -> bool:
    return running.totals is None or (
        isinstance(running.totals, Select) and id(running.totals.tree) in changes.rows.stored
    )


def _has_late_change(select: Select, changes: Changes) -> bool:
    return any(changes.alter(select, slot) for slot in select.late)


def _spans_groups(select: Select) -> bool:
    """Whether its stored totals would give its changes only by being finished whole."""
    return bool(select.windows or select.is_distinct or (select.grouping and select.grouping.has_sets))
