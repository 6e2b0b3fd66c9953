"""A sink that keeps a compacted Kafka topic equal to a lake table: the last message of each key is its row."""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

import lakehouse as lh

_EXACT = {"timestampFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX", "ignoreNullFields": "false"}


def to_kafka(
    name: str, table: lh.Table, servers: str, topic: str, key: Sequence[str], columns: Sequence[str]
) -> lh.Table:
    """The table has one row for each `key`. A repeated batch sends the same messages again, which changes nothing."""

    @lh.sink(name, table)
    def publish(changes: DataFrame, batch: str) -> None:
        def as_json(names: Sequence[str]) -> Column:
            return F.to_json(F.struct(*(changes[name] for name in names)), _EXACT)

        # An update is a delete and an insert, and becomes one message. A key without an insert gets a tombstone.
        value = F.max(F.when(F.col("_change") == "insert", as_json(columns)))
        messages = changes.groupBy(as_json(key).alias("key")).agg(value.alias("value"))
        options = {"kafka.bootstrap.servers": servers, "kafka.enable.metrics.push": "false", "topic": topic}
        messages.write.format("kafka").options(**options).save()

    return publish
