"""Writes to Dagster what a run has done. Only one thread at a time uses it, and no fault in it fails a table."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import dagster as dg

from lakehouse.caching import cached_property
from lakehouse.declaring.table import Table
from lakehouse.execution.context import Context
from lakehouse.logs import logged
from lakehouse.orchestration import checks, unlisted
from lakehouse.orchestration.alerts import changed_alerts, sensors_off
from lakehouse.orchestration.cancelling import cancel_as_in_dagster
from lakehouse.orchestration.changes import Changes, Screening
from lakehouse.orchestration.check_results import CheckResults
from lakehouse.orchestration.checks import FILES_UNCHANGED, SUCCEEDS, Outcome
from lakehouse.orchestration.describe import alerts_of, failed_upstream, metadata_of
from lakehouse.orchestration.failed_tables import with_downstream
from lakehouse.orchestration.health import Health
from lakehouse.orchestration.heartbeat import UNFINISHED, are_off, sensor_names
from lakehouse.orchestration.materializations import Materializations
from lakehouse.orchestration.plots import Plots
from lakehouse.orchestration.runs import find_runs
from lakehouse.planning.ranges import NOTHING, Ranges
from lakehouse.runtime.pipeline import Pipeline
from lakehouse.runtime.view import View
from lakehouse.spark.failures import explain

_SECONDS_BETWEEN_LOOKS = 2
_SECONDS_FOR_BACKLOG = 0.5
# Dagster holds each event in memory until the step ends, for the result of `execute_in_process`.
_MAX_EVENTS_IN_MEMORY = 5000
_ACTIVE = [*UNFINISHED, dg.DagsterRunStatus.CANCELING]


class Publisher:
    """Reports for one of the jobs, or else for the step of the asset `own`.

    Args:
        reports_all: Whether it also reports what was built without this Dagster.
        reserved: The partitions that the step reports at its end.
        selected: The tables that the step may move, besides those upstream and downstream of them.
    """

    def __init__(
        self,
        context: dg.OpExecutionContext,
        pipeline: Pipeline,
        run: Context,
        *,
        reports_all: bool = False,
        own: Table | None = None,
        reserved: Ranges = NOTHING,
        selected: Collection[Table] = (),
    ) -> None:
        self._context, self._instance, self._pipeline, self._run = context, context.instance, pipeline, run
        self._own, self._reserved, self._plots = own, reserved, Plots(run)
        self._tables = with_downstream(pipeline, [own, *selected]) if own else pipeline.tables
        job, location = None if own else context.job_name, unlisted.location_of(context.run)
        self._health = Health(self._instance, pipeline, job, location)
        self._partitions = {t: Materializations(pipeline, t) for t in pipeline if reports_all and t.is_asset}
        self._outcomes: defaultdict[Table, dict[str, Outcome]] = defaultdict(dict)
        """The tables whose checks are to be shown, each with the results that have yet to be written."""

        self._table_checks = [table for table in self._tables if table.checked]
        self._check_outcomes: dict[Table, Outcome | None] = {}
        self._screenings: defaultdict[Table, Screening] = defaultdict(Screening)
        self._alerts: dict[Table, Mapping[str, str]] = {}
        self._failed: set[Table] | None = None
        self._sources: set[Table] = set()
        self._other_runs: object = None
        self._faults: dict[str, str] = {}
        self._has_fault, self._next_look, self._events = False, 0.0, 0

    @cached_property
    def _view(self) -> View:
        return View.of(self._run, self._tables)

    def publish(self, changes: Mapping[Table, Changes], *, has_tried_all: bool, is_last: bool) -> bool:
        """Reports `changes`, and returns whether partitions are left to report. Failed writes are retried later."""
        self._has_fault = False
        for table, change in changes.items():
            self._add(table, change)
        is_look = is_last or time.monotonic() >= self._next_look
        if is_look:
            self.cancel_backfills()
            self._next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
        if is_look or changes:
            with self._guarded("Reading the tables"):
                self._view = self._view.reloaded(changes.keys() & set(self._view.tables))
            with self._guarded("Reporting failures"):
                self._update_failures(changes, has_tried_all)
        self._report_partitions(changes)
        unreported = {table for table, partitions in self._partitions.items() if partitions.is_due}
        if is_look or changes:
            with self._guarded("Reporting warnings"):
                self._report_alerts(unreported)
            with self._guarded("Reporting failed runs"):
                self._health.store()
                self._health.mark_partitions(self._view, unreported)
        self._check_files(self._partitions if is_last and not unreported else changes, again=is_last)
        with self._guarded("Reporting checks"):
            self._judge_tables()
            self._show_checks()
        return bool(unreported) and not self._has_fault

    def cancel_backfills(self) -> None:
        with self._guarded("Looking for cancelled backfills"):
            view = self._view = self._view.refreshed()
            if tables := cancel_as_in_dagster(self._instance, view):
                self._view = view.reloaded(tables)
                names = ", ".join(table.name for table in tables)
                self._context.log.info(f"A backfill was cancelled in Dagster, so it stops in {names}.")

    def report_sensors_off(self) -> None:
        """Call it last. Neither sensor could say so itself."""
        with self._guarded("Reporting that the sensors are off"):
            if are_off(self._instance, self._context.run, sensors := sensor_names(self._pipeline)):
                for table, event in sensors_off(self._instance, self._view, self._health.failed, sensors):
                    self._write(table, event)
                self._show_checks()

    def figures(self, table: Table, key: str) -> dict[str, Any]:
        return self._plots.metadata(table, key)

    def final_metadata(self, table: Table) -> dict[str, Any]:
        """Returns the metadata that all the step's partitions share. Call it before `figures`."""
        metadata: dict[str, Any] = {}
        with self._guarded(f"Describing {table.name}"):
            view = self._view = self._view.reloaded([table])
            metadata = metadata_of(view, table, self._health.failed, self._reserved)
            if table not in self._plots:  # another step or run has done the work
                self._plots.update(table, view.built(table), self._reserved)
        return metadata

    def end_step(self, table: Table) -> None:
        """Reports the checks as the step ends. One that it did not evaluate shows its last result again."""
        self._check_files([table], again=True)
        with self._guarded("Reporting checks"):
            self._outcomes.setdefault(table, {})
            self._show_checks(ended=table)

    def _add(self, table: Table, changes: Changes) -> None:
        self._health.add(table, changes)
        if table.checked and changes.failure and table in self._table_checks:
            self._outcomes[table][table.checked.name] = checks.failure_outcome(changes.failure)
            self._check_outcomes.pop(table, None)
        if not table.is_asset:
            return
        if changes.has_commits:
            reserved = self._reserved if table is self._own else NOTHING
            self._partitions.setdefault(table, Materializations(self._pipeline, table, reserved)).add(changes)
        screening = changes.screening
        if self._own and screening.counts:  # a step's checks are about all its slices
            (screening := self._screenings[table]).add(changes.screening)
        self._outcomes[table] |= checks.screening_outcomes(table, screening)
        if changes.failure:
            self._outcomes[table][SUCCEEDS] = checks.failure_outcome(changes.failure)

    def _update_failures(self, changes: Mapping[Table, Changes], has_tried_all: bool) -> None:
        self._health.load()
        before = self._health.stored if self._failed is None else self._failed
        self._health.remove_mended(has_tried_all=has_tried_all)
        failed = self._failed = self._health.failed
        moved = [table for table, change in changes.items() if change.has_commits or change.has_recovered]
        for table in {*moved, *with_downstream(self._pipeline, failed ^ before)}:
            if table.is_asset and not self._health.is_failing(table):
                self._outcomes[table][SUCCEEDS] = checks.upstream_outcome(failed_upstream(table, failed))

    def _report_partitions(self, changes: Mapping[Table, Changes]) -> None:
        """Reports the tables that have just changed, and then older partitions for a short while."""
        for table, change in changes.items():
            if change.has_commits:
                with self._guarded(f"Computing the figures of {table.name}"):
                    self._plots.update(table, self._view.built(table), change.ranges)
                self._report_table(table)
        deadline = time.monotonic() + _SECONDS_FOR_BACKLOG
        for table, partitions in self._partitions.items():
            if partitions.is_due and time.monotonic() < deadline:
                self._report_table(table)

    def _report_table(self, table: Table) -> None:
        with self._guarded(f"Reporting {table.name}"):
            self._alerts.pop(table, None)
            for event in self._partitions[table].events(self._instance, self._view, self._health.failed, self._plots):
                self._write(table, event)
        with self._guarded("Reporting checks"):  # at once, since a materialization may have hidden them
            self._show_checks([table, *self._checks_on(table)])

    def _report_alerts(self, unreported: Collection[Table]) -> None:
        """Updates the pages of tables whose warnings changed, or of all once another run has started or ended."""
        instance, view, failed = self._instance, self._view, self._health.failed
        tables = [table for table in view.tables if table.is_asset and table is not self._own]
        if not self._own:
            newest, active = find_runs(instance, limit=1), find_runs(instance, dg.RunsFilter(statuses=_ACTIVE))
            runs = [run.run_id for run in (*newest, *active)]
            if runs != self._other_runs:
                self._alerts.clear()
                for table in view.tables:
                    self._outcomes.setdefault(table, {})
            self._other_runs = runs
        alerts = {table: alerts_of(view, table, failed) for table in tables if table not in unreported}
        changed = [table for table in alerts if alerts[table] != self._alerts.get(table)]
        for table, event in changed_alerts(instance, view, changed, failed):
            self._write(table, event)
        self._alerts |= alerts

    def _check_files(self, tables: Collection[Table], *, again: bool) -> None:
        """Checks for altered files. It is slow, so only a source's first commit and the end (`again`) do it."""
        for table in tables:
            if table.has_ledger and (again or table not in self._sources):
                with self._guarded(f"Looking for changed files of {table.name}"):
                    if self._view.progress(table) and not self._health.is_failing(table):
                        self._sources.add(table)
                        self._outcomes[table][FILES_UNCHANGED] = checks.files_outcome(self._view, table)

    def _judge_tables(self) -> None:
        """Notes the results of the checks on whole tables, where they have changed."""
        for table in (table for table in self._table_checks if not self._health.is_failing(table)):
            outcome = checks.table_outcome(self._view, table)
            if table.checked and outcome and outcome != self._check_outcomes.get(table):
                self._outcomes[table][table.checked.name] = self._check_outcomes[table] = outcome

    def _checks_on(self, table: Table) -> list[Table]:
        return [check for check in self._table_checks if check.checked and check.checked.subject is table]

    def _show_checks(self, tables: Collection[Table] | None = None, ended: Table | None = None) -> None:
        if not (due := [table for table in (self._outcomes if tables is None else tables) if table in self._outcomes]):
            return
        results = CheckResults(self._instance, due, self._context)
        for table in due:
            for name in checks.check_names(table):
                if outcome := self._outcomes[table].get(name):
                    results.record(table, name, outcome)
                else:
                    has_ended = table is ended and name in checks.checks_of(table)
                    results.restore(table, name, in_run=not self._own, has_ended=has_ended)
            del self._outcomes[table]

    def _write(self, table: Table, event: dg.AssetMaterialization | dg.AssetObservation) -> None:
        self._context.log_event(event)
        if isinstance(event, dg.AssetMaterialization):
            self._health.note_materialized(table, event.partition)
            for hidden in (table, *self._checks_on(table)):
                self._outcomes.setdefault(hidden, {})
        self._events += 1
        if self._events % _MAX_EVENTS_IN_MEMORY == 0:
            unlisted.forget_events(self._context)

    @contextmanager
    def _guarded(self, what: str) -> Iterator[None]:
        """Catches any error in the block, and logs it once for as long as it keeps recurring."""
        try:
            yield
            self._faults.pop(what, None)
        except Exception as error:
            self._has_fault = True
            if self._faults.get(what) != (cause := explain(error)):
                self._faults[what] = cause
                with logged(f"Logging that this failed: {what}"):  # Dagster's storage may be the fault
                    self._context.log.warning(f"{what} failed, which does not affect any table: {cause}")
