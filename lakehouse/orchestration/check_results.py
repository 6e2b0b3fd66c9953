"""Keeps the latest result of each check visible.

Dagster shows only a check's newest row, and only if that is of the same run as the asset's latest materialization
or was made for it. A run has one row for each check, which keeps its place when a later result overwrites it. So
whenever two runs touch one asset, results get hidden and must be written again.
"""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

import dagster as dg

from lakehouse.declaring.table import Table
from lakehouse.orchestration import unlisted
from lakehouse.orchestration.checks import Outcome, check_names
from lakehouse.orchestration.history import release_check_row
from lakehouse.orchestration.partitions import asset_key
from lakehouse.orchestration.private import private
from lakehouse.orchestration.runs import find_runs

if TYPE_CHECKING:
    from dagster._core.storage.asset_check_execution_record import AssetCheckExecutionRecord

_EVALUATED = "evaluated"
_TARGET = (
    "dagster._core.definitions.asset_checks.asset_check_evaluation",
    "AssetCheckEvaluationTargetMaterializationData",
)


class CheckResults:
    """The check results that Dagster holds for some tables. `context` belongs to the run that writes, if any."""

    def __init__(
        self, instance: dg.DagsterInstance, tables: Collection[Table], context: dg.OpExecutionContext | None = None
    ) -> None:
        self._instance, self._context = instance, context
        keys = [_key(table, name) for table in tables for name in check_names(table)]
        self._newest = unlisted.newest_results(instance, keys) or {}
        self._materializations = latest_materializations(instance, tables)
        planners = list({row.run_id for row in self._newest.values() if not _is_completed(row)})
        runs = find_runs(instance, dg.RunsFilter(run_ids=planners)) if planners else []
        self._unfinished = {run.run_id for run in runs if not run.is_finished}

    def outcome(self, table: Table, name: str) -> Outcome | None:
        """Returns the check's latest outcome, or None if it has none or a run has planned it again since."""
        row = self._newest.get(_key(table, name))
        return _outcome(row) if row and _is_completed(row) else None

    def record(self, table: Table, name: str, outcome: Outcome) -> None:
        """Writes a result that has just been evaluated, unless Dagster shows the same already."""
        if outcome != self.outcome(table, name) or not self._is_visible(table, self._newest[_key(table, name)]):
            self._write(table, name, outcome, {}, in_run=True)

    def restore(self, table: Table, name: str, *, in_run: bool = False, has_ended: bool = False) -> None:
        """Writes the last result again if it is hidden, with the time at which it was evaluated.

        A check that a run has planned is left to that run, unless the table's step in it `has_ended`.
        """
        row = self._newest.get(_key(table, name))
        if row is None or (_is_completed(row) and self._is_visible(table, row)):
            return
        if not _is_completed(row):
            if row.run_id in self._unfinished and not has_ended:
                return
            row = unlisted.last_completed(self._instance, row)
        if row and row.event and row.evaluation:
            metadata = {_EVALUATED: dg.MetadataValue.timestamp(row.event.timestamp), **row.evaluation.metadata}
            self._write(table, name, _outcome(row), metadata, in_run=in_run)

    def evaluation(
        self, table: Table, name: str, outcome: Outcome, metadata: Mapping[str, Any] | None = None
    ) -> dg.AssetCheckEvaluation:
        """Builds a check evaluation that targets the asset's latest materialization."""
        latest = self._materializations.get(table)
        target_data, target = private(*_TARGET, without="a check's result may be hidden by a later run"), None
        if latest and target_data:
            target = target_data(storage_id=latest.storage_id, run_id=latest.run_id, timestamp=latest.timestamp)
        return dg.AssetCheckEvaluation(
            asset_key(table), name, metadata=metadata, target_materialization_data=target, **outcome._asdict()
        )

    def _is_visible(self, table: Table, row: "AssetCheckExecutionRecord") -> bool:
        latest = self._materializations.get(table)
        if latest is None or latest.run_id == row.run_id:
            return True
        if target := row.evaluation and row.evaluation.target_materialization_data:
            return target.storage_id == latest.storage_id
        return latest.timestamp < row.create_timestamp

    def _write(self, table: Table, name: str, outcome: Outcome, metadata: Mapping[str, Any], *, in_run: bool) -> None:
        evaluation = self.evaluation(table, name, outcome, metadata)
        if in_run and self._context and release_check_row(self._instance, _key(table, name), self._context.run_id):
            self._context.log_event(evaluation)  # type: ignore[arg-type]  # accepted, though not in its signature
        else:
            self._instance.report_runless_asset_event(evaluation)


def latest_materializations(instance: dg.DagsterInstance, tables: Collection[Table]) -> dict[Table, dg.EventLogRecord]:
    """Fetches each table's latest materialization in one query. Tables without any are left out."""
    keys = list({asset_key(table) for table in tables})
    entries = (record.asset_entry for record in (instance.get_asset_records(keys) if keys else ()))
    by_key = {entry.asset_key: entry.last_materialization_record for entry in entries}
    return {table: latest for table in tables if (latest := by_key.get(asset_key(table)))}


def _key(table: Table, name: str) -> dg.AssetCheckKey:
    return dg.AssetCheckKey(asset_key(table), name)


def _is_completed(row: "AssetCheckExecutionRecord") -> bool:
    return row.status.name in unlisted.COMPLETED


def _outcome(row: "AssetCheckExecutionRecord") -> Outcome:
    assert row.evaluation is not None
    return Outcome(row.evaluation.passed, row.evaluation.description, row.evaluation.severity)
