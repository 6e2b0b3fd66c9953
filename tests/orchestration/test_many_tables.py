import time

import dagster as dg
import pytest

import lakehouse as lh
from lakehouse.execution.context import Context
from tests.support.deployment import Deployment
from tests.support.wide import built_chains


@pytest.mark.long
def test_with_500_tables_a_tick_takes_under_five_seconds_and_its_cursor_is_small(instance):
    def slowest_tick():
        seconds = []
        for name in [*deployment.sensors] * 3:
            started = time.monotonic()
            tick = deployment.tick(name)
            seconds.append(time.monotonic() - started)
            assert not tick.run_requests
            assert len(tick.cursor) < 500
        print(f"Seconds for each tick: {[round(each, 2) for each in seconds]}")
        return max(seconds)

    tables = built_chains(Context(lh.Lake()._store(), None), 100)
    deployment = Deployment(instance, tables)
    assert deployment.advance().success  # it only reports, and so needs no Spark
    assert slowest_tick() < 5
    instance.create_run_for_job(deployment.job, status=dg.DagsterRunStatus.STARTED)
    assert slowest_tick() < 5
