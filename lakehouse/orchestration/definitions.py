"""All the factories, with their defaults."""

from collections.abc import Iterable, Mapping

import dagster as dg

from lakehouse.kinds.table import Table
from lakehouse.orchestration.assets import build_assets
from lakehouse.orchestration.job import build_advance_job
from lakehouse.orchestration.maintenance import build_maintenance_schedule
from lakehouse.orchestration.resources import default_resources
from lakehouse.orchestration.sensors import build_landing_sensor, build_snapshot_sensor
from lakehouse.planning.times import Instant
from lakehouse.runtime.pipeline import Pipeline, Rebuilds


def definitions(
    tables: Iterable[Table],
    *,
    start: Instant,
    resources: Mapping[str, object] | None = None,
    rebuilds: Rebuilds | None = None,
) -> dg.Definitions:
    """Assets, sensors, the maintenance schedule and resources for `tables` and all that they read.

    Args:
        start: The first partition that Dagster shows. Earlier rows are processed all the same.
        resources: Replaces any of "lake", "pyspark" and "global_watermark".
        rebuilds: Gives history runs of its own.
    """
    pipeline = Pipeline(tables, start=start, rebuilds=rebuilds)
    job = build_advance_job(pipeline)
    return dg.Definitions(
        assets=build_assets(pipeline),
        jobs=[job],
        sensors=[build_landing_sensor(pipeline, job), build_snapshot_sensor(pipeline, job)],
        schedules=[build_maintenance_schedule(pipeline)],
        resources=default_resources(resources or {}),
        executor=dg.in_process_executor,
    )
