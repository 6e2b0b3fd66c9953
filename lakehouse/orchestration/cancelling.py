"""Cancels in the lake the backfills that a person has cancelled in Dagster."""

from functools import cache

import dagster as dg

from lakehouse.declaring.table import Table
from lakehouse.orchestration import unlisted
from lakehouse.orchestration.runs import find_runs
from lakehouse.runtime.control import cancel, open_backfills
from lakehouse.runtime.view import View

_BACKFILL = "dagster/backfill"
_SHUT_DOWN = "lakehouse/shut_down"
_TERMINATED = [dg.DagsterRunStatus.CANCELING, dg.DagsterRunStatus.CANCELED]


def launch_of(run: dg.DagsterRun) -> str:
    """Returns the id of the run's Dagster backfill, which may span runs. A lone or re-executed run uses its own."""
    return run.tags.get(_BACKFILL, run.run_id) if run.parent_run_id is None else run.run_id


def cancel_as_in_dagster(instance: dg.DagsterInstance, view: View) -> list[Table]:
    """Cancels the open backfills that were cancelled in Dagster, and returns the tables that this changed."""
    is_cancelled = cache(lambda launch: bool(launch) and _is_cancelled(instance, launch))
    causes = {cause for table in view.tables for cause in open_backfills(view, table, lambda r: is_cancelled(r.launch))}
    return [commit.table for commit in cancel(view, causes)] if causes else []


def end_for_shutdown(instance: dg.DagsterInstance, run: dg.DagsterRun, message: str) -> None:
    """Marks a run as canceled without cancelling its backfill, unless a person had already asked for that."""
    if run.status not in _TERMINATED:
        unlisted.tag_run(instance, run.run_id, {_SHUT_DOWN: run.run_id})  # a run that is executed again copies its tags
    unlisted.cancel_run(instance, run, message)


def _is_cancelled(instance: dg.DagsterInstance, launch: str) -> bool:
    if run := instance.get_run_by_id(launch):
        return _was_terminated(run)
    backfill = unlisted.backfill_of(instance, launch)
    if backfill is None or backfill.status.name in ("FAILING", "FAILED"):
        return False  # Dagster itself terminates the runs of a backfill that fails
    if backfill.status.name in ("CANCELING", "CANCELED"):
        return True
    runs = find_runs(instance, dg.RunsFilter(tags={_BACKFILL: launch}, statuses=_TERMINATED))
    return any(_was_terminated(run) and launch_of(run) == launch for run in runs)


def _was_terminated(run: dg.DagsterRun) -> bool:
    return run.status in _TERMINATED and run.tags.get(_SHUT_DOWN) != run.run_id
