"""A real single-node Kafka on loopback, with a plain listener and one that wants TLS both ways and a password."""

import json
import os
import subprocess
import time
import uuid
from base64 import urlsafe_b64encode
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from confluent_kafka import KafkaException, Producer
from confluent_kafka.admin import (
    AdminClient,
    NewTopic,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from lakehouse.cli.processes import Child, free_port
from lakehouse.spark.setup import jars
from tests.support import maven

COORDINATES = ("org.apache.kafka", "kafka_2.13", "4.1.1")
USER, PASSWORD, STORE_PASSWORD = "reader", 'pass "word\\ 7f3a', "store-9c1e"
QUIET = {"log_level": 0, "enable.metrics.push": False}
_SCRAM_MODULE = "org.apache.kafka.common.security.scram.ScramLoginModule"


def broker_jars():
    return maven.fetch("-".join(COORDINATES[1:]), ":".join(COORDINATES))


class Broker:
    def __init__(self, folder):
        self._folder, self._child = folder, None
        self.address, self.secure_address, controller = (f"127.0.0.1:{free_port()}" for _ in range(3))
        self.key_store, self.certificate = folder / "keys.p12", folder / "certificate.pem"
        java = Path(jars.require_java()).resolve()
        store = ["-keystore", self.key_store, "-storepass", STORE_PASSWORD]
        for arguments in (
            ["-genkeypair", "-keyalg", "EC", "-dname", "CN=127.0.0.1", "-ext", "san=ip:127.0.0.1"],
            ["-exportcert", "-rfc", "-file", self.certificate],
        ):
            subprocess.run([java.with_name("keytool"), *arguments, *store], check=True, capture_output=True)
        login = f"org.apache.kafka.common.security.plain.PlainLoginModule required user_{USER}={json.dumps(PASSWORD)};"
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "log.dirs": folder / "data",
            "listeners": f"PLAINTEXT://{self.address},SASL_SSL://{self.secure_address},CONTROLLER://{controller}",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@{controller}",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": f"{_SCRAM_MODULE} required;",
            "listener.name.sasl_ssl.plain.sasl.jaas.config": login.replace("\\", "\\\\"),
            "listener.name.sasl_ssl.ssl.client.auth": "required",
            "ssl.keystore.location": self.key_store,
            "ssl.keystore.password": STORE_PASSWORD,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.certificate,
            "auto.create.topics.enable": "false",
            "broker.heartbeat.interval.ms": 200,
            "controller.quorum.election.timeout.ms": 100,
            **{f"{topic}.replication.factor": 1 for topic in ("offsets.topic", "transaction.state.log")},
            **{f"{topic}.num.partitions": 1 for topic in ("offsets.topic", "transaction.state.log")},
            "transaction.state.log.min.isr": 1,
        }
        self._config = folder / "server.properties"
        self._config.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        self._java = [str(java), "-Xmx512m", "-XX:TieredStopAtLevel=1", "-cp", f"{broker_jars()}/*"]
        cluster = urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        format_ = ["kafka.tools.StorageTool", "format", f"--cluster-id={cluster}", "--config", self._config]
        subprocess.run([*self._java, *format_], check=True, capture_output=True)

    def start(self):
        command = [*self._java, "kafka.Kafka", str(self._config)]
        self._child = Child("Kafka", command, self._folder / "kafka.log", os.environ)
        self.admin = AdminClient({"bootstrap.servers": self.address, "reconnect.backoff.max.ms": 200, **QUIET})
        self._await(lambda metadata: metadata.brokers)

    def kill(self):
        self._child.process.kill()
        self._child.stop(0)

    def create(self, partitions=1, name=None):
        name = name or f"topic{uuid.uuid4().hex[:8]}"
        self.admin.create_topics([NewTopic(name, partitions, 1)])[name].result()
        self.await_partitions(name, partitions)
        return name

    def add_scram_user(self, name, password):
        login = UserScramCredentialUpsertion(
            name, ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096), password.encode()
        )
        self.admin.alter_user_scram_credentials([login])[name].result()

    def await_partitions(self, name, count):
        self._await(lambda metadata: len(getattr(metadata.topics.get(name), "partitions", ())) == count)

    def producer(self, **settings):
        settings = {name.replace("_", "."): value for name, value in settings.items()}
        return Producer({"bootstrap.servers": self.address, "enable.idempotence": True, **QUIET, **settings})

    def send(self, topic, values, partition=0, producer=None, **settings):
        """Rows become JSON; text, bytes and None go as they are."""
        producer, faults = self.producer() if producer is None else producer, []
        producer.list_topics(topic, timeout=30)
        for value in values:
            value = json.dumps(value, default=datetime.isoformat) if isinstance(value, dict) else value
            producer.produce(topic, value, partition=partition, on_delivery=lambda e, _: faults.append(e), **settings)
        assert (producer.flush(60), any(faults)) == (0, False)

    def _await(self, condition):
        deadline = time.monotonic() + 120
        while True:
            self._child.require_alive()
            assert time.monotonic() < deadline, "Kafka does not answer"
            with suppress(KafkaException):
                metadata = self.admin.list_topics(timeout=1)
                partitions = (p for topic in metadata.topics.values() for p in topic.partitions.values())
                if condition(metadata) and all(partition.leader >= 0 for partition in partitions):
                    return
            time.sleep(0.1)
