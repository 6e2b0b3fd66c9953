"""Queries with partitions. What a live batch fails to derive is left to a rebuild, which runs the plain query."""

from collections.abc import Iterator
from dataclasses import replace

from lakehouse.declaring.table import Timed
from lakehouse.errors import LakehouseError, LostRace
from lakehouse.execution.workers import require_not_stopped
from lakehouse.kinds.timed_query import TimedQuery
from lakehouse.logs import log
from lakehouse.planning.advance import Mark
from lakehouse.planning.ranges import NOTHING, UNDATED
from lakehouse.planning.steps import Step
from lakehouse.runtime.families.query_faults import naming_bad_rows, require_readable
from lakehouse.runtime.families.timed.family import TimedFamily
from lakehouse.runtime.view import View
from lakehouse.runtime.work import REBUILD
from lakehouse.spark.failures import explain
from lakehouse.storage.commits.schemas import conform_settings
from lakehouse.storage.history.timeline import HOLDS_UNDATED
from lakehouse.storage.sides import QUARANTINE
from lakehouse.writing.batch import Commit


class TimedQueryFamily(TimedFamily, serves=TimedQuery):
    def run(self, view: View, table: Timed, step: Step) -> Iterator[Commit]:
        assert isinstance(table, TimedQuery)
        require_readable(view, table)
        if step.action == REBUILD and step.ranges.overlaps(UNDATED):
            _prepare_for_undated_rows(view, table)
        with naming_bad_rows(view, table, step.ranges):
            yield from self._advance(view, table, step) if step.action == "advance" else super().run(view, table, step)

    def _advance(self, view: View, table: TimedQuery, step: Step) -> list[Commit]:
        now, plan = step.plan
        try:
            return list(super().run(view, table, step))
        except (LakehouseError, LostRace):
            raise
        except Exception as error:
            if table.root.timing.is_by_row or not plan.compute:  # The batch was the plain query.
                raise
            require_not_stopped()
            view.context.require_spark_alive(error)
            cause, ranges = explain(error), plan.compute.at_most(1)
            log.warning("%s is rebuilt for %s, because following its changes failed: %s", table.name, ranges, cause)
        left = replace(plan, compute=NOTHING, marks=[*plan.marks, Mark(plan.compute)])
        return list(super().run(view, table, replace(step, plan=(now, left))))


def _prepare_for_undated_rows(view: View, table: TimedQuery) -> None:
    """Marks the table once, and has the slice planned again with that."""
    states = [view.built(table), *filter(None, [view.sides(table).get(QUARANTINE)])]
    lacking = [state for state in states if HOLDS_UNDATED not in state.iceberg.properties]
    for state in lacking:
        conform_settings(view.context.store, state, (), {HOLDS_UNDATED: "true"})
    if lacking:
        raise LostRace("it is to hold rows without event time")
