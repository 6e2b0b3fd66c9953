"""When it runs: as files land and as snapshots appear."""

import lakehouse as lh
from assets import pipeline

job = lh.build_advance_job(pipeline, poll="1s", linger="10m")

sensors = [lh.build_landing_sensor(pipeline, job), lh.build_snapshot_sensor(pipeline, job)]
