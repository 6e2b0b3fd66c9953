"""What Dagster and the `lakehouse` commands load."""

import dagster as dg

import lakehouse as lh
from assets import pipeline
from assets.model import play_probability
from resources import resources
from sensors import job, schedules, sensors

defs = dg.Definitions(
    assets=[*lh.build_assets(pipeline), play_probability],
    jobs=[job],
    sensors=sensors,
    schedules=schedules,
    resources=resources,
    executor=dg.in_process_executor,
)
