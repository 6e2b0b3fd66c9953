"""Every use of a member that Dagster's API does not list as public, each with what is lost if it changes."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

import dagster as dg

from lakehouse.orchestration.private import guarded

if TYPE_CHECKING:
    from dagster._core.execution.backfill import PartitionBackfill
    from dagster._core.storage.asset_check_execution_record import AssetCheckExecutionRecord

COMPLETED = ("SUCCEEDED", "FAILED")
_HIDDEN = "a check's result may be hidden by a later run"
_MIXED_UP = "code locations whose jobs have the same names are taken for one"


@guarded(without="every instance is taken to be a stored one", gives=False)
def is_ephemeral(instance: dg.DagsterInstance) -> bool:
    return instance.is_ephemeral


@guarded(without="a run is not known to be alive, or told to make way for newer code", gives=None)
def tag_run(instance: dg.DagsterInstance, run_id: str, tags: Mapping[str, str]) -> None:
    instance.add_run_tags(run_id, tags)


@guarded(without="a run's log lacks a line", gives=None)
def say_in_run(instance: dg.DagsterInstance, run: dg.DagsterRun, message: str) -> None:
    instance.report_engine_event(message, run)


@guarded(without="a dead run stays until a person terminates it", gives=None)
def fail_run(instance: dg.DagsterInstance, run: dg.DagsterRun, message: str) -> None:
    instance.report_run_failed(run, message)


@guarded(without="a dead run stays until a sensor finds it", gives=None)
def cancel_run(instance: dg.DagsterInstance, run: dg.DagsterRun, message: str) -> None:
    instance.report_run_canceled(run, message)


@guarded(without="a cancelled backfill's run is shown as failed", gives=None)
def begin_to_cancel(instance: dg.DagsterInstance, run: dg.DagsterRun, message: str) -> None:
    instance.report_run_canceling(run, message)


@guarded(without="a failed table has no run of its own", gives=None)
def add_failed_run(instance: dg.DagsterInstance, run: dg.DagsterRun, cause: str) -> None:
    instance.report_run_failed(instance.add_run(run), cause)


@guarded(without="the catalog does not show a failed table as failed", gives=None)
def plan_materialization(
    instance: dg.DagsterInstance, job_name: str, run_id: str, asset: dg.AssetKey, partition: str | None
) -> None:
    from dagster._core.events import AssetMaterializationPlannedData

    planned = AssetMaterializationPlannedData(asset, partition=partition)
    event = dg.DagsterEvent.build_asset_materialization_planned_event(job_name, asset.to_python_identifier(), planned)
    instance.report_dagster_event(event, run_id)


@guarded(without="a mended table is shown as failed until it is next materialized", gives=None)
def forget_status(instance: dg.DagsterInstance, assets: list[dg.AssetKey]) -> None:
    instance.wipe_asset_cached_status(assets)


@guarded(without="the logs of a deleted run stay on disk", gives=None)
def delete_logs(instance: dg.DagsterInstance, run_id: str) -> None:
    instance.compute_log_manager.delete_logs(prefix=[run_id])


@guarded(without="its history is not pruned", gives=None)
def event_storage(instance: dg.DagsterInstance) -> object:
    return instance.event_log_storage


@guarded(without="the file of a deleted run stays on disk", gives=None)
def file_of_events(instance: dg.DagsterInstance, run_id: str) -> str | None:
    """Only SQLite has one for each run."""
    path_of = getattr(instance.event_log_storage, "path_for_shard", None)
    return str(path_of(run_id)) if path_of else None


@guarded(without="a run's silence counts from its last change of status", gives=None)
def time_of_last_event(instance: dg.DagsterInstance, run_id: str) -> float | None:
    events = instance.get_records_for_run(run_id, limit=1, ascending=False).records
    return events[0].timestamp if events else None


@guarded(without="cancelling a backfill in Dagster ends only its runs", gives=None)
def backfill_of(instance: dg.DagsterInstance, launch: str) -> "PartitionBackfill | None":
    return None if instance.is_ephemeral else instance.get_backfill(launch)


@guarded(without="assets that are materialized together may rebuild a range twice", gives=())
def assets_of_run(context: dg.AssetExecutionContext) -> Collection[dg.AssetKey]:
    return set(context.job_def.asset_layer.executable_asset_keys)


@guarded(without="partitions that were built elsewhere are not reported", gives=None)
def materialized_partitions(instance: dg.DagsterInstance, asset: dg.AssetKey) -> Collection[str] | None:
    return instance.get_materialized_partitions(asset)


@guarded(without="a run goes on when its sensors are turned off", gives=False)
def are_all_off(instance: dg.DagsterInstance, run: dg.DagsterRun, sensors: Collection[str]) -> bool:
    origin = run.remote_job_origin  # Another code location may have sensors of the same names.
    location = origin.repository_origin.get_selector_id() if origin else None
    own = [state for state in instance.all_instigator_state(repository_selector_id=location) if state.name in sensors]
    return bool(own) and not any(state.is_running for state in own)


@guarded(without=_MIXED_UP, gives=None)
def location_of(run: dg.DagsterRun) -> str | None:
    return run.remote_job_origin.location_name if run.remote_job_origin else None


@guarded(without=_MIXED_UP, gives=None)
def location_of_sensor(context: dg.SensorEvaluationContext) -> str | None:
    return context.code_location_origin.location_name if context.code_location_origin else None


@guarded(without="a long run keeps all its events in memory", gives=None)
def forget_events(context: dg.OpExecutionContext) -> None:
    list(context.consume_events())


@guarded(without=_HIDDEN, gives=None)
def newest_results(
    instance: dg.DagsterInstance, checks: list[dg.AssetCheckKey]
) -> "Mapping[dg.AssetCheckKey, AssetCheckExecutionRecord] | None":
    return instance.event_log_storage.get_latest_asset_check_execution_by_key(checks)


@guarded(without=_HIDDEN, gives=None)
def last_completed(
    instance: dg.DagsterInstance, row: "AssetCheckExecutionRecord"
) -> "AssetCheckExecutionRecord | None":
    """The last result of that row's check that was more than planned."""
    completed = {status for status in type(row.status) if status.name in COMPLETED}
    history = instance.event_log_storage.get_asset_check_execution_history(row.key, 1, status=completed)
    return history[0] if history else None
