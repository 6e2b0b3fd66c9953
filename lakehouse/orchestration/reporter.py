"""Tells Dagster what a run does, while it does it."""

import time
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import dagster as dg

from lakehouse.declaring.table import Table
from lakehouse.operations.pace import Pace
from lakehouse.orchestration.describe import (
    FILES_UNCHANGED,
    SUCCEEDS,
    Outcome,
    checks_of,
    files_outcome,
    metadata_of,
    outcomes_of,
)
from lakehouse.orchestration.partitions import asset_key, built_keys, keys_in
from lakehouse.orchestration.plots import Plots
from lakehouse.runtime.commit.batch import Commit
from lakehouse.runtime.context import Context
from lakehouse.runtime.listener import Listener
from lakehouse.runtime.pipeline import Pipeline
from lakehouse.runtime.scheduling.failures import describe_failure
from lakehouse.runtime.view import View
from lakehouse.storage.state import TableState

# A year of hours takes minutes to report, and new data must not wait for that.
_SECONDS_WHILE_BUSY, _SECONDS_WHILE_IDLE = 0.3, 2.0


def unreported(instance: dg.DagsterInstance, pipeline: Pipeline, table: Table, state: TableState) -> list[str | None]:
    """What is built but unknown to Dagster, because it was built elsewhere or Dagster's storage is new."""
    if table.grain is None:
        return [] if instance.get_latest_materialization_event(asset_key(table)) else [None]
    known = instance.get_materialized_partitions(asset_key(table))
    return [key for key in built_keys(pipeline, table, state.progress) if key not in known]


class Reporter(Listener):
    """`own` is the table whose step this is, if any. Its step reports `own_keys` and its checks itself."""

    def __init__(
        self,
        context: dg.OpExecutionContext,
        pipeline: Pipeline,
        run: Context,
        own: Table | None = None,
        own_keys: Collection[str | None] = (),
    ) -> None:
        self.outcomes: dict[tuple[Table, str], Outcome] = {}
        self._context, self._pipeline, self._run = context, pipeline, run
        self.plots = Plots(run)
        self._own, self._own_keys = own, own_keys
        self._states: dict[Table, TableState] = {}
        self._owed: dict[Table, dict[str | None, None]] = {}  # an ordered set
        self._pace, self._view = Pace(), View.of(run, pipeline.tables)

    def reconcile(self) -> None:
        for table in self._pipeline:
            try:
                if table.is_ours and (state := self._view.state(table)):
                    self._states[table] = state
                    self._owe(table, unreported(self._context.instance, self._pipeline, table, state))
            except Exception as error:  # the table's own turn reports it
                self._context.log.info(describe_failure(table, error))

    def committed(self, commit: Commit) -> None:
        table, progress = commit.table, commit.state.progress
        before, self._states[table] = self._states.get(table), commit.state
        if table.grain is None:
            self._owe(table, [None])
        else:
            if before is None:
                self._owe(table, unreported(self._context.instance, self._pipeline, table, commit.state))
            else:
                known = set(built_keys(self._pipeline, table, before.progress))
                self._owe(table, (key for key in built_keys(self._pipeline, table, progress) if key not in known))
            self._owe(table, keys_in(self._pipeline, table, progress.changed), bool(progress.pending))
        self.plots.note(commit)
        self._view = self._view.reloaded([table])
        metadata = metadata_of(self._view, table)
        metadata |= {"rows in batch": commit.written, "seconds": round(commit.seconds, 2)}
        self._pace.note(table, progress)
        if progress.operation == "rebuild" and self._pace.time_left:
            metadata["progress"] = str(self._pace)
            self._context.log.info(f"{table.name}: rebuilt {progress.changed.at_most(1)}. {self._pace}.")
        if not self._pay(table, metadata, time.monotonic() + _SECONDS_WHILE_BUSY):
            self._context.log_event(dg.AssetObservation(asset_key(table), metadata=metadata))
        is_failing = not self.outcomes.get((table, SUCCEEDS), Outcome(True)).passed
        for name, outcome in (outcomes_of(commit) | ({} if is_failing else {SUCCEEDS: Outcome(True)})).items():
            self._check(table, name, outcome)

    def failed(self, table: Table, error: Exception) -> None:
        message = describe_failure(table, error)
        self._context.log.error(message, exc_info=error)
        self._check(table, SUCCEEDS, Outcome(False, message, dg.AssetCheckSeverity.ERROR))

    def noted(self, message: str) -> None:
        self._context.log.info(message)

    def warned(self, message: str) -> None:
        self._context.log.warning(message)

    def recovered(self, table: Table) -> None:
        self._check(table, SUCCEEDS, Outcome(True))

    def between_steps(self, idle: bool) -> None:
        self._pay_all(time.monotonic() + (_SECONDS_WHILE_IDLE if idle else _SECONDS_WHILE_BUSY))

    def finish(self) -> None:
        self._pay_all(float("inf"))
        for table in self._states:
            if FILES_UNCHANGED in checks_of(table) and self.outcomes.get((table, SUCCEEDS), Outcome(True)).passed:
                self._check(table, FILES_UNCHANGED, files_outcome(self._view, table))

    def _owe(self, table: Table, keys: Iterable[str | None], is_early: bool = False) -> None:
        """A step reports its own keys at its end. If it `is_early`, it may be killed before that."""
        owed = self._owed.setdefault(table, {})
        for key in keys:
            if is_early or table is not self._own or key not in self._own_keys:
                owed.pop(key, None)
                owed[key] = None

    def _pay_all(self, deadline: float) -> None:
        for table, owed in self._owed.items():
            if owed and time.monotonic() < deadline:
                self._pay(table, metadata_of(self._view, table), deadline)

    def _pay(self, table: Table, metadata: Mapping[str, Any], deadline: float) -> bool:
        """Newest first, and at least one if any is owed."""
        owed = self._owed[table]
        paid = False
        while owed and not (paid and time.monotonic() >= deadline):
            key, _ = owed.popitem()
            entries = {**metadata, **self.plots.metadata(table, key)}
            self._context.log_event(dg.AssetMaterialization(asset_key(table), partition=key, metadata=entries))
            paid = True
        return paid

    def _check(self, table: Table, name: str, outcome: Outcome) -> None:
        """Dagster keeps only a run's last result, so only changes are sent."""
        before, self.outcomes[table, name] = self.outcomes.get((table, name)), outcome
        if outcome != before and table is not self._own and table.is_ours:
            evaluation = dg.AssetCheckEvaluation(asset_key=asset_key(table), check_name=name, **outcome._asdict())
            self._context.log_event(evaluation)  # type: ignore[arg-type]  # taken, though not in its signature
