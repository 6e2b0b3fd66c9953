"""When it runs: as files land, as snapshots appear, as hours become complete, and each night."""

import time

import dagster as dg

import lakehouse as lh
from assets import model, pipeline

job = lh.build_advance_job(pipeline, poll="1s", linger="10m")
training = dg.define_asset_job("train_model", [model.play_probability])

_SECONDS_AFTER_A_FAILURE = 300
_SECONDS_UNTIL_PRESUMED_DEAD = 900  # two runs cannot both add a version, so a wrong guess is harmless


@dg.sensor(job=training, minimum_interval_seconds=5, default_status=dg.DefaultSensorStatus.RUNNING)
def training_sensor(context: dg.SensorEvaluationContext, lake: lh.Lake) -> dg.RunRequest | dg.SkipReason:
    """Starts training when an hour of examples has become complete, and once at first."""
    for last in context.instance.get_run_records(dg.RunsFilter(job_name=training.name), limit=1):
        age = time.time() - last.update_timestamp.timestamp()
        if not last.dagster_run.is_finished and age < _SECONDS_UNTIL_PRESUMED_DEAD:
            return dg.SkipReason("Training is under way.")
        if last.dagster_run.is_failure and time.time() < (last.end_time or 0) + _SECONDS_AFTER_A_FAILURE:
            return dg.SkipReason("Training has just failed.")
        if not model.hours_to_learn(lake):
            return dg.SkipReason("No further hour is complete.")
    return dg.RunRequest()


sensors = [lh.build_landing_sensor(pipeline, job), lh.build_snapshot_sensor(pipeline, job), training_sensor]
schedules = [lh.build_maintenance_schedule(pipeline, also_prune=[training.name])]
