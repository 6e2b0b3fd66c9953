"""What a person stops in Dagster stops in the lake."""

import sys
import time
import traceback
from threading import Event, Thread

import dagster as dg
import pytest
from dagster._core.execution.backfill import BulkActionStatus, PartitionBackfill

import lakehouse as lh
from lakehouse.cli.dev import _end_unfinished_runs
from lakehouse.operations.backfill import Backfill
from lakehouse.planning.ranges import Ranges
from lakehouse.runtime import control
from tests.support.demo import eventually
from tests.support.deployment import Deployment, hour, key
from tests.support.lake import events, row

raw = events("events")
clean = lh.by_row("clean.events", raw)(lambda rows: rows)
copy = lh.by_row("clean.copy", clean)(lambda rows: rows)
BY_SENSOR = {"dagster/sensor_name": "lakehouse_landing_sensor"}


@pytest.fixture
def deployment(lake, instance):
    deployment = Deployment(instance, [copy])
    lake.land("events", [row(str(number), hour(number, 1)) for number in range(4)])
    assert deployment.advance().success
    lake.context.code, lake.context.tables = deployment.code, deployment.pipeline.tables
    return deployment


def stacks_of_all_threads():
    return "\n".join("".join(traceback.format_stack(frame)) for frame in sys._current_frames().values())


def add_backfill(instance, status):
    backfill = PartitionBackfill(
        backfill_id="abcdefgh", status=status, from_failure=False, tags={}, backfill_timestamp=time.time()
    )
    instance.add_backfill(backfill)
    return backfill


def rebuilds_after(lake, deployment, launch):
    """Whether the live run does what a backfill had asked for before its own run ended."""

    def files():
        return {task.file.file_path for task in lake.iceberg(clean).scan().plan_files()}

    before = files()
    Backfill(lake.context, [clean], Ranges.between(hour(0), hour(3)), launch=launch).request()
    assert lake.progress(copy).pending
    assert deployment.advance().success
    assert not lake.progress(clean).pending | lake.progress(copy).pending
    return files() != before


@pytest.mark.parametrize("is_edited", [True, False], ids=["edited", "as it was"])
def test_the_sensor_drops_a_cancelled_backfill_and_its_asset_warns_if_rows_differ(lake, deployment, is_edited):
    if is_edited:
        deployment = Deployment(deployment.instance, [edited := lh.by_row(clean.name, raw)("SELECT * FROM rows")])
        lake.context.code, lake.context.tables = deployment.code, deployment.pipeline.tables
    table = edited if is_edited else clean
    backfill = add_backfill(deployment.instance, BulkActionStatus.REQUESTED)
    Backfill(lake.context, [table], Ranges.between(hour(0), hour(4)), launch=backfill.backfill_id).request()
    deployment.asking()
    assert lake.progress(clean).pending

    deployment.instance.update_backfill(backfill.with_status(BulkActionStatus.CANCELING))
    deployment.asking()
    assert not lake.progress(clean).pending
    warning = deployment.page(clean).get("warning", "")
    assert (f"To finish it: lakehouse backfill clean.events --from {hour(0):%Y-%m-%dT%H:%M}" in warning) == is_edited
    assert bool(warning) == is_edited

    assert deployment.materialize([clean], 0, 3).success
    assert "warning" not in deployment.page(clean)


def test_the_live_run_resumes_a_backfill_whose_run_died_but_not_one_that_was_terminated(lake, deployment, instance):
    def started(**settings):
        job = deployment.defs.resolve_implicit_global_asset_job_def()
        return instance.create_run_for_job(job, status=dg.DagsterRunStatus.STARTED, **settings)

    instance.report_run_failed(died := started())
    assert rebuilds_after(lake, deployment, died.run_id)

    stopped, terminated = started(), started()
    instance.report_run_canceling(terminated)
    _end_unfinished_runs(instance.root_directory)
    assert instance.get_run_by_id(stopped.run_id).status == dg.DagsterRunStatus.CANCELED
    assert rebuilds_after(lake, deployment, stopped.run_id)
    assert not rebuilds_after(lake, deployment, terminated.run_id)

    backfill = add_backfill(instance, BulkActionStatus.REQUESTED)
    instance.report_run_canceled(started(tags={"dagster/backfill": backfill.backfill_id}))
    assert not rebuilds_after(lake, deployment, backfill.backfill_id)


def test_a_backfills_own_run_stops_without_waiting_to_be_terminated_and_ends_as_canceled(lake, instance):
    is_held, released = Event(), Event()

    @lh.by_row("clean.events", raw)
    def held(rows):
        if is_held.is_set() and lake.progress(held).pending:
            released.wait(60)
        return rows

    def cancel():
        eventually(lambda: lake.progress(held).pending, 60, pause=0.1)
        instance.update_backfill(backfill.with_status(BulkActionStatus.CANCELING))
        eventually(lambda: not lake.progress(held).pending, 60, pause=0.1)
        released.set()

    deployment, backfill = Deployment(instance, [held]), add_backfill(instance, BulkActionStatus.REQUESTED)
    lake.land("events", [row("a", hour(0)), row("b", hour(2, 1))])
    deployment.advance()
    is_held.set()
    Thread(target=cancel, daemon=True).start()
    run = deployment.materialize([held], 0, 1, {"dagster/backfill": backfill.backfill_id})
    assert instance.get_run_by_id(run.run_id).status == dg.DagsterRunStatus.CANCELED
    assert lake.progress(held).mixed == Ranges.between(hour(0), hour(1))
    assert (deployment.failed_partitions(held), deployment.shown(held, "last_batch_succeeded")) == (set(), "SUCCEEDED")


def test_the_sensors_run_goes_on_while_one_is_on_and_ends_when_both_are_off(lake, deployment):
    deployment.switch("landing", on=False)
    deployment.switch("snapshot", on=True)
    with deployment.live(tags=BY_SENSOR) as run:
        lake.land("events", [row("one on", hour(3, 2))])
        eventually(lambda: "one on" in lake.rows(copy, "id"), 60, pause=0.2)
        deployment.switch("snapshot", on=False)
        run.join(60)
        assert not run.is_alive(), stacks_of_all_threads()
    assert deployment.page(copy)["waits for"] == "a sensor to be turned on"
    assert "lakehouse_snapshot_sensor are off" in deployment.page(raw)["warning"]

    lake.land("events", [row("both off", hour(3, 3))])
    assert deployment.advance(tags=BY_SENSOR).success  # as one that was still in the queue
    assert "both off" not in lake.rows(raw, "id")
    assert deployment.advance().success  # by hand
    assert "both off" in lake.rows(copy, "id")
    assert "warning" not in deployment.page(raw)


def test_a_paused_table_says_so_and_no_run_is_started_for_it(lake, deployment):
    control.pause(lake.context, [raw])
    lake.land("events", [row("new", hour(3, 2))])
    assert deployment.asking() == set()
    assert deployment.page(raw)["warning"] == "raw.events is paused."
    assert deployment.page(copy)["waits for"] == "lakehouse resume raw.events"
    assert deployment.shown(raw, "no_rows_quarantined") == "SUCCEEDED"
    assert deployment.partitions(raw) == {key(number) for number in range(4)}

    control.resume(lake.context, [raw])
    assert deployment.asking() == {"landing"}
    assert "warning" not in deployment.page(raw)
    assert deployment.page(copy)["waits for"] == "new rows in raw.events"
