"""Sensors that start the jobs. They read metadata only, and never start Spark."""

import json
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import takewhile

import dagster as dg

from lakehouse.backoff import backoff
from lakehouse.declaring.table import Table
from lakehouse.execution.context import Context
from lakehouse.logs import logged
from lakehouse.orchestration import unlisted
from lakehouse.orchestration.cancelling import cancel_as_in_dagster
from lakehouse.orchestration.due_work import Tick, history_work, live_work
from lakehouse.orchestration.failed_tables import forget_removed_tables
from lakehouse.orchestration.heartbeat import CODE, UNFINISHED, fail_dead_runs, is_from, sensor_name, stop_if_outdated
from lakehouse.orchestration.job import build_rebuild_job
from lakehouse.orchestration.migrations import remember_migrations
from lakehouse.orchestration.resources import SPARK_LOST
from lakehouse.orchestration.runs import find_runs
from lakehouse.orchestration.watch import file_evaluations, has_changed, lag_evaluations, observations, refresh_pages
from lakehouse.planning.steps import Step
from lakehouse.runtime.pipeline import Pipeline

_FIRST_PAUSE, _LONGEST_PAUSE = 10, 600
_MAX_STEPS_LOGGED = 20

FindWork = Callable[[Tick, str], Sequence[Step]]
Watch = Callable[[Tick, bool], Iterable[dg.AssetObservation | dg.AssetCheckEvaluation]]
"""Gives the events to report. It is told whether the live run is under way."""


def build_landing_sensor(pipeline: Pipeline, job: dg.JobDefinition) -> dg.SensorDefinition:
    """Starts `job` when a source has unread files or messages. It also reports files that changed after reading."""
    sources = [table for table in pipeline if table.is_ours and not table.is_computed]

    def watch(tick: Tick, is_running: bool) -> Iterable[dg.AssetCheckEvaluation]:
        # Only once a minute, since it asks for the size of every file.
        if has_changed(tick.memory, "minute", time.time() // 60):
            yield from file_evaluations(tick.instance, tick.view(sources), tick.memory)

    jobs = [(job, partial(live_work, sources))]
    return _build_sensor(pipeline, "landing", "Watches the sources for new files and messages.", jobs, watch)


def build_snapshot_sensor(pipeline: Pipeline, job: dg.JobDefinition) -> dg.SensorDefinition:
    """Starts `job` when a table is behind its inputs' snapshots or has pending ranges.

    It also observes the external tables, checks each `max_lag`, and starts the pipeline's `rebuilds`.
    """
    watched = [table for table in pipeline if not table.is_ours or table.max_lag is not None]

    def watch(tick: Tick, is_running: bool) -> Iterable[dg.AssetObservation | dg.AssetCheckEvaluation]:
        if not is_running:  # the live run does both itself
            with logged("Cancelling a backfill"):
                tick.reload(cancel_as_in_dagster(tick.instance, tick.view(pipeline.tables)))
            with logged("Refreshing the assets' pages"):
                failed = {failure.table for failure in tick.failures}
                refresh_pages(tick.instance, tick.view(pipeline.tables), failed, tick.memory)
        if watched:
            yield from observations(tick.view(watched), tick.memory)
            yield from lag_evaluations(tick.instance, tick.view(watched), tick.memory)

    readers: list[Table] = [table for table in pipeline if table.is_computed or not table.is_ours]
    jobs: list[tuple[dg.JobDefinition, FindWork]] = [(job, partial(live_work, readers))]
    if pipeline.rebuilds:
        jobs.append((build_rebuild_job(pipeline, pipeline.rebuilds), history_work))
    return _build_sensor(pipeline, "snapshot", "Compares each table with its inputs' snapshots.", jobs, watch)


def _build_sensor(
    pipeline: Pipeline, role: str, description: str, jobs: Sequence[tuple[dg.JobDefinition, FindWork]], watch: Watch
) -> dg.SensorDefinition:
    @dg.sensor(
        name=sensor_name(pipeline, role),
        description=description,
        jobs=[job for job, _ in jobs],
        minimum_interval_seconds=1,
        default_status=dg.DefaultSensorStatus.RUNNING,
        required_resource_keys={"lake"},
    )
    def evaluate(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        remember_migrations()
        lake = Context(context.resources.lake._store(), start_spark=None)
        tick = Tick(context.instance, pipeline, lake, json.loads(context.cursor or "{}"))
        location = unlisted.location_of_sensor(context)
        fail_dead_runs(context.instance, [job.name for job, _ in jobs], location, pipeline.start_timeout)
        if role == "snapshot" and has_changed(tick.memory, "tables", [table.name for table in pipeline]):
            forget_removed_tables(context.instance, pipeline, location)
        running = [_is_under_way(context.instance, job, location) for job, _ in jobs]
        events = list(watch(tick, running[0]))
        reasons = {
            job.name: "A run is under way, and takes new data by itself."
            if is_running
            else _reason_to_skip(context, tick, job, find)
            for (job, find), is_running in zip(jobs, running, strict=True)
        }
        # No run key: Dagster never launches one twice, and work that failed must be asked for again.
        requests = [dg.RunRequest(job_name=job) for job, reason in reasons.items() if reason is None]
        skip_reason = None if requests else next(iter(reasons.values()))
        return dg.SensorResult(requests, skip_reason, json.dumps(tick.memory), asset_events=list(events))

    return evaluate


def _is_under_way(instance: dg.DagsterInstance, job: dg.JobDefinition, location: str | None) -> bool:
    """Whether the job has an unfinished run. It also asks any such run with older code to end."""
    runs = find_runs(instance, dg.RunsFilter(job_name=job.name, statuses=UNFINISHED))
    unfinished = [run for run in runs if is_from(run, location)]
    for run in unfinished if CODE in job.run_tags else ():
        stop_if_outdated(instance, run, job.run_tags[CODE])
    return bool(unfinished)


def _reason_to_skip(
    context: dg.SensorEvaluationContext, tick: Tick, job: dg.JobDefinition, find: FindWork
) -> str | None:
    steps = find(tick, job.name)
    is_repeat = not has_changed(tick.memory, job.name, (steps, job.run_tags))
    if not steps:
        paused = sorted(tick.view(()).paused)
        return f"No table has work. Paused: {', '.join(paused[:10])}." if paused else "Every table is up to date."
    if (seconds := _seconds_until_retry(context, job.name, is_repeat)) > 0:
        return f"The last run failed. Trying again in {seconds:.0f} s."
    lines = [_shown(step) for step in steps[:_MAX_STEPS_LOGGED]]
    context.log.info("\n".join(lines) + f"\nand {len(steps) - len(lines):,} more" * (len(steps) > len(lines)))
    return None


def _shown(step: Step) -> str:
    ranges = f" {step.ranges.at_most(1)}" if step.ranges else ""
    size = f", {step.size:,} bytes to read" if step.size else ""
    return f"{step.table}: {step.cause} ({step.action}{ranges}{size})"


def _seconds_until_retry(context: dg.SensorEvaluationContext, job_name: str, is_repeat: bool) -> float:
    """Returns the backoff left after failed runs. New work skips it, unless those runs lost Spark."""
    records = context.instance.get_run_records(dg.RunsFilter(job_name=job_name), limit=30)
    runs = [record for record in records if is_from(record.dagster_run, unlisted.location_of_sensor(context))]
    failed = list(takewhile(lambda run: run.dagster_run.status == dg.DagsterRunStatus.FAILURE, runs))
    if not is_repeat:
        failed = list(takewhile(lambda run: SPARK_LOST in run.dagster_run.tags, failed))[:-1]
    if not failed:
        return 0
    return (failed[0].end_time or 0) + backoff(len(failed), _FIRST_PAUSE, _LONGEST_PAUSE) - time.time()
