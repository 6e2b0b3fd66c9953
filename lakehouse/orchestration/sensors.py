"""Sensors that start the jobs. They read metadata only, and never start Spark."""

import hashlib
import json
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import takewhile

import dagster as dg

from lakehouse.backoff import backoff
from lakehouse.declaring.table import Table
from lakehouse.errors import LakehouseError
from lakehouse.orchestration.heartbeat import CODE, UNFINISHED, fail_dead_runs, stop_if_outdated
from lakehouse.orchestration.job import build_rebuild_job
from lakehouse.orchestration.reporter import unreported
from lakehouse.orchestration.resources import SPARK_LOST
from lakehouse.orchestration.watch import file_news, news
from lakehouse.planning.ranges import ALL_TIME, NOTHING
from lakehouse.planning.steps import Step
from lakehouse.runtime.context import Context
from lakehouse.runtime.pipeline import Pipeline
from lakehouse.runtime.view import View
from lakehouse.runtime.work import due, pending_work, ready_to_rebuild
from lakehouse.spark.failures import explain

_FIRST_PAUSE, _LONGEST_PAUSE = 10, 600

Memory = dict[str, str]
"""A sensor's cursor. It only saves effort: without it the sensor would ask for the same work."""

FindWork = Callable[[dg.DagsterInstance, View, Memory], Mapping[str, Step | None]]
Report = Callable[[View, Table, Memory], Iterable[dg.AssetObservation | dg.AssetCheckEvaluation]]


def build_landing_sensor(pipeline: Pipeline, job: dg.JobDefinition) -> dg.SensorDefinition:
    """Starts `job` when a source has unread files or messages. It also reports files that changed after reading."""
    jobs = [(job, partial(_live_work, pipeline, [table for table in pipeline if table.is_ours and not table.upstream]))]
    return _build_sensor(pipeline, "landing", "Watches the sources for new files and messages.", jobs, file_news)


def build_snapshot_sensor(pipeline: Pipeline, job: dg.JobDefinition) -> dg.SensorDefinition:
    """Starts `job` when a table is behind its inputs' snapshots or has pending ranges.

    It also observes the external tables, checks each `max_lag`, and starts the pipeline's `rebuilds`.
    """
    jobs = [(job, partial(_live_work, pipeline, [table for table in pipeline if table.upstream]))]
    if pipeline.rebuilds:
        jobs.append((build_rebuild_job(pipeline, pipeline.rebuilds), partial(_history, pipeline)))
    return _build_sensor(pipeline, "snapshot", "Compares each table with its inputs' snapshots.", jobs, news)


def _build_sensor(
    pipeline: Pipeline, name: str, description: str, jobs: Sequence[tuple[dg.JobDefinition, FindWork]], report: Report
) -> dg.SensorDefinition:
    @dg.sensor(
        name=f"{pipeline.name}_{name}_sensor",
        description=description,
        jobs=[job for job, _ in jobs],
        minimum_interval_seconds=1,
        default_status=dg.DefaultSensorStatus.RUNNING,
        required_resource_keys={"lake"},
    )
    def watch(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        memory: Memory = json.loads(context.cursor or "{}")
        fail_dead_runs(context.instance, [job.name for job, _ in jobs])
        lake = View.of(Context(context.resources.lake._store(), start_spark=None), pipeline.tables)
        events = [event for table in pipeline for event in report(lake, table, memory)]
        reasons = {job.name: _reason_to_skip(context, lake, memory, job, find) for job, find in jobs}
        # No run key: Dagster never launches one twice, and work that failed must be asked for again.
        requests = [dg.RunRequest(job_name=job) for job, reason in reasons.items() if reason is None]
        skip_reason = None if requests else next(iter(reasons.values()))
        return dg.SensorResult(requests, skip_reason, json.dumps(memory), asset_events=list(events))

    return watch


def _reason_to_skip(
    context: dg.SensorEvaluationContext, lake: View, memory: Memory, job: dg.JobDefinition, find: FindWork
) -> str | None:
    instance = context.instance
    if unfinished := instance.get_runs(dg.RunsFilter(job_name=job.name, statuses=UNFINISHED)):
        for run in unfinished if CODE in job.run_tags else ():
            stop_if_outdated(instance, run, job.run_tags[CODE])
        return "A run is under way, and takes new data by itself."
    work = {table: work for table, work in find(instance, lake, memory).items() if work}
    token = hashlib.sha256(repr((work, job.run_tags)).encode()).hexdigest()[:16]
    is_repeat, memory[job.name] = memory.get(job.name) == token, token
    if not work:
        return "Every table is up to date."
    if (seconds := _seconds_until_retry(instance, job.name, is_repeat)) > 0:
        return f"The last run failed. Trying again in {seconds:.0f} s."
    context.log.info("; ".join(f"{table}: {found.cause}" for table, found in work.items()))
    return None


def _live_work(
    pipeline: Pipeline, tables: Sequence[Table], instance: dg.DagsterInstance, lake: View, memory: Memory
) -> dict[str, Step | None]:
    def work_of(table: Table) -> Step | None:
        try:
            if step := due(lake, table).step:
                return step
            if work := pending_work(lake, table):
                history = work.view.progress.history if pipeline.rebuilds else NOTHING
                if step := ready_to_rebuild(table, work, ALL_TIME - history):
                    return step
            state = lake.state(table)
            if state is None or memory.get(table.name) == str(state.head_id):
                return None
            if unreported(instance, pipeline, table, state):
                return Step(table.name, "report", "partitions to report")
            memory[table.name] = str(state.head_id)
        except Exception as error:  # a run shows it on the asset, and the other tables go on
            return Step(table.name, "report", explain(error))
        return None

    return {table.name: work_of(table) for table in tables}


def _history(pipeline: Pipeline, instance: dg.DagsterInstance, lake: View, memory: Memory) -> dict[str, Step | None]:
    def history_of(table: Table) -> Step | None:
        try:
            work = pending_work(lake, table)
        except LakehouseError:  # the live run shows it on the asset
            return None
        return ready_to_rebuild(table, work, work.view.progress.history) if work else None

    return {table.name: history_of(table) for table in pipeline}


def _seconds_until_retry(instance: dg.DagsterInstance, job_name: str, is_repeat: bool) -> float:
    """New work does not wait for a table that fails. It does wait for Spark, without which nothing moves."""
    runs = instance.get_run_records(dg.RunsFilter(job_name=job_name), limit=10)
    failed = list(takewhile(lambda run: run.dagster_run.status == dg.DagsterRunStatus.FAILURE, runs))
    if not is_repeat:
        failed = list(takewhile(lambda run: SPARK_LOST in run.dagster_run.tags, failed))[:-1]
    if not failed:
        return 0
    return (failed[0].end_time or 0) + backoff(len(failed), _FIRST_PAUSE, _LONGEST_PAUSE) - time.time()
