"""The logs of SQL Server, Oracle and MongoDB, and flattened events, written as Debezium's source code does."""

import json
from collections import Counter
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

import lakehouse as lh
from tests.support.debezium import UNAVAILABLE, change, log, since_1970, unscaled
from tests.support.lake import at
from tests.support.registry import Registry

OID = "65f1c2a9e4b0a1b2c3d4e5f6"


def in_sql_server(op, id_, n, commit, at_lsn):
    return change(op, {"_id": id_, "n": n}, None, commit_lsn=commit, change_lsn=at_lsn, event_serial_no=1)


def in_oracle(op, id_, n, commit, scn):
    return change(op, {"_id": id_, "n": n}, None, commit_scn=commit and str(commit), scn=str(scn))


def in_mongodb(op, document, second, count, before=None):
    envelope = change(op, document, None, at(seconds=second), connector="mongodb", ord=count, collection="c")
    return envelope | {"before": before}


SNAPSHOT, NEXT, LAST = "0000002a:00000758:0005", "0000002a:00000760:0003", "ffffff00:00000010:0001"
LOGS = {
    "SQL Server": [
        *(in_sql_server("r", id_, 0, SNAPSHOT, None) for id_ in (1, 2, 3)),
        in_sql_server("u", 1, 1, NEXT, "0000002a:00000100:0002"),  # Its transaction was open during the snapshot.
        in_sql_server("u", 2, 9, NEXT, "0000002a:00000759:000f"),
        in_sql_server("u", 2, 2, NEXT, "0000002a:00000759:0010"),
        in_sql_server("d", 3, 0, LAST, "0000002a:00000001:0001"),
    ],
    "Oracle": [
        *(in_oracle("r", id_, 0, None, 2_000_000_000_000) for id_ in (1, 2, 3)),
        in_oracle("u", 1, 1, 2_000_000_000_050, 1_999_999_999_990),
        in_oracle("u", 2, 9, 2_000_000_000_050, 2_000_000_000_009),
        in_oracle("u", 2, 2, 2_000_000_000_050, 2_000_000_000_010),
        in_oracle("d", 3, 0, 10_000_000_000_000, 2_000_000_000_001),
    ],
    "MongoDB": [
        *(in_mongodb("r", json.dumps({"_id": id_, "n": 0}), 5, -1) for id_ in (1, 2, 3)),
        in_mongodb("u", '{"_id": 1, "n": 1}', 0, 2),
        in_mongodb("u", '{"_id": 2, "n": 9}', 1, 9),
        in_mongodb("u", '{"_id": 2, "n": 2}', 1, 10),
        in_mongodb("d", None, 2, 1, before='{"_id": 3, "n": 0}'),
    ],
}


def test_each_log_is_ordered_by_its_own_positions_though_it_lands_backwards(lake):
    for number, (name, changes) in enumerate(LOGS.items()):
        table = lh.latest(
            f"shop.rows{number}", source := log(f"log{number}", "_id int, n int"), key="_id", unchecked=True
        )
        lake.land(f"log{number}", changes[::-1])
        lake.run(table)
        assert (name, lake.rows(table, "_id", "n")) == (name, {(1, 1): 1, (2, 2): 1})
        assert not lake.quarantine(source, "reason")


def test_the_statements_of_a_compressed_transaction_each_count_their_rows_from_zero(lake):
    table = lh.latest("shop.orders", log("orders", "id int"), key="id")
    place = {"file": "binlog.000001", "pos": 47523}
    lake.land(
        "orders",
        [change(op, {"id": id_}, None, **place, row=n) for op, id_, n in [("u", 1, 0), ("u", 2, 1), ("d", 2, 0)]],
    )
    lake.run(table)
    assert lake.rows(table, "id") == {1: 1}


def test_extended_json_is_read_in_each_of_its_modes_and_text_stays_text(lake):
    tricky = 'a {"$oid": "x"} and {"$date": 1}'
    modes = [
        {"at": {"$date": -1500}, "bytes": {"$binary": "AQI=", "$type": "00"}},
        {"at": {"$date": {"$numberLong": "-1500"}}, "bytes": {"$binary": {"base64": "AQI=", "subType": "00"}}},
        {"at": {"$date": "1969-12-31T23:59:58.5Z"}, "bytes": {"$binary": {"base64": "AQI=", "subType": "00"}}},
    ]
    same = {"_id": {"$oid": OID}, "n": {"$numberLong": str(2**62 + 1)}, "note": tricky}
    same |= {"lines": [{"price": {"$numberDecimal": "12345678901234567890.15"}, "count": {"$numberInt": "1234"}}]}
    schema = "_id string, n long, note string, lines array<struct<price: decimal(22,2), count: int>>"
    table = log("orders", f"{schema}, at timestamp, bytes binary")
    changes = [in_mongodb("c", json.dumps(same | mode), 1, count) for count, mode in enumerate(modes, start=1)]
    lake.land("orders", [*changes, in_mongodb("d", None, 2, 1)])
    lake.run(table)
    expected = {"_id": OID, "n": 2**62 + 1, "note": tricky, "bytes": b"\1\2", "_rescued": None}
    expected |= {"lines": [{"price": Decimal("12345678901234567890.15"), "count": 1234}]}
    expected |= {"at": datetime(1969, 12, 31, 23, 59, 58, 500_000, tzinfo=UTC)}
    assert [reason for reason in lake.quarantine(table, "reason") if "with_pre_image" not in reason] == []
    assert lake.iceberg(table).scan().to_arrow().select(list(expected)).to_pylist() == [expected] * 3
    assert lake.quarantine(table, "origin").total() == 1


def flat(name, schema, reader=None, **settings):
    return lh.source(f"raw.{name}", reader or lh.Files(name), schema=schema, envelope="debezium-flattened", **settings)


def test_flattened_events_have_their_positions_deletes_encodings_and_placeholders(lake):
    fields = [{"field": "total", "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal"}]
    fields = [fields[0] | {"parameters": {"scale": "2"}}, {"field": "day", "name": "io.debezium.time.Date"}]

    def event(op, id_, lsn, **row):
        added = {"__op": op, "__lsn": lsn, "__source_ts_ms": since_1970(at(1), "milliseconds")}
        added["__deleted"] = str(op == "d").lower()
        return {"schema": {"type": "struct", "fields": fields}, "payload": {"id": id_, **row, **added}}

    source = flat("orders", "id int, total decimal(8,2), day date, payload string")
    table = lh.latest("shop.orders", source, key="id")
    events = [
        event("r", 1, 10, total=unscaled(150), day=1, payload="long"),
        event("c", 2, 11, total=unscaled(1), day=1, payload=""),
        event("u", 1, 12, total=unscaled(-250), day=2, payload=UNAVAILABLE),
        event("d", 2, 13),
        event("c", 3, None),
        event("c", 4, 14, day=3, payload="bare")["payload"],
    ]
    lake.land("orders", events[::-1])
    lake.run(table)
    expected = [(1, Decimal("-2.50"), date(1970, 1, 3), "long"), (4, None, date(1970, 1, 4), "bare")]
    assert lake.rows(table, "id", "total", "day", "payload") == Counter(expected)
    assert lake.rows(source, "_rescued", "_changed_at") == {(None, at(1)): 5}
    assert ["no position" in reason for reason in lake.quarantine(source, "reason")] == [True]


def send(broker, topic, messages):
    producer = broker.producer()
    for key, value in messages:
        producer.produce(topic, value if value is None or isinstance(value, bytes) else json.dumps(value), key, 0)
    assert not producer.flush(30)


@pytest.mark.xdist_group("kafka")
def test_flattened_events_without_positions_count_in_the_order_of_their_topic(lake, broker):
    time = {"type": "long", "connect.name": "io.debezium.time.MicroTimestamp"}
    fields = {"n": "int", "id": "int", "t": time}
    with Registry() as registry:
        avro = {"type": "record", "name": "Value", "fields": [{"name": n, "type": t} for n, t in fields.items()]}
        registry.register(1, avro)
        registry.serve(2, '{"type": "object"}', schemaType="JSON")
        registry.serve(3, "message Value {}", schemaType="PROTOBUF")
        reader = lh.Kafka(topic := broker.create(), broker.address, schema_registry=registry.url)
        source = flat("orders", "n int, id int, t timestamp", reader)
        table = lh.latest("shop.orders", source, key="id")

        def in_avro(id_, n):
            return f'{{"id": {id_}}}', registry.message(1, {"id": id_, "n": n, "t": 5})

        send(broker, topic, [in_avro(1, 9), in_avro(2, 9), in_avro(3, 9), ('{"id": 3}', None)])
        lake.run(table)
        under_json_schema = ('{"id": 3}', b'\0\0\0\0\2{"id": 3, "n": 3}')
        send(broker, topic, [in_avro(1, 1), ('{"id": 2}', None), under_json_schema, ("{}", b"\0\0\0\0\3\0")])
        lake.run(table)
    assert lake.rows(table, "id", "n", "t") == {
        (1, 1, datetime(1970, 1, 1, 0, 0, 0, 5, tzinfo=UTC)): 1,
        (3, 3, None): 1,
    }
    assert ["PROTOBUF" in reason for reason in lake.quarantine(source, "reason")] == [True]


@pytest.mark.xdist_group("kafka")
def test_a_delete_from_mongodb_takes_its_id_from_the_key_of_its_message(lake, broker):
    source = log("orders", "_id string, n int", lh.Kafka(topic := broker.create(), broker.address))
    table, key = lh.latest("shop.orders", source, key="_id"), json.dumps({"id": json.dumps({"$oid": OID})})
    created = [in_mongodb("c", json.dumps({"_id": id_, "n": 1}), 1, 1) for id_ in ({"$oid": OID}, "other")]
    send(broker, topic, [(key, created[0]), ("{}", created[1]), (key, in_mongodb("d", None, 2, 1)), (key, None)])
    lake.run(table)
    assert (lake.rows(table, "_id"), lake.quarantine(source, "reason")) == ({"other": 1}, {})
