"""One Spark with default settings for all sides, which take turns and must agree."""

import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from itertools import count

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

import lakehouse as lh
from lakehouse.home import VARIABLE, home
from lakehouse.spark.setup.settings import prepare_local_spark

COMPARED = {
    "impressions": ("event_time", "impression_id", "profile_id", "title_id", "device"),
    "playbacks": ("event_time", "playback_id", "profile_id", "title_id"),
    "attributions": ("event_time", "impression_id", "playback_id", "event_time_right"),
    "take_rate": ("window_start", "title_id", "impressions", "plays", "take_rate"),
}
_numbers = count()


@contextmanager
def scratch_lake() -> Iterator[SparkSession]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {VARIABLE: folder, "SPARK_LOCAL_IP": "127.0.0.1"}
        lh.Lake().catalog()
        with default_spark() as spark:
            yield spark


def default_spark() -> SparkSession:
    prepare_local_spark(config := lh.spark_config())
    return lh.Lake().attach(SparkSession.builder.config(map={**config}).getOrCreate())


def drop(namespace: str) -> None:
    catalog = lh.Lake().catalog()
    for table in catalog.list_tables(namespace):
        catalog.drop_table(table)
    shutil.rmtree(home() / "warehouse" / namespace)


def fingerprint(spark: SparkSession, namespace: str, before: datetime) -> dict[str, tuple[int, int]]:
    """Each table's number of rows, and the sum of their hashes."""
    found = {}
    for name, columns in COMPARED.items():
        rows = spark.table(f"{namespace}.{name}").where(F.col(columns[0]) < before)
        found[name] = tuple(rows.agg(F.count("*"), F.sum(F.xxhash64(*columns).cast("decimal(38)"))).collect()[0])
    return found


def take_turns(
    spark: SparkSession, sides: Mapping[str, Callable[[str], None]], end: datetime, rounds: int
) -> dict[str, float]:
    """Each side's median seconds. A side builds the tables anew in the namespace that it is given."""
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    first = None
    for name, side in [*sides.items()] * rounds:
        spark.sql(f"CREATE NAMESPACE {(namespace := f'{name}_{next(_numbers)}')}")
        started = time.monotonic()
        side(namespace)
        seconds[name].append(time.monotonic() - started)
        found = fingerprint(spark, namespace, end)
        if found != (first := first or found) or not all(rows for rows, _ in found.values()):
            raise SystemExit(f"The sides disagree. {name} gives {found}, and the first gave {first}.")
        drop(namespace)
        print(f"{name}: {seconds[name][-1]:.1f} s for {found['impressions'][0]:,} impressions", file=sys.stderr)
    return {name: round(statistics.median(times), 1) for name, times in seconds.items()}
