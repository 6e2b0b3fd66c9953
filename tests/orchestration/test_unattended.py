import sys
import time
from datetime import UTC, datetime, timedelta
from importlib import import_module
from pathlib import Path
from threading import Thread

import dagster as dg
import pytest
from alembic.script import Script
from dagster._core.code_pointer import ModuleCodePointer
from dagster._core.origin import JobPythonOrigin, RepositoryPythonOrigin
from dagster._core.remote_origin import RegisteredCodeLocationOrigin, RemoteRepositoryOrigin

import lakehouse as lh
from lakehouse.logs import log
from lakehouse.orchestration import event_log, heartbeat
from lakehouse.orchestration.history import prune_history
from lakehouse.orchestration.migrations import remember_migrations
from lakehouse.orchestration.private import private, skipped
from tests.support.demo import eventually
from tests.support.deployment import Deployment, hour, key
from tests.support.lake import events, row
from tests.support.week import run_for_a_week

raw = events("events")
clean = lh.by_row("clean.events", raw)(lambda rows: rows)


def later(monkeypatch, seconds):
    monkeypatch.setattr(time, "time", lambda: datetime.now(UTC).timestamp() + seconds)


def test_failed_runs_are_retried_with_growing_pauses_though_no_new_data_comes(lake, instance, monkeypatch):
    deployment = Deployment(instance, [clean])
    lake.land("events", [row("a", hour(0))])
    assert deployment.asking() == {"landing"}
    for pause in (10, 20, 40):
        later(monkeypatch, 0)
        instance.report_run_failed(instance.create_run_for_job(deployment.job))
        later(monkeypatch, pause - 5)
        assert deployment.asking() == set()
        later(monkeypatch, pause + 1)
        assert deployment.asking() == {"landing"}


def test_while_a_slow_run_is_under_way_no_other_is_asked_for_and_a_dead_one_is_given_up(lake, instance, monkeypatch):
    deployment = Deployment(instance, [clean])
    run = instance.create_run_for_job(deployment.job, tags={"lakehouse/heartbeat": "1"})
    instance.report_dagster_event(dg.DagsterEvent("PIPELINE_START", deployment.job.name), run.run_id)
    for seconds in (0, 20, 50):
        lake.land("events", [row("a", hour(0))])
        later(monkeypatch, seconds)
        assert deployment.asking() == set()
    later(monkeypatch, 70)
    assert deployment.asking() == {"landing"}
    assert instance.get_run_by_id(run.run_id).is_failure


def test_a_run_has_its_start_timeout_and_one_of_another_code_location_is_left_alone(lake, instance, monkeypatch):
    job = Deployment(instance, [clean]).job
    origins = (RemoteRepositoryOrigin(RegisteredCodeLocationOrigin(name), "__repository__") for name in ("a", "b"))
    code = JobPythonOrigin(
        job.name, RepositoryPythonOrigin(sys.executable, ModuleCodePointer("definitions", "defs", None))
    )
    runs = [
        instance.create_run_for_job(job, remote_job_origin=each.get_job_origin(job.name), job_code_origin=code)
        for each in origins
    ]
    for seconds, failed in [(400, [False, False]), (700, [True, False])]:
        later(monkeypatch, seconds)
        heartbeat.fail_dead_runs(instance, [job.name], "a", timedelta(minutes=10))
        assert [instance.get_run_by_id(run.run_id).is_failure for run in runs] == failed


def test_a_run_has_a_heartbeat_and_a_redeploy_ends_it(lake, instance, monkeypatch):
    monkeypatch.setattr(heartbeat, "_SECONDS_BETWEEN_BEATS", 0.2)
    old = Deployment(instance, [clean])
    job = lh.build_advance_job(old.pipeline, poll="100ms", linger="10m")
    job = dg.Definitions(jobs=[job], resources=old.resources).resolve_job_def(job.name)
    running = Thread(target=job.execute_in_process, kwargs={"instance": instance}, daemon=True)
    running.start()

    def beat():
        return next((run.tags.get("lakehouse/heartbeat") for run in instance.get_runs()), None)

    first = eventually(beat, pause=0.1)
    eventually(lambda: old.asking() == set() and beat() != first and int(beat()) > int(first) + 1, pause=0.1)
    assert running.is_alive()

    monkeypatch.setattr("lakehouse.execution.code.version", lambda _: "the next release")
    new = Deployment(instance, [clean])

    def has_ended():
        new.asking()  # at every tick, since a beat can overwrite a tag that is set at the same moment
        return not running.is_alive()

    eventually(has_ended)
    assert [run.status for run in instance.get_runs()] == [dg.DagsterRunStatus.SUCCESS]


@pytest.mark.parametrize("change", ["a module has gone", "a table has another column"])
def test_a_dagster_that_has_changed_inside_is_left_alone_with_a_warning(lake, instance, monkeypatch, caplog, change):
    if change == "a module has gone":
        monkeypatch.delitem(sys.modules, "lakehouse.orchestration.event_log", raising=False)
        monkeypatch.setattr("lakehouse.orchestration.private.import_module", lambda name: import_module(f"{name}.gone"))
    else:
        monkeypatch.setitem(event_log._TESTED, event_log.Checks, "id")
    monkeypatch.setattr(log, "propagate", True)
    try:
        for cached in (private, skipped):
            cached.cache_clear()
        deployment = Deployment(instance, [clean])
        for number in range(2):
            lake.land("events", [row(str(number), hour(0))])
            assert deployment.job.execute_in_process(instance=instance).success
        assert lake.rows(clean, "id") == {"0": 1, "1": 1}
        assert prune_history(instance, [deployment.job.name], [], datetime.now(UTC) + timedelta(days=1)) == 0
        assert len(instance.get_runs()) == 2
        assert "is not as lakehouse knows it" in caplog.text
    finally:
        private.cache_clear()


def test_dagsters_storage_opens_without_loading_its_migrations_again(tmp_path, monkeypatch):
    def open_storage():
        with dg.DagsterInstance.from_config(str(tmp_path)) as instance:
            assert instance.get_runs() == []

    (tmp_path / "dagster.yaml").write_text("telemetry: {enabled: false}")
    remember_migrations()
    open_storage()
    loaded, load = [], Script._from_path
    monkeypatch.setattr(Script, "_from_path", lambda *given: loaded.append(given) or load(*given))
    open_storage()
    assert loaded == []


def test_history_goes_to_a_run_with_its_own_settings_and_tags(lake, instance):
    seen = set()

    @lh.by_row("clean.events", raw)
    def noting(rows):
        seen.add(rows.sparkSession.conf.get("spark.sql.shuffle.partitions"))
        return rows

    rebuilds = lh.Rebuilds(spark_config={"spark.sql.shuffle.partitions": "17"}, tags={"size": "large"})
    deployment = Deployment(instance, [noting], rebuilds=rebuilds)
    lake.land("events", [row("a", hour(0)), row("b", hour(1))])
    assert deployment.advance().success
    assert lake.rows(noting, "id") == {}
    assert "17" not in seen

    assert deployment.asking() == {"snapshot"}
    (request,) = deployment.requests
    run = deployment.defs.resolve_job_def(request.job_name).execute_in_process(instance=instance)
    assert run.dagster_run.tags["size"] == "large"
    assert "17" in seen
    assert lake.rows(noting, "id") == {"a": 1, "b": 1}
    assert deployment.partitions(noting) == {key(0), key(1)}
    assert deployment.asking() == set()


def test_over_a_week_dagsters_storage_stays_bounded_and_partition_status_stays_right(instance):
    run_for_a_week(instance)
    shards = Path(instance.root_directory, "history", "runs").glob("*-*.db")
    assert {path.stem for path in shards} == set(instance.get_run_ids())


def test_the_schedule_maintains_the_tables_and_prunes_the_runs(lake, instance):
    deployment = Deployment(instance, [clean])
    for number in range(2):
        lake.land("events", [row(f"old{number}", hour(0)), row(f"new{number}", hour(1))])
        assert deployment.advance().success
    schedule = lh.build_maintenance_schedule(deployment.pipeline, keep_runs="0s")
    defs = dg.Definitions(schedules=[schedule], resources=deployment.resources)
    assert defs.resolve_job_def(schedule.job_name).execute_in_process(instance=instance).success
    assert len(list(lake.iceberg(clean).scan().plan_files())) == 3
    assert [run.job_name for run in instance.get_runs()] == ["lakehouse_maintain", "lakehouse_advance"]
    assert deployment.partitions(clean) == {key(0), key(1)}
