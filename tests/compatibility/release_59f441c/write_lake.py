"""Wrote `lake.tar.xz` and `kafka.tar.xz`. It runs only on the code of 59f441c, and no test imports it.

python -m tests.compatibility.release_59f441c.write_lake
"""

import sqlite3
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import pyarrow as pa
import pytest
from confluent_kafka.admin import NewTopic
from lakehouse.runtime.backfill import Backfill
from lakehouse.runtime.retry import retry
from pyspark.sql import SparkSession

import lakehouse as lh
from lakehouse.cli.processes import is_listening
from lakehouse.cli.spark_server import SparkServer
from lakehouse.planning.inputs import Limits
from lakehouse.spark.setup.settings import local_settings, remote_environment
from lakehouse.storage.commits import claims, fence
from tests.compatibility.archives import at_home, pack
from tests.compatibility.release_59f441c import HOME, KAFKA, LAKE
from tests.compatibility.release_59f441c.stored_project import declare
from tests.support.broker import Broker
from tests.support.demo import eventually
from tests.support.lake import UNCOMPILED, Lake, at, hours, row

REFUNDS = pa.schema({"id": pa.string(), "t": pa.timestamp("us", "UTC")})


def write(lake, broker):
    tables = declare(fixed=False)
    lake.store.catalog.create_namespace("shop")
    lake.store.catalog.create_table("shop.refunds", REFUNDS)
    broker.admin.create_topics([NewTopic("played", 2, 1, config={"retention.ms": "-1"})])["played"].result()
    broker.await_partitions("played", 2)

    lake.land("names", "key,name\nk,Kay\nj,Jay\n", "1.csv")
    lines = [
        b'{"id": "s0", "key": "k", "t": "2026-03-01T00:00:00Z"}',
        b'{"id": "test", "key": "k", "t": "2026-03-01T00:10:00Z"}',
        '{"id": "ééé", "key": "j", "t": "2026-03-01T00:20:00Z"}'.encode(),  # so that the file counts as UTF-8
        b'{"id": "S1", "key": "k", "t": "2026-03-01T01:00:00Z", "extra": 1}',
        b'{"id": "json", "key": "k", "t": "01.03.2026 02:00"}',
        '{"id": "łza", "key": "j", "t": "2026-03-01T02:10:00Z"}'.encode("iso-8859-2"),
        b"broken",
    ]
    lake.land("shown", b"\n".join([*lines, b""]), "1.jsonl")
    lake.land("shown", "t;key;id\n2026-03-01T02:20:00Z;k;c2\n01.03.2026 02:30;k;csv\n", "2.csv")
    lake.land("shown", b"not parquet", "3.parquet")
    broker.send("played", [row("p0", at(0, 30), seconds=10), "broken", row("p1", at(1, 30), seconds=20)])
    broker.send("played", [row("q0", at(0, 40), seconds=15), row("q3", at(3), "j", seconds=40)], partition=1)
    lake.iceberg("shop.refunds").append(pa.table({"id": ["r0", "r1"], "t": [at(0), at(0, 30)]}, REFUNDS))
    lake.context.limits = Limits(ingest_messages=3)  # so that a record is written in the middle of a backlog
    lake.run(*tables.values())
    list(retry(lake.context, tables["raw.played"]))

    lake.land("names", "key,name\nz,Zed\n", "2.csv")
    lake.land("shown", [row("s4", at(4)), row("s0", at(0))], "4.jsonl")
    broker.send("played", [row("p4", at(4, 30), seconds=5_000_000_000)])
    broker.send("played", [row("q5", at(5), "j", seconds=50)], partition=1)
    lake.iceberg("shop.refunds").append(pa.table({"id": ["r2"], "t": [at(2)]}, REFUNDS))
    lake.run(*tables.values())
    broker.send("played", [row("unread", at(4, 40), seconds=1)])

    # The fix is deployed, and its backfill dies with a slice claimed and a branch open.
    tables = declare(fixed=True)
    pipeline = lh.Pipeline(tables.values(), start=at(0))
    lake.context.tables, lake.context.code = pipeline.tables, pipeline.code
    Backfill(lake.context, [tables["clean.shown"]], hours(1, 2)).request()
    claims.renew(lake.store, "clean.shown", claims.Claim("dead", hours(1, 2)))
    fence.open_branch(lake.store, lake.store.load("clean.shown"), fence.new_batch_id())


def main():
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        environment = stack.enter_context(pytest.MonkeyPatch.context())
        stack.enter_context(at_home(HOME, environment))
        settings = local_settings() | UNCOMPILED | {"spark.sql.warehouse.dir": str(scratch)}
        server = SparkServer(settings, scratch / "spark.log")
        stack.callback(server.stop, 5)
        broker = Broker(scratch)
        stack.callback(broker.kill)
        broker.start()
        eventually(lambda: is_listening(server.port))
        for name, value in (remote_environment(server.address) | {"KAFKA_SERVERS": broker.address}).items():
            environment.setenv(name, value)
        spark = SparkSession.builder.remote(server.address).create()
        write(Lake(HOME, spark), broker)
        spark.stop()

        broker._child.stop(60)  # unlike a kill, this trims its index files
        with closing(sqlite3.connect(HOME / "catalog.db")) as catalog:
            catalog.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        pack(scratch / "data", KAFKA)
        pack(HOME, LAKE)


if __name__ == "__main__":
    main()
