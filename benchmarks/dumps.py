"""Applies a large dump of which few rows have changed, against reading the old and the new dump once."""

import argparse
import json
import time
from statistics import median

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

import lakehouse as lh
from benchmarks.sides.harness import scratch_lake
from benchmarks.tpch import START, catch_up
from lakehouse.home import landing
from lakehouse.orchestration.resources import default_resources, open_context

SCHEMA = "id long, email string, plan string, seats int, balance decimal(12,2), joined_at timestamp"


def dump(spark: SparkSession, rows: int, changed: int, day: int) -> DataFrame:
    """Some rows, spread evenly, have another number of seats each day."""
    return spark.range(rows, numPartitions=4).selectExpr(
        "id",
        "concat('user', xxhash64(id), '@example.com') AS email",
        "element_at(array('free', 'basic', 'pro'), CAST(id % 3 + 1 AS int)) AS plan",
        f"CAST(id % 50 + if(id % {rows // changed} = 0, {day}, 0) AS int) AS seats",
        "CAST(pmod(xxhash64(id, 1), 1000000) / 100 AS decimal(12,2)) AS balance",
        "timestamp_seconds(1700000000 + id) AS joined_at",
    )


def digest(rows: DataFrame) -> list[object]:
    return list(rows.agg(F.count("*"), F.sum(F.xxhash64(*rows.columns).cast("decimal(38)"))).collect()[0])


def measure(spark: SparkSession, form: str, rows: int, changed: int, days: int) -> dict[str, float]:
    table = lh.mirror(f"raw.{form}", lh.Files(form), schema=SCHEMA, key="id", newest=True)
    resources, pipeline = default_resources({}), lh.Pipeline([table], start=START)
    context = open_context(pipeline, resources["lake"], resources["pyspark"], resources["global_watermark"])
    folders = [str(landing() / form / f"2026-03-{day + 1:02}") for day in range(days + 1)]
    applying, reading = [], []
    for day, folder in enumerate(folders):
        dump(spark, rows, changed, day).write.format(form).option("header", True).save(folder)
        started = time.monotonic()
        catch_up(context, [table])
        applying.append(time.monotonic() - started)
        if day:
            started = time.monotonic()
            both = folders[day - 1 : day + 1]
            *_, wanted = (digest(spark.read.load(each, form, SCHEMA, header=True)) for each in both)
            reading.append(time.monotonic() - started)
            spark.sql(f"REFRESH TABLE {table.name}")
            if digest(spark.table(table.name)) != wanted:
                raise SystemExit(f"{table.name} differs from {folder}.")
    summary = lh.Lake().catalog().load_table(table.name).current_snapshot().summary
    return {
        "first_dump": round(applying[0], 1),
        "later_dump": round(median(applying[1:]), 1),
        "reading_both": round(median(reading), 1),
        "over_reading_both": round(median(applying[1:]) / median(reading), 2),
        "rows_written": int(summary["added-records"]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--changed", type=int, default=1000)
    parser.add_argument("--days", type=int, default=2)
    parser.add_argument("--formats", nargs="+", choices=["parquet", "csv"], default=["parquet", "csv"])
    settings = parser.parse_args()
    with scratch_lake() as spark:
        for form in settings.formats:
            print(json.dumps({form: measure(spark, form, settings.rows, settings.changed, settings.days)}), flush=True)


if __name__ == "__main__":
    main()
