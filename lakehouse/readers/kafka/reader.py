"""`lh.Kafka`: topics of JSON or Avro messages. Their offsets are in the table's progress record, and nowhere else."""

import re
import traceback
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, ClassVar, Literal, NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from lakehouse.column_names import KAFKA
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
from lakehouse.readers.formats.avro import Avro
from lakehouse.readers.formats.json_lines import json_parser
from lakehouse.readers.kafka.registry import Registry
from lakehouse.readers.kafka.settings import Settings
from lakehouse.readers.kafka.span import KafkaSpan
from lakehouse.readers.kafka.topic import Topic
from lakehouse.readers.options import ReadOptions
from lakehouse.readers.reader import Reader, SourceState
from lakehouse.readers.values.fields import Request
from lakehouse.spark.failures import explain, root_cause

_BYTES_A_MESSAGE = 500  # a guess, by which a batch counts as small or not


class Kafka(Reader):
    """Kafka topics whose values are JSON objects, or Avro records. Each committed message is read once.

    Args:
        topic: Its name, or a list of names.
        bootstrap_servers: "host:port", several with commas, or a `dagster.EnvVar`.
        start: Where a new table begins: "earliest", "latest", or the time at which messages were stamped.
        options: timeZone, timestampFormat, dateFormat, epochUnit, decimal, roundDecimals and nullValue;
            for Debezium also decimalHandling and decimalScales.
        properties: Those of Kafka's Java consumer, and `sasl.username` and `sasl.password`. Values may be
            `dagster.EnvVar`s.
        polling_properties: For librdkafka, which polls the offsets, where `properties` do not carry over.
        skip_gaps: Go on when Kafka has deleted messages that were never read. Each gap gets a quarantine row.
        resume: By the new id of a topic whose id has changed, where to go on: "same offsets", or as for `start`.
        schema_registry: The URL of a Confluent schema registry, or a `dagster.EnvVar`. The values are then Avro.
    """

    unit = "message"
    columns: ClassVar[Mapping[str, str]] = {KAFKA: "struct<key:binary,partition:int,offset:bigint,timestamp:timestamp>"}

    def __init__(
        self,
        topic: str | Sequence[str],
        bootstrap_servers: str | Sequence[str],
        *,
        start: Literal["earliest", "latest"] | datetime | str = "earliest",
        options: Mapping[str, object] | None = None,
        properties: Mapping[str, object] | None = None,
        polling_properties: Mapping[str, object] | None = None,
        skip_gaps: bool = False,
        resume: Mapping[str, datetime | str] | None = None,
        schema_registry: str | None = None,
    ) -> None:
        names = list(topic) if isinstance(topic, list | tuple) else [topic]
        if not (names and all(isinstance(name, str) and re.fullmatch(r"[A-Za-z0-9._-]+", name) for name in names)):
            raise DeclarationError("lh.Kafka takes one topic's name or a list, and then the servers as host:port.")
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
        self._topics = [Topic(str(name), self._settings) for name in dict.fromkeys(names)]
        self._avro = None if schema_registry is None else Avro(Registry(schema_registry))

    def __repr__(self) -> str:
        return f"Kafka({self.topic!r})"

    def reword(self, error: Exception) -> str | None:
        """Rewords a Kafka error to show its root cause and hide secrets. Returns None for other errors."""
        said = "".join(traceback.format_exception(error))
        if "org.apache.kafka." not in said and self._settings.redact(said) == said:
            return None
        names = ", ".join(topic.name for topic in self._topics)
        message = f"Spark could not read {names}: {explain(error)}. {root_cause(error)}"
        return self._settings.redact(message.strip())

    def read_again(self, records: DataFrame, request: Request) -> DataFrame:
        if self._avro is None:
            return super().read_again(records, request)
        messages = records.withColumn("value", F.unbase64("value"))
        return json_parser(request, True)(self._avro.as_json(messages, request))

    def poll(self, source: SourceState, limits: Limits) -> KafkaSpan | None:
        cursor = source.progress.cursor
        known, block = cursor.get("topics", {}), cursor.get("block", 0)
        starts = {topic.name: self._start(topic, known.get(topic.name, {}), source) for topic in self._topics}
        left = sum(start.left for start in starts.values())
        if not (left or any(start.is_news for start in starts.values())):
            return None
        # Each topic gets its share of a batch. A backlog keeps its end, so that new messages cannot prolong it.
        has_backlog = any(start.until for start in starts.values())
        positions, ranges, backlog_end = dict(known), {}, 0
        for name, (log, start, _, fixed_end, _) in starts.items():
            share = -(-limits.ingest_messages * starts[name].left // max(left, 1))
            stop, until = next_offsets(start, log.ends, fixed_end, share)
            until = until if fixed_end or not has_backlog else None
            positions[name] = {"id": log.id, "offsets": _listed(stop)} | ({"until": _listed(until)} if until else {})
            backlog_end += sum(until.values()) if until else 0
            if unread := {p: range(start[p], stop[p]) for p in start if start[p] < stop[p]}:
                ranges[name] = unread
        count = sum(len(offsets) for partitions in ranges.values() for offsets in partitions.values())
        return KafkaSpan(
            left=left,
            count=count,
            size=count * _BYTES_A_MESSAGE,
            cursor={**cursor, "block": block + 1, "topics": positions},
            backlog_end=backlog_end or None,
            partitions=[f"{name}-{partition}" for name, start in starts.items() for partition in start.log.ends],
            ranges=ranges,
            skipped={origin: why for start in starts.values() for origin, why in start.skipped.items()},
            block=block,
            settings=self._settings,
            avro=self._avro,
        )

    def _start(self, topic: Topic, known: Mapping[str, Any], source: SourceState) -> "_Start":
        log = topic.log()
        offsets, skipped = (
            self._resumed(topic, known, log, source) if known else (topic.offsets_at(self.start, log), {})
        )
        until = dict(enumerate(known["until"])) if "until" in known and not skipped else None
        return _Start(log, offsets, skipped, until, bool(skipped) or "until" in known or known.get("id") != log.id)

    def _resumed(
        self, topic: Topic, known: Mapping[str, Any], log: Log, source: SourceState
    ) -> tuple[Offsets, dict[str, str]]:
        """Returns the offsets to resume from, and the ranges that this skips, each with its reason."""
        place = self.resume.get(log.id) if known["id"] != log.id else SAME_OFFSETS
        read = dict(enumerate(known["offsets"]))
        start, skipped = gaps(topic.name, log.id if place == SAME_OFFSETS else known["id"], read, log)
        if place and place != SAME_OFFSETS:
            return topic.offsets_at(place, log), skipped
        if not place and topic.has_messages_until(source.progress.arrived or source.now, log):
            raise possible_copies(topic.name, log)
        if skipped and not self.skip_gaps:
            raise unread_gaps(skipped)
        return start, skipped


class _Start(NamedTuple):
    """Where the next batch starts in one topic."""

    log: Log
    offsets: Offsets
    skipped: Mapping[str, str]
    until: Offsets | None
    """The end of the backlog that is being read."""

    is_news: bool
    """Whether there is something to record even without a message."""

    @property
    def left(self) -> int:
        return sum(self.log.ends[partition] - offset for partition, offset in self.offsets.items())


def _listed(offsets: Offsets) -> list[int]:
    """Lists the offsets in partition order, which is shorter than a mapping in the record of every commit."""
    return [offsets[partition] for partition in sorted(offsets)]
