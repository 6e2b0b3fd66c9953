"""`lh.Kafka`: a topic of JSON messages. Its offsets are in the table's progress record, and nowhere else."""

import json
import re
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, ClassVar, Literal

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from lakehouse.errors import DeclarationError
from lakehouse.planning.inputs import Limits
from lakehouse.planning.offsets import (
    SAME_OFFSETS,
    Log,
    Offsets,
    gaps,
    next_offsets,
    parse_place,
    possible_copies,
    unread_gaps,
)
from lakehouse.readers.json_lines import json_parser
from lakehouse.readers.kafka_settings import Settings
from lakehouse.readers.options import ReadOptions
from lakehouse.readers.reader import Reader, Reading, SourceState, Span
from lakehouse.readers.topic import Topic
from lakehouse.readers.values import Request, no_rows
from lakehouse.spark.columns import KAFKA, REASON, SEQUENCE, SOURCE_FILE, sequence_in
from lakehouse.spark.failures import explain, root_cause

_BYTES_A_MESSAGE = 500  # a guess, by which a batch counts as small or not


class Kafka(Reader):
    """A Kafka topic whose values are JSON objects. Each committed message is read once.

    Args:
        topic: Its name.
        bootstrap_servers: "host:port", several with commas, or a `dagster.EnvVar`.
        start: Where a new table begins: "earliest", "latest", or the time at which messages were stamped.
        options: timeZone, timestampFormat, dateFormat, epochUnit, decimal and nullValue.
        properties: Those of Kafka's Java consumer, and `sasl.username` and `sasl.password`. Values may be
            `dagster.EnvVar`s.
        polling_properties: For librdkafka, which polls the offsets, where `properties` do not carry over.
        skip_gaps: Go on when Kafka has deleted messages that were never read. Each gap gets a quarantine row.
        resume: By the new id of a topic whose id has changed, where to go on: "same offsets", or as for `start`.
    """

    unit = "message"
    columns: ClassVar[Mapping[str, str]] = {KAFKA: "struct<key:binary,partition:int,offset:bigint,timestamp:timestamp>"}

    def __init__(
        self,
        topic: str,
        bootstrap_servers: str | Sequence[str],
        *,
        start: Literal["earliest", "latest"] | datetime | str = "earliest",
        options: Mapping[str, object] | None = None,
        properties: Mapping[str, object] | None = None,
        polling_properties: Mapping[str, object] | None = None,
        skip_gaps: bool = False,
        resume: Mapping[str, datetime | str] | None = None,
    ) -> None:
        if not (isinstance(topic, str) and re.fullmatch(r"[A-Za-z0-9._-]+", topic)):
            raise DeclarationError("lh.Kafka takes one topic's name, and then the servers as host:port.")
        if not bootstrap_servers:
            raise DeclarationError(f'lh.Kafka({topic!r}) has no servers. Give them as "host:port".')
        servers = bootstrap_servers if isinstance(bootstrap_servers, str) else ",".join(bootstrap_servers)
        if dotted := [name for name in options or {} if "." in name]:
            raise DeclarationError(f"lh.Kafka has no option {dotted[0]!r}. Kafka's own go in properties=.")
        self.topic, self.skip_gaps = topic, skip_gaps
        self.start = parse_place(start, "start", "earliest", "latest")
        self.resume = {
            id_: parse_place(at, "resume", SAME_OFFSETS, "earliest", "latest") for id_, at in (resume or {}).items()
        }
        self.options = ReadOptions.parse(options or {}, "lh.Kafka")
        self._settings = Settings(servers, properties or {}, polling_properties or {})
        self._topic = Topic(topic, self._settings)

    def __repr__(self) -> str:
        return f"Kafka({self.topic!r})"

    def reword(self, error: Exception) -> str | None:
        """Rewords a Kafka error to show its root cause and hide secrets. Returns None for other errors."""
        said = "".join(traceback.format_exception(error))
        if "org.apache.kafka." not in said and self._settings.redact(said) == said:
            return None
        message = f"Spark could not read {self.topic}: {explain(error)}. {root_cause(error)}"
        return self._settings.redact(message.strip())

    def poll(self, source: SourceState, limits: Limits) -> "KafkaSpan | None":
        cursor, log = source.progress.cursor, self._topic.log()
        known: Mapping[str, Any] = cursor.get("topics", {}).get(self.topic, {})
        start, skipped = self._resumed(known, log, source) if known else (self._topic.offsets_at(self.start, log), {})
        left = sum(log.ends[partition] - offset for partition, offset in start.items())
        if known and not (left or skipped or "until" in known or known["id"] != log.id):
            return None
        fixed_end = dict(enumerate(known["until"])) if "until" in known and not skipped else None
        stop, until = next_offsets(start, log.ends, fixed_end, limits.ingest_messages)
        position = {"id": log.id, "offsets": _listed(stop)} | ({"until": _listed(until)} if until else {})
        block = cursor.get("block", 0)
        count = sum(stop.values()) - sum(start.values())
        return KafkaSpan(
            left=left,
            count=count,
            size=count * _BYTES_A_MESSAGE,
            cursor={**cursor, "block": block + 1, "topics": {**cursor.get("topics", {}), self.topic: position}},
            backlog_end=sum(until.values()) if until else None,
            partitions=[f"{self.topic}-{partition}" for partition in log.ends],
            topic=self.topic,
            ranges={p: range(start[p], stop[p]) for p in start if start[p] < stop[p]},
            skipped=skipped,
            block=block,
            settings=self._settings,
        )

    def _resumed(self, known: Mapping[str, Any], log: Log, source: SourceState) -> tuple[Offsets, dict[str, str]]:
        """Returns the offsets to resume from, and the ranges that this skips, each with its reason."""
        place = self.resume.get(log.id) if known["id"] != log.id else SAME_OFFSETS
        read = dict(enumerate(known["offsets"]))
        start, skipped = gaps(self.topic, log.id if place == SAME_OFFSETS else known["id"], read, log)
        if place and place != SAME_OFFSETS:
            return self._topic.offsets_at(place, log), skipped
        if not place and self._topic.has_messages_until(source.progress.arrived or source.now, log):
            raise possible_copies(self.topic, log)
        if skipped and not self.skip_gaps:
            raise unread_gaps(skipped)
        return start, skipped


@dataclass(frozen=True, kw_only=True)
class KafkaSpan(Span):
    topic: str
    ranges: Mapping[int, range]
    skipped: Mapping[str, str]
    block: int
    settings: Settings

    def read(self, spark: SparkSession, request: Request) -> Reading:
        rows = json_parser(request)(self._messages(spark)) if self.ranges else no_rows(spark, request)
        return Reading(rows, self.skipped)

    def _messages(self, spark: SparkSession) -> DataFrame:
        bounds = {
            "assign": list(self.ranges),
            "startingOffsets": {partition: offsets.start for partition, offsets in self.ranges.items()},
            "endingOffsets": {partition: offsets.stop for partition, offsets in self.ranges.items()},
        }
        options = {name: json.dumps({self.topic: bound}) for name, bound in bounds.items()}
        messages = (
            spark.read.format("kafka").options(**self.settings.for_spark(), **options, failOnDataLoss=True).load()
        )
        return messages.select(
            F.col("value").cast("string"),
            F.when(F.col("value").isNull(), "the message has no value").alias(REASON),
            F.concat_ws("-", "topic", "partition").alias(SOURCE_FILE),
            sequence_in(F.lit(self.block)).alias(SEQUENCE),
            F.struct("key", "partition", "offset", "timestamp").alias(KAFKA),
        )


def _listed(offsets: Offsets) -> list[int]:
    """Lists the offsets in partition order, which is shorter than a mapping in the record of every commit."""
    return [offsets[partition] for partition in sorted(offsets)]
