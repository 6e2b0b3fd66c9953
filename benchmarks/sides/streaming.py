"""The work in Structured Streaming: a query for each table, which reads the one before it from Iceberg."""

import os
import sys
from collections.abc import Callable, Iterator
from functools import partial

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.streaming.query import StreamingQuery
from pyspark.sql.streaming.readwriter import DataStreamWriter

import lakehouse as lh
from benchmarks.sides.batch import KEYS, attribute, clean, take_rate
from benchmarks.sides.events import create_like
from benchmarks.sides.feed import INTERVAL
from benchmarks.sides.harness import default_spark
from benchmarks.sides.messages import SCHEMA
from benchmarks.sides.running import Running
from lakehouse.home import home
from lakehouse.spark.setup.catalog import QUICK_LOCAL_FILES

_STATE = "spark.sql.streaming.stateStore"
_PACKAGE = "org.apache.spark.sql.execution.streaming"
_SETTINGS = {
    **QUICK_LOCAL_FILES,  # for its checkpoints too
    f"{_STATE}.providerClass": f"{_PACKAGE}.state.RocksDBStateStoreProvider",
    f"{_STATE}.rocksdb.changelogCheckpointing.enabled": "true",
    f"{_STATE}.rocksdb.trackTotalNumberOfRows": "false",  # saves a read before every write
    # On a local disk the default manager starts a process for each rename, and checksums double the files.
    "spark.sql.streaming.checkpointFileManagerClass": f"{_PACKAGE}.checkpointing.FileSystemBasedCheckpointFileManager",
    "spark.sql.streaming.checkpoint.fileChecksum.enabled": "false",
    "spark.sql.streaming.join.stateFormatVersion": "3",  # one store for each partition of a join, and not four
    "spark.sql.shuffle.partitions": str(os.cpu_count()),
}
# With no pause at all, polling the catalog takes a core. Four queries at once are no sooner done for polling faster.
_ALONE, _TOGETHER = {"processingTime": "250 milliseconds"}, {"processingTime": "1 second"}
# An unmatched impression, or a slow play, comes six hours after the others of its time.
_JOIN_DELAY = "7 hours"


def replay(namespace: str) -> None:
    spark = _tuned(lh.Lake().attach(SparkSession.active().newSession()))
    append = partial(_append, namespace, availableNow=True)
    for query in [*_clean(spark, append)]:
        query.awaitTermination()
    append("attributions", _attributions(spark, namespace)).awaitTermination()
    append("take_rate", take_rate(_read(spark, f"{namespace}.attributions", _JOIN_DELAY))).awaitTermination()


def live(spark: SparkSession, namespace: str) -> None:
    """The counts are merged into their table as they change, since appending would wait for the window to close."""
    # A batch that only moves the watermark would scan the join's state once more.
    spark.conf.set("spark.sql.streaming.noDataMicroBatches.enabled", "false")
    append = partial(_append, namespace, **_TOGETHER)
    for query in [*_clean(spark, append)]:
        query.processAllAvailable()
    append("attributions", _attributions(spark, namespace)).processAllAvailable()
    shown = spark.readStream.table(f"{namespace}.impressions").selectExpr("*", "1 AS shown", "0 AS played")
    played = spark.readStream.table(f"{namespace}.attributions").where("playback_id IS NOT NULL")
    both = shown.unionByName(played.selectExpr(*shown.columns[:-2], "0 AS shown", "1 AS played"))
    counts = both.withWatermark("event_time", _JOIN_DELAY).groupBy(F.window("event_time", "1 hour"), "title_id")
    rates = counts.agg(F.sum("shown").alias("impressions"), F.sum("played").alias("plays")).selectExpr(
        "window.start AS window_start", "title_id", "impressions", "plays", "try_divide(plays, impressions) take_rate"
    )
    table = f"{namespace}.take_rate"
    _writer(table, rates).outputMode("update").trigger(**_TOGETHER).foreachBatch(partial(_merge, table)).start()


def hop(spark: SparkSession, namespace: str, broker: str = "") -> None:
    """Its input is the topic or the table of the same name as `namespace`."""
    if broker:
        options = {"kafka.bootstrap.servers": broker, "subscribe": namespace, "startingOffsets": "earliest"}
        values = spark.readStream.format("kafka").options(**options).load()
        rows = values.select(F.from_json(F.col("value").cast("string"), SCHEMA).alias("row")).select("row.*")
        _append(namespace, "messages", rows, processingTime=f"{INTERVAL} seconds")
    else:
        _append(namespace, "messages", spark.readStream.table(f"raw.{namespace}"), **_ALONE)


def start(work: str, *arguments: str) -> Running:
    """A Spark of its own. `work` names a function above."""
    return Running("streaming", [sys.executable, "-m", __name__, work, *arguments])


def _tuned(spark: SparkSession) -> SparkSession:
    for key, value in _SETTINGS.items():
        spark.conf.set(key, value)
    return spark


def _read(spark: SparkSession, table: str, delay: str = "30 seconds") -> DataFrame:
    return spark.readStream.table(table).withWatermark("event_time", delay)


def _clean(spark: SparkSession, append: Callable[[str, DataFrame], StreamingQuery]) -> Iterator[StreamingQuery]:
    return (append(name, clean(_read(spark, f"raw.{name}"), key)) for name, key in KEYS.items())


def _attributions(spark: SparkSession, namespace: str) -> DataFrame:
    return attribute(*(_read(spark, f"{namespace}.{name}") for name in KEYS))


def _writer(table: str, rows: DataFrame) -> DataStreamWriter:
    create_like(table, rows)
    return rows.writeStream.option("checkpointLocation", str(home() / "checkpoints" / table))


def _append(namespace: str, name: str, rows: DataFrame, **trigger: object) -> StreamingQuery:
    writer = _writer(table := f"{namespace}.{name}", rows).trigger(**trigger)
    # Each task writes its own files, which saves a shuffle.
    return writer.options(**{"distribution-mode": "none", "fanout-enabled": "true"}).toTable(table)


def _merge(table: str, changed: DataFrame, _: int) -> None:
    changed.localCheckpoint().createOrReplaceTempView("changed")  # the merge reads it twice
    changed.sparkSession.sql(
        f"MERGE INTO {table} t USING changed c ON t.window_start = c.window_start AND t.title_id = c.title_id "
        "WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
    )


if __name__ == "__main__":
    session, (_, name, namespace, *others) = _tuned(default_spark()), sys.argv
    session.sql(f"CREATE NAMESPACE {namespace}")
    {"live": live, "hop": hop}[name](session, namespace, *others)
    session.streams.awaitAnyTermination()
