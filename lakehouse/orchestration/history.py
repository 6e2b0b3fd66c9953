"""Edits Dagster's history where Dagster has no call for it, if this Dagster's tables are as they were tested."""

from collections.abc import Collection, Iterator
from datetime import datetime
from pathlib import Path
from types import ModuleType

import dagster as dg

from lakehouse.orchestration import unlisted
from lakehouse.orchestration.private import private, skipped
from lakehouse.orchestration.runs import find_runs

_FINISHED = [dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED]
_WITHOUT = "its history is not pruned, and a check's results are not filed under the live run"


def prune_history(
    instance: dg.DagsterInstance, job_names: Collection[str], assets: Collection[dg.AssetKey], before: datetime
) -> int:
    """Deletes the runs of these jobs that ended `before`, and what sensors said of `assets` until then.

    The events that give each partition its status are taken out of their run first. Reporting them again instead
    would wake every asset downstream.
    """
    if (event_log := _editable(instance)) is None:
        return 0
    count = 0
    for run_id in _old_runs(instance, job_names, before):
        event_log.detach_latest_events(unlisted.event_storage(instance), run_id)
        delete_run(instance, run_id)
        count += 1
    event_log.delete_superseded(unlisted.event_storage(instance), assets, before)
    return count


def delete_run(instance: dg.DagsterInstance, run_id: str) -> None:
    instance.delete_run(run_id)
    unlisted.delete_logs(instance, run_id)
    if path := unlisted.file_of_events(instance, run_id):
        for ending in ("", "-wal", "-shm"):  # With SQLite, Dagster only empties the run's file, which never shrinks.
            Path(path + ending).unlink(missing_ok=True)


def release_check_row(instance: dg.DagsterInstance, check: dg.AssetCheckKey, run_id: str) -> bool:
    """Makes the run's next result of the check a new row, and keeps its last one in the check's history.

    Returns False if Dagster's tables cannot be edited.
    """
    if event_log := _editable(instance):
        event_log.detach_check(unlisted.event_storage(instance), check, run_id)
    return event_log is not None


def _editable(instance: dg.DagsterInstance) -> ModuleType | None:
    event_log: ModuleType | None = private("lakehouse.orchestration.event_log", without=_WITHOUT)
    if event_log is None or not event_log.is_sql(unlisted.event_storage(instance)):
        return None  # A hosted Dagster looks after its own.
    if untested := event_log.untested_table():
        skipped(f"its table {untested} has other columns", _WITHOUT)
        return None
    return event_log


def _old_runs(instance: dg.DagsterInstance, job_names: Collection[str], before: datetime) -> Iterator[str]:
    """Yields the finished runs to delete. Each job's last run is kept, since a sensor may rely on it."""
    for name in job_names:
        last = [run.run_id for run in find_runs(instance, dg.RunsFilter(job_name=name), limit=1)]
        old = find_runs(instance, dg.RunsFilter(job_name=name, statuses=_FINISHED, updated_before=before))
        yield from (run.run_id for run in reversed(old) if run.run_id not in last)
