"""Random queries over randomly changing tables equal the plain query, which Spark runs on rows held in Python."""

import json
import logging
import os
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from itertools import count
from random import Random

import pytest
from pyspark.errors import PySparkException

import lakehouse as lh
from lakehouse.planning.inputs import Limits
from lakehouse.runtime.families.keyed.following import Follower
from tests.support.random_queries import APPENDED, SCHEMA, Queries, Tables

QUERIES_A_SEED, BATCHES = 20, 2
# For a longer search: LAKEHOUSE_SEEDS=100-199 make test-long ARGS="-k random_queries"
FIRST, LAST = map(int, os.environ.get("LAKEHOUSE_SEEDS", "10-15").split("-"))


class World:
    def __init__(self, lake, spark, seed):
        self.lake, self.spark, self.data, self.versions = lake, spark, Tables(Random(seed)), count()
        self.tables = {"b": lh.external("other.b")}
        for name in "acz":
            log = lh.source(f"raw.{name}", lh.Files(name), schema=f"{SCHEMA}, v int, gone boolean", event_time="t")
            self.tables[name] = lh.latest(f"now.{name}", log, key="id", order_by="v", deleted_when="gone")
        for name in APPENDED:
            self.tables[name] = lh.source(
                f"raw.{name}", lh.Files(name), schema=SCHEMA, event_time="t", partition="hour"
            )
        mode = Random(seed).choice(["merge-on-read", "copy-on-write"])
        lake.sql("CREATE NAMESPACE lake.other")
        lake.sql(f"CREATE TABLE lake.other.b ({SCHEMA}) TBLPROPERTIES ('write.delete.mode' = '{mode}')")

    def change(self, first=False):
        for name, (came, ids) in self.data.change(first).items():
            if name == "b":
                self.lake.sql(f"DELETE FROM lake.other.b WHERE id IN ({', '.join(map(str, [0, *ids]))})")
                self.frame(came).writeTo("lake.other.b").append()
            elif came or ids:
                gone = [{"id": id, "t": "2026-03-01T00:00:00Z", "gone": True} for id in ids]
                rows = came if name in APPENDED else [{**row, "v": next(self.versions)} for row in (*gone, *came)]
                self.lake.land(name, [json.dumps(row, default=str) for row in rows])
        for name, rows in self.data.rows.items():
            self.frame(rows).coalesce(1).localCheckpoint().createOrReplaceTempView(name)

    def frame(self, rows):
        return self.spark.createDataFrame([tuple(row.values()) for row in rows], SCHEMA)

    def plain(self, sql):
        """None for the few generated queries that Spark itself cannot run."""
        try:
            return self.spark.sql(sql).toArrow()
        except PySparkException:
            return None


def as_multiset(rows):
    def plain(value):
        return (
            round(value, 7)
            if isinstance(value, float)
            else value.astimezone(UTC)
            if isinstance(value, datetime)
            else value
        )

    return Counter(tuple((name, plain(value)) for name, value in row.items()) for row in rows)


def run_seed(lake, spark, seed, monkeypatch, caplog):
    """Returns how often each way of following changes ran to its end."""
    ways = Counter()

    def counted(way):
        def run(*args):
            result = way(*args)
            ways[way.__name__] += 1
            return result

        return run

    for name in [name for name in vars(Follower) if name.startswith("_by_")]:
        monkeypatch.setattr(Follower, name, counted(getattr(Follower, name)))
    if seed % 2:  # Otherwise so few groups are all compared.
        monkeypatch.setattr("lakehouse.runtime.families.keyed.following._FEW_ROWS", 0)
    lake.context.limits = Limits(tiny_bytes=0)
    spark.conf.set("spark.sql.adaptive.enabled", "false")
    spark.conf.set("spark.sql.shuffle.partitions", "1")
    world, queries, texts = World(lake, spark, seed), Queries(Random(seed)), {}
    world.change(first=True)
    expected = {}
    while len(texts) < QUERIES_A_SEED:
        if (rows := world.plain(sql := queries.one())) is not None:
            table = lh.query(f"q.q{len(texts)}", sql, inputs=world.tables)
            texts[table], expected[table] = sql, rows
    for batch in range(BATCHES + 1):
        if batch:
            world.change()
            with ThreadPoolExecutor(2) as pool:
                expected = dict(zip(texts, pool.map(world.plain, texts.values()), strict=True))
        is_last = batch == BATCHES
        with caplog.at_level(logging.WARNING):
            lake.run(*world.tables.values(), *texts, warns=True)
            if is_last and (waiting := [table for table in texts if table.grain]):
                lake.run(*waiting, complete=True, warns=True)
        for table, sql in texts.items():
            stored, wanted = lake.iceberg(table).scan().to_arrow().to_pylist(), expected[table].to_pylist()
            if not is_last and "watermarks have passed" in table.explain(table.declared_inputs).reason:
                decided = lake.progress(table).watermark
                wanted = [row for row in wanted if decided and row["t"] < decided]
                stored = [row for row in stored if decided and row["t"] < decided]
            assert as_multiset(stored) == as_multiset(wanted), f"after batch {batch} of seed {seed}: {sql}"
    failed = [record.getMessage() for record in caplog.records if "following its changes failed" in record.getMessage()]
    assert not failed, [(text, sql) for text in failed for t, sql in texts.items() if re.match(f"{t.name} ", text)]
    ways.update(f"timed {table.timing.mode.name}" for table in texts if table.grain)
    print("WAYS", seed, dict(ways))
    return ways


@pytest.mark.parametrize("seed", [1, 2])
def test_random_queries_equal_the_plain_query(lake, spark, seed, monkeypatch, caplog):
    ways = run_seed(lake, spark, seed, monkeypatch, caplog)
    assert {"_by_key", "_by_changes", "_by_remembered_totals"} <= ways.keys()


@pytest.mark.long
@pytest.mark.parametrize("seed", range(FIRST, LAST + 1))
def test_many_random_queries_equal_the_plain_query(lake, spark, seed, monkeypatch, caplog):
    assert run_seed(lake, spark, seed, monkeypatch, caplog).total() >= QUERIES_A_SEED // 2
