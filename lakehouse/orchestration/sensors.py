"""Sensors that start the advance job. They read metadata only, and never start Spark."""

import hashlib
import json
import time
from collections.abc import Sequence
from itertools import takewhile

import dagster as dg

from lakehouse.kinds.table import Table
from lakehouse.orchestration.job import UNFINISHED
from lakehouse.orchestration.reporter import unreported
from lakehouse.runtime.pipeline import Pipeline
from lakehouse.runtime.survey import Work, load, work_for
from lakehouse.spark.failures import explain
from lakehouse.storage.catalog import Store

_FIRST_PAUSE, _LONGEST_PAUSE = 10, 600


def build_landing_sensor(pipeline: Pipeline, job: dg.JobDefinition) -> dg.SensorDefinition:
    """Starts `job` when a source has files that it has not read."""
    sources = [table for table in pipeline if not table.upstream]
    return _build_sensor(pipeline, job, "landing", sources, "Watches the sources for new files.")


def build_snapshot_sensor(pipeline: Pipeline, job: dg.JobDefinition) -> dg.SensorDefinition:
    """Starts `job` when a table is behind its inputs' snapshots or has pending ranges."""
    derived = [table for table in pipeline if table.upstream]
    return _build_sensor(pipeline, job, "snapshot", derived, "Compares each table with its inputs' snapshots.")


def _build_sensor(
    pipeline: Pipeline, job: dg.JobDefinition, name: str, tables: Sequence[Table], description: str
) -> dg.SensorDefinition:
    @dg.sensor(
        name=f"{pipeline.name}_{name}_sensor",
        description=description,
        job=job,
        minimum_interval_seconds=1,
        default_status=dg.DefaultSensorStatus.RUNNING,
        required_resource_keys={"lake"},
    )
    def watch(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        if context.instance.get_run_records(dg.RunsFilter(job_name=job.name, statuses=UNFINISHED), limit=1):
            return dg.SkipReason("A run is under way, and takes new data by itself.")
        # The cursor only saves effort. Without it the sensor would ask for the same work.
        memory: dict[str, str] = json.loads(context.cursor or "{}")
        store = context.resources.lake._store()
        found = {table.name: _work(context.instance, store, pipeline, table, memory) for table in tables}
        work = {table: work for table, work in found.items() if work}
        token = hashlib.sha256(repr(work).encode()).hexdigest()[:16]
        is_repeat, memory["asked"] = memory.get("asked") == token, token
        context.update_cursor(json.dumps(memory))
        if not work:
            return dg.SkipReason("Every table is up to date.")
        if is_repeat and (seconds := _seconds_until_retry(context.instance, job.name)) > 0:
            return dg.SkipReason(f"The last run failed on this work. Trying again in {seconds:.0f} s.")
        context.log.info("; ".join(f"{table}: {found.what}" for table, found in work.items()))
        # No run key: Dagster never launches one twice, and work that failed must be asked for again.
        return dg.RunRequest()

    return watch


def _work(
    instance: dg.DagsterInstance, store: Store, pipeline: Pipeline, table: Table, memory: dict[str, str]
) -> Work | None:
    try:
        if work := work_for(store, table):
            return work
        state = load(store, table)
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
