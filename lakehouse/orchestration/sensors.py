"""Sensors that start the advance job. They read metadata only, and never start Spark."""

import hashlib
import json
import time
from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile

import dagster as dg

from lakehouse.kinds.ingested import Ingested
from lakehouse.kinds.table import Table
from lakehouse.orchestration.job import UNFINISHED
from lakehouse.orchestration.reporter import unreported
from lakehouse.orchestration.watch import file_news, news
from lakehouse.runtime.context import Context
from lakehouse.runtime.pipeline import Pipeline
from lakehouse.runtime.survey import load
from lakehouse.runtime.work import Work, work_for
from lakehouse.spark.failures import explain

_FIRST_PAUSE, _LONGEST_PAUSE = 10, 600


def build_landing_sensor(pipeline: Pipeline, job: dg.JobDefinition) -> dg.SensorDefinition:
    """Starts `job` when a source has unread files or messages. It also reports files that changed after reading."""
    sources = [table for table in pipeline if isinstance(table, Ingested)]
    return _build_sensor(
        pipeline, job, "landing", "Watches the sources for new files and messages.", sources, file_news
    )


def build_snapshot_sensor(pipeline: Pipeline, job: dg.JobDefinition) -> dg.SensorDefinition:
    """Starts `job` when a table is behind its inputs' snapshots or has pending ranges.

    It also observes the external tables and checks each `max_lag`.
    """
    derived = [table for table in pipeline if table.upstream]
    description = "Compares each table with its inputs' snapshots."
    return _build_sensor(pipeline, job, "snapshot", description, derived, news)


def _build_sensor(
    pipeline: Pipeline,
    job: dg.JobDefinition,
    name: str,
    description: str,
    tables: Sequence[Table],
    report: Callable[[Context, Table, dict[str, str]], Iterable[dg.AssetObservation | dg.AssetCheckEvaluation]],
) -> dg.SensorDefinition:
    @dg.sensor(
        name=f"{pipeline.name}_{name}_sensor",
        description=description,
        job=job,
        minimum_interval_seconds=1,
        default_status=dg.DefaultSensorStatus.RUNNING,
        required_resource_keys={"lake"},
    )
    def watch(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        # The cursor only saves effort. Without it the sensor would ask for the same work.
        memory: dict[str, str] = json.loads(context.cursor or "{}")
        lake = Context(context.resources.lake._store(), start_spark=None)
        events = [event for table in pipeline for event in report(lake, table, memory)]
        skip_reason = reason_to_skip(context, lake, memory)
        # No run key: Dagster never launches one twice, and work that failed must be asked for again.
        requests = [] if skip_reason else [dg.RunRequest()]
        return dg.SensorResult(requests, skip_reason, json.dumps(memory), asset_events=list(events))

    def reason_to_skip(context: dg.SensorEvaluationContext, lake: Context, memory: dict[str, str]) -> str | None:
        if context.instance.get_run_records(dg.RunsFilter(job_name=job.name, statuses=UNFINISHED), limit=1):
            return "A run is under way, and takes new data by itself."
        found = {table.name: _work(context.instance, lake, pipeline, table, memory) for table in tables}
        work = {table: work for table, work in found.items() if work}
        token = hashlib.sha256(repr(work).encode()).hexdigest()[:16]
        is_repeat, memory["asked"] = memory.get("asked") == token, token
        if not work:
            return "Every table is up to date."
        if is_repeat and (seconds := _seconds_until_retry(context.instance, job.name)) > 0:
            return f"The last run failed on this work. Trying again in {seconds:.0f} s."
        context.log.info("; ".join(f"{table}: {found.what}" for table, found in work.items()))
        return None

    return watch


def _work(
    instance: dg.DagsterInstance, lake: Context, pipeline: Pipeline, table: Table, memory: dict[str, str]
) -> Work | None:
    try:
        if work := work_for(lake, table):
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


def _seconds_until_retry(instance: dg.DagsterInstance, job_name: str) -> float:
    runs = instance.get_run_records(dg.RunsFilter(job_name=job_name), limit=10)
    failed = list(takewhile(lambda run: run.dagster_run.status == dg.DagsterRunStatus.FAILURE, runs))
    if not failed:
        return 0
    pause: int = min(_FIRST_PAUSE * 2 ** (len(failed) - 1), _LONGEST_PAUSE)
    return (failed[0].end_time or 0) + pause - time.time()
