"""The take-rate pipeline on Spark standalone, with PostgreSQL as the catalog and as Dagster's storage, and S3."""

import json
import os
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import quote

import dagster as dg
import pytest
from pyspark.sql import SparkSession

import lakehouse as lh
from lakehouse.cli.processes import is_listening
from lakehouse.cli.spark_server import SparkServer
from lakehouse.demo.traffic import Traffic
from lakehouse.planning.inputs import Limits
from lakehouse.storage.commits.claims import claims_on
from tests.services.install import program
from tests.services.servers import DATABASE_PASSWORD, QUICK_JAVA, S3_SECRET, Cluster
from tests.support.command import LAKEHOUSE, lakehouse
from tests.support.demo import eventually, running
from tests.support.lake import UNCOMPILED, Lake, at, decoded, events, row
from tests.support.look_ups import look_up_eagerly
from tests.support.week import run_for_a_week

TABLES = [
    *(f"{layer}.{name}" for layer in ("raw", "cleaned") for name in ("impressions", "playbacks")),
    *(f"features.{name}" for name in ("attributions", "take_rate", "trending", "visits", "title_totals")),
    *("features.with_trend", "features.examples"),
]

RESOURCES = """
from dagster_pyspark import LazyPySparkResource
import lakehouse as lh

lake = lh.Lake()
resources = {{
    "lake": lake,
    "pyspark": LazyPySparkResource(spark_config=lh.spark_config(lake, master={master!r}) | {settings!r}),
    "global_watermark": lh.GlobalWatermark(slice_mb=0.4),
}}
"""
HELPERS = """
import os

def worker():
    return os.environ["WORKER_UNDER_TEST"]
"""
WITH_A_UDF = """
from pyspark.sql import functions as F
from pyspark.sql.types import StringType
import lakehouse as lh
from assets import START, pipeline
from assets.cleaned import impressions
from helpers import worker
from resources import resources

@F.udf(StringType())
def stamp(title):
    return f"{title.upper()} on {worker()}"

@lh.by_row("features.stamped", impressions)
def stamped(rows):
    return rows.withColumn("stamp", stamp("title_id"))

defs = lh.definitions([*pipeline.tables, stamped], start=START, resources=resources)
"""


def rows_of(lake, name):
    stored = lake.iceberg(name).scan().to_arrow().to_pylist()
    return Counter(repr({k: v for k, v in row.items() if k != "_sequence"}) for row in stored)


def finished_tasks(folder):
    """By Spark's own event log: each task's application, executor and metrics."""
    for log in folder.glob("app-*"):
        for line in log.read_text().splitlines()[:-1]:
            if line.startswith('{"Event":"SparkListenerTaskEnd"') and "Task Metrics" in (event := json.loads(line)):
                yield log.name.removesuffix(".inprogress"), event["Task Info"]["Executor ID"], event["Task Metrics"]


def dagster_on(database, folder):
    folder.mkdir(parents=True)
    config = {"storage": {"postgres": {"postgres_url": {"env": "DAGSTER_DATABASE"}}}, "telemetry": {"enabled": False}}
    (folder / "dagster.yaml").write_text(json.dumps(config))
    return {"DAGSTER_DATABASE": database}


@pytest.mark.timeout(1200)
def test_the_take_rate_pipeline_gives_the_same_rows_on_a_cluster_as_on_one_machine(lake, postgres, s3, tmp_path):
    project, landing, events = tmp_path / "project", lake.home / "landing", tmp_path / "events"
    lakehouse("init", project.name, cwd=tmp_path)
    start = time.time() // 3600 * 3600 - 9 * 3600
    traffic = Traffic(landing, seed=1, start=start)
    traffic.land_titles()
    for hours in range(1, 9):
        traffic.land_until(start + hours * 3600, rate=1)
    files = sorted((path for path in landing.rglob("*.*")), key=lambda path: (path.suffix, path.name))
    history, live = files[:-2], files[-2:]
    lakehouse("run", "--assume-complete", cwd=project)
    expected = {name: rows_of(lake, name) for name in TABLES}
    assert all(expected.values())

    def upload(paths):
        for path in paths:
            s3.put(f"lake/landing/{path.relative_to(landing)}", path.read_bytes())

    properties = s3.properties | {"uri": postgres.database("catalog"), "warehouse": "s3://lake/warehouse"}
    env = {name: value for name, value in os.environ.items() if not name.startswith(("SPARK_REMOTE", "SPARK_CONNECT"))}
    env |= {
        f"PYICEBERG_CATALOG__LAKE__{k.upper().replace('.', '__').replace('-', '_')}": v for k, v in properties.items()
    }
    home = tmp_path / "driver"
    env |= {"LAKEHOUSE_HOME": str(home), "LAKEHOUSE_LANDING": "s3://lake/landing"}
    env |= dagster_on(postgres.database("dagster"), home / "dagster")
    remote = Lake(home, None, lh.Lake(properties=properties))
    events.mkdir()
    said = []

    def command(*arguments):
        done = lakehouse(*arguments, "--module", "with_a_udf", cwd=project, env=env, program=LAKEHOUSE)
        said.append(done.stdout + done.stderr)

    def require_stamps():
        stamps = remote.rows("features.stamped", "title_id", "stamp")
        assert stamps.total() == expected["cleaned.impressions"].total()
        assert all(stamp.startswith(f"{title.upper()} on worker") for title, stamp in stamps)

    with Cluster() as cluster:
        settings = UNCOMPILED | {
            "spark.executor.cores": "1",
            "spark.dynamicAllocation.initialExecutors": "2",  # on two cores, one would come too late to help
            "spark.executor.extraJavaOptions": QUICK_JAVA,
            "spark.dynamicAllocation.executorIdleTimeout": "10s",
            "spark.dynamicAllocation.shuffleTracking.timeout": "10s",
            "spark.dynamicAllocation.cachedExecutorIdleTimeout": "10s",
            "spark.eventLog.enabled": "true",
            "spark.eventLog.dir": str(events),
            "spark.eventLog.compress": "false",
            "spark.eventLog.rolling.enabled": "false",
        }
        (project / "resources/__init__.py").write_text(RESOURCES.format(master=cluster.url, settings=settings))
        (project / "helpers.py").write_text(HELPERS)
        (project / "with_a_udf.py").write_text(WITH_A_UDF)

        # Through Spark Connect under Dagster: history on both workers, and then the last hour live on one.
        upload(history)
        with running(project, "dev", "--module", "with_a_udf", env=env) as dev:
            eventually(lambda: cluster.executors() == 2, seconds=600)
            eventually(dev.all_materialized, seconds=600)
            eventually(lambda: cluster.executors() == 1)
            upload(live)
            command("run", "--assume-complete")
            assert {name: rows_of(remote, name) for name in TABLES} == expected
            shown = dev.graphql(
                "{ repositoriesOrError { ... on RepositoryConnection { nodes { allTopLevelResourceDetails "
                "{ configuredValues { key value } } } } } }"
            )
            dev.ctrl_c()
        require_stamps()

        # As a classic session, which loses a worker in the middle of a backfill.
        with ThreadPoolExecutor() as pool:
            earlier = {application for application, _, _ in finished_tasks(events)}
            backfill = pool.submit(command, "backfill", "cleaned.impressions", "--all")

            def is_at_its_height():
                assert not backfill.done(), backfill.result()
                at_work = {executor for app, executor, _ in finished_tasks(events) if app not in earlier}
                return len(at_work) == 2 and any(claims_on(remote.store.load(name)) for name in TABLES)

            eventually(is_at_its_height)
            cluster.kill_worker("worker1")
            backfill.result()
        eventually(lambda: max(events.glob("app-*")).suffix != ".inprogress")
        assert "SparkListenerTaskEnd" in max(events.glob("app-*")).read_text().partition("ExecutorRemoved")[2]

        tasks = list(finished_tasks(events))
        places = {(path.parts[-2], path.name): path.parts[-3] for path in cluster.folder.glob("worker?/app-*/*")}
        for application in {application for application, _, _ in tasks}:
            assert len({places[app, executor] for app, executor, _ in tasks if app == application}) >= 2
        assert len({application for application, _, _ in tasks}) == 2
        logs = [path for folder in (cluster.folder, home, events) for path in folder.rglob("*") if path.is_file()]
        said += [path.read_bytes().decode(errors="replace") for path in logs if path.suffix != ".jar"]

    assert {name: rows_of(remote, name) for name in TABLES} == expected
    require_stamps()

    # What tasks send to the driver is a list of files or a lookup, however many rows they handle.
    heavy = [metrics for _, _, metrics in tasks if metrics["Output Metrics"]["Records Written"] > 5000]
    assert heavy
    assert max(metrics["Result Size"] for metrics in heavy) < 64_000

    dump = subprocess.run([program("pg_dump"), env["DAGSTER_DATABASE"]], capture_output=True, text=True, check=True)
    assert "ASSET_MATERIALIZATION" in dump.stdout
    assert "spark.sql.session.timeZone" in repr(shown)
    said += [dump.stdout, repr(shown), *(repr(decoded(file)) for file in s3.contents("lake/warehouse").values())]
    for secret in (S3_SECRET, DATABASE_PASSWORD, quote(DATABASE_PASSWORD, safe="")):
        assert [text[max(0, text.find(secret) - 200) :][:300] for text in said if secret in text] == []


def test_executors_look_rows_up_in_a_bucket_and_keep_copies_that_an_erasure_deletes(home, postgres, s3, monkeypatch):
    def copies_with(text):
        return [path for path in cluster.folder.rglob("lakehouse-cache/*/*") if text in path.read_bytes()]

    def change(hour, *rows):
        for id, key in rows:
            s3.put(f"lake/changes/{hour}{id}.jsonl", json.dumps(row(id, at(hour).isoformat(), key)).encode())
        lake.run(counts)

    configured = lh.Lake(
        properties=s3.properties | {"uri": postgres.database("looked"), "warehouse": "s3://lake/looked"}
    )
    orders = lh.latest("shop.orders", log := events("orders", reader=lh.Files("s3://lake/changes")), key="id")
    counts = lh.query("shop.ids", "SELECT key, count(DISTINCT id) AS n FROM o GROUP BY key", inputs={"o": orders})
    monkeypatch.setenv("SPARK_CONNECT_MODE_ENABLED", "1")
    # The workers are on this machine, and must not find the run's own folder.
    monkeypatch.setattr("lakehouse.execution.copies.cache_folder", lambda: Path("/dev/null/cache"))
    with Cluster() as cluster, ExitStack() as stack:
        settings = {"spark.executor.cores": "1", "spark.executor.extraJavaOptions": QUICK_JAVA}
        settings |= {"spark.dynamicAllocation.minExecutors": "2", "spark.sql.shuffle.partitions": "8"}
        config = lh.spark_config(configured, master=cluster.url) | UNCOMPILED | settings
        stack.callback((server := SparkServer(config, home / "spark.log")).stop, 0)
        eventually(lambda: is_listening(server.port) and cluster.executors() == 2)
        stack.callback((session := SparkSession.builder.remote(server.address).create()).stop)
        lake = Lake(home, session, configured)
        lake.context.limits = Limits(tiny_bytes=0)
        found = look_up_eagerly(lake, monkeypatch)
        change(1, ("a", "k"), ("b", "k"), ("c", "zenobia"))
        change(2, ("a", "j"), ("d", "zenobia"))
        assert (set(found), bool(copies_with(b"zenobia"))) == ({"shop.orders", "shop.ids"}, True)
        lake.erase(log, "key = 'zenobia'")
        assert copies_with(b"zenobia") == []

        cluster.kill_worker("worker1")
        eventually(lambda: cluster.executors() == 1)
        found.clear()
        change(3, ("b", "j"), ("e", "k"))
        assert (lake.rows(counts, "key", "n"), "shop.orders" in found) == ({("j", 2): 1, ("k", 1): 1}, True)


def test_pruning_keeps_partition_status_in_postgresql(postgres, tmp_path, monkeypatch):
    for name, value in dagster_on(postgres.database("pruned"), tmp_path / "dagster").items():
        monkeypatch.setenv(name, value)
    with dg.DagsterInstance.from_config(str(tmp_path / "dagster")) as instance:
        run_for_a_week(instance)


def test_a_wrong_password_is_reported_without_being_shown(postgres):
    with pytest.raises(lh.LakehouseError, match="password authentication failed") as raised:
        lh.Lake(properties={"uri": f"postgresql://lake:not-this-one@127.0.0.1:{postgres.port}/postgres"}).catalog()
    assert "not-this-one" not in str(raised.value)
