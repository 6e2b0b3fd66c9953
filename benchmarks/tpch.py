"""Keeps the 22 queries of TPC-H through batches that add and delete 0.1% of the orders, against computing them anew."""

import argparse
import json
import logging
import subprocess
import sys
import time
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

import lakehouse as lh
from benchmarks.sides.harness import scratch_lake
from lakehouse.home import home, landing
from lakehouse.logs import log
from lakehouse.operations.explain import explain
from lakehouse.orchestration.resources import default_resources, open_context
from lakehouse.runtime.context import Context
from lakehouse.runtime.scheduler import Scheduler
from lakehouse.runtime.view import View
from lakehouse.runtime.work import step_now
from tests.support.tpch import QUERIES

START = datetime(2026, 3, 1, tzinfo=UTC)
WARM_UP = 3
STILL = ("customer", "nation", "part", "partsupp", "region", "supplier")
KEYS = {"orders": ["o_orderkey"], "lineitem": ["l_orderkey", "l_linenumber"]}


class Database:
    """Orders and their lines, as logs of changes. The generator makes no refresh sets, so some orders are held back."""

    def __init__(self, scale: float, batches: int, is_spread: bool) -> None:
        self.folder = home() / "generated"
        generator = Path(sys.executable).with_name("tpchgen-cli")
        subprocess.run([generator, "parquet", "-s", str(scale), f"--output-dir={self.folder}"], check=True)
        self._rows, self._version = {name: self._read(name) for name in KEYS}, 0
        keys = np.sort(self._rows["orders"]["o_orderkey"].to_numpy())
        # TPC-H's own refresh sets are runs of neighbouring keys too.
        keys, size = np.random.default_rng(1).permutation(keys) if is_spread else keys, len(keys) // 1000
        self._held = np.split(keys[-size * batches :], batches)
        self._doomed = np.split(keys[: size * batches], batches)
        self._land(keys[: -size * batches], is_deleted=False)

    def change(self) -> None:
        self._land(self._held.pop(0), is_deleted=False)
        self._land(self._doomed.pop(0), is_deleted=True)

    def tables(self, spark: SparkSession) -> dict[str, lh.Table]:
        spark.sql("CREATE NAMESPACE tpch")
        tables = {name: lh.external(f"tpch.{name}") for name in STILL}
        for name in STILL:
            spark.read.parquet(str(self.folder / f"{name}.parquet")).writeTo(f"tpch.{name}").create()
        for name, key in KEYS.items():
            schema = spark.read.parquet(str(landing() / name)).schema
            log = lh.source(f"raw.{name}", lh.Files(name), schema=schema, event_time="changed_at")
            tables[name] = lh.latest(f"tpch.{name}", log, key=key, deleted_when="is_deleted")
        return tables

    def _read(self, name: str) -> pa.Table:
        rows = pq.read_table(self.folder / f"{name}.parquet")
        # Arrow cannot filter its string views.
        return rows.cast(
            pa.schema((f.name, pa.string() if f.type == pa.string_view() else f.type) for f in rows.schema)
        )

    def _land(self, orders: np.ndarray, is_deleted: bool) -> None:
        self._version += 1
        time = pa.scalar(START + timedelta(seconds=self._version), pa.timestamp("us", "UTC"))
        for name, (key, *_) in KEYS.items():
            rows = self._rows[name].filter(pc.is_in(self._rows[name][key], pa.array(orders)))
            rows = rows.append_column("changed_at", pa.repeat(time, len(rows)))
            rows = rows.append_column("is_deleted", pa.repeat(is_deleted, len(rows)))
            (path := landing() / name / f"{self._version:03}.parquet").parent.mkdir(parents=True, exist_ok=True)
            pq.write_table(rows, path, row_group_size=500_000)


class Fallbacks(logging.Handler):
    """Counts the batches in which the engine chose to compute a table in full."""

    def __init__(self) -> None:
        super().__init__()
        self.tables: Counter[str] = Counter()
        log.addHandler(self)
        log.setLevel(logging.DEBUG)

    def emit(self, record: logging.LogRecord) -> None:
        name, found, _ = record.getMessage().partition(" is computed in full")
        self.tables[name] += bool(found)


def catch_up(context: Context, tables: list[lh.Table]) -> None:
    scheduler = Scheduler(context, tables)
    scheduler.catch_up()
    scheduler.failures.raise_any()


def batch(context: Context, table: lh.Table, sql: str) -> tuple[float, float]:
    """The seconds of one step, with its planning and its commit, and those of writing the plain query to a table."""
    spark, started = context.spark.session, time.monotonic()
    list(step_now(View.of(context, [table]), table))
    stepped = time.monotonic()
    spark.sql(sql).writeTo(f"{table.name}_anew").createOrReplace()
    ended = time.monotonic()
    kept, anew = (lh.Lake().catalog().load_table(name).scan().to_arrow() for name in (table.name, f"{table.name}_anew"))
    if Counter(map(repr, kept.to_pylist())) != Counter(map(repr, anew.to_pylist())):
        raise SystemExit(f"{table.name} differs from the plain query.")
    return stepped - started, ended - stepped


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--rounds", type=int, default=3, help="Measured batches, after three that warm Java up.")
    parser.add_argument("--spread", action="store_true", help="Change random orders, and not neighbouring ones.")
    settings = parser.parse_args()
    with scratch_lake() as spark:
        database = Database(settings.scale, settings.rounds + WARM_UP, settings.spread)
        inputs = database.tables(spark)
        tables = {lh.query(f"kept.q{number}", sql, inputs=inputs): sql for number, sql in QUERIES.items()}
        resources, pipeline = default_resources({}), lh.Pipeline(tables, start=START)
        context = open_context(pipeline, resources["lake"], resources["pyspark"], resources["global_watermark"])
        catch_up(context, pipeline.tables)
        seconds = defaultdict(list)
        for number in range(settings.rounds + WARM_UP):
            if number == WARM_UP:
                fallbacks = Fallbacks()
            database.change()
            catch_up(context, [table for table in pipeline if table not in tables])
            for name in inputs:
                spark.sql(f"REFRESH TABLE tpch.{name}")
                spark.table(f"tpch.{name}").createOrReplaceTempView(name)
            for table, sql in tables.items():
                seconds[table].append(found := batch(context, table, sql))
                print(f"{table.name}: {found[0]:.2f} s, and {found[1]:.2f} s anew", file=sys.stderr)
        plans = {table: explain(View.of(context, [table]), table) for table in tables}
    medians = {table: [median(side) for side in zip(*found[WARM_UP:], strict=True)] for table, found in seconds.items()}
    speedups = {table: anew / kept for table, (kept, anew) in medians.items()}
    changed = [table for table in tables if KEYS.keys() & table.inputs.keys()]
    result = {
        "incremental": sum(plan.incremental for plan in plans.values()),
        "speedup_over_full": round(geometric_mean(speedups.values()), 2),
        "speedup_where_input_changes": round(geometric_mean(speedups[table] for table in changed), 2),
        "worst_over_full": round(1 / min(speedups.values()), 2),
        "queries": {
            table.name: {
                "strategy": plans[table].strategy,
                "batch": round(kept, 2),
                "full": round(anew, 2),
                "batches_in_full": fallbacks.tables[table.name],
            }
            for table, (kept, anew) in medians.items()
        },
    }
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
