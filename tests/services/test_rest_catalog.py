"""A REST catalog with its warehouse and the landing folder in S3. Credentials come through `dagster.EnvVar`."""

import gzip
import json
from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest
from pyspark.sql import SparkSession

import lakehouse as lh
from lakehouse.cli.processes import is_listening
from lakehouse.cli.spark_server import SparkServer
from lakehouse.planning.inputs import Limits
from lakehouse.runtime.control import pause, resume
from lakehouse.spark.procedures import Procedures
from tests.services.servers import S3_SECRET, RestCatalog
from tests.support.demo import eventually
from tests.support.lake import UNCOMPILED, Lake, at, decoded, events, parquet, row

raw = events("events", reader=lh.Files("s3://lake/rest-landing/new events"), retention="2h")
clean = lh.by_row("clean.events", raw, expect={"has_key": "key IS NOT NULL"})(lambda rows: rows)
totals = lh.by_key("features.totals", inputs={"rows": clean}, key="key")(
    "SELECT key, count(*) AS n FROM rows GROUP BY key"
)


@pytest.fixture
def configured(s3, monkeypatch):
    monkeypatch.setenv("LAKE_SECRET", S3_SECRET)
    with RestCatalog(s3, "s3://lake/rest") as catalog:
        yield lh.Lake(properties=s3.properties | {"uri": catalog.uri, "s3.secret-access-key": dg.EnvVar("LAKE_SECRET")})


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


def test_tables_are_built_backfilled_maintained_and_erased_through_a_rest_catalog(s3, configured, lake):
    def land(name, content):
        s3.put(f"lake/rest-landing/new events/{name}", content)

    def lines(*rows):
        return "".join(json.dumps(row, default=datetime.isoformat) + "\n" for row in rows).encode()

    assert S3_SECRET not in repr(lh.spark_config(configured))
    land("1.jsonl", lines(row("a", at(0)), row("b", at(3), "zz-erased"), row("c", at(3), None)) + b"broken\n")
    land("2 +ü.csv.gz", gzip.compress(f"id;key;t\nd;k;{at(3).isoformat()}\n".encode("utf-16")))
    lake.run(totals)
    land("sub/3.parquet", parquet(id=["e", "f"], key=["k", "k"], t=[at(3), at(4)]))
    pause(lake.context, [clean])
    assert {commit.table for commit in lake.run(totals).all} == {raw}
    assert resume(lake.context, [raw, clean]) == [clean.name]
    lake.run(totals)
    assert lake.rows(totals, "key", "n") == {("k", 4): 1, ("zz-erased", 1): 1}
    assert lake.store.load(totals.name).has_delete_files
    assert lake.quarantine(raw, "origin", "record") == {("1.jsonl", "broken"): 1}

    lake.maintain()
    lake.backfill(clean, warns=True)
    assert set(lake.rows(raw, "id")) == set("bcdef")
    s3.put(orphan := "lake/rest/raw/events/data/orphan.parquet", b"left by a run that died")
    stored = set(s3.contents("lake/rest"))
    Procedures(lake.context.spark, lake.iceberg(raw)).remove_orphans(datetime.now(UTC) + timedelta(minutes=1))
    gone = stored - set(s3.contents("lake/rest"))
    assert {path for path in gone if not path.endswith(".metadata.json")} == {orphan}

    lake.erase(raw, "key = 'zz-erased'")
    files = {path: decoded(content) for path, content in s3.contents("lake/rest").items()}
    assert [path for path, content in files.items() if b"zz-erased" in content or S3_SECRET.encode() in content] == []
    assert lake.rows(totals, "key", "n") == {("k", 4): 1}
    assert {lake.verify(table).outcome for table in (raw, clean, totals)} == {"right"}

    own = SparkSession.builder.remote(lake.address).create()
    assert configured.attach(own).sql("SELECT n FROM features.totals").collect()[0].n == 4
    own.stop()  # or else Python, as it exits, tries for ten minutes to reach the server
