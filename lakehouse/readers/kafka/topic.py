"""Asks Kafka's brokers about a topic, without Spark."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from threading import Lock

from confluent_kafka import IsolationLevel, KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]

from lakehouse.errors import LakehouseError
from lakehouse.planning.offsets import Log, Offsets
from lakehouse.planning.times import EPOCH
from lakehouse.readers.kafka.settings import Settings

_TIMEOUT_SECONDS = 10

_log = logging.getLogger("lakehouse.kafka")
_log.addHandler(logging.NullHandler())
_log.propagate = False  # the client logs each failed connection, and the error below says it once


class Topic:
    def __init__(self, name: str, settings: Settings) -> None:
        self.name, self._settings = name, settings
        self._client: AdminClient | None = None
        self._last_fault = ""
        self._lock = Lock()

    def log(self) -> Log:
        """Returns the topic's id and offsets. The end offsets stop before any transaction that is still open."""
        with self._asking() as client:
            asked = client.describe_topics(TopicCollection([self.name]), request_timeout=_TIMEOUT_SECONDS)
            described = asked[self.name].result()
            partitions = [partition.id for partition in described.partitions]
            earliest = self._offsets(client, partitions, OffsetSpec.earliest())  # type: ignore[no-untyped-call]
            ends = self._offsets(client, partitions, OffsetSpec.latest())  # type: ignore[no-untyped-call]
            return Log(str(described.topic_id), earliest, ends)

    def offsets_at(self, time: datetime | str, log: Log) -> Offsets:
        """Returns each partition's first offset stamped `time` or later. `time` may be "earliest" or "latest"."""
        if isinstance(time, str):
            return log.ends if time == "latest" else log.earliest
        with self._asking() as client:
            found = self._offsets(client, log.ends, OffsetSpec.for_timestamp(max(0, int(time.timestamp() * 1000))))
        return {number: found[number] if 0 <= found[number] < end else end for number, end in log.ends.items()}

    def has_messages_until(self, time: datetime, log: Log) -> bool:
        return self.offsets_at(time, log) != self.offsets_at(EPOCH, log)

    def _offsets(self, client: AdminClient, partitions: Iterable[int], which: OffsetSpec) -> dict[int, int]:
        asked = client.list_offsets(
            {TopicPartition(self.name, partition): which for partition in partitions},
            isolation_level=IsolationLevel.READ_COMMITTED,
            request_timeout=_TIMEOUT_SECONDS,
        )
        return {key.partition: answer.result().offset for key, answer in asked.items()}

    @contextmanager
    def _asking(self) -> Iterator[AdminClient]:
        with self._lock:
            try:
                if self._client is None:
                    self._last_fault = ""
                    hooks = {"error_cb": self._note, "logger": _log}
                    self._client = AdminClient({**self._settings.for_polling(), **hooks})  # type: ignore[dict-item]
                yield self._client
                self._client.poll(0)
            except KafkaException as error:
                raise LakehouseError(self._settings.redact(self._explain(error.args[0]))) from None

    def _explain(self, error: KafkaError) -> str:
        where = f"Kafka at {self._settings.servers}"
        if error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
            return f"{where} has no topic {self.name}. Create it, or correct the name."
        if self._client is not None:
            self._client.poll(0)
            self._client = None  # the next try reads the settings again
        cause = self._last_fault or error.str()
        return f"{where} did not tell the offsets of {self.name}: {cause}. Check the address and the properties."

    def _note(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_fault = error.str().partition(" (after ")[0]
