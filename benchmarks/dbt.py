"""Brings 1,000 changes through the example's dbt project, against `dbt build` on the same Spark."""

import argparse
import json
import shutil
import sys
import time
from datetime import UTC, datetime
from pathlib import Path
from statistics import median

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

import lakehouse as lh
from benchmarks.dumps import digest
from benchmarks.sides.harness import scratch_lake
from benchmarks.tpch import START
from lakehouse.cli.dbt import recompile
from lakehouse.dbt_projects.project import LOADED, discovering
from lakehouse.home import home, landing
from lakehouse.orchestration.resources import default_resources, open_context
from lakehouse.runtime.listener import Listener
from lakehouse.runtime.scheduler import Scheduler
from lakehouse.writing.batch import Commit
from tests.support.dbt_builds import built_by_dbt, run_dbt

EXAMPLE = Path(__file__).parents[1] / "examples" / "dbt" / "analytics"
SNAPSHOT = "customer_countries"  # dbt-spark keeps no snapshot in plain Parquet, so neither side has it.
CHANGES, LAST_MODEL = 1000, "overview"


class Writes(Listener):
    """When each table last got rows. A commit that only follows a compaction may come later."""

    def __init__(self) -> None:
        self.last: dict[lh.Table, float] = {}

    def committed(self, commit: Commit) -> None:
        if commit.written:
            self.last[commit.table] = time.monotonic()


class Shop:
    """Two years of orders, ten to a customer. A batch changes orders of any age, and moves a few customers."""

    def __init__(self, spark: SparkSession, orders: int) -> None:
        self._spark, self._orders, self._version = spark, orders, 0
        self._midnight = int(datetime.now(UTC).timestamp()) // 86_400 * 86_400
        self.tables = [
            self._first("orders", self._order_rows(spark.range(orders))),
            self._first("customers", self._customer_rows(spark.range(orders // 10))),
        ]

    def change(self) -> None:
        """A tenth are deletes of orders, a tenth inserts, and a hundredth moves of customers. The rest are updates."""
        self._version += 1
        spread = self._spark.range(890).select((F.col("id") * (self._orders // 890) + self._version).alias("id"))
        first_new = self._orders + 100 * self._version
        orders = self._order_rows(spread.union(self._spark.range(first_new, first_new + 100)))
        self._land("orders", orders.repartition(1), f"id < {self._orders // 9}")
        self._land("customers", self._customer_rows(spread.limit(10)).repartition(1), "false")

    def _order_rows(self, ids: DataFrame) -> DataFrame:
        placed_at = (
            f"timestamp_seconds({self._midnight} - CAST(({self._orders} - id) / {self._orders} * 63072000 AS long))"
        )
        return ids.selectExpr(
            "id",
            f"pmod(xxhash64(id), {self._orders // 10}) AS customer_id",
            f"CAST((pmod(xxhash64(id, {self._version}), 52000) - 2000) / 100 AS decimal(12,2)) AS total",
            f"{placed_at} AS placed_at",
            "date_add(placed_at, CAST(id % 7 AS int)) AS deliver_on",
        )

    def _customer_rows(self, ids: DataFrame) -> DataFrame:
        countries = "array('Brazil', 'India', 'Kenya', 'Norway', 'Türkiye')"
        country = f"{countries}[pmod(xxhash64(id, {self._version}), 5)] AS country"
        return ids.selectExpr("id", "concat('Customer ', id) AS name", country, "'' AS notes")

    def _first(self, name: str, rows: DataFrame) -> lh.Table:
        schema = self._land(name, rows, "false").schema
        log = lh.source(f"raw.{name}", lh.Files(name), schema=schema, event_time="changed_at")
        return lh.latest(f"shop.{name}", log, key="id", deleted_when="is_deleted")

    def _land(self, name: str, rows: DataFrame, is_deleted: str) -> DataFrame:
        changed_at = F.timestamp_seconds(F.lit(START.timestamp() + self._version))
        rows = rows.withColumns({"is_deleted": F.expr(is_deleted), "changed_at": changed_at})
        rows.write.parquet(str(landing() / name / f"{self._version:03}"))
        return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--orders", type=int, default=10_000_000)
    parser.add_argument("--batches", type=int, default=6, help="The first two, which fill caches, do not count.")
    settings = parser.parse_args()
    with scratch_lake() as spark:
        shop, folder = Shop(spark, settings.orders), shutil.copytree(EXAMPLE, home() / "analytics")
        resources, pipeline = default_resources({}), lh.Pipeline(shop.tables, start=START)
        context = open_context(pipeline, resources["lake"], resources["pyspark"], resources["global_watermark"])
        with discovering():
            lh.dbt(folder, sources=shop.tables, exclude=SNAPSHOT)
        recompile(next(iter(LOADED)), context)
        models = lh.dbt(folder, sources=shop.tables, exclude=SNAPSHOT)
        context.tables = lh.Pipeline(models, start=START).tables

        def catch_up() -> dict[str, float]:
            started = time.monotonic()
            (scheduler := Scheduler(context, context.tables, clock := Writes())).catch_up()
            scheduler.failures.raise_any()
            seconds = {"last_model": clock.last[models[LAST_MODEL]] - started, "all": time.monotonic() - started}
            print({name: round(value, 1) for name, value in seconds.items()}, file=sys.stderr)
            return seconds

        first, batches = catch_up(), []
        for _ in range(settings.batches):
            shop.change()
            batches.append(catch_up())

        dbts = lh.Lake().attach(spark.newSession())
        dbts.catalog.setCurrentCatalog("spark_catalog")
        dbts.sql("CREATE SCHEMA shop")
        for table in shop.tables:
            dbts.sql(f"CREATE VIEW {table.name} AS SELECT * FROM lake.{table.name}")
        started = time.monotonic()
        results = run_dbt(dbts, folder, "analytics", "build", "--full-refresh", "--exclude", SNAPSHOT)
        build = time.monotonic() - started
        if failed := [result.node.name for result in results if result.status not in ("success", "pass", "warn")]:
            raise SystemExit(f"dbt has not built {', '.join(failed)}.")
        for name in filter(lh.Lake().catalog().table_exists, built_by_dbt(results)):
            theirs = dbts.table(name)
            if digest(dbts.table(f"lake.{name}").select(*theirs.columns)) != digest(theirs):
                raise SystemExit(f"{name} differs from dbt's.")
    last_model, everything = (median(batch[name] for batch in batches[2:]) for name in ("last_model", "all"))
    result = {
        "first_build": round(first["all"]),
        "to_last_model": round(last_model, 1),
        "with_tests_and_upkeep": round(everything, 1),
        "dbt_build": round(build, 1),
        "speedup": round(build / last_model, 1),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
