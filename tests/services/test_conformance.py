"""All that a catalog and its storage must do, on each that can be installed."""

import gzip
import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from threading import Barrier, BrokenBarrierError, Event

import dagster as dg
import pytest
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.schema import Schema
from pyiceberg.types import NestedField, StringType, TimestamptzType
from pyspark.sql import SparkSession

import lakehouse as lh
from lakehouse.cli.processes import is_listening
from lakehouse.cli.spark_server import SparkServer
from lakehouse.errors import LostRace
from lakehouse.operations.doctor import Doctor
from lakehouse.operations.drop import drop, droppable
from lakehouse.orchestration.resources import _flattened
from lakehouse.planning.inputs import Limits
from lakehouse.runtime.control import pause, resume
from lakehouse.spark.procedures import Procedures
from lakehouse.spark.tables import Writers
from lakehouse.storage.catalogs.store import Store
from lakehouse.storage.commits import fence
from lakehouse.storage.commits.snapshots import Edit
from tests.services.catalogs import CATALOGS
from tests.services.servers import S3_SECRET
from tests.support.demo import eventually
from tests.support.lake import UNCOMPILED, Lake, at, decoded, events, parquet, row

IN_CI = {"rest"}


@pytest.fixture(params=[pytest.param(name, marks=() if name in IN_CI else pytest.mark.long) for name in CATALOGS])
def running(request, monkeypatch):
    with CATALOGS[request.param]() as running:
        for name, value in (running.variables | {"LAKE_SECRET": S3_SECRET}).items():
            monkeypatch.setenv(name, value)
        yield running


@pytest.fixture
def configured(running):
    properties = _flattened(running.properties)
    return lh.Lake(properties={name: dg.EnvVar("LAKE_SECRET") if v == S3_SECRET else v for name, v in properties})


@pytest.fixture
def lake(configured, home, monkeypatch):
    # An object cannot be backdated, and Iceberg deletes young orphans only in tests.
    server = SparkServer(lh.spark_config(configured) | UNCOMPILED | {"spark.testing": "true"}, home / "spark.log")
    try:
        eventually(lambda: is_listening(server.port))
        monkeypatch.setenv("SPARK_CONNECT_MODE_ENABLED", "1")
        session = SparkSession.builder.remote(server.address).create()
        lake = Lake(home, session, configured)
        lake.address, lake.context.limits = server.address, Limits(tiny_bytes=0)
        yield lake
        session.stop()
    finally:
        server.stop(0)


def lines(*rows):
    return "".join(json.dumps(row, default=datetime.isoformat) + "\n" for row in rows).encode()


def race(lake, table, monkeypatch):
    """Two runs stage the same batch, and then publish at once. Gives how each ended."""
    have_met = Event()
    both_staged, publish = Barrier(2, have_met.set, timeout=60), fence.publish

    def step():
        try:
            return lake.step(table)
        except LostRace:
            if have_met.is_set():
                raise
            return lake.step(table)  # It lost already while staging, and the other waits for it.

    def publish_together(store, base, *arguments, **keywords):
        if base.name == table.name:
            both_staged.wait()
        return publish(store, base, *arguments, **keywords)

    with monkeypatch.context() as patch, ThreadPoolExecutor() as pool:
        patch.setattr(fence, "publish", publish_together)
        runs = [pool.submit(step) for _ in range(2)]
    for run in runs:
        if not isinstance(run.exception(), LostRace | BrokenBarrierError):
            run.result()
    return Counter(type(run.exception()) for run in runs)


@pytest.mark.long
@pytest.mark.parametrize("running", ["seaweedfs"], indirect=True)
def test_a_staged_write_that_is_refused_for_coming_second_is_a_lost_race(running, lake):
    raw = events("events")
    lake.land("events", lines(row("a", at(0))), "1.jsonl")
    lake.run(raw)
    state, spark = lake.store.reload(raw.name), lake.context.spark
    rows = spark.at(state.iceberg, state.head_id)
    branches = [fence.open_branch(lake.store, state, fence.new_batch_id()) for _ in range(4)]

    def write(branch):
        spark.write(rows, state.iceberg, branch, {}, Writers.ONE)

    with pytest.raises(LostRace), ThreadPoolExecutor(len(branches)) as pool:
        list(pool.map(write, branches * 20))
    assert lake.rows(raw, "id") == {"a": 1}


@pytest.mark.long
@pytest.mark.parametrize("running", ["seaweedfs"], indirect=True)
def test_a_compaction_that_is_refused_for_coming_second_is_a_lost_race(running, lake):
    raw, ended = events("events"), Event()
    lake.land("events", lines(row("a", at(0))), "1.jsonl")
    lake.run(raw)

    def keep_staging():
        while not ended.is_set():
            with suppress(CommitFailedException):
                fence.stage_files(lake.store, raw.name, fence.new_batch_id(), Edit())

    procedures = Procedures(lake.context.spark, lake.iceberg(raw))
    with ThreadPoolExecutor() as pool:
        pool.submit(keep_staging)
        try:
            with pytest.raises(LostRace):
                list(map(procedures._rewrite, ["'rewrite-all', 'true'"] * 40, ["true"] * 40))
        finally:
            ended.set()
    assert lake.rows(raw, "id") == {"a": 1}


def test_tables_are_built_raced_backfilled_maintained_erased_and_dropped(running, configured, lake, monkeypatch):
    storage, is_local = running.storage, isinstance(running.storage, Path)
    lands_in_bucket = "s3.endpoint" in running.properties

    def land(name, content):
        if lands_in_bucket:
            storage.put(f"lake/landing/new events/{name}", content)
        else:
            lake.land("events", content, name)

    def stored():
        if is_local:
            return {str(path): path.read_bytes() for path in storage.rglob("[!.]*") if path.is_file()}
        return storage.contents(running.folder)

    folder = "s3://lake/landing/new events" if lands_in_bucket else "events"
    raw = events("events", reader=lh.Files(folder), retention="2h")
    clean = lh.by_row("clean.events", raw, expect={"has_key": "key IS NOT NULL"})(lambda rows: rows)
    totals = lh.by_key("features.totals", inputs={"rows": clean}, key="key")(
        "SELECT key, count(*) AS n FROM rows GROUP BY key"
    )
    assert S3_SECRET not in repr(lh.spark_config(configured))
    land("1.jsonl", lines(row("a", at(0)), row("b", at(3), "zz-erased"), row("c", at(3), None)) + b"broken\n")
    land("2 +ü.csv.gz", gzip.compress(f"id;key;t\nd;k;{at(3).isoformat()}\n".encode("utf-16")))
    lake.context.tables = [raw, clean, totals]
    for check in (doctor := Doctor(lake.context)).checks():
        check.attempt()
    doctor.clean_up()
    assert stored() == {}

    lake.run(totals)
    land("sub/3.parquet", parquet(id=["e", "f"], key=["k", "k"], t=[at(3), at(4)]))
    if running.folder == "warehouse":  # SeaweedFS cannot change a namespace's properties, where pauses are kept.
        lake.run(raw)
    else:
        pause(lake.context, [clean])
        assert {commit.table for commit in lake.run(totals).all} == {raw}
        assert resume(lake.context, [raw, clean]) == [clean.name]
    assert race(lake, clean, monkeypatch) == {type(None): 1, LostRace: 1}
    lake.run(totals)
    assert lake.rows(totals, "key", "n") == {("k", 4): 1, ("zz-erased", 1): 1}
    assert lake.store.load(totals.name).has_delete_files
    assert lake.quarantine(raw, "origin", "record") == {("1.jsonl", "broken"): 1}

    lake.maintain()
    assert lake.backfill(clean, warns=True).rebuilt(clean)
    assert set(lake.rows(raw, "id")) == set("bcdef")
    if glue := getattr(lake.store.catalog, "glue", None):
        assert "claim" not in repr(glue.get_table(DatabaseName="clean", Name="events")["Table"]["Parameters"])
    orphan = lake.iceberg(raw).location() + "/data/orphan.parquet"
    with lake.iceberg(raw).io.new_output(orphan).create() as stream:
        stream.write(b"left by a run that died")
    before = set(stored())
    Procedures(lake.context.spark, lake.iceberg(raw)).remove_orphans(datetime.now(UTC) + timedelta(minutes=1))
    gone = {Path(path).name for path in before - set(stored())}
    assert {name for name in gone if not name.endswith(".metadata.json")} == {"orphan.parquet"}

    lake.erase(raw, "key = 'zz-erased'")
    files = {path: decoded(content) for path, content in stored().items()}
    assert [path for path, content in files.items() if b"zz-erased" in content or S3_SECRET.encode() in content] == []
    assert lake.rows(totals, "key", "n") == {("k", 4): 1}
    assert {lake.verify(table).outcome for table in (raw, clean, totals)} == {"right"}

    own = SparkSession.builder.remote(lake.address).create()
    assert configured.attach(own).sql("SELECT n FROM features.totals").collect()[0].n == 4
    own.stop()  # or else Python, as it exits, tries for ten minutes to reach the server

    lake.context.tables = [raw, clean]
    drop(lake.context, droppable(lake.context, totals.name))
    assert [path for path in files if "/totals/" in path] != []
    assert [path for path in stored() if "/totals/" in path] == []


@pytest.mark.long
def test_hive_keeps_the_tables_of_a_namespace_that_several_create_at_once_and_names_a_refusal():
    schema = Schema(NestedField(1, "a", StringType()), NestedField(2, "b", TimestamptzType()))
    with CATALOGS["hive"]() as running, ThreadPoolExecutor(4) as pool:
        store, names = Store("lake", running.properties), [f"n{i}.t{j}" for i in range(5) for j in range(4)]
        list(pool.map(lambda name: store.create(name, schema), names))
        assert [store.reload(name).name for name in names] == names
        without_a = Schema(schema.fields[1], schema_id=1)
        with pytest.raises(lh.LakehouseError, match=r"Hive refuses .* Set hive\.metastore\.disallow"):
            fence.publish(store, store.reload(names[0]), Edit(schema=without_a))
