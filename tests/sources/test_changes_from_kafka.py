from collections import Counter
from datetime import date
from decimal import Decimal

import pytest

import lakehouse as lh
from lakehouse.planning.inputs import Limits
from lakehouse.runtime.families.ingested.retry import retry
from tests.support.debezium import change, log, since_1970
from tests.support.lake import at, events, row
from tests.support.registry import PASSWORD, Registry

pytestmark = pytest.mark.xdist_group("kafka")


def record(name, **types):
    return {
        "type": "record",
        "name": name,
        "fields": [{"name": field, "type": type_} for field, type_ in types.items()],
    }


@pytest.mark.long
def test_one_source_reads_several_topics_through_a_backlog_and_gains_another(lake, broker):
    topics = [broker.create(2), broker.create(), broker.create()]
    for topic, count in zip(topics, (6, 3, 1), strict=True):
        broker.send(topic, [row(f"{topic} {number}", at(count)) for number in range(count)])
    lake.context.limits = Limits(ingest_messages=5)
    commits = lake.run(table := events("events", reader=lh.Kafka(topics[:2], broker.address))).all
    assert [commit.written for commit in commits if commit.written] == [6, 3]
    assert lake.progress(table).watermark == at(3)
    lake.run(events("events", reader=lh.Kafka(topics, broker.address)))
    assert lake.rows(table, "_source_file") == dict(zip((f"{topic}-0" for topic in topics), (6, 3, 1), strict=True))


def test_avro_is_read_by_each_writers_schema_and_a_registry_that_is_away_quarantines_nothing(lake, broker):
    time, place = {"type": "long", "logicalType": "timestamp-micros"}, record("geo.Place", city="string")
    with Registry() as registry:
        registry.register(1, record("Event", id="string", t=time, n="int"))
        registry.register(
            2, record("Event", t=time, place=["null", "geo.Place"], id="string", n="long"), refers_to=place
        )
        topic, first = broker.create(), {"id": "a", "t": at(1, microseconds=7), "n": 1}
        second = {"id": "b", "t": at(2), "n": 2**40, "place": {"city": "Łódź"}}
        values = [registry.message(1, first), registry.message(2, second), registry.message(1, first)[:8], b"{}"]
        broker.send(topic, [*values, registry.message(1, first | {"id": "c"}, claiming=3)])
        reader = lh.Kafka(topic, broker.address, schema_registry=registry.url)
        table = events("events", "id string, t timestamp, n bigint, place struct<city: string>", reader=reader)

        registry.is_away = True
        with pytest.raises(lh.LakehouseError, match=r"The schema registry at http://127\.0\.0\.1") as raised:
            lake.run(table)
        assert PASSWORD not in str(raised.value)
        assert not lake.rows(table, "id") + lake.quarantine(table, "reason")

        registry.is_away = False
        lake.run(table)
        stored = sorted(
            lake.iceberg(table).scan(selected_fields=tuple(second)).to_arrow().to_pylist(), key=lambda r: r["id"]
        )
        assert stored == [first | {"place": None}, second]
        assert sorted(lake.quarantine(table, "reason")) == [
            "the message does not fit its schema 1",
            "the message does not start with a schema's id, as Confluent's Avro does",
            "the registry has no schema 3",
        ]
        registry.register(3, record("Event", id="string", t=time, n="int"))
        list(retry(lake.context, table))
        assert (lake.rows(table, "id"), lake.quarantine(table, "reason").total()) == (Counter("abc"), 2)


def test_debezium_in_avro_with_its_tombstones_gives_current_rows(lake, broker):
    def encoded(type_, name):
        return ["null", {"type": type_, "connect.name": f"io.debezium.time.{name}"}]

    total = ["null", {"type": "bytes", "logicalType": "decimal", "precision": 10, "scale": 0}]
    value = record("Value", id="int", day=encoded("int", "Date"), t=encoded("long", "Timestamp"), total=total)
    source = record("Source", lsn="long", ts_ms="long")
    with Registry() as registry:
        registry.register(
            1, record("Envelope", before=["null", value], after=["null", "Value"], source=source, op="string")
        )
        created = {"day": 1, "t": since_1970(at(-24 * 365 * 50), "milliseconds"), "total": Decimal(1234)}
        changes = [
            change("c", {"id": 1, **created}, 1),
            change("c", {"id": 2, **created}, 2),
            change("d", {"id": 2}, 3),
        ]
        broker.send(topic := broker.create(), [*(registry.message(1, each) for each in changes), None])
        reader = lh.Kafka(topic, broker.address, schema_registry=registry.url)
        raw = log("orders", "id int, day date, t timestamp, total decimal(10,0)", reader)
        lake.run(orders := lh.latest("a.orders", raw, key="id"))
    assert lake.rows(orders, "id", "day", "t", "total") == {(1, date(1970, 1, 2), at(-24 * 365 * 50), 1234): 1}
    assert not lake.quarantine(raw, "reason")


def test_a_tombstone_deletes_from_a_reference_if_asked_and_a_retry_does_not_undo_it(lake, broker):
    def declare(condition="n > 0", **settings):
        reader = lh.Kafka(topic, broker.address)
        return lh.reference(
            "raw.stock", reader, schema="sku string, n int NOT NULL", key="sku", expect={"some": condition}, **settings
        )

    broker.send(topic := broker.create(), [{"sku": sku, "n": 1} for sku in "abcd"] + [{"sku": "a", "n": 0}])
    lake.run(declare())
    for key in ("a", '"b"', '{"sku": "c"}', None):
        broker.send(topic, [None], key=key)
    broker.send(topic, [{"sku": "c", "n": 2}])
    commits = lake.run(stock := declare(tombstones="delete")).all
    assert sum(commit.written for commit in commits) == 1
    list(retry(lake.context, declare("n >= 0", tombstones="delete")))
    assert lake.rows(stock, "sku", "n") == Counter([("c", 2), ("d", 1)])
    assert lake.quarantine(stock, "reason") == {"the message has no value or key": 1}
