import time
from datetime import UTC, datetime, timedelta

import dagster as dg

from lakehouse.orchestration.heartbeat import fail_dead_runs


@dg.job
def advance():
    pass


def test_a_run_that_is_starting_stays_although_dagsters_database_is_not_on_utc(postgres):
    uri = postgres.database("western") + "?options=-ctimezone%3DAmerica/Los_Angeles"
    with dg.instance_for_test({"storage": {"postgres": {"postgres_url": uri}}}) as instance:
        run = instance.create_run_for_job(advance, status=dg.DagsterRunStatus.NOT_STARTED)
        instance.report_engine_event("Launching it.", run)
        assert datetime.now(UTC) - instance.get_run_records()[0].update_timestamp > timedelta(hours=6)
        fail_dead_runs(instance, [advance.name], None, timedelta(minutes=5))
        assert not instance.get_run_by_id(run.run_id).is_finished
        time.sleep(1.1)
        fail_dead_runs(instance, [advance.name], None, timedelta(seconds=1))
        assert instance.get_run_by_id(run.run_id).is_failure
