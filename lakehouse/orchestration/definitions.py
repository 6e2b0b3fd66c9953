"""`lh.definitions`: builds all of a pipeline's Dagster definitions, with their defaults."""

from collections.abc import Iterable, Mapping

import dagster as dg

from lakehouse.declaring.views import Readable
from lakehouse.orchestration.assets import build_assets
from lakehouse.orchestration.job import build_advance_job
from lakehouse.orchestration.maintenance import build_maintenance_schedule
from lakehouse.orchestration.resources import default_resources
from lakehouse.orchestration.sensors import build_landing_sensor, build_snapshot_sensor
from lakehouse.planning.times import Duration, Instant
from lakehouse.runtime.pipeline import Pipeline, Rebuilds


def definitions(
    tables: Iterable[Readable],
    *,
    start: Instant,
    name: str = "lakehouse",
    resources: Mapping[str, object] | None = None,
    rebuilds: Rebuilds | None = None,
    parallel_steps: int = 4,
    step_timeout: Duration = "30m",
    start_timeout: Duration = "5m",
) -> dg.Definitions:
    """Assets, sensors, the maintenance schedule and resources for these tables, views and checks, and all they read.

    Args:
        start: The first partition that Dagster shows. Earlier rows are processed all the same.
        name: Prefixes the job and the sensors, and tells this project's tables from others' in the same lake.
        resources: Replaces any of "lake", "pyspark" and "global_watermark".
        rebuilds: Gives history runs of its own.
        parallel_steps: How many tables take new data in at once.
        step_timeout: A step that takes longer is stopped, and tried again with twice the time.
        start_timeout: A run that Dagster has launched, and that has not begun after this long, is taken for dead.
    """
    pipeline = Pipeline(
        tables,
        start=start,
        name=name,
        rebuilds=rebuilds,
        parallel_steps=parallel_steps,
        step_timeout=step_timeout,
        start_timeout=start_timeout,
    )
    job = build_advance_job(pipeline)
    return dg.Definitions(
        assets=build_assets(pipeline),
        jobs=[job],
        sensors=[build_landing_sensor(pipeline, job), build_snapshot_sensor(pipeline, job)],
        schedules=[build_maintenance_schedule(pipeline)],
        resources=default_resources(resources or {}),
        executor=dg.in_process_executor,
    )
