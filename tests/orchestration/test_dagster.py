import subprocess
import sys
import time
from collections import Counter

import dagster as dg
import pytest
from dagster_pyspark import PySparkResource

import lakehouse as lh
from tests.support.command import ROOT
from tests.support.deployment import Deployment, hour, key
from tests.support.lake import events, row

raw = events("events")
clean = lh.by_row("clean.events", raw, expect={"has_key": "key IS NOT NULL", "sane": lh.fail("id != 'poison'")})(
    lambda rows: rows
)
hourly = lh.aggregate(
    "features.hourly", key="key", window="1h", metrics={"n": lh.count(clean)}, derive={"half": "n / 2"}
)


@pytest.fixture
def deployment(lake):
    with dg.instance_for_test() as instance:
        yield Deployment(instance, [hourly])


def test_the_workspace_loads_with_dagsters_own_command(tmp_path):
    command = [sys.executable, "-m", "dagster", "definitions", "validate", "-w", str(ROOT / "workspace.yaml")]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert not (tmp_path / "home").exists()


def test_each_table_is_one_asset_with_its_lineage_and_the_sensors_are_on():
    from definitions import defs

    graph = defs.resolve_asset_graph()
    lineage = {
        key.to_user_string(): {p.to_user_string() for p in graph.get(key).parent_keys}
        for key in graph.get_all_asset_keys()
    }
    assert lineage == {
        "raw/impressions": set(),
        "raw/playbacks": set(),
        "raw/titles": set(),
        "cleaned/impressions": {"raw/impressions", "raw/titles"},
        "cleaned/playbacks": {"raw/playbacks"},
        "features/attributions": {"cleaned/impressions", "cleaned/playbacks"},
        "features/take_rate": {"cleaned/impressions", "features/attributions"},
        "features/title_totals": {"features/take_rate", "raw/titles"},
        "features/trending": {"cleaned/playbacks"},
        "features/visits": {"cleaned/impressions"},
        "features/with_trend": {"features/attributions", "features/trending"},
        "features/examples": {"features/with_trend", "cleaned/playbacks"},
        "models/play_probability": {"features/examples"},
    }
    unpartitioned = {node.key.path[-1] for node in graph.asset_nodes if not node.is_partitioned}
    assert unpartitioned == {"titles", "title_totals", "play_probability"}
    assert [sensor.default_status for sensor in defs.sensors] == [dg.DefaultSensorStatus.RUNNING] * 3


def test_sensors_start_a_run_that_reports_every_partition_and_then_fall_silent(lake, deployment):
    lake.land(
        "events", [row("a", hour(0)), row("b", hour(3, 5)), row("c", hour(3, 6), "other"), row("d", hour(3), None)]
    )
    assert deployment.asking() == {"landing"}
    run = deployment.advance()
    assert run.success

    assert deployment.partitions(hourly) == deployment.partitions(raw) == {key(0), key(1), key(2), key(3)}
    shown = deployment.metadata(clean, key(3))
    assert (shown["dagster/row_count"], shown["quarantined rows"]) == (3, 1)
    assert shown["watermark"] == f"{hour(3, 6):%Y-%m-%d %H:%M} UTC"
    assert shown["snapshot"] == str(lake.iceberg(clean).current_snapshot().snapshot_id)
    assert [(c.name, c.type) for c in shown["dagster/column_schema"].columns][2] == ("t", "timestamp")
    assert deployment.metadata(hourly, key(3)).items() >= {"n": 2, "half": 1.0}.items()
    assert [deployment.check(clean, name).passed for name in ("has_key", "sane")] == [False, True]
    assert lake.iceberg(hourly).current_snapshot().summary["dagster.run-id"] == run.run_id

    heads = [lake.iceberg(table).metadata_location for table in (raw, clean, hourly)]
    assert deployment.asking() == set()
    assert deployment.advance().success
    assert [lake.iceberg(table).metadata_location for table in (raw, clean, hourly)] == heads

    lake.sql("DELETE FROM lake.raw.events WHERE id = 'a'")
    assert deployment.asking() == {"snapshot"}
    deployment.instance.create_run_for_job(deployment.job, status=dg.DagsterRunStatus.STARTED)
    assert deployment.asking() == set()
    assert deployment.advance(tags={"dagster/sensor_name": "second"}).success
    assert "a" in lake.rows(clean, "id")  # it left the work to the run under way


def test_a_new_dagster_learns_what_the_lake_already_holds(lake, deployment):
    lake.land("events", [row("a", hour(0)), row("b", hour(2))])
    lake.run(hourly)
    assert deployment.asking() == {"landing", "snapshot"}
    deployment.advance()
    assert deployment.partitions(clean) == {key(0), key(1), key(2)}
    assert deployment.asking() == set()


def test_a_failure_shows_on_its_asset_and_is_retried_after_a_pause(lake, deployment, monkeypatch):
    lake.land("events", [row("poison", hour(0))])
    assert not deployment.advance().success
    failed = deployment.check(clean, "last_batch_succeeded")
    assert (failed.passed, failed.severity) == (False, dg.AssetCheckSeverity.ERROR)
    assert "the expectation sane" in failed.description
    assert deployment.partitions(raw) == {key(0)}

    assert deployment.asking() == {"snapshot"}
    assert not deployment.advance().success
    assert deployment.asking() == set()
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda now=time.time: now() + 21)
        assert deployment.asking() == {"snapshot"}
    assert not deployment.materialize([clean], 0, 0).success

    lake.sql("DELETE FROM lake.raw.events")
    assert deployment.advance().success
    assert deployment.check(clean, "last_batch_succeeded").passed


def test_materializing_partitions_rebuilds_just_those_with_either_spark_resource(lake, deployment):
    lake.land("events", [row(str(number), hour(number)) for number in range(4)])
    assert deployment.materialize([hourly], 0, 3).success  # on an empty lake, it builds what it needs
    assert lake.rows(hourly, "n") == {1: 4}

    def files():
        return {task.file.file_path for task in lake.iceberg(clean).scan().plan_files()}

    before = files()
    result = Deployment(deployment.instance, [hourly], PySparkResource).materialize([clean], 1, 2)
    reported = [(event.asset_key.path[0], event.partition) for event in result.get_asset_materialization_events()]
    assert sorted(reported) == [(group, key(n)) for group in ("clean", "features") for n in (1, 2)]
    assert Counter(path in before for path in files()) == {True: 2, False: 2}
    assert not lake.progress(hourly).pending

    lake.land("events", [row("new", hour(0))])
    assert deployment.materialize([raw], 3, 3).success
    assert "new" in lake.rows(raw, "id")


def test_materializing_several_assets_rebuilds_each_range_once(lake, deployment):
    lake.land("events", [row(str(number), hour(number)) for number in range(3)])
    lake.run(hourly)
    run = deployment.materialize([raw, clean, hourly], 1, 2)
    assert run.success
    for table in (clean, hourly):
        own = [s.summary for s in lake.iceberg(table).snapshots() if s.summary["dagster.run-id"] == run.run_id]
        assert [summary["added-records"] for summary in own if summary["added-records"]] == ["2"]
    shown = deployment.metadata(hourly, key(2))
    assert (shown["waits for"], shown["pending"]) == ("new rows in raw.events", "nothing")
    assert shown["watermark held by"] == "clean.events, held by raw.events"
