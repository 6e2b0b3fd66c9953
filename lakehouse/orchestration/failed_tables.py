"""Shows a failed table as failed in Dagster's catalog, and tells other runs and the sensors of it.

Dagster calls an asset failed only if a run that planned it has failed, but the live run goes on with the other
tables. So a failed run of its own stands for each failed table, and is deleted once the table works again.
"""

import uuid
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple

import dagster as dg

from lakehouse.declaring.table import Table
from lakehouse.orchestration import unlisted
from lakehouse.orchestration.history import delete_run
from lakehouse.orchestration.partitions import asset_key, key_of, keys_in
from lakehouse.orchestration.runs import find_runs
from lakehouse.planning.ranges import Ranges
from lakehouse.runtime.pipeline import Pipeline

_TABLE, _JOB = "lakehouse/table", "lakehouse/failed_in"
# Another code location may have a pipeline of the same name.
_LOCATION = "lakehouse/location"


class FailedTable(NamedTuple):
    table: Table
    job: str
    """The job in which it failed, which is the one to try it again."""

    run_id: str


def failed_tables(instance: dg.DagsterInstance, pipeline: Pipeline) -> list[FailedTable]:
    runs = find_runs(instance, dg.RunsFilter(job_name=_job_name(pipeline)))
    tables = {table.name: table for table in pipeline} if runs else {}
    return [FailedTable(tables[r.tags[_TABLE]], r.tags[_JOB], r.run_id) for r in runs if r.tags.get(_TABLE) in tables]


def forget_removed_tables(instance: dg.DagsterInstance, pipeline: Pipeline, location: str | None) -> None:
    """Deletes the failures of tables that the code no longer has."""
    names = {table.name for table in pipeline}
    for run in find_runs(instance, dg.RunsFilter(job_name=_job_name(pipeline))):
        if run.tags.get(_TABLE) not in names and run.tags.get(_LOCATION) in (None, location or ""):
            delete_run(instance, run.run_id)


def add_failure(
    instance: dg.DagsterInstance, pipeline: Pipeline, table: Table, job: str, cause: str, location: str | None
) -> FailedTable:
    run = dg.DagsterRun(
        _job_name(pipeline), str(uuid.uuid4()), tags={_TABLE: table.name, _JOB: job, _LOCATION: location or ""}
    )
    unlisted.add_failed_run(instance, run, cause)
    return FailedTable(table, job, run.run_id)


def remove_failure(instance: dg.DagsterInstance, pipeline: Pipeline, failure: FailedTable) -> None:
    delete_run(instance, failure.run_id)
    unlisted.forget_status(instance, [asset_key(table) for table in with_downstream(pipeline, [failure.table])])


def stalled_keys(pipeline: Pipeline, table: Table, pending: Ranges) -> set[str | None]:
    """The partitions that a failure keeps from moving: the present one, and the oldest that is pending."""
    if table.grain is None:
        return {None}
    now = datetime.now(UTC)
    return {*([key_of(table.grain, now)] if pipeline.start <= now else []), *keys_in(pipeline, table, pending)[:1]}


def mark_failed(
    instance: dg.DagsterInstance, pipeline: Pipeline, failure: FailedTable, table: Table, key: str | None
) -> None:
    """Shows the partition as failed in Dagster, until it is materialized or the failure is removed."""
    unlisted.plan_materialization(instance, _job_name(pipeline), failure.run_id, asset_key(table), key)


def with_downstream(pipeline: Pipeline, tables: Iterable[Table]) -> list[Table]:
    """Returns `tables` and all that read them, leaving out external tables and checks."""
    given = set(tables)
    return [table for table in pipeline if table.is_asset and (table in given or not given.isdisjoint(table.ancestors))]


def _job_name(pipeline: Pipeline) -> str:
    return f"{pipeline.name}_failed_table"
