"""The steps in Structured Streaming: a query for each table, which reads the one before it from Iceberg."""

import os

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.streaming.query import StreamingQuery

from benchmarks.sides.batch import KEYS, attribute, clean, take_rate
from benchmarks.sides.events import create_like
from lakehouse.home import home

_STATE = "spark.sql.streaming.stateStore"
SETTINGS = {
    f"{_STATE}.providerClass": "org.apache.spark.sql.execution.streaming.state.RocksDBStateStoreProvider",
    f"{_STATE}.rocksdb.changelogCheckpointing.enabled": "true",
    f"{_STATE}.rocksdb.trackTotalNumberOfRows": "false",  # saves a read before every write
    "spark.sql.shuffle.partitions": str(os.cpu_count()),
}


def replay(namespace: str) -> None:
    spark = SparkSession.active().newSession()
    for key, value in SETTINGS.items():
        spark.conf.set(key, value)

    def read(table: str, delay: str = "30 seconds") -> DataFrame:
        return spark.readStream.table(table).withWatermark("event_time", delay)

    def start(name: str, rows: DataFrame) -> StreamingQuery:
        create_like(table := f"{namespace}.{name}", rows)
        writer = rows.writeStream.option("checkpointLocation", str(home() / "checkpoints" / table))
        return writer.trigger(availableNow=True).toTable(table)

    for query in [start(name, clean(read(f"raw.{name}"), key)) for name, key in KEYS.items()]:
        query.awaitTermination()
    start("attributions", attribute(*(read(f"{namespace}.{name}") for name in KEYS))).awaitTermination()
    # An unmatched impression comes six hours after the matched ones of its time.
    start("take_rate", take_rate(read(f"{namespace}.attributions", "7 hours"))).awaitTermination()
