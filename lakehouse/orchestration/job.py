"""The job that the sensors start. It stays for as long as data keeps coming."""

from datetime import timedelta

import dagster as dg

from lakehouse.errors import DeclarationError, LakehouseError
from lakehouse.orchestration.reporter import Reporter
from lakehouse.orchestration.resources import RESOURCE_KEYS, context_of_run
from lakehouse.planning.times import Duration, parse_duration
from lakehouse.runtime.pipeline import Pipeline
from lakehouse.runtime.runner import Runner

UNFINISHED = [
    dg.DagsterRunStatus.QUEUED,
    dg.DagsterRunStatus.NOT_STARTED,
    dg.DagsterRunStatus.STARTING,
    dg.DagsterRunStatus.STARTED,
]

# Bounds a run's log, and lets the next run pick up new code.
_LIFETIME = timedelta(hours=1)


def build_advance_job(pipeline: Pipeline, *, poll: Duration = "1s", linger: Duration = "10m") -> dg.JobDefinition:
    """A job that moves every table in dependency order and reports each commit on its asset.

    Args:
        poll: How often it looks for new data while there is none.
        linger: How long it stays without any. Starting a run takes seconds, so staying keeps latency low.
    """
    pause, patience = parse_duration(poll, "poll"), parse_duration(linger, "linger")
    if not pause:
        raise DeclarationError('poll is zero. Give a pause such as "1s".')

    @dg.op(name=f"{pipeline.name}_advance_tables", required_resource_keys=RESOURCE_KEYS)
    def advance_tables(context: dg.OpExecutionContext) -> None:
        if _has_elder(context):
            context.log.info("An earlier run is already moving these tables.")
            return
        with context_of_run(context, pipeline) as run:
            reporter = Reporter(context, pipeline, run)
            reporter.reconcile()
            runner = Runner(run, pipeline.tables, reporter)
            runner.follow(pause, patience, _LIFETIME)
            reporter.finish()
            try:
                runner.failures.raise_any()
            except LakehouseError as error:
                raise dg.Failure(str(error)) from error

    @dg.job(
        name=f"{pipeline.name}_advance",
        description="Moves every table, and stays while data keeps coming.",
        executor_def=dg.in_process_executor,
        config={"loggers": {"console": {"config": {"log_level": "INFO"}}}},  # not a line for each event
    )
    def advance() -> None:
        advance_tables()

    return advance


def _has_elder(context: dg.OpExecutionContext) -> bool:
    """Both sensors may ask at once. Two runs would be right, but each would do all the work."""
    runs = context.instance.get_run_records(dg.RunsFilter(job_name=context.job_name, statuses=UNFINISHED))
    is_by_sensor = "dagster/sensor_name" in context.run.tags
    return is_by_sensor and bool(runs) and runs[-1].dagster_run.run_id != context.run_id
