"""Edits Dagster's history where Dagster has no call for it. No other module touches Dagster's own tables."""

from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from pathlib import Path

import dagster as dg
import sqlalchemy as sql
from dagster._core.storage.event_log import SqlEventLogStorage, SqliteEventLogStorage
from dagster._core.storage.event_log.schema import AssetCheckExecutionsTable as Checks
from dagster._core.storage.event_log.schema import AssetEventTagsTable as Tags
from dagster._core.storage.event_log.schema import SqlEventLogStorageTable as Events

_NO_RUN = ""
_FINISHED = [dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED]
_STATUS_EVENTS = [dg.DagsterEventType.ASSET_MATERIALIZATION.value, dg.DagsterEventType.ASSET_OBSERVATION.value]


def prune_history(
    instance: dg.DagsterInstance, job_names: Collection[str], assets: Collection[dg.AssetKey], before: datetime
) -> int:
    """Deletes the runs of these jobs that ended `before`, and what sensors said of `assets` until then.

    The events that give each partition its status are taken out of their run first. Reporting them again instead
    would wake every asset downstream.
    """
    storage = instance.event_log_storage
    if not isinstance(storage, SqlEventLogStorage):  # a hosted Dagster looks after its own
        return 0
    count = 0
    for run_id in _old_runs(instance, job_names, before):
        with storage.index_transaction() as connection:
            kept = sql.select(_latest_of_run(run_id).subquery())
            connection.execute(Events.update().where(Events.c.id.in_(kept)).values(run_id=_NO_RUN))
        delete_run(instance, run_id)
        count += 1
    _delete_superseded(storage, [key.to_string() for key in assets], before.astimezone(UTC).replace(tzinfo=None))
    return count


def delete_run(instance: dg.DagsterInstance, run_id: str) -> None:
    instance.delete_run(run_id)
    instance.compute_log_manager.delete_logs(prefix=[run_id])
    if isinstance(storage := instance.event_log_storage, SqliteEventLogStorage):
        for ending in ("", "-wal", "-shm"):  # Dagster only empties the run's file, which never shrinks
            Path(storage.path_for_shard(run_id) + ending).unlink(missing_ok=True)


def release_check_row(instance: dg.DagsterInstance, check: dg.AssetCheckKey, run_id: str) -> bool:
    """Makes the run's next result of the check a new row, and keeps its last one in the check's history.

    Returns False on a hosted Dagster, whose tables are out of reach.
    """
    if not isinstance(storage := instance.event_log_storage, SqlEventLogStorage):
        return False
    asset = check.asset_key.to_string()
    own = Checks.c.asset_key == asset, Checks.c.check_name == check.name, Checks.c.run_id == run_id
    with storage.index_transaction() as connection:
        connection.execute(Checks.delete().where(*own, Checks.c.execution_status == "PLANNED"))
        connection.execute(Checks.update().where(*own).values(run_id=_NO_RUN))
    return True


def _old_runs(instance: dg.DagsterInstance, job_names: Collection[str], before: datetime) -> Iterator[str]:
    """Yields the finished runs to delete. Each job's last run is kept, since a sensor may rely on it."""
    for name in job_names:
        last = instance.get_run_ids(dg.RunsFilter(job_name=name), limit=1)
        old = instance.get_run_ids(dg.RunsFilter(job_name=name, statuses=_FINISHED, updated_before=before))
        yield from (run_id for run_id in reversed(old) if run_id not in last)


def _latest_of_run(run_id: str) -> sql.Select[tuple[int]]:
    """Selects the run's last event for each type, asset and partition. Superseded ones are deleted afterwards."""
    group = (Events.c.asset_key, Events.c.partition, Events.c.dagster_event_type)
    own = (Events.c.run_id == run_id, Events.c.dagster_event_type.in_(_STATUS_EVENTS))
    return sql.select(sql.func.max(Events.c.id)).where(*own).group_by(*group)


def _delete_superseded(storage: SqlEventLogStorage, assets: list[str], before: datetime) -> None:
    own = Events.c.asset_key.in_(assets)
    group = (Events.c.asset_key, Events.c.partition, Events.c.dagster_event_type)
    latest = sql.select(sql.select(sql.func.max(Events.c.id)).where(own).group_by(*group).subquery())
    superseded = (own, Events.c.run_id == _NO_RUN, Events.c.timestamp < before, Events.c.id.not_in(latest))
    own_checks = Checks.c.asset_key.in_(assets)
    last_checks = sql.select(sql.func.max(Checks.c.id)).where(own_checks)
    last_checks = sql.select(last_checks.group_by(Checks.c.asset_key, Checks.c.check_name).subquery())
    with storage.index_transaction() as connection:
        connection.execute(Tags.delete().where(Tags.c.event_id.in_(sql.select(Events.c.id).where(*superseded))))
        connection.execute(Events.delete().where(*superseded))
        # Compare the event's time, since SQLite cuts the row's own timestamp to whole seconds.
        old_checks = (own_checks, Checks.c.evaluation_event_timestamp < before, Checks.c.id.not_in(last_checks))
        connection.execute(Checks.delete().where(*old_checks))
