"""The messages that one batch reads from Kafka."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from lakehouse.column_names import DELETED, KAFKA, REASON, SEQUENCE, SOURCE_FILE
from lakehouse.readers.changes.debezium import tombstone_as_delete
from lakehouse.readers.formats.avro import Avro
from lakehouse.readers.formats.json_lines import json_parser
from lakehouse.readers.kafka.settings import Settings
from lakehouse.readers.reader import Reading, Span
from lakehouse.readers.values.fields import Request, no_rows
from lakehouse.spark.columns import sequence_in, steady

# One task compares this many messages with their neighbours sooner than Spark plans a shuffle.
_FEW_MESSAGES = 16_000


@dataclass(frozen=True, kw_only=True)
class KafkaSpan(Span):
    ranges: Mapping[str, Mapping[int, range]]
    """The offsets, by topic and partition."""

    skipped: Mapping[str, str]
    block: int
    settings: Settings
    avro: Avro | None

    def read(self, spark: SparkSession, request: Request) -> Reading:
        if not self.ranges:
            return Reading(no_rows(spark, request), self.skipped)
        messages, value = self._messages(spark), F.col("value")
        if request.has_envelope:
            return Reading(json_parser(request, bool(self.avro))(self._envelopes(messages, request)), self.skipped)
        if deletes := request.tombstone_key:
            messages = messages.withColumns({DELETED: value.isNull(), "value": F.coalesce(value, F.col(KAFKA)["key"])})
        messages = messages.withColumn(
            REASON, F.when(value.isNull(), f"the message has no value{' or key' * bool(deletes)}")
        )
        if self.avro:
            messages = self.avro.as_json(messages, request, F.col(DELETED) if deletes else None)
        text = value.cast("string")
        text = (
            F.when(F.col(DELETED) & F.col(REASON).isNull(), _key_as_row(text, deletes)).otherwise(text)
            if deletes
            else text
        )
        return Reading(json_parser(request, bool(self.avro))(messages.withColumn("value", text)), self.skipped)

    def _envelopes(self, messages: DataFrame, request: Request) -> DataFrame:
        """Gives Debezium's messages as text. A tombstone becomes a delete, in case compaction has dropped that."""
        value, kafka, is_tombstone = F.col("value"), F.col(KAFKA), F.col("_is_tombstone")
        if self.count <= _FEW_MESSAGES:
            messages = messages.coalesce(1)
        columns = {"_is_tombstone": value.isNull(), "value": F.coalesce(value, kafka["key"])}
        messages = messages.withColumns(columns | {REASON: F.lit(None).cast("string")}).where(value.isNotNull())
        if self.avro:
            messages = self.avro.as_json(messages, request, is_tombstone)
        text = value.cast("string")
        text = F.when(is_tombstone, tombstone_as_delete(text, kafka["timestamp"])).otherwise(text)
        return messages.withColumns({"value": text, REASON: F.when(~is_tombstone, F.col(REASON))}).drop(is_tombstone)

    def _messages(self, spark: SparkSession) -> DataFrame:
        topics = self.ranges.items()
        bounds = {
            "assign": {topic: list(ranges) for topic, ranges in topics},
            "startingOffsets": {topic: {p: offsets.start for p, offsets in ranges.items()} for topic, ranges in topics},
            "endingOffsets": {topic: {p: offsets.stop for p, offsets in ranges.items()} for topic, ranges in topics},
        }
        options = {name: json.dumps(bound) for name, bound in bounds.items()}
        messages = (
            spark.read.format("kafka").options(**self.settings.for_spark(), **options, failOnDataLoss=True).load()
        )
        return messages.select(
            "value",
            F.concat_ws("-", "topic", "partition").alias(SOURCE_FILE),
            sequence_in(F.expr(steady(str(self.block), "value"))).alias(SEQUENCE),
            F.struct("key", "partition", "offset", "timestamp").alias(KAFKA),
        )


def _key_as_row(text: Column, key: Sequence[str]) -> Column:
    """A key that is no JSON object is the value of the only key column, as it is or as a JSON string."""
    if len(key) > 1:
        return text
    value = F.coalesce(F.when(text.rlike('^".*"$'), F.get_json_object(text, "$")), text)
    return F.when(text.rlike(r"^\s*\{"), text).otherwise(F.to_json(F.create_map(F.lit(key[0]), value)))
