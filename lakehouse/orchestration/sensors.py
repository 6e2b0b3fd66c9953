"""Sensors that start the jobs. They read metadata only, and never start Spark."""

import hashlib
import json
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import takewhile

import dagster as dg

from lakehouse.backoff import backoff
from lakehouse.kinds.ingested import Ingested
from lakehouse.kinds.table import Table
from lakehouse.orchestration.job import build_rebuild_job
from lakehouse.orchestration.pulse import CODE, UNFINISHED, fail_dead_runs, stop_if_outdated
from lakehouse.orchestration.reporter import unreported
from lakehouse.orchestration.resources import SPARK_LOST
from lakehouse.orchestration.watch import file_news, news
from lakehouse.runtime.context import Context
from lakehouse.runtime.pipeline import Pipeline
from lakehouse.runtime.survey import load
from lakehouse.runtime.work import Work, history_for, work_for
from lakehouse.spark.failures import explain

_FIRST_PAUSE, _LONGEST_PAUSE = 10, 600

Memory = dict[str, str]
"""A sensor's cursor. It only saves effort: without it the sensor would ask for the same work."""

FindWork = Callable[[dg.DagsterInstance, Context, Memory], Mapping[str, Work | None]]
Report = Callable[[Context, Table, Memory], Iterable[dg.AssetObservation | dg.AssetCheckEvaluation]]


def build_landing_sensor(pipeline: Pipeline, job: dg.JobDefinition) -> dg.SensorDefinition:
    """Starts `job` when a source has unread files or messages. It also reports files that changed after reading."""
    jobs = [(job, partial(_live_work, pipeline, [table for table in pipeline if isinstance(table, Ingested)]))]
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
        lake = Context(context.resources.lake._store(), start_spark=None)
        events = [event for table in pipeline for event in report(lake, table, memory)]
        reasons = {job.name: _reason_to_skip(context, lake, memory, job, find) for job, find in jobs}
        # No run key: Dagster never launches one twice, and work that failed must be asked for again.
        requests = [dg.RunRequest(job_name=job) for job, reason in reasons.items() if reason is None]
        skip_reason = None if requests else next(iter(reasons.values()))
        return dg.SensorResult(requests, skip_reason, json.dumps(memory), asset_events=list(events))

    return watch


def _reason_to_skip(
    context: dg.SensorEvaluationContext, lake: Context, memory: Memory, job: dg.JobDefinition, find: FindWork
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
    context.log.info("; ".join(f"{table}: {found.what}" for table, found in work.items()))
    return None


def _live_work(
    pipeline: Pipeline, tables: Sequence[Table], instance: dg.DagsterInstance, lake: Context, memory: Memory
) -> dict[str, Work | None]:
    def work_of(table: Table) -> Work | None:
        try:
            if work := work_for(lake, table, leaves_history=pipeline.rebuilds is not None):
                return work
            state = load(lake, table)
            if state is None or memory.get(table.name) == str(state.head_id):
                return None
            if unreported(instance, pipeline, table, state):
                return Work("partitions to report")
            memory[table.name] = str(state.head_id)
        except Exception as error:  # a run shows it on the asset, and the other tables go on
            return Work(explain(error))
        return None

    return {table.name: work_of(table) for table in tables}


def _history(pipeline: Pipeline, instance: dg.DagsterInstance, lake: Context, memory: Memory) -> dict[str, Work | None]:
    return {table.name: history_for(lake, table) for table in pipeline}


def _seconds_until_retry(instance: dg.DagsterInstance, job_name: str, is_repeat: bool) -> float:
    """New work does not wait for a table that fails. It does wait for Spark, without which nothing moves."""
    runs = instance.get_run_records(dg.RunsFilter(job_name=job_name), limit=10)
    failed = list(takewhile(lambda run: run.dagster_run.status == dg.DagsterRunStatus.FAILURE, runs))
    if not is_repeat:
        failed = list(takewhile(lambda run: SPARK_LOST in run.dagster_run.tags, failed))[:-1]
    if not failed:
        return 0
    return (failed[0].end_time or 0) + backoff(len(failed), _FIRST_PAUSE, _LONGEST_PAUSE) - time.time()
