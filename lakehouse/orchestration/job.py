"""The jobs that the sensors start: one that runs while data keeps coming, and an optional one for history."""

from collections.abc import Callable, Mapping
from datetime import timedelta

import dagster as dg

from lakehouse.errors import DeclarationError, LakehouseError
from lakehouse.execution.context import Context
from lakehouse.orchestration.heartbeat import CODE, SENSOR, UNFINISHED, is_from
from lakehouse.orchestration.publisher import Publisher
from lakehouse.orchestration.reporter import Reporter
from lakehouse.orchestration.resources import RESOURCE_KEYS, context_of_run
from lakehouse.orchestration.runs import find_runs
from lakehouse.orchestration.unlisted import location_of
from lakehouse.planning.times import Duration, parse_duration
from lakehouse.runtime.pipeline import Pipeline, Rebuilds
from lakehouse.runtime.scheduler import Scheduler
from lakehouse.runtime.scheduling.scope import History, WithoutHistory

# Bounds a run's log and memory.
_LIFETIME = timedelta(hours=1)


def job_name(pipeline: Pipeline, role: str) -> str:
    return f"{pipeline.name}_{role}"


def build_advance_job(pipeline: Pipeline, *, poll: Duration = "1s", linger: Duration = "10m") -> dg.JobDefinition:
    """A job that moves every table in dependency order and reports each commit on its asset.

    Args:
        poll: How often it looks for new data while there is none.
        linger: How long it stays without any. Starting a run takes seconds, so staying keeps latency low.
    """
    pause, patience = parse_duration(poll, "poll"), parse_duration(linger, "linger")
    if not pause:
        raise DeclarationError('poll is zero. Give a pause such as "1s".')

    def follow(run: Context, reporter: Reporter) -> Scheduler:
        scheduler = Scheduler(run, pipeline.tables, reporter, scope=WithoutHistory() if pipeline.rebuilds else None)
        scheduler.follow(pause, patience, _LIFETIME)
        return scheduler

    return _build_job(pipeline, "advance", "Moves every table, and stays while data keeps coming.", follow)


def build_rebuild_job(pipeline: Pipeline, rebuilds: Rebuilds) -> dg.JobDefinition:
    def rebuild(run: Context, reporter: Reporter) -> Scheduler:
        scheduler = Scheduler(run, pipeline.tables, reporter, scope=History())
        scheduler.follow(timedelta(seconds=1), linger=timedelta(0), lifetime=timedelta.max)
        return scheduler

    description = "Rebuilds history with Spark settings of its own, and ends when there is no more."
    return _build_job(pipeline, "rebuild", description, rebuild, rebuilds.spark_config, rebuilds.tags)


def _build_job(
    pipeline: Pipeline,
    role: str,
    description: str,
    work: Callable[[Context, Reporter], Scheduler],
    spark_config: Mapping[str, str] | None = None,
    tags: Mapping[str, str] | None = None,
) -> dg.JobDefinition:
    @dg.op(name=f"{job_name(pipeline, role)}_tables", required_resource_keys=RESOURCE_KEYS)
    def move_tables(context: dg.OpExecutionContext) -> None:
        if _has_earlier_run(context):
            context.log.info("An earlier run is already moving these tables.")
            return
        try:
            with context_of_run(context, pipeline, spark_config) as run:
                publisher = Publisher(context, pipeline, run, reports_all=role == "advance")
                publisher.cancel_backfills()  # before any of their slices can start
                with Reporter(context, publisher) as reporter:
                    scheduler = work(run, reporter)
                    if not run.should_end.is_set():
                        reporter.note_all_tried()
                if role == "advance" and run.should_end.is_set():
                    publisher.report_sensors_off()
                scheduler.failures.raise_any()
        except LakehouseError as error:
            raise dg.Failure(str(error)) from error

    @dg.job(
        name=job_name(pipeline, role),
        description=description,
        executor_def=dg.in_process_executor,
        config={"loggers": {"console": {"config": {"log_level": "INFO"}}}},  # not a line for each event
        run_tags={**(tags or {}), CODE: pipeline.code.digest},
    )
    def job() -> None:
        move_tables()

    return job


def _has_earlier_run(context: dg.OpExecutionContext) -> bool:
    """Whether a sensor started this run while another was unfinished. Both would be correct, but double the work."""
    runs = find_runs(context.instance, dg.RunsFilter(job_name=context.job_name, statuses=UNFINISHED))
    runs = [run for run in runs if is_from(run, location_of(context.run))]
    is_by_sensor = SENSOR in context.run.tags
    return is_by_sensor and bool(runs) and runs[-1].run_id != context.run_id
