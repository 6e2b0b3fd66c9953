"""Finds the steps for which a sensor should start a run."""

import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

import dagster as dg

from lakehouse.caching import cached_property
from lakehouse.declaring.table import Table
from lakehouse.errors import LakehouseError
from lakehouse.execution.context import Context
from lakehouse.orchestration.failed_tables import FailedTable, failed_tables
from lakehouse.orchestration.partitions import built_ranges, unreported
from lakehouse.orchestration.watch import Memory, has_changed
from lakehouse.planning.ranges import ALL_TIME, NOTHING
from lakehouse.planning.steps import Step
from lakehouse.runtime.pipeline import Pipeline
from lakehouse.runtime.view import View
from lakehouse.runtime.work import due, pending_work, ready_to_rebuild
from lakehouse.spark.failures import explain

_REPORT = "report"
_SECONDS_TO_COMPARE = 0.5


@dataclass
class Tick:
    """One evaluation of a sensor. It loads tables only when they are asked for."""

    instance: dg.DagsterInstance
    pipeline: Pipeline
    lake: Context
    memory: Memory
    _view: View | None = None

    def view(self, tables: Collection[Table]) -> View:
        """A view that holds at least these tables."""
        if self._view is None or not set(tables) <= set(self._view.tables):
            self._view = View.of(self.lake, tables)
        return self._view

    def reload(self, tables: Collection[Table]) -> None:
        self._view = self.view(tables).reloaded(tables)

    @cached_property
    def failures(self) -> list[FailedTable]:
        return failed_tables(self.instance, self.pipeline)


def live_work(tables: Sequence[Table], tick: Tick, job: str) -> list[Step]:
    view = tick.view(tables)
    active = [table for table in tables if table.name not in view.paused]
    steps = [step for table in active if table.is_ours and (step := _live_step(tick.pipeline, view, table))]
    return steps or _retries(tick, active, job) or _unreported(tick, view, active)


def history_work(tick: Tick, job: str) -> list[Step]:
    view, steps = tick.view(tick.pipeline.tables), []
    for table in view.tables:
        with suppress(LakehouseError):  # the live run shows it on the asset
            work = pending_work(view, table)
            if work and (step := ready_to_rebuild(table, work, work.view.progress.history)):
                steps.append(step)
    return steps or _retries(tick, [table for table in view.tables if table.name not in view.paused], job)


def _live_step(pipeline: Pipeline, view: View, table: Table) -> Step | None:
    try:
        if step := due(view, table).step:
            return step
        if work := pending_work(view, table):
            history = work.view.progress.history if pipeline.rebuilds else NOTHING
            return ready_to_rebuild(table, work, ALL_TIME - history)
    except Exception as error:  # a run shows it on the asset, and the other tables go on
        return Step(table.name, _REPORT, explain(error))
    return None


def _retries(tick: Tick, tables: Collection[Table], job: str) -> list[Step]:
    """Returns a step for each failed table, since one that was fixed outside Dagster needs a run to clear it."""
    own = (failure.table for failure in tick.failures if failure.job == job or not tick.pipeline.rebuilds)
    return [Step(table.name, _REPORT, "a failure to look at again") for table in own if table in tables]


def _unreported(tick: Tick, view: View, tables: Sequence[Table]) -> list[Step]:
    """Looks for built partitions that Dagster lacks. That takes a query a table, so it is spread over ticks."""
    built = [(table, record) for table in tables if table.is_asset and (record := view.progress(table))]
    heads = [(table.name, view.built(table).head_id) for table, _ in built]
    first = 0 if has_changed(tick.memory, "heads", heads) else int(tick.memory.get("compared", 0))
    deadline, tick.memory["compared"] = time.monotonic() + _SECONDS_TO_COMPARE, str(first)
    for count, (table, record) in enumerate(built[first:], first + 1):
        if unreported(tick.instance, tick.pipeline, table, built_ranges(record)):
            return [Step(table.name, _REPORT, "partitions to report")]
        tick.memory["compared"] = str(count)
        if time.monotonic() > deadline:
            break
    return []
