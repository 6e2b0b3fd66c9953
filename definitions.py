"""What Dagster and the `lakehouse` commands load."""

import dagster as dg

import lakehouse as lh
from assets import pipeline
from resources import resources
from sensors import job, sensors

defs = dg.Definitions(
    assets=lh.build_assets(pipeline),
    jobs=[job],
    sensors=sensors,
    resources=resources,
    executor=dg.in_process_executor,
)
