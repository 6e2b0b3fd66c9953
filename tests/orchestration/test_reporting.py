"""Reporting neither delays a table nor fails one."""

import sqlite3
from contextlib import closing
from pathlib import Path

import dagster as dg
from pyspark.sql import functions as F

import lakehouse as lh
from lakehouse.storage.catalogs.store import Store
from tests.support.demo import eventually
from tests.support.deployment import Deployment, hour, key
from tests.support.lake import events, row

raw = events("events")
hourly = lh.aggregate("features.hourly", key="key", window="1h", metrics={"n": lh.count(raw)})


def test_rows_flow_while_dagsters_storage_is_locked_and_are_reported_together_afterwards(lake, instance):
    def reports():
        return len(instance.fetch_materializations(dg.AssetKey(["raw", "events"]), limit=100).records)

    deployment = Deployment(instance, [hourly])
    lake.land("events", [row("first", hour(0))])
    with deployment.live():
        eventually(lambda: deployment.page(hourly).get("n") == 1, 60, pause=0.2)
        before = reports()
        with closing(sqlite3.connect(Path(instance.root_directory, "history", "runs", "index.db"))) as index:
            index.execute("BEGIN IMMEDIATE")
            for count in range(2, 7):
                lake.land("events", [row(str(count), hour(0, count))])
                eventually(lambda count=count: lake.rows(hourly, "n") == {count: 1}, 30, pause=0.1)
            assert reports() == before
        eventually(
            lambda: deployment.page(hourly).get("n") == deployment.page(raw)["dagster/row_count"] == 6, 60, pause=0.2
        )
    assert reports() - before <= 2
    assert [run.status for run in instance.get_runs()] == [dg.DagsterRunStatus.SUCCESS]


def test_a_chart_that_fails_is_logged_and_its_table_is_reported_as_working(lake, instance, monkeypatch):
    monkeypatch.setattr(
        "lakehouse.operations.figures.figures", lambda _, rows, group: rows.select(group, F.raise_error("no chart"))
    )
    deployment = Deployment(instance, [hourly])
    lake.land("events", [row("a", hour(0))])
    assert deployment.advance().success
    assert deployment.materialize([hourly], 0, 0).success
    assert deployment.shown(hourly, "last_batch_succeeded") == "SUCCEEDED"
    assert deployment.metadata(hourly, key(0))["dagster/row_count"] == 1
    assert any("figures of features.hourly failed" in line and "no chart" in line for line in deployment.log())


def test_an_ephemeral_instance_gets_the_same_reports(lake):
    deployment = Deployment(dg.DagsterInstance.ephemeral(), [hourly])
    lake.land("events", [row("a", hour(0)), row("b", hour(1, 1))])
    assert deployment.advance().success
    assert deployment.materialize([hourly], 0, 0).success
    assert deployment.partitions(hourly) == {key(0), key(1)}
    assert deployment.shown(raw, "no_rows_quarantined") == "SUCCEEDED"
    assert not [line for line in deployment.log() if "failed" in line]


def test_a_change_to_one_table_loads_only_it_and_what_is_downstream(lake, instance, monkeypatch):
    deployment, loaded, load = Deployment(instance, [hourly, events("other")]), set(), Store.load
    for folder in ("events", "other"):
        lake.land(folder, [row("a", hour(0))])
    deployment.advance()
    with deployment.live():
        lake.land("events", [row("b", hour(0))])
        eventually(lambda: deployment.page(hourly).get("n") == 2, 60, pause=0.2)
        monkeypatch.setattr(Store, "load", lambda store, name: loaded.add(name) or load(store, name))
        lake.land("events", [row("c", hour(0))])
        eventually(lambda: deployment.page(hourly).get("n") == 3, 60, pause=0.2)
        assert {name.partition("__")[0] for name in loaded} == {"raw.events", "features.hourly"}
