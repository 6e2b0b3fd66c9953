"""What `lakehouse dev` loads for a benchmark."""

import os

import dagster as dg

import lakehouse as lh
from benchmarks.sides import ours
from lakehouse.orchestration.resources import default_resources

_work, *_arguments = os.environ["BENCHMARK"].split()
_pipeline = getattr(ours, _work)(*_arguments)
_job = lh.build_advance_job(_pipeline, poll="250ms" if _work == "hop" else "1s")  # as often as the peers
defs = dg.Definitions(
    assets=lh.build_assets(_pipeline),
    sensors=[lh.build_landing_sensor(_pipeline, _job), lh.build_snapshot_sensor(_pipeline, _job)],
    schedules=[lh.build_maintenance_schedule(_pipeline)],
    resources=default_resources({}),
)
