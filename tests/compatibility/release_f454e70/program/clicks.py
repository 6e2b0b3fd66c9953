"""A project that reads Kafka through TLS, with a password."""

import dagster as dg
from pyspark.sql.types import StringType, StructType, TimestampType

import lakehouse as lh

clicks = lh.source(
    "raw.clicks",
    lh.Kafka(
        topic="clicks",
        bootstrap_servers=dg.EnvVar("KAFKA_SERVERS"),
        start="2026-03-01T02:00",
        options={"epochUnit": "s"},
        properties={
            "security.protocol": "SASL_SSL",
            "sasl.mechanism": "PLAIN",
            "sasl.username": dg.EnvVar("KAFKA_USER"),
            "sasl.password": dg.EnvVar("KAFKA_PASSWORD"),
            "ssl.keystore.location": dg.EnvVar("KAFKA_STORE"),
            "ssl.keystore.password": dg.EnvVar("KAFKA_STORE_PASSWORD"),
            "ssl.truststore.location": dg.EnvVar("KAFKA_STORE"),
            "ssl.truststore.password": dg.EnvVar("KAFKA_STORE_PASSWORD"),
        },
        polling_properties={"ssl.ca.location": dg.EnvVar("KAFKA_CERTIFICATE")},
        skip_gaps=True,
    ),
    schema=StructType().add("id", StringType()).add("t", TimestampType()),
    event_time="t",
    retention="1d",
)

defs = lh.definitions([clicks], start="2026-03-01")
