"""Keeps the 22 queries of TPC-H through batches that add and delete 0.1% of the orders, against computing them anew."""

import argparse
import json
import logging
import subprocess
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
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
from lakehouse.execution.context import Context
from lakehouse.home import cache_folder, home, landing
from lakehouse.logs import log
from lakehouse.operations.explain import explain
from lakehouse.orchestration.resources import default_resources, open_context
from lakehouse.runtime.scheduler import Scheduler
from lakehouse.runtime.view import View
from lakehouse.runtime.work import step_now
from tests.support.tpch import QUERIES

START = datetime(2026, 3, 1, tzinfo=UTC)
WARM_UP, ROWS_A_FILE = 3, 3_000_000
LARGE_SCALE = 5  # From here on, the plain query is run only after the last batch.
STILL = ("customer", "nation", "part", "partsupp", "region", "supplier")
KEYS = {"orders": ["o_orderkey"], "lineitem": ["l_orderkey", "l_linenumber"]}


class Database:
    """Orders and their lines, as logs of changes. The generator makes no refresh sets, so some orders are held back."""

    def __init__(self, scale: float, batches: int, is_spread: bool) -> None:
        self.folder = home() / "generated"
        generator = Path(sys.executable).with_name("tpcgen-cli")
        subprocess.run([generator, "tpch", "parquet", "-s", str(scale), f"--output-dir={self.folder}"], check=True)
        keys = np.sort(pq.read_table(self.folder / "orders.parquet", columns=["o_orderkey"])[0].to_numpy())
        # TPC-H's own refresh sets are runs of neighbouring keys too.
        keys, size = np.random.default_rng(1).permutation(keys) if is_spread else keys, len(keys) // 1000
        held, doomed = keys[-size * batches :], keys[: size * batches]
        self._held, self._doomed, self._version = np.split(held, batches), np.split(doomed, batches), 1
        self._changing = {name: pa.concat_tables(self._land_first(name, held, doomed)) for name in KEYS}

    def change(self) -> None:
        for orders, is_deleted in ((self._held.pop(0), False), (self._doomed.pop(0), True)):
            self._version += 1
            for name, rows in self._changing.items():
                self._land(name, rows.filter(pc.is_in(rows[KEYS[name][0]], pa.array(orders))), is_deleted)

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

    def _land_first(self, name: str, held: np.ndarray, doomed: np.ndarray) -> Iterator[pa.Table]:
        """Lands all but the `held` orders, a part at a time, and yields the rows that later batches need."""
        for part, batch in enumerate(pq.ParquetFile(self.folder / f"{name}.parquet").iter_batches(ROWS_A_FILE)):
            # Arrow cannot filter its string views.
            types = ((f.name, pa.string() if f.type == pa.string_view() else f.type) for f in batch.schema)
            rows = pa.table(batch).cast(pa.schema(types))
            is_held, is_doomed = (pc.is_in(rows[KEYS[name][0]], pa.array(keys)) for keys in (held, doomed))
            self._land(name, rows.filter(pc.invert(is_held)), False, part)
            yield rows.filter(pc.or_(is_held, is_doomed))

    def _land(self, name: str, rows: pa.Table, is_deleted: bool, part: int = 0) -> None:
        time = pa.scalar(START + timedelta(seconds=self._version), pa.timestamp("us", "UTC"))
        rows = rows.append_column("changed_at", pa.repeat(time, len(rows)))
        rows = rows.append_column("is_deleted", pa.repeat(is_deleted, len(rows)))
        (path := landing() / name / f"{self._version:03}-{part:03}.parquet").parent.mkdir(parents=True, exist_ok=True)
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
        if found:
            self.tables[name] += 1
            print(record.getMessage(), file=sys.stderr)


def catch_up(context: Context, tables: list[lh.Table]) -> None:
    scheduler = Scheduler(context, tables)
    scheduler.catch_up()
    scheduler.failures.raise_any()


def batch(context: Context, table: lh.Table) -> float:
    """The seconds of one step, with its planning and its commit."""
    started = time.monotonic()
    list(step_now(View.of(context, [table]), table))
    return time.monotonic() - started


def anew(spark: SparkSession, table: lh.Table, sql: str) -> float:
    """The seconds of writing the plain query to a table, which must then have the same rows."""
    started = time.monotonic()
    spark.sql(sql).writeTo(f"{table.name}_anew").createOrReplace()
    seconds = time.monotonic() - started
    kept, plain = (
        lh.Lake().catalog().load_table(name).scan().to_arrow() for name in (table.name, f"{table.name}_anew")
    )
    if Counter(map(repr, kept.to_pylist())) != Counter(map(repr, plain.to_pylist())):
        raise SystemExit(f"{table.name} differs from the plain query.")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--rounds", type=int, default=3, help="Measured batches, after three that warm Java up.")
    parser.add_argument("--spread", action="store_true", help="Change random orders, and not neighbouring ones.")
    parser.add_argument("--queries", type=int, nargs="+", choices=QUERIES, default=list(QUERIES), metavar="NUMBER")
    settings = parser.parse_args()
    with scratch_lake() as spark:
        database = Database(settings.scale, settings.rounds + WARM_UP, settings.spread)
        inputs = database.tables(spark)
        texts = {number: QUERIES[number] for number in settings.queries}
        tables = {lh.query(f"kept.q{number}", sql, inputs=inputs): sql for number, sql in texts.items()}
        resources, pipeline = default_resources({}), lh.Pipeline(tables, start=START)
        context = open_context(pipeline, resources["lake"], resources["pyspark"], resources["global_watermark"])
        catch_up(context, pipeline.tables)
        kept, plain, batches = defaultdict(list), defaultdict(list), settings.rounds + WARM_UP
        for number in range(batches):
            if number == WARM_UP:
                fallbacks = Fallbacks()
            database.change()
            catch_up(context, [table for table in pipeline if table not in tables])
            for name in inputs:
                spark.sql(f"REFRESH TABLE tpch.{name}")
                spark.table(f"tpch.{name}").createOrReplaceTempView(name)
            for table, sql in tables.items():
                kept[table].append(batch(context, table))
                print(f"{table.name}: {kept[table][-1]:.2f} s", file=sys.stderr)
                if number == batches - 1 or (number >= WARM_UP and settings.scale < LARGE_SCALE):
                    plain[table].append(anew(spark, table, sql))
                    print(f"{table.name}: {plain[table][-1]:.2f} s anew", file=sys.stderr)
        plans = {table: explain(View.of(context, [table]), table) for table in tables}
        copies = sum(path.stat().st_size for path in cache_folder().glob("*/*"))
    medians = {table: (median(kept[table][WARM_UP:]), median(plain[table])) for table in tables}
    speedups = {table: whole / followed for table, (followed, whole) in medians.items()}
    changed = [table for table in tables if KEYS.keys() & table.inputs.keys()]
    result = {
        "incremental": sum(plan.incremental for plan in plans.values()),
        "speedup_over_full": round(geometric_mean(speedups.values()), 2),
        "speedup_where_input_changes": round(geometric_mean(speedups[table] for table in changed), 2),
        "worst_over_full": round(1 / min(speedups.values()), 2),
        "first_batches": round(sum(seconds[0] for seconds in kept.values()), 1),
        "copies_gb": round(copies / 2**30, 2),
        "queries": {
            table.name: {
                "strategy": plans[table].strategy,
                "first_batch": round(kept[table][0], 2),
                "batch": round(followed, 2),
                "full": round(whole, 2),
                "batches_in_full": fallbacks.tables[table.name],
            }
            for table, (followed, whole) in medians.items()
        },
    }
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
