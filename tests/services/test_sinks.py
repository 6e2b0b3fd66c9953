"""The example sinks, with the run killed before and after it calls them."""

import json
import os
import random
from collections import Counter
from contextlib import closing
from datetime import datetime
from decimal import Decimal

import psycopg2
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from tests.support.broker import QUIET
from tests.support.command import ROOT, lakehouse
from tests.support.debezium import change
from tests.support.lake import at

PROJECT = """
import os, signal, sys
from dataclasses import replace
from datetime import timedelta

sys.path.append({root!r})
import lakehouse as lh
from examples.sinks.to_kafka import to_kafka
from examples.sinks.to_postgres import to_postgres
from lakehouse.storage.commits import claims

claims.LIFETIME = timedelta(seconds=1)
schema = "id int, name string, price decimal(9,2), t timestamp"
log = lh.source("raw.items", lh.Files("items"), envelope="debezium", schema=schema)
items = lh.latest("shop.items", log, key="id")
shape = ["id"], ["id", "name", "price", "t"]
sinks = [
    to_postgres("sinks.postgres", items, {uri!r}, "items", *shape),
    to_kafka("sinks.kafka", items, {servers!r}, {topic!r}, *shape),
]


def dying(sink):
    def publish(changes, batch):
        if os.environ.get("DIE") != "before " + sink.name:
            sink(changes, batch)
        if os.environ.get("DIE", "").endswith(sink.name):
            os.kill(os.getpid(), signal.SIGKILL)

    return replace(sink, function=publish)


defs = lh.definitions(list(map(dying, sinks)), start="2026-03-01")
"""


def last_messages(broker, topic):
    consumer = Consumer(
        {"bootstrap.servers": broker.address, "group.id": "a test", "enable.partition.eof": True, **QUIET}
    )
    consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in range(2)])
    last, ends = {}, 0
    while ends < 2:
        if (message := consumer.poll(30)).error():
            ends += 1
        else:
            last[message.key()] = message.value()
    consumer.close()
    return [json.loads(value, parse_float=Decimal) for value in last.values() if value]


def test_a_postgresql_table_and_a_kafka_topic_stay_equal_to_a_lake_table(lake, broker, postgres, tmp_path):
    uri, topic, rng, rows, lsn = postgres.database("sinks"), broker.create(2), random.Random(1), {}, 0
    (tmp_path / "definitions.py").write_text(
        PROJECT.format(root=str(ROOT), uri=uri, servers=broker.address, topic=topic)
    )
    with closing(psycopg2.connect(uri)) as connection, connection.cursor() as cursor:
        connection.autocommit = True
        cursor.execute("CREATE TABLE items (id int PRIMARY KEY, name text, price numeric, t timestamptz)")
        for moment in ("after sinks.postgres", "before sinks.kafka", "after sinks.kafka", "before sinks.postgres", ""):
            changes = []
            for id_ in rng.choices(range(20), k=15):
                row = {
                    "id": id_,
                    "name": rng.choice([None, "it's 100%s", "Łódź"]),
                    "price": Decimal(rng.randrange(999)) / 100 + Decimal("0.00"),
                }
                rows[id_], lsn = row | {"t": at(microseconds=lsn)} if rng.random() < 0.7 else None, lsn + 1
                changes.append(
                    change("u", rows[id_] | {"price": str(row["price"])}, lsn)
                    if rows[id_]
                    else change("d", {"id": id_}, lsn)
                )
            lake.land("items", changes)
            lakehouse("run", cwd=tmp_path, code=-9 if moment else 0, env=os.environ | {"DIE": moment})
        lakehouse("run", cwd=tmp_path)  # The last run may have had only a batch to repeat.
        cursor.execute("SELECT * FROM items")
        expected = [row for row in rows.values() if row]
        assert Counter(cursor.fetchall()) == Counter(tuple(row.values()) for row in expected)
    sent = [row | {"t": datetime.fromisoformat(row["t"])} for row in last_messages(broker, topic)]
    assert sorted(sent, key=lambda row: row["id"]) == sorted(expected, key=lambda row: row["id"])
